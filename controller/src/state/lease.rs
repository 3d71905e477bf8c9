//! The `kubernetes` backend's lock: a Lease whose holder is the lock's id, with no duration and no renewal.

use anyhow::Result;
use belay_core::model::{Location, LockInfo};
use belay_store::api::{NOT_FOUND, is_namespace_terminating, tolerate};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Client, ResourceExt};

const INFO_ANNOTATION: &str = "app.terraform.io/lock-info";

#[derive(Clone)]
pub struct StateLocks(pub Client);

impl StateLocks {
    pub async fn holder(&self, location: &Location) -> Result<Option<LockInfo>> {
        Ok(self.api(location).get_opt(&location.lease_name()).await?.as_ref().and_then(holder_of))
    }

    /// Takes the lock unless someone else has it, and returns who holds it now.
    pub async fn acquire(&self, location: &Location, us: &LockInfo) -> Result<LockInfo> {
        let (api, name) = (self.api(location), location.lease_name());
        let existing = api.get_opt(&name).await?;
        if let Some(holder) = existing.as_ref().and_then(holder_of).filter(|holder| holder.id != us.id) {
            return Ok(holder);
        }
        let is_new = existing.is_none();
        let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        let mut lease = existing.unwrap_or(Lease { metadata, spec: None });
        lease.labels_mut().extend(location.all_labels());
        lease.annotations_mut().insert(INFO_ANNOTATION.to_owned(), serde_json::to_string(us)?);
        lease.spec.get_or_insert_default().holder_identity = Some(us.id.clone());
        if is_new {
            match api.create(&PostParams::default(), &lease).await {
                // Nobody else can take the lock there either.
                Err(error) if is_namespace_terminating(&error) => {}
                created => drop(created?),
            }
        } else {
            api.replace(&name, &PostParams::default(), &lease).await?;
        }
        Ok(us.clone())
    }

    /// Frees the lock if it has this id.
    pub async fn release(&self, location: &Location, id: &str) -> Result<()> {
        let (api, name) = (self.api(location), location.lease_name());
        let held =
            api.get_opt(&name).await?.filter(|lease| holder_of(lease).is_some_and(|holder| holder.id == id));
        if let Some(mut lease) = held {
            lease.annotations_mut().remove(INFO_ANNOTATION);
            lease.spec.get_or_insert_default().holder_identity = None;
            api.replace(&name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    /// Deletes the Lease unless someone holds it. Whoever locks next creates it again.
    pub async fn remove_if_free(&self, location: &Location) -> Result<()> {
        let (api, name) = (self.api(location), location.lease_name());
        if let Some(lease) = api.get_opt(&name).await?.filter(|lease| holder_of(lease).is_none()) {
            let unchanged = Preconditions { resource_version: lease.resource_version(), uid: lease.uid() };
            tolerate(NOT_FOUND, api.delete(&name, &DeleteParams::default().preconditions(unchanged)).await)?;
        }
        Ok(())
    }

    fn api(&self, location: &Location) -> Api<Lease> {
        Api::namespaced(self.0.clone(), &location.namespace)
    }
}

/// The holder's identity decides. The annotation only describes it, and may be missing or stale.
fn holder_of(lease: &Lease) -> Option<LockInfo> {
    let id = lease.spec.as_ref()?.holder_identity.clone().filter(|id| !id.is_empty())?;
    let described =
        lease.annotations().get(INFO_ANNOTATION).and_then(|info| serde_json::from_str::<LockInfo>(info).ok());
    let described =
        described.filter(|holder| holder.id == id).map(belay_proto::LockInfo::from).map(LockInfo::from);
    Some(LockInfo { id, ..described.unwrap_or_default() })
}
