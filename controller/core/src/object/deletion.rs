//! The next step of an object that is being deleted, and has no active run and no pending recovery. It destroys,
//! waits, or removes the finalizer.

use belay_api::{Reason, Trigger};

use super::first_destroy::{self, UnusedState};
use super::idle::{IdleObservation, InputsSummary, begin_when, held};
use super::{handover, last_applied, migration, upgrade};
use crate::model::{
    ConditionError, Inputs, InputsSource, PodSource, Record, Run, RunKind, RunRequest, RunResult, Step, Wait,
};
use crate::run::pod_source;
use crate::spec::{DesiredSpec, Due};

pub fn choose(observation: &IdleObservation<'_>) -> Result<Step, ConditionError> {
    let IdleObservation { desired, record, .. } = observation;
    if desired.abandoned {
        return Ok(Step::RemoveFinalizer);
    }
    let is_due = (destroy_is_due(desired, record) && !observation.state_is_empty)
        || first_destroy::is_due(observation);
    let may_destroy = is_due && !first_destroy::only_reads(observation);
    if let Some(error) = observation.graph.blocking_dependants(may_destroy) {
        return Err(error);
    }
    if !is_due {
        return Ok(Step::RemoveFinalizer);
    }
    if let Some(wait) = held(observation) {
        return Ok(Step::Wait(wait));
    }
    if let Some(successor) = handover::successor(record, &observation.state_users)? {
        return Ok(Step::HandOver(successor));
    }
    migration::check_destroy(desired, record)?;
    first_destroy::check(observation)?;
    destroy(observation)
}

/// True if the record calls for a destroy. The state may still turn out to be empty.
pub fn destroy_is_due(desired: &DesiredSpec, record: &Record) -> bool {
    is_asked_for(desired, record) && !desired.is_plan_only() && record.other_owner.is_none()
}

fn is_asked_for(desired: &DesiredSpec, record: &Record) -> bool {
    let destroyed = last_attempt(record).and_then(Run::result) == Some(&RunResult::Succeeded);
    desired.destroy_on_deletion
        && !destroyed
        && (record.last_applied_inputs.is_some() || desired.applied_before)
}

fn last_attempt(record: &Record) -> Option<&Run> {
    record.last.as_ref().filter(|last| last.kind == RunKind::Destroy)
}

/// A warning for an object that is deleted without the destroy that its spec asks for.
pub fn skipped_destroy_warning(
    desired: &DesiredSpec,
    record: &Record,
    unused_state: Option<&UnusedState>,
) -> Option<ConditionError> {
    let cause = match &record.other_owner {
        _ if let Some(state) = unused_state => first_destroy::cause_of_skip(state)?,
        _ if !is_asked_for(desired, record) => return None,
        _ if desired.abandoned => "it was abandoned".to_owned(),
        _ if desired.is_plan_only() => "it is planOnly".to_owned(),
        Some(owner) => format!("its state belongs to {owner}"),
        None => return None,
    };
    Some(ConditionError::new(
        Reason::NotDestroyed,
        format!("The object is deleted without a destroy, as {cause}. The state is kept."),
    ))
}

pub fn foreground_deletion() -> Wait {
    let message = "Deletion in progress. It waits for the garbage collector to remove the finalizer foregroundDeletion.";
    Wait::WaitingFor(ConditionError::new(Reason::Progressing, message))
}

fn destroy(observation: &IdleObservation<'_>) -> Result<Step, ConditionError> {
    let IdleObservation { desired, record, pod_references, now, .. } = observation;
    let last = last_attempt(record);
    let live = usable_live(observation, last);
    if let Some(applied) = record.last_applied_inputs.as_ref().filter(|_| live.is_none()) {
        last_applied::check_fallback(observation, applied)?;
    }
    let (inputs, location, pod_source) = match (live, &record.last_applied_inputs) {
        (Some(live), _) => (InputsSource::Live, live.location.clone(), PodSource::Live),
        (None, Some(last_applied)) => (
            InputsSource::Stored(Box::new(last_applied.clone())),
            last_applied.location.clone(),
            source_for_applied(observation, last_applied, last.is_some())?,
        ),
        (None, None) if pod_references.namespace_is_terminating => return Err(pod_source::no_copy()),
        (None, None) => (InputsSource::Live, observation.live.clone()?.location, PodSource::Live),
    };
    if desired.dependents_are_being_deleted {
        return Ok(Step::Wait(foreground_deletion()));
    }
    let due = last.map_or(Due::Now(Trigger::Deletion), |last| {
        let has_changed = observation.observed_inputs().fingerprint != last.observed.fingerprint
            || pod_references.are_new_since(last)
            || pod_references.have_moved_since(last, pod_source)
            || has_been_answered(desired, record, last);
        desired.schedule().next_after(last, record.failures, desired, has_changed, *now)
    });
    let trigger = Trigger::Deletion;
    Ok(begin_when(due, |_| RunRequest {
        kind: RunKind::Destroy,
        trigger,
        inputs,
        location,
        pod_source,
        is_best_effort: false,
        observed: observation.observed_inputs(),
    }))
}

/// True if the user has since set the annotation that the failure of `last` has asked for.
fn has_been_answered(desired: &DesiredSpec, record: &Record, last: &Run) -> bool {
    (desired.destroy_is_confirmed && last.failed_with(Reason::DestroyNotConfirmed))
        || (desired.destroys_only_targets && last.failed_with(Reason::DestroyIncomplete))
        || (desired.destroys_last_applied && last_applied::has_failed_on_edit(record))
}

/// The snapshot's credentials may have expired, so every second attempt uses the live pod template, if that takes its
/// credentials from the same places. After an edit, they could belong to another account, where the same names mean
/// other resources.
fn source_for_applied(
    observation: &IdleObservation<'_>,
    last_applied: &Inputs,
    is_a_retry: bool,
) -> Result<PodSource, ConditionError> {
    let IdleObservation { pod_references, record, live, .. } = observation;
    let is_unedited = pod_references.all_exist(Some(last_applied))
        && last_applied.pod.as_ref().is_some_and(|pod| pod.credentials == pod_references.credentials)
        && live.as_ref().ok().is_none_or(|live| live.state_identity == last_applied.state_identity);
    let has_same_account = pod_references.found.keys().all(|name| last_applied.references.contains(name));
    match pod_references.source_for_destroy(last_applied) {
        Ok(_) if is_unedited && has_same_account && is_a_retry && record.failures % 2 == 1 => {
            Ok(PodSource::Live)
        }
        // The user has named another service account to replace the deleted one.
        Err(_) if is_unedited => Ok(PodSource::Live),
        pod_source => pod_source,
    }
}

/// The live inputs, if they and the pod's references all still exist, and they select the state that was applied.
fn usable_live<'a>(observation: &'a IdleObservation<'_>, last: Option<&Run>) -> Option<&'a InputsSummary> {
    let last_applied = observation.record.last_applied_inputs.as_ref();
    // Only a run shows which state a module's own backend block selects.
    let found_other_state = |last: &Run| {
        last.failed_with(Reason::StateMismatch)
            && last_applied.is_some_and(|last_applied| last_applied.fingerprint != last.inputs.fingerprint)
    };
    observation.live.as_ref().ok().filter(|live| {
        observation.pod_references.all_exist(last_applied)
            && !(observation.desired.destroys_last_applied && last_applied.is_some())
            && !last.is_some_and(found_other_state)
            && upgrade::input_differences(observation.record, live).is_empty()
            && last_applied.is_none_or(|last_applied| {
                live.state_identity == last_applied.state_identity
                    && last_applied.references.is_disjoint(&live.missing_optional)
            })
    })
}
