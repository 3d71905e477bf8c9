//! A deletion whose last edit is broken. The inputs of the last apply would work, but the edit may protect a resource,
//! so only the user may choose them.

use belay_api::Reason;
use belay_api::names::DESTROY_LAST_APPLIED_ANNOTATION;

use super::idle::IdleObservation;
use crate::model::{ConditionError, Inputs, Record, RunKind};
use crate::spec::DesiredSpec;

/// Fails if the live inputs are unusable because of an edit, and not because something has been deleted.
pub fn check_fallback(
    observation: &IdleObservation<'_>,
    last_applied: &Inputs,
) -> Result<(), ConditionError> {
    let IdleObservation { desired, record, live, pod_references, .. } = observation;
    let is_optional = !desired.destroys_last_applied && pod_references.all_exist(Some(last_applied));
    let is_from_edit = |reason| match reason {
        Reason::InvalidSpec | Reason::UnsupportedField => true,
        Reason::VarsGenerationFailed => record
            .resolved_references
            .as_ref()
            .is_some_and(|it| !it.is_superset(&desired.variable_references)),
        _ => false,
    };
    match live {
        Err(error) if is_optional && is_from_edit(error.reason) => {
            Err(ConditionError::new(error.reason, format!("{error}\n{}", command(record))))
        }
        _ => Ok(()),
    }
}

/// True if the last destroy has failed, with other code, variables or credentials than were applied.
pub fn has_failed_on_edit(record: &Record) -> bool {
    let last = record.last.as_ref().filter(|last| last.kind == RunKind::Destroy);
    let Some((last, applied)) = last.zip(record.last_applied_inputs.as_ref()) else { return false };
    let contents = |inputs: &Inputs| {
        let credentials = inputs.pod.as_ref().map(|pod| pod.credentials.clone());
        (
            inputs.code_digest.clone(),
            inputs.bundle.sha256.clone(),
            credentials.filter(|_| applied.pod.is_some()),
        )
    };
    let is_refusal = |reason| matches!(reason, Reason::DestroyIncomplete | Reason::DestroyNotConfirmed);
    last.error().is_some_and(|error| !is_refusal(error.reason)) && contents(&last.inputs) != contents(applied)
}

/// A line to add to `message`, in the status of an object whose destroy has failed on an edit.
pub fn offer(desired: &DesiredSpec, record: &Record, message: &str) -> Option<String> {
    let is_open = desired.deleting && !desired.abandoned && !desired.destroys_last_applied;
    let is_offered = is_open && record.pending_recovery.is_none() && has_failed_on_edit(record);
    is_offered.then(|| command(record)).filter(|command| !message.contains(command))
}

fn command(Record { name, namespace, .. }: &Record) -> String {
    format!(
        "To destroy with the inputs of the last apply, and without any protection that later edits have added, run `belay \
         delete {name} -n {namespace} --last-applied`, or annotate this object with {DESTROY_LAST_APPLIED_ANNOTATION}=true"
    )
}
