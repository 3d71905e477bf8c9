//! The steps of `belay state migrate`: read the state that was applied, and write it to the location that the spec
//! now selects. Each step needs a run if its state is in the user's own backend.

use belay_api::Trigger;

use super::handover::StateTarget;
use super::request_handlers::{check_recovered, failure};
use super::requests::{RequestHandler, RequestObservation};
use crate::model::{Migration, Run, RunResult, Step};

/// `None` means that the request waits.
pub(super) fn next(observation: &RequestObservation<'_>, id: &str) -> Result<Option<RequestHandler>, String> {
    let record = observation.record;
    let migration = record.request_log.migration.as_ref();
    if migration.is_some_and(|migration| migration.id != id) {
        return Ok(None);
    }
    if let Some(run) = &record.current {
        let migration = migration.filter(|_| run.trigger == Trigger::Command);
        return migration.map_or(Ok(None), |migration| follow(run, migration, observation.step));
    }
    if observation.deleting {
        return Err("The object is being deleted, and destroys the state that it applied.".to_owned());
    }
    check_recovered(record)?;
    Ok(observation.step.map(|_| match migration.and_then(|migration| migration.state.clone()) {
        None => RequestHandler::ReadAppliedState,
        Some(state) => RequestHandler::WriteMigratedState(state),
    }))
}

fn follow(run: &Run, migration: &Migration, step: Option<&Step>) -> Result<Option<RequestHandler>, String> {
    if let Some(why) = failure(run) {
        return Err(why);
    }
    if migration.state.is_none() {
        let Some(Step::StoreResult(status, _)) = step else { return Ok(None) };
        let has_read = status.result.as_ref().is_some_and(|result| result.failure.is_none());
        return Ok(
            has_read.then_some(RequestHandler::StorePulledState { was_encrypted: status.has_encryption })
        );
    }
    let has_written =
        migration.read_by.as_ref() != Some(&run.id) && run.result() == Some(&RunResult::Succeeded);
    Ok(has_written.then_some(RequestHandler::ConfirmMigration))
}

/// The engine decrypts what it reads from the user's own backend, and only an engine could encrypt it again.
pub fn check_target(was_encrypted: bool, target: &StateTarget) -> Result<(), &'static str> {
    if was_encrypted && *target != StateTarget::OwnBackend {
        return Err(
            "The state is encrypted, and Belay would store it unencrypted. Copy the encrypted file from the old \
             backend, and write it with `belay state push`.",
        );
    }
    Ok(())
}
