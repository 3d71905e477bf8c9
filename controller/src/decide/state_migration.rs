//! The steps of `belay state migrate`: read the state that was applied, and write it to where the spec now leads. Each
//! takes a run if it is on the user's own backend.

use belay_api::Trigger;

use super::Step;
use super::handover::Target;
use super::requests::{Facts, Service, failure, recovered};
use crate::store::desk::Migration;
use crate::store::record::{Run, Verdict};

/// Nothing means that the request waits.
pub(super) fn next(facts: &Facts<'_>, id: &str) -> Result<Option<Service>, String> {
    let record = facts.record;
    let migration = record.desk.migration.as_ref();
    if migration.is_some_and(|migration| migration.id != id) {
        return Ok(None);
    }
    if let Some(run) = &record.current {
        let migration = migration.filter(|_| run.trigger == Trigger::Command);
        return migration.map_or(Ok(None), |migration| follow(run, migration, facts.step));
    }
    if facts.deleting {
        return Err("The object is being deleted, and destroys the state that it applied.".to_owned());
    }
    recovered(record)?;
    Ok(facts.step.map(|_| match migration.and_then(|migration| migration.state.clone()) {
        None => Service::ReadAppliedState,
        Some(state) => Service::WriteMigratedState(state),
    }))
}

fn follow(run: &Run, migration: &Migration, step: Option<&Step>) -> Result<Option<Service>, String> {
    if let Some(why) = failure(run) {
        return Err(why);
    }
    if migration.state.is_none() {
        let Some(Step::Collect(status, _)) = step else { return Ok(None) };
        let has_read = status.result.as_ref().is_some_and(|result| result.failure.is_none());
        return Ok(has_read.then_some(Service::KeepPulledState { was_encrypted: status.has_encryption }));
    }
    let has_written =
        migration.read_by.as_ref() != Some(&run.id) && run.verdict() == Some(&Verdict::Succeeded);
    Ok(has_written.then_some(Service::ConfirmMigration))
}

/// The engine decrypts what it reads from the user's own backend, and only an engine could encrypt it again.
pub fn check_target(was_encrypted: bool, target: &Target) -> Result<(), &'static str> {
    if was_encrypted && *target != Target::OwnBackend {
        return Err(
            "The state is encrypted, and Belay would store it in clear. Copy the encrypted file from the old \
                    backend, and write it with `belay state push`.",
        );
    }
    Ok(())
}
