//! Writes status and Events.

use anyhow::Result;
use belay_api::names::condition;
use belay_api::{Reason, Terraform, TerraformStatus};
use belay_core::model::{NamespacedName, Wait, naming};
use belay_core::status;
use belay_proto::shorten;
use belay_store::api::{NOT_FOUND, tolerate};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use kube::Resource;
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::error_boundary::InvalidObject;
use tracing::{debug, info};

use super::Reconciler;
use crate::context::Context;
use crate::telemetry::metrics::ObjectGauges;
use crate::telemetry::notifications::event;

/// The API refuses a note of more than 1,024 bytes.
const MAX_NOTE_BYTES: usize = 1000;
const MAX_NOTIFICATION_BYTES: usize = 20_000;
/// Conditions that deserve a look though Ready is not False.
const FLAGS: [&str; 4] = [
    condition::RUNNER_OVERPRIVILEGED,
    condition::APPROVAL_REFUSED,
    condition::NOT_CONVERGING,
    condition::STATE_SHARED,
];

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Normal,
    Warning,
}

impl Reconciler<'_> {
    /// Writes only what has changed, and tells of each new outcome in an Event.
    pub(super) async fn report(&self, wait: &Wait) -> Result<()> {
        let old = self.object.status.clone().unwrap_or_default();
        let new = status::derive(&old, &self.desired, &self.record.value, wait, self.context.clock.now());
        self.context.metrics.set_gauges(&self.key, ObjectGauges::of(&new, &self.record.value, wait));
        self.context.metrics.note_stage(&self.key, self.record.value.current.as_ref());
        if new == old {
            return Ok(());
        }
        let object = Terraform { status: Some(new.clone()), ..self.object.clone() };
        tolerate(
            NOT_FOUND,
            self.api::<Terraform>().replace_status(&self.key.name, &PostParams::default(), &object).await,
        )?;

        let is_a_plan = |ready: &Condition| ready.reason == Reason::TerraformPlannedWithChanges.to_string();
        let gist = |ready: &Condition| (ready.reason.clone(), ready.message.clone());
        if let Some(ready) = ready(&new).filter(|new| {
            (new.status != "Unknown" || is_a_plan(new)) && ready(&old).map(gist) != Some(gist(new))
        }) {
            let severity = if ready.status == "False" { Severity::Warning } else { Severity::Normal };
            self.tell(severity, ready.reason.clone(), &ready.message, self.revision_of(wait)).await;
        }
        for flag in new.conditions.iter().filter(|flag| FLAGS.contains(&flag.type_.as_str())) {
            if old.conditions.iter().all(|old| old.type_ != flag.type_) {
                self.emit(Severity::Warning, &flag.reason, &flag.message).await;
            }
        }
        Ok(())
    }

    /// What keeps a run from beginning is news about the revision that it would have had.
    fn revision_of(&self, wait: &Wait) -> Option<&str> {
        let record = &self.record.value;
        let is_held_back =
            matches!(wait, Wait::Blocked(_) | Wait::Locked(_)) && record.pending_recovery.is_none();
        let wanted = self.resolved.as_ref().filter(|_| is_held_back);
        wanted.map(|resolved| resolved.revision.as_str()).or_else(|| event::revision(record))
    }

    /// Tells Kubernetes and notification-controller, and never fails.
    pub(super) async fn emit(&self, severity: Severity, reason: impl ToString, message: &str) {
        self.tell(severity, reason.to_string(), message, event::revision(&self.record.value)).await;
    }

    async fn tell(&self, severity: Severity, reason: String, message: &str, revision: Option<&str>) {
        let metadata = event::metadata(&self.object, revision);
        self.context.notifier.send(event::Event {
            involved_object: self.object.object_ref(&()),
            severity: event::severity(matches!(severity, Severity::Warning), &reason),
            timestamp: status::time(self.context.clock.now()),
            reason: reason.clone(),
            message: shorten(message.to_owned(), MAX_NOTIFICATION_BYTES),
            metadata: metadata.clone(),
            reporting_controller: event::REPORTING_CONTROLLER,
            reporting_instance: self.context.identity.clone(),
        });
        self.write_event(severity, reason, message, metadata).await;
    }

    /// An Event that cannot be written, as in a namespace that is going, is still in the log.
    async fn write_event(
        &self,
        severity: Severity,
        reason: String,
        message: &str,
        metadata: event::Metadata,
    ) {
        let note = shorten(message.to_owned(), MAX_NOTE_BYTES);
        info!(reason, "{note}");
        let event = Event {
            metadata: ObjectMeta {
                name: Some(naming::run_name(&self.key.name, &(self.context.new_id)())),
                annotations: Some(metadata),
                ..ObjectMeta::default()
            },
            regarding: Some(self.object.object_ref(&())),
            event_time: Some(MicroTime(self.context.clock.now())),
            type_: Some(format!("{severity:?}")),
            action: Some("Reconcile".to_owned()),
            reason: Some(reason),
            note: Some(note),
            reporting_controller: Some("belay.dev/controller".to_owned()),
            reporting_instance: Some(self.context.identity.clone()),
            ..Event::default()
        };
        if let Err(error) = self.api::<Event>().create(&PostParams::default(), &event).await {
            debug!(%error, "cannot write an Event");
        }
    }
}

fn ready(status: &TerraformStatus) -> Option<&Condition> {
    status.conditions.iter().find(|it| it.type_ == condition::READY)
}

/// For an object that the API server admitted and that we cannot decode.
pub async fn unreadable(context: &Context, invalid: InvalidObject) -> Result<()> {
    let meta = invalid.metadata;
    let (namespace, name) = (meta.namespace.unwrap_or_default(), meta.name.unwrap_or_default());
    context.metrics.set_gauges(&NamespacedName::new(&namespace, &name), ObjectGauges::unreadable());
    let conditions =
        [(condition::READY, "False"), (condition::STALLED, "True")].map(|(kind, status)| Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: Reason::InvalidSpec.to_string(),
            message: shorten(
                format!("Belay cannot read this object: {}. Correct that value.", invalid.error),
                MAX_NOTE_BYTES,
            ),
            observed_generation: meta.generation,
            last_transition_time: status::time(context.clock.now()),
        });
    let patch = Patch::Merge(
        serde_json::json!({ "status": { "observedGeneration": meta.generation, "conditions": conditions } }),
    );
    let api = Api::<kube::core::DeserializeGuard<Terraform>>::namespaced(context.client.clone(), &namespace);
    Ok(tolerate(NOT_FOUND, api.patch_status(&name, &PatchParams::default(), &patch).await)?)
}
