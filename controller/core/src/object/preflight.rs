//! Checks the managed state and its lock before a run that is due starts.

use belay_api::Reason;

use super::continuity::{self, FoundState};
use super::migration;
use crate::model::{ConditionError, Location, LockInfo, Record, RunKind, RunRequest, Step, Version, Wait};
use crate::spec::DesiredSpec;

#[derive(Clone, Debug, Default)]
pub struct StateObservation {
    pub version: Option<Version>,
    pub is_empty: bool,
    pub lock: Option<LockInfo>,
    /// Whether someone else has written since the run that awaits recovery began.
    pub changed_since_crash: bool,
}

pub fn admit(
    run_request: RunRequest,
    location: Location,
    state: &StateObservation,
    desired: &DesiredSpec,
    record: &Record,
) -> Step {
    let is_best_effort = run_request.is_best_effort;
    let step = match mismatch(record, &location, run_request.kind, state) {
        Some(_) if continuity::is_accepted(desired, record) => Step::AcceptState,
        Some(error) => Step::Wait(Wait::Blocked(error)),
        None => check_lock(run_request, location, state, desired, record),
    };
    match step {
        Step::Wait(_) if is_best_effort => Step::SkipRecovery,
        step => step,
    }
}

fn check_lock(
    run_request: RunRequest,
    location: Location,
    state: &StateObservation,
    desired: &DesiredSpec,
    record: &Record,
) -> Step {
    let is_own_lock = |lock: &&LockInfo| {
        record.pending_recovery.as_ref().is_some_and(|recovery| recovery.crashed_run.lock_id == lock.id)
    };
    match state
        .lock
        .as_ref()
        .filter(|lock| !is_own_lock(lock) && !desired.plans_without_lock(run_request.trigger))
    {
        Some(lock) if desired.may_break(lock) => Step::BreakLease(location, lock.clone()),
        Some(lock) => Step::Wait(Wait::Locked(lock.clone())),
        None => Step::Begin(run_request),
    }
}

/// Why the managed state must not be used.
pub fn mismatch(
    record: &Record,
    location: &Location,
    kind: RunKind,
    state: &StateObservation,
) -> Option<ConditionError> {
    let secret = format!("Secret {}", location.secret_name());
    if let Some(recovery) = &record.pending_recovery {
        let message = format!(
            "Someone else changed the state in {secret} before the changes of run {} were stored.",
            recovery.crashed_run.name
        );
        return state.changed_since_crash.then(|| ConditionError::new(Reason::StateMismatch, message));
    }
    let identity = location.identity();
    let found = FoundState {
        identity: &identity,
        backend: None,
        version: state.version.as_ref(),
        is_empty: state.is_empty,
        is_confirmed: false,
    };
    match continuity::expected(record, &identity, kind) {
        Some(expected) => continuity::check(record, expected, &found)
            .and_then(|()| continuity::check_emptied(record, kind, &found))
            .err(),
        None => migration::missing_state(&secret, record).filter(|_| state.version.is_none()),
    }
}
