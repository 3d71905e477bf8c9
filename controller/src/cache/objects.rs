//! What is kept in memory of one object from one reconcile to the next.
//!
//! None of it is a fence: a write from a stale copy fails its compare-and-swap. After any failure, the copies are
//! dropped, and the next reconcile reads everything from the API server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBackoff;
use belay_api::{Terraform, TerraformRunStatus};
use belay_core::model::{NamespacedName, Record};
use belay_store::documents::Versioned;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;
use tokio::time::Instant;

/// For how long the object and its record are used without a read or a write of the record.
const MAX_AGE_DURING_RUN: Duration = Duration::from_secs(30);
/// Covers the events of a run's last writes, which arrive after it has ended.
const MAX_AGE_AFTER_RUN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ObjectMemory {
    /// Empty before the first reconcile.
    pub uid: String,
    /// As in [`spec_version`], of the object that the cached replies were made for.
    pub spec_version: SpecVersion,
    pub loaded: Option<Box<LoadedObject>>,
    /// True if the next reconcile must use no cache.
    pub is_stale: bool,
    /// The pauses after failures in a row.
    pub backoff: Option<ExponentialBackoff>,
    /// The pod that was just created, until the watch has it.
    pub created_pod: Option<Box<Pod>>,
    /// The identity of a managed state that was found to have no history.
    pub state_without_history: Option<String>,
    pub run_objects: RunObjects,
    /// The resource version of the object whose status the last reconcile found or made right.
    pub reconciled_version: Option<String>,
    /// Since when a pod with a run has been seen without a record of the object.
    pub record_missing_since: Option<Instant>,
}

pub type SpecVersion = (Option<i64>, Option<String>);

/// Changes with an edit of the spec, and when a user asks for a reconcile. Either has everything read again.
pub fn spec_version(object: &Terraform) -> SpecVersion {
    let annotations = object.metadata.annotations.as_ref();
    (
        object.metadata.generation,
        annotations.and_then(|all| all.get(belay_api::names::REQUESTED_AT_ANNOTATION)).cloned(),
    )
}

pub struct LoadedObject {
    pub object: Terraform,
    pub record: Versioned<Record>,
    /// When the API server last confirmed the record.
    pub confirmed_at: Instant,
}

impl LoadedObject {
    pub fn is_expired(&self) -> bool {
        let max_age =
            if self.record.value.current.is_some() { MAX_AGE_DURING_RUN } else { MAX_AGE_AFTER_RUN };
        self.confirmed_at.elapsed() > max_age
    }
}

/// The object's `TerraformRun`s.
#[derive(Default)]
pub struct RunObjects {
    /// Those that have ended, oldest first. Absent until they have been listed.
    pub ended: Option<Vec<EndedRun>>,
    /// That of the current run, if this process created it.
    pub current: Option<OwnerReference>,
    /// The status that was last written.
    pub written: Option<Box<TerraformRunStatus>>,
    /// True if it is known that none has an owner reference.
    pub are_detached: bool,
}

#[derive(Clone)]
pub struct EndedRun {
    pub name: String,
    pub apply_started: bool,
    pub has_succeeded: bool,
    /// True if Kubernetes deletes its log with it.
    pub owns_log: bool,
}

#[derive(Clone, Default)]
pub struct ObjectCache(Arc<Mutex<HashMap<NamespacedName, ObjectMemory>>>);

impl ObjectCache {
    /// For a reconcile, which puts it back. An object has one reconcile at a time.
    pub fn take(&self, key: &NamespacedName) -> ObjectMemory {
        self.0.lock().remove(key).unwrap_or_default()
    }

    pub fn put_back(&self, key: &NamespacedName, mut memory: ObjectMemory) {
        let mut all = self.0.lock();
        memory.is_stale |= all.get(key).is_some_and(|meanwhile| meanwhile.is_stale);
        all.insert(key.clone(), memory);
    }

    /// Called when someone else may have changed the run.
    pub fn mark_stale(&self, key: &NamespacedName) {
        self.0.lock().entry(key.clone()).or_default().is_stale = true;
    }

    /// The objects that someone else has written since their last reconcile. Their copies are dropped.
    pub fn take_outdated(
        &self,
        version_of: impl Fn(&NamespacedName) -> Option<String>,
    ) -> Vec<NamespacedName> {
        let mut outdated = Vec::new();
        for (key, memory) in self.0.lock().iter_mut() {
            if memory
                .reconciled_version
                .take_if(|version| version_of(key).as_ref() != Some(version))
                .is_some()
            {
                memory.loaded = None;
                outdated.push(key.clone());
            }
        }
        outdated.sort();
        outdated
    }

    /// Frees the copies that have expired, and all of the objects that are gone.
    pub fn evict(&self, exists: impl Fn(&NamespacedName) -> bool) {
        self.0.lock().retain(|key, memory| {
            memory.loaded.take_if(|loaded| loaded.is_expired());
            exists(key)
        });
    }
}
