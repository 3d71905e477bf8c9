//! Terraform, unlike OpenTofu, goes on in further Secrets where a state does not fit one: NAME-part-1, and so on.

use belay_core::model::{Error, Location, Result};
use belay_proto::Blob;
use belay_store::api::{NOT_FOUND, tolerate};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams};

use super::secret::{MAX_SECRET_BYTES, STATE_KEY};

fn name(location: &Location, number: usize) -> String {
    format!("{}-part-{number}", location.secret_name())
}

/// `first` is what the state's own Secret holds. Only a full part has a successor.
pub async fn join(secrets: &Api<Secret>, location: &Location, first: &[u8]) -> Result<Bytes> {
    let (mut packed, mut charge) = (first.to_vec(), MemoryReservation::default());
    for number in 1.. {
        if packed.len() != number * MAX_SECRET_BYTES {
            break;
        }
        if packed.len() > Blob::State.limit() {
            return Err(Error::other(Blob::State.too_large()));
        }
        let part =
            secrets.get_opt(&name(location, number)).await?.and_then(|part| part.data?.remove(STATE_KEY));
        charge.add(MAX_SECRET_BYTES)?;
        packed.extend(part.unwrap_or_default().0);
    }
    Ok(charge.attach(packed))
}

/// Of those that exist, in order.
pub async fn names(secrets: &Api<Secret>, location: &Location) -> Result<Vec<String>> {
    let mut names = Vec::new();
    while let Some(part) = secrets.get_metadata_opt(&name(location, names.len() + 1)).await? {
        // Not the state of an object whose own name ends like a part's.
        if part.metadata.labels.unwrap_or_default().get("tfstateSecretSuffix") != Some(&location.suffix) {
            break;
        }
        names.push(name(location, names.len() + 1));
    }
    Ok(names)
}

/// Terraform would append them to a state that we have written since. The last goes first, so that none is
/// left behind a gap.
pub async fn remove(secrets: &Api<Secret>, location: &Location) -> Result<()> {
    for name in names(secrets, location).await?.iter().rev() {
        tolerate(NOT_FOUND, secrets.delete(name, &DeleteParams::default()).await)?;
    }
    Ok(())
}
