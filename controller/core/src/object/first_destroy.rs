//! The deletion of an object that is to destroy its resources, and has never applied or finished a run. Its state can
//! still have resources. Another object may have left them in place on purpose, so their destroy needs a confirmation.

use belay_api::Reason;
use belay_api::names::CONFIRM_DESTROY_ANNOTATION;

use super::continuity::describe;
use super::idle::{IdleObservation, held};
use crate::model::{ConditionError, Record, Resources, Run};
use crate::run::pod_source;
use crate::spec::DesiredSpec;

/// What is known of the state of such an object.
#[derive(Clone, Debug, PartialEq)]
pub enum UnusedState {
    Empty,
    /// With a description of where the state is.
    HasResources(String),
    /// With the owner, as NAMESPACE/NAME.
    OwnedBy(String),
    /// The state is missing, and its last version was stored for an earlier namespace of this name.
    OfEarlierNamespace,
    /// Only a run could tell.
    Unread,
}

/// True if the rules of this module decide the deletion.
pub fn applies(desired: &DesiredSpec, record: &Record) -> bool {
    let has_run = record.last_applied_inputs.is_some() || desired.applied_before;
    desired.deleting && desired.destroy_on_deletion && !desired.is_plan_only() && !has_run
}

/// For a state in the user's own backend, from what the object's runs have read.
pub fn from_record(desired: &DesiredSpec, record: &Record) -> UnusedState {
    let has_moved = record.used_state.as_ref().is_some_and(|used| used.settings != desired.state_settings);
    let known = record.known_state.as_ref().filter(|known| known.backend.is_some() && !known.is_empty);
    match known {
        Some(known) => UnusedState::HasResources(describe(&known.identity, known.backend.as_ref())),
        None if record.resources() == Resources::None && !has_moved => UnusedState::Empty,
        None => UnusedState::Unread,
    }
}

/// True if the deletion needs a run, if only to read the state.
pub fn is_due(observation: &IdleObservation<'_>) -> bool {
    match observation.unused_state {
        Some(UnusedState::HasResources(_)) => true,
        Some(UnusedState::Unread) => observation.desired.destroy_is_confirmed || can_read(observation),
        _ => false,
    }
}

/// True if the next run reads the state, and may destroy nothing.
pub fn only_reads(observation: &IdleObservation<'_>) -> bool {
    observation.unused_state == Some(UnusedState::Unread) && !observation.desired.destroy_is_confirmed
}

/// An object that has never been able to run must not need a run in order to go.
fn can_read(observation: &IdleObservation<'_>) -> bool {
    let IdleObservation { record, live, pod_references, .. } = observation;
    let was_interrupted = |reason| matches!(reason, Reason::RunInterrupted | Reason::RunnerLost);
    let has_failed = (record.last.as_ref().and_then(Run::error))
        .is_some_and(|error| !was_interrupted(error.reason) || record.failures > 1);
    live.is_ok() && pod_references.all_exist(None) && held(observation).is_none() && !has_failed
}

/// Fails if the state has resources, and nobody has confirmed their destroy.
pub fn check(observation: &IdleObservation<'_>) -> Result<(), ConditionError> {
    match &observation.unused_state {
        Some(UnusedState::HasResources(_)) if observation.pod_references.namespace_is_terminating => {
            Err(pod_source::no_copy())
        }
        Some(UnusedState::HasResources(place)) if !observation.desired.destroy_is_confirmed => {
            Err(not_confirmed(place))
        }
        _ => Ok(()),
    }
}

pub fn not_confirmed(place: &str) -> ConditionError {
    let message = format!(
        "The state of the {place} has resources, but this object has never finished a run on it, so they may have been \
         left there on purpose. To destroy them, annotate this object with {CONFIRM_DESTROY_ANNOTATION}=true"
    );
    ConditionError::new(Reason::DestroyNotConfirmed, message)
}

/// Why the object goes without a destroy, unless there is nothing to destroy.
pub fn cause_of_skip(state: &UnusedState) -> Option<String> {
    Some(match state {
        UnusedState::Empty => return None,
        UnusedState::HasResources(_) => "it was abandoned".to_owned(),
        UnusedState::OwnedBy(owner) => format!("its state belongs to {owner}"),
        UnusedState::OfEarlierNamespace => {
            "its state is missing, and was last stored for an earlier namespace of this name".to_owned()
        }
        UnusedState::Unread => "no run could read its state, which may have resources".to_owned(),
    })
}
