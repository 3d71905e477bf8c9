//! The `kubernetes` backend's lock: a Lease whose holder is the lock's id, with no duration and no renewal.

use std::collections::HashSet;
use std::sync::Arc;

use belay_core::model::api_error::{has_reason, is_conflict, is_namespace_terminating, refusal};
use belay_core::model::{Cause, Error, Location, LockInfo, Result};
use belay_store::api::{NOT_FOUND, ignore_status};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, DeleteParams, PostParams, Preconditions};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use crate::cache::watch_cache::WatchCache;

const INFO_ANNOTATION: &str = "app.terraform.io/lock-info";

#[derive(Clone)]
pub struct StateLocks {
    client: Client,
    /// Avoids a read before each write. Every write is a compare-and-swap, so a stale copy only costs a retry.
    leases: Arc<WatchCache<Lease>>,
    /// States whose Lease was sent in a create that got no answer. That create may still arrive, and would take the
    /// lock for a run that has ended. So such a Lease is kept in existence, which makes the create fail.
    unanswered_creates: Arc<Mutex<HashSet<String>>>,
}

impl StateLocks {
    pub fn new(client: Client, leases: Arc<WatchCache<Lease>>) -> Self {
        Self { client, leases, unanswered_creates: Arc::default() }
    }

    pub async fn holder(&self, location: &Location) -> Result<Option<LockInfo>> {
        Ok(self.read(location).await?.as_ref().and_then(holder_of))
    }

    /// True if the cache shows no holder. False if it shows one, or is not synced.
    pub fn looks_free(&self, location: &Location) -> bool {
        self.cached(location).is_some_and(|lease| lease.as_ref().and_then(holder_of).is_none())
    }

    /// Takes the lock. If someone else holds it, returns that holder.
    pub async fn acquire(&self, location: &Location, lock: &LockInfo) -> Result<Option<LockInfo>> {
        if let Some(cached) =
            self.cached(location).filter(|lease| lease.as_ref().and_then(holder_of).is_none())
        {
            match self.write_holder(location, cached, lock).await {
                Err(Error::Conflict) => {}
                written => return written.map(|()| None),
            }
        }
        let existing = self.read(location).await?;
        match existing.as_ref().and_then(holder_of) {
            Some(holder) if holder.id != lock.id => Ok(Some(holder)),
            Some(holder) if holder.who == lock.who => Ok(None),
            // A recovery takes over the lock of the crashed run, and names its own pod in it.
            _ => self.write_holder(location, existing, lock).await.map(|()| None),
        }
    }

    async fn write_holder(
        &self,
        location: &Location,
        existing: Option<Lease>,
        lock: &LockInfo,
    ) -> Result<()> {
        let is_new = existing.is_none();
        let mut lease = existing.unwrap_or_else(|| free_lease(location));
        lease.labels_mut().extend(location.all_labels());
        lease.annotations_mut().insert(INFO_ANNOTATION.to_owned(), serde_json::json!(lock).to_string());
        lease.spec.get_or_insert_default().holder_identity = Some(lock.id.clone());
        if is_new { self.create(location, &lease).await } else { self.replace(location, &lease).await }
    }

    async fn create(&self, location: &Location, lease: &Lease) -> Result<()> {
        let is_only_create = self.unanswered_creates.lock().insert(location.identity());
        let created = self.api(location).create(&PostParams::default(), lease).await;
        let is_answered =
            created.as_ref().err().is_none_or(|error| is_conflict(error) || refusal(error).is_some());
        if is_only_create && is_answered {
            self.unanswered_creates.lock().remove(&location.identity());
        }
        match created {
            // Nobody else can take the lock in a terminating namespace either.
            Err(error) if is_namespace_terminating(&error) => Ok(()),
            created => Ok(created.map(drop)?),
        }
    }

    /// Releases the lock if it has this id.
    pub async fn release(&self, location: &Location, id: &str) -> Result<()> {
        let is_held = |lease: &Lease| holder_of(lease).is_some_and(|holder| holder.id == id);
        if let Some(cached) = self.cached(location).flatten().filter(is_held) {
            match self.clear_holder(location, cached).await {
                Err(Error::Conflict) => {}
                written => return written,
            }
        }
        match self.read(location).await? {
            Some(lease) if is_held(&lease) => self.clear_holder(location, lease).await,
            None if self.has_unanswered_create(location) => {
                match self.create(location, &free_lease(location)).await {
                    // What refuses this create refuses the unanswered one too.
                    Err(Error::Retry(Cause::Refused(_))) => Ok(()),
                    created => created,
                }
            }
            _ => Ok(()),
        }
    }

    fn has_unanswered_create(&self, location: &Location) -> bool {
        self.unanswered_creates.lock().contains(&location.identity())
    }

    async fn clear_holder(&self, location: &Location, mut lease: Lease) -> Result<()> {
        lease.annotations_mut().remove(INFO_ANNOTATION);
        lease.spec.get_or_insert_default().holder_identity = None;
        self.replace(location, &lease).await
    }

    async fn replace(&self, location: &Location, lease: &Lease) -> Result<()> {
        match self.api(location).replace(&location.lease_name(), &PostParams::default(), lease).await {
            // The Lease has been deleted since it was read.
            Err(error) if has_reason(&error, NOT_FOUND) => Err(Error::Conflict),
            written => Ok(written.map(drop)?),
        }
    }

    async fn read(&self, location: &Location) -> Result<Option<Lease>> {
        Ok(self.api(location).get_opt(&location.lease_name()).await?)
    }

    fn cached(&self, location: &Location) -> Option<Option<Lease>> {
        self.leases.get(&location.namespace, &location.lease_name())
    }

    /// Deletes the Lease unless someone holds it. The next client that locks the state creates it again.
    pub async fn remove_if_free(&self, location: &Location) -> Result<()> {
        if self.has_unanswered_create(location) {
            return Ok(());
        }
        let (api, name) = (self.api(location), location.lease_name());
        if let Some(lease) = api.get_opt(&name).await?.filter(|lease| holder_of(lease).is_none()) {
            let unchanged = Preconditions { resource_version: lease.resource_version(), uid: lease.uid() };
            ignore_status(
                NOT_FOUND,
                api.delete(&name, &DeleteParams::default().preconditions(unchanged)).await,
            )?;
        }
        Ok(())
    }

    fn api(&self, location: &Location) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &location.namespace)
    }
}

fn free_lease(location: &Location) -> Lease {
    let mut lease = Lease::default();
    lease.metadata.name = Some(location.lease_name());
    lease.labels_mut().extend(location.all_labels());
    lease
}

/// `holderIdentity` is authoritative. The annotation only describes the holder, and may be missing or stale.
fn holder_of(lease: &Lease) -> Option<LockInfo> {
    let id = lease.spec.as_ref()?.holder_identity.clone().filter(|id| !id.is_empty())?;
    let described =
        lease.annotations().get(INFO_ANNOTATION).and_then(|info| serde_json::from_str::<LockInfo>(info).ok());
    let described =
        described.filter(|holder| holder.id == id).map(belay_proto::LockInfo::from).map(LockInfo::from);
    Some(LockInfo { id, ..described.unwrap_or_default() })
}
