//! Compares the files of a new commit with those that a run had.

use super::{inputs, update};
use crate::model::{Comparison, Error, PendingPlan, Run, SavedPlan};
use crate::object::approval;
use crate::object::idle::InputsSummary;
use crate::protocol::{CompareMode, Decision, Flow, Freshness, Observed};
use crate::status::events::ObjectEvent;
use crate::{Effect, status};

/// Keeps the pending plan if the live code has the same files. A plan is applied with the code that it was made from,
/// so a mistake here only lets a plan stand for too long.
pub fn with_pending_plan(observed: &Observed) -> Flow<Decision> {
    let InputsSummary { fingerprint, revision, code_digest, .. } =
        inputs::summary(observed, Freshness::Live)?;
    let (pending, saved) = pending_plan(observed)?;
    if code_digest != pending.run.inputs.code_digest
        && !has_same_files(observed, &pending.run, &saved.folders, CompareMode::KeepPlan)?
    {
        return Ok(update(observed, |record| {
            approval::discard(record, format!("the code changed, in {revision}"))
        }));
    }
    Ok(update(observed, |record| {
        record.pending = Some(PendingPlan { run: pending.run.clone(), fingerprint, revision })
    }))
}

/// Notes whether the live code needs a run. Drift checks always use the latest commit, so a mistake here only delays a
/// change until the next one.
pub fn with_last_run(observed: &Observed) -> Flow<Decision> {
    let InputsSummary { fingerprint, revision, .. } = inputs::summary(observed, Freshness::Live)?;
    let history = &observed.record.status_history;
    let last = observed.record.last.as_ref().ok_or_else(|| Error::other("nothing has run"))?;
    let is_same = has_same_files(observed, last, &last.folders, CompareMode::SkipRun)?;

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
        record.comparison = Some(Comparison { run: last.id.clone(), fingerprint, revision, is_same });
    });
    Ok(Decision::write(record, effects))
}

/// The live inputs must have been read in this step.
pub fn has_same_files(observed: &Observed, run: &Run, folders: &[String], mode: CompareMode) -> Flow<bool> {
    observed
        .request(Effect::CompareFiles { source: run.inputs.source.clone(), folders: folders.to_vec(), mode })
        .copied()
}

pub fn pending_plan(observed: &Observed) -> Flow<(&PendingPlan, &SavedPlan)> {
    let pending = observed.record.pending.as_ref().ok_or_else(|| Error::other("no plan is pending"))?;
    let saved =
        pending.run.saved_plan.as_ref().ok_or_else(|| Error::other("the pending plan was not stored"))?;
    Ok((pending, saved))
}
