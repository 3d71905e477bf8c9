//! The bulk data of requests and answers, in the object's namespace.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::Result;
use belay_api::names::TERRAFORM_UID_LABEL;
use belay_api::request::{Parcel, REQUEST_LABEL};
use belay_core::model::naming::sha256_hex;
use belay_core::object::requests::{self, ANSWER_LIFE};
use belay_store::api::{NOT_FOUND, create, tolerate};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, ListParams};
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::refuse;
use crate::pod::owned_by;
use crate::terraform::Reconciler;

#[derive(Clone, Copy)]
pub enum PayloadKind {
    Secrets,
    ConfigMaps,
}

impl Reconciler<'_> {
    /// Safe to repeat: the parts of an earlier attempt give way.
    pub(super) async fn send(&self, id: &str, wrapping: PayloadKind, packed: &[u8]) -> Result<Parcel> {
        self.remove_parcels(id).await?;
        let mut parts = 0;
        for part in packed.chunks(Parcel::PART_BYTES) {
            let name = Parcel::answer_part(id, parts);
            let mut metadata = owned_by(&self.object, &name);
            metadata.labels.get_or_insert_default().insert(REQUEST_LABEL.to_owned(), id.to_owned());
            let data = Some(BTreeMap::from([(Parcel::KEY.to_owned(), ByteString(part.to_vec()))]));
            let created = match wrapping {
                PayloadKind::Secrets => {
                    create(&self.api(), &Secret { metadata, data, ..Secret::default() }).await.map(drop)
                }
                PayloadKind::ConfigMaps => {
                    let map = ConfigMap { metadata, binary_data: data, ..ConfigMap::default() };
                    create(&self.api(), &map).await.map(drop)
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
        Ok(Parcel { parts, sha256: sha256_hex(packed) })
    }

    /// Reads only Secrets that say they were made for this request of this object.
    pub(super) async fn receive(&self, id: &str, parcel: &Parcel) -> Result<Bytes> {
        let damaged = || refuse("The Secrets that carry the state are missing or damaged. Push it again.");
        let is_ours = |part: &Secret| {
            let label = |key| part.labels().get(key).map(String::as_str);
            (label(REQUEST_LABEL), label(TERRAFORM_UID_LABEL)) == (Some(id), Some(&self.record.value.uid))
        };
        let (mut packed, mut charge) = (Vec::new(), MemoryReservation::default());
        for index in 0..parcel.parts.min(Parcel::MAX_PARTS) {
            let part = self.api::<Secret>().get_opt(&Parcel::request_part(id, index)).await?.filter(is_ours);
            let part = part.and_then(|part| part.data?.remove(Parcel::KEY)).ok_or_else(damaged)?.0;
            charge.add(part.len())?;
            packed.extend(part);
        }
        if sha256_hex(&packed) == parcel.sha256 { Ok(charge.attach(packed)) } else { Err(damaged()) }
    }

    /// Those of `id`, and any old ones whose request never came or was withdrawn unanswered.
    pub(super) async fn remove_parcels(&self, id: &str) -> Result<()> {
        self.remove_parts::<Secret>(id).await?;
        self.remove_parts::<ConfigMap>(id).await
    }

    async fn remove_parts<K>(&self, id: &str) -> Result<()>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let (api, uid) = (self.api::<K>(), &self.record.value.uid);
        let open = requests::parse(self.object.annotations(), uid);
        let ours = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={uid},{REQUEST_LABEL}"));
        for part in api.list_metadata(&ours).await? {
            let owner = part.labels().get(REQUEST_LABEL).cloned().unwrap_or_default();
            let is_old = part
                .creation_timestamp()
                .is_some_and(|at| self.context.clock.now().duration_since(at.0) > ANSWER_LIFE);
            if owner == id || (is_old && !open.contains_key(&owner)) {
                tolerate(NOT_FOUND, api.delete(&part.name_any(), &DeleteParams::default()).await)?;
            }
        }
        Ok(())
    }
}
