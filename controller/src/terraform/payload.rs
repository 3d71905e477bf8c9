//! The bulk data of requests and answers, in the object's namespace.

use std::collections::BTreeMap;
use std::fmt::Debug;

use belay_api::Reason;
use belay_api::names::TERRAFORM_UID_LABEL;
use belay_api::request::{Payload, REQUEST_LABEL};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{ConditionError, Error, Result};
use belay_core::object::requests::{self, RESPONSE_TTL};
use belay_store::api::{NOT_FOUND, create, ignore_status};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, ListParams};
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::object::ObjectClient;
use crate::pod::owned_by;

#[derive(Clone, Copy)]
pub enum PayloadKind {
    Secrets,
    ConfigMaps,
}

/// Safe to repeat: the parts of an earlier attempt give way.
pub async fn send(
    client: ObjectClient<'_>,
    id: &str,
    kind: PayloadKind,
    compressed: &[u8],
    now: Timestamp,
) -> Result<Payload> {
    delete(client, id, now).await?;
    let mut parts = 0;
    for part in compressed.chunks(Payload::PART_BYTES) {
        let name = Payload::response_part(id, parts);
        let mut metadata = owned_by(client.object, &name);
        metadata.labels.get_or_insert_default().insert(REQUEST_LABEL.to_owned(), id.to_owned());
        let data = Some(BTreeMap::from([(Payload::KEY.to_owned(), ByteString(part.to_vec()))]));
        let created = match kind {
            PayloadKind::Secrets => {
                create(&client.api(), &Secret { metadata, data, ..Secret::default() }).await.map(drop)
            }
            PayloadKind::ConfigMaps => {
                let map = ConfigMap { metadata, binary_data: data, ..ConfigMap::default() };
                create(&client.api(), &map).await.map(drop)
            }
        };
        match created {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                return Err(refuse(format!("The name {name} is taken. Ask again, with another id.")));
            }
            created => created?,
        }
        parts += 1;
    }
    Ok(Payload { parts, sha256: sha256_hex(compressed) })
}

/// Reads only Secrets that say they were made for this request of this object.
pub async fn receive(client: ObjectClient<'_>, id: &str, payload: &Payload) -> Result<Bytes> {
    let damaged = || refuse("The Secrets that carry the state are missing or damaged. Push it again.");
    let is_of_object = |part: &Secret| {
        let label = |key| part.labels().get(key).map(String::as_str);
        (label(REQUEST_LABEL), label(TERRAFORM_UID_LABEL)) == (Some(id), Some(client.uid()))
    };
    let (mut compressed, mut reservation) = (Vec::new(), MemoryReservation::default());
    for index in 0..payload.parts.min(Payload::MAX_PARTS) {
        let part =
            client.api::<Secret>().get_opt(&Payload::request_part(id, index)).await?.filter(is_of_object);
        let part = part.and_then(|part| part.data?.remove(Payload::KEY)).ok_or_else(damaged)?.0;
        reservation.add(part.len())?;
        compressed.extend(part);
    }
    if sha256_hex(&compressed) == payload.sha256 {
        Ok(reservation.attach(compressed))
    } else {
        Err(damaged())
    }
}

/// Those of `id`, and any old ones whose request never came or was withdrawn unanswered.
pub async fn delete(client: ObjectClient<'_>, id: &str, now: Timestamp) -> Result<()> {
    delete_parts::<Secret>(client, id, now).await?;
    delete_parts::<ConfigMap>(client, id, now).await
}

async fn delete_parts<K>(client: ObjectClient<'_>, id: &str, now: Timestamp) -> Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (api, uid) = (client.api::<K>(), client.uid());
    let open = requests::parse(client.object.annotations(), uid);
    let selector = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={uid},{REQUEST_LABEL}"));
    for part in api.list_metadata(&selector).await? {
        let owner = part.labels().get(REQUEST_LABEL).cloned().unwrap_or_default();
        let is_old = part.creation_timestamp().is_some_and(|at| now.duration_since(at.0) > RESPONSE_TTL);
        if owner == id || (is_old && !open.contains_key(&owner)) {
            ignore_status(NOT_FOUND, api.delete(&part.name_any(), &DeleteParams::default()).await)?;
        }
    }
    Ok(())
}

fn refuse(why: impl Into<String>) -> Error {
    ConditionError::new(Reason::ReconciliationFailed, why).into()
}
