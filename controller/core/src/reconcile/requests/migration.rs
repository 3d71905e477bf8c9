//! Copies the state that was applied to where the spec now leads. The old copy is left as it is.

use super::state::{WriteOptions, pulled_state, replace};
use super::{command_run, done, live_inputs, lock, record_with_response, refuse, start_command_run};
use crate::Effect;
use crate::model::{
    BlobRef, Error, InputsSource, Location, Migration, Record, RunRequest, StateSummary, Step,
};
use crate::object::{continuity, handover, state_migration};
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, StateOrigin, StateRef, StoredState};
use crate::reconcile::state::read;
use crate::reconcile::{create_run, current_run, ownership, update};
use crate::run::pod_source::PodReferences;

pub fn read_applied_state(observed: &Observed, id: &str, step: Option<&Step>) -> Flow<Decision> {
    let record = &observed.record;
    continuity::check_migration(record, &live_inputs(observed, step)?.state_identity).map_err(refuse)?;
    let applied =
        record.last_applied_inputs.as_ref().ok_or_else(|| Error::other("nothing has been applied"))?;
    handover::check_migration(&ownership::state_users(observed, applied.location.as_ref())?)
        .map_err(refuse)?;
    let migration = Migration { id: id.to_owned(), state: None, read_by: None };
    if let Some(location) = &applied.location {
        if let Some(holder) = lock::holder(observed, location.clone())? {
            return Err(refuse(format!("The lock of the old state is {holder}. Try again once it is free.")));
        }
        let state = Some(copy(observed, Some(location), read(observed, location, Freshness::Live)?)?);
        return Ok(update(observed, |record| {
            record.request_log.migration = Some(Migration { state, ..migration })
        }));
    }
    // The copy of the pod has the environment and the credentials of the old backend.
    let references: &PodReferences = observed.read(Query::PodReferences)?;
    let pod_source = references.source_for_snapshot(applied, true)?;
    observed.save(|record| _ = record.request_log.migration.get_or_insert(migration))?;
    let inputs = InputsSource::Stored(Box::new(applied.clone()));
    create_run::create(observed, RunRequest { inputs, pod_source, ..command_run(references) })
}

pub fn store_pulled_state(observed: &Observed, was_encrypted: bool) -> Flow<Decision> {
    state_migration::check_target(was_encrypted, observed.read(Query::StateTarget)?).map_err(refuse)?;
    let state = copy(observed, None, pulled_state(observed)?)?;
    let run = current_run(observed)?;
    Ok(update(observed, |record| {
        if let Some(migration) = &mut record.request_log.migration {
            migration.state = Some(state);
            migration.read_by = Some(run.id.clone());
        }
    }))
}

pub fn write(observed: &Observed, id: &str, state: BlobRef, step: Option<&Step>) -> Flow<Decision> {
    let Some(location) = live_inputs(observed, step)?.location else {
        return start_command_run(observed, step);
    };
    let secret: &StoredState = observed.read_with(Query::State(location.clone()), Freshness::Live)?;
    let new: &StateSummary = observed.request(Effect::LoadState(StateOrigin::Blob(state)))?;
    if !continuity::needs_copy(secret.state.clone()?.as_ref(), &new.version).map_err(refuse)? {
        return Ok(confirm(observed, id));
    }
    let options = WriteOptions {
        basis: secret.resource_version.clone().unwrap_or_default(),
        may_be_older: true,
        force: true,
    };
    replace(observed, id, location, new, &options)
}

pub fn confirm(observed: &Observed, id: &str) -> Decision {
    let record = record_with_response(observed, id, done("The state is in its new place."));
    Decision::write(Record { retry_now: true, ..record }, Vec::new())
}

/// Stores a copy of `state`, if that descends from the one that was applied.
fn copy(observed: &Observed, location: Option<&Location>, state: Option<&StateSummary>) -> Flow<BlobRef> {
    let applied =
        &observed.record.applied_state().ok_or_else(|| Error::other("no state is on record"))?.version;
    let Some(state) = state.filter(|state| state.version.descends_from(applied)) else {
        return Err(refuse(format!(
            "The old place no longer has the state that was applied, {applied}. Restore that first."
        )));
    };
    observed.request(Effect::CopyState(StateRef::new(location, state))).cloned()
}
