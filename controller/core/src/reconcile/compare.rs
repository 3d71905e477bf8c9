//! Compares the files of a new commit with those that a run had.

use belay_api::Trigger;
use belay_proto::RunStatus;

use super::{inputs, update};
use crate::model::{Comparison, Error, FileUse, PendingPlan, Run, SavedPlan};
use crate::object::idle::InputsSummary;
use crate::object::{approval, commits};
use crate::protocol::{CompareMode, Decision, Flow, Freshness, Observed};
use crate::status::events::ObjectEvent;
use crate::{Effect, status};

/// Keeps the pending plan if the live code has the same files.
pub fn with_pending_plan(observed: &Observed) -> Flow<Decision> {
    let live = inputs::summary(observed, Freshness::Live)?;
    let (pending, _) = pending_plan(observed)?;
    let is_same_code =
        live.code_digest == pending.run.inputs.code_digest || commits::is_only_upgrade(pending, &live);
    let InputsSummary { fingerprint, revision, .. } = live;
    if !is_same_code && let Some(cause) = change_since_pending_plan(observed)? {
        return Ok(update(observed, |record| {
            approval::discard(record, format!("the code changed, in {revision}: {cause}"));
            record.comparison = record.last.as_ref().map(|last| Comparison {
                run: last.id.clone(),
                fingerprint,
                revision,
                is_same: false,
                cause: Some(cause),
            });
        }));
    }
    Ok(update(observed, |record| {
        record.pending = Some(PendingPlan { run: pending.run.clone(), fingerprint, revision })
    }))
}

/// Notes whether the live code needs a run.
pub fn with_last_run(observed: &Observed) -> Flow<Decision> {
    let InputsSummary { fingerprint, revision, .. } = inputs::summary(observed, Freshness::Live)?;
    let history = &observed.record.status_history;
    let last = observed.record.last.as_ref().ok_or_else(|| Error::other("nothing has run"))?;
    let cause = first_change(observed, last, &last.folders, last.file_use.clone(), CompareMode::SkipRun)?;
    let is_same = cause.is_none();

    // The status is about to name the new commit, so an apply that it has not shown yet would get no Event.
    let shown =
        observed.object.status.as_ref().and_then(|status| status.last_successful_reconcile_at.as_ref());
    let mut effects = Vec::new();
    if is_same && last.began_to_apply() && shown != history.succeeded_at.map(status::time).as_ref() {
        let (reason, message) = status::success(last, history.outputs_written);
        effects.push(Effect::publish(ObjectEvent::normal(reason, message)));
    }
    let record = observed.record_with(|record| {
        if is_same && let Some(planned) = &mut record.status_history.planned {
            planned.revision.clone_from(&revision);
        }
        record.comparison = Some(Comparison { run: last.id.clone(), fingerprint, revision, is_same, cause });
    });
    Ok(Decision::write(record, effects))
}

/// Whether the live code has the files that `run` is about to apply. The live inputs must have been read in this step.
pub fn is_still_wanted(observed: &Observed, run: &Run, status: &RunStatus) -> Flow<bool> {
    let change = if run.trigger == Trigger::Approval {
        change_since_pending_plan(observed)?
    } else {
        let file_use = commits::file_use(&observed.record, run, status);
        first_change(observed, run, &status.module_folders, file_use, CompareMode::ApplyPlan)?
    };
    Ok(change.is_none())
}

fn change_since_pending_plan(observed: &Observed) -> Flow<Option<String>> {
    let (PendingPlan { run, .. }, saved) = pending_plan(observed)?;
    first_change(observed, run, &saved.folders, run.file_use.clone(), CompareMode::KeepPlan)
}

fn first_change(
    observed: &Observed,
    run: &Run,
    folders: &[String],
    file_use: Option<FileUse>,
    mode: CompareMode,
) -> Flow<Option<String>> {
    // The empty path is the whole source.
    let folders = if folders.is_empty() { vec![String::new()] } else { folders.to_vec() };
    let source = run.inputs.source.clone();
    observed
        .request(Effect::CompareFiles { source, folders, file_use: file_use.map(Box::new), mode })
        .cloned()
}

pub fn pending_plan(observed: &Observed) -> Flow<(&PendingPlan, &SavedPlan)> {
    let pending = observed.record.pending.as_ref().ok_or_else(|| Error::other("no plan is pending"))?;
    let saved =
        pending.run.saved_plan.as_ref().ok_or_else(|| Error::other("the pending plan was not stored"))?;
    Ok((pending, saved))
}
