//! The one function that sends Events, to Kubernetes and to Flux's notification-controller.

use belay_core::model::naming;
use belay_core::status;
use belay_core::status::events::{ObjectEvent, Severity};
use belay_proto::shorten;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};
use tracing::{debug, info};

use super::reconciler::Scope;
use crate::telemetry::notifications::event;

/// The API refuses a note of more than 1,024 bytes.
const MAX_NOTE_BYTES: usize = 1000;
const MAX_NOTIFICATION_BYTES: usize = 20_000;

/// Never fails. An Event that cannot be written, as in a terminating namespace, is still in the log.
pub async fn publish(scope: Scope<'_>, object_event: &ObjectEvent) {
    let ObjectEvent { severity, reason, message, revision } = object_event;
    let Scope { context, object, .. } = scope;
    let now = context.environment.clock.now();
    let metadata = event::metadata(object, revision.as_deref().or_else(|| event::revision(scope.record)));
    context.notifier.send(event::Event {
        involved_object: object.object_ref(&()),
        severity: event::severity(*severity == Severity::Warning, reason),
        timestamp: status::time(now),
        reason: reason.clone(),
        message: shorten(message.clone(), MAX_NOTIFICATION_BYTES),
        metadata: metadata.clone(),
        reporting_controller: event::REPORTING_CONTROLLER,
        reporting_instance: context.settings.identity.clone(),
    });

    let note = shorten(message.clone(), MAX_NOTE_BYTES);
    info!(reason, "{note}");
    let name = naming::run_name(&scope.key.name, &(context.environment.new_id)());
    let event = Event {
        metadata: ObjectMeta { name: Some(name), annotations: Some(metadata), ..ObjectMeta::default() },
        regarding: Some(object.object_ref(&())),
        event_time: Some(MicroTime(now)),
        type_: Some(format!("{severity:?}")),
        action: Some("Reconcile".to_owned()),
        reason: Some(reason.clone()),
        note: Some(note),
        reporting_controller: Some("belay.dev/controller".to_owned()),
        reporting_instance: Some(context.settings.identity.clone()),
        ..Event::default()
    };
    if let Err(error) = scope.client().api().create(&PostParams::default(), &event).await {
        debug!(%error, "cannot write an Event");
    }
}
