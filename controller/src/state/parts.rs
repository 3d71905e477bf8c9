//! Terraform, unlike OpenTofu, splits a large state over further Secrets: NAME-part-1, and so on.

use belay_core::model::{Error, Location, Result};
use belay_proto::Blob;
use belay_store::api::{NOT_FOUND, ignore_status};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams};

use super::secret::{MAX_SECRET_BYTES, STATE_KEY};

fn name(location: &Location, number: usize) -> String {
    format!("{}-part-{number}", location.secret_name())
}

/// Concatenates the parts. `first` is the content of the state's own Secret. Only a full part has a successor.
pub async fn join(secrets: &Api<Secret>, location: &Location, first: &[u8]) -> Result<Bytes> {
    let mut packed = first.to_vec();
    let mut reservation = MemoryReservation::default();
    for number in 1.. {
        if packed.len() != number * MAX_SECRET_BYTES {
            break;
        }
        if packed.len() > Blob::State.limit() {
            return Err(Error::other(Blob::State.too_large()));
        }
        let part =
            secrets.get_opt(&name(location, number)).await?.and_then(|part| part.data?.remove(STATE_KEY));
        reservation.add(MAX_SECRET_BYTES)?;
        packed.extend(part.unwrap_or_default().0);
    }
    Ok(reservation.attach(packed))
}

/// The names of the parts that exist, in order.
pub async fn names(secrets: &Api<Secret>, location: &Location) -> Result<Vec<String>> {
    let mut names = Vec::new();
    while let Some(part) = secrets.get_metadata_opt(&name(location, names.len() + 1)).await? {
        // The Secret may instead be the state of another object whose name ends in `-part-N`.
        if part.metadata.labels.unwrap_or_default().get("tfstateSecretSuffix") != Some(&location.suffix) {
            break;
        }
        names.push(name(location, names.len() + 1));
    }
    Ok(names)
}

/// Deletes the parts, which Terraform would otherwise append to a state that Belay has written since. The last part
/// is deleted first, so that an interruption leaves no gap.
pub async fn remove(secrets: &Api<Secret>, location: &Location) -> Result<()> {
    for name in names(secrets, location).await?.iter().rev() {
        ignore_status(NOT_FOUND, secrets.delete(name, &DeleteParams::default()).await)?;
    }
    Ok(())
}
