//! The steps of `belay state migrate`: read the state that was applied, and write it to where the spec now leads. Each
//! takes a run if it is on the user's own backend.

use belay_api::Trigger;

use super::Step;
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
        let has_read = matches!(step, Some(Step::Collect(status, _)) if status.result.as_ref().is_some_and(|it| it.failure.is_none()));
        return Ok(has_read.then_some(Service::KeepPulledState));
    }
    let has_written =
        migration.read_by.as_ref() != Some(&run.id) && run.verdict() == Some(&Verdict::Succeeded);
    Ok(has_written.then_some(Service::ConfirmMigration))
}
