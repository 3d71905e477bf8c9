//! An event as Flux's notification-controller reads it, and the metadata that it shares with the Kubernetes Event.

use std::collections::BTreeMap;

use belay_api::{Reason, Terraform};
use belay_core::model::Record;
use belay_core::object::commits;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};
use serde::Serialize;

/// tofu-controller's name, by which Alertmanager routes and Grafana annotations select.
pub const REPORTING_CONTROLLER: &str = "tf-controller";
const ANNOTATION_PREFIX: &str = "event.toolkit.fluxcd.io/";
/// An object's annotations can take up 256 KiB, and each event in the queue has a copy.
const MAX_ANNOTATION_BYTES: usize = 8 << 10;

pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub involved_object: ObjectReference,
    /// `info` or `error`.
    pub severity: &'static str,
    pub timestamp: Time,
    pub reason: String,
    pub message: String,
    pub metadata: Metadata,
    pub reporting_controller: &'static str,
    pub reporting_instance: String,
}

/// Waiting for another object is a normal part of an ordered change, so it must not page anyone.
pub fn severity(is_warning: bool, reason: &str) -> &'static str {
    let waits = [Reason::DependencyNotReady, Reason::DeletionBlockedByDependantsReason];
    if is_warning && waits.iter().all(|wait| wait.to_string() != reason) { "error" } else { "info" }
}

/// notification-controller drops every key that has neither the object's group nor its own as a prefix.
pub fn metadata(object: &Terraform, revision: Option<&str>) -> Metadata {
    let mut metadata = Metadata::new();
    let mut remaining_bytes = MAX_ANNOTATION_BYTES;
    for (key, value) in object.annotations().iter().filter(|(key, _)| key.starts_with(ANNOTATION_PREFIX)) {
        if let Some(left) = remaining_bytes.checked_sub(key.len() + value.len()) {
            metadata.insert(key.clone(), value.clone());
            remaining_bytes = left;
        }
    }
    metadata.extend(revision.map(|it| (format!("{}/revision", Terraform::group(&())), it.to_owned())));
    metadata
}

/// The revision that the object's latest event is about.
pub fn revision(record: &Record) -> Option<&str> {
    let crashed_run = record.pending_recovery.as_ref().map(|recovery| &recovery.crashed_run);
    let run = record.current.as_ref().or(crashed_run).or(record.last.as_ref())?;
    // A plan or a result also covers later commits that do not change the module's files.
    let pending = record.pending.as_ref().filter(|pending| pending.run.id == run.id);
    let skipped = commits::skipped_revision(record).filter(|_| record.current.is_none());
    Some(pending.map(|pending| pending.revision.as_str()).or(skipped).unwrap_or(&run.inputs.revision))
}
