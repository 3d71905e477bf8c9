//! Reads a managed state, and checks it against the record.

use super::{inputs, update};
use crate::model::{ConditionError, Location, Run, RunKind, StateSummary};
use crate::object::continuity;
use crate::object::preflight::{self, StateObservation};
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, StoredState, catch_condition};

pub fn namespace_is_terminating(observed: &Observed, freshness: Freshness) -> Flow<bool> {
    observed.read_with(Query::NamespaceIsTerminating, freshness).copied()
}

/// The managed state that the spec selects, or `None` for the user's own backend. It needs no other input.
pub fn selected_location(observed: &Observed) -> Flow<Result<Option<Location>, ConditionError>> {
    catch_condition(observed.read::<Option<Location>>(Query::Location).cloned())
}

/// A terminating namespace loses the state's Secret. From then on, the state is read from the history.
pub fn read<'a>(
    observed: &'a Observed,
    location: &Location,
    freshness: Freshness,
) -> Flow<Option<&'a StateSummary>> {
    let stored: &StoredState = observed.read_with(Query::State(location.clone()), freshness)?;
    let state = stored.state.as_ref().map_err(ConditionError::clone)?;
    if state.is_none()
        && let Some(known) = observed.record.known_version(&location.identity())
        && namespace_is_terminating(observed, Freshness::Live)?
    {
        let query = Query::StateFromHistory(location.clone(), known.clone());
        return Ok(observed.read::<Option<StateSummary>>(query)?.as_ref());
    }
    Ok(state.as_ref())
}

/// Without the lock.
pub fn observation(
    observed: &Observed,
    location: &Location,
    state: Option<&StateSummary>,
) -> Flow<StateObservation> {
    let changed_since_crash = match observed.record.crashed_run() {
        Some(crashed_run) => !is_as_left_by(observed, crashed_run, location, state)?,
        None => false,
    };
    Ok(StateObservation {
        version: state.map(|state| state.version.clone()),
        is_empty: state.is_some_and(|state| state.is_empty),
        lock: None,
        changed_since_crash,
    })
}

/// True if `state` is the one that `run` started from, or was written under its lock.
fn is_as_left_by(
    observed: &Observed,
    run: &Run,
    location: &Location,
    state: Option<&StateSummary>,
) -> Flow<bool> {
    let sha256 = state.map(|state| &state.sha256);
    if sha256 == run.base_state.as_ref() {
        return Ok(true);
    }
    let Some(sha256) = sha256 else { return Ok(false) };
    let lock_id: &Option<String> = observed.read(Query::StateWriter(location.clone(), sha256.clone()))?;
    Ok(lock_id.as_ref() == Some(&run.lock_id))
}

/// True if the managed state is the one on record, and has nothing to destroy.
pub fn is_empty(observed: &Observed, location: Option<&Location>) -> Flow<bool> {
    let record = &observed.record;
    let Some(location) = location else { return Ok(false) };
    if record.pending_recovery.is_some() || observed.desired.abandoned {
        return Ok(false);
    }
    let state = read(observed, location, Freshness::Live)?;
    // With no apply on record, a Secret that has gone with its namespace may have held resources.
    if state.is_none()
        && record.last_applied_inputs.is_none()
        && namespace_is_terminating(observed, Freshness::Live)?
    {
        return Ok(false);
    }
    let mismatch =
        preflight::mismatch(record, location, RunKind::Destroy, &observation(observed, location, state)?);
    Ok(state.is_none_or(|state| state.is_empty) && mismatch.is_none())
}

/// Forgets the state that the user has said to go on without.
pub fn accept(observed: &Observed) -> Flow<Decision> {
    let desired = &observed.desired;
    let live = inputs::if_readable(observed)?.filter(|_| !desired.deleting);
    let identity = live.as_ref().map(|live| live.state_identity.as_str());
    Ok(update(observed, |record| continuity::accept(record, desired.accept_state.as_deref(), identity)))
}
