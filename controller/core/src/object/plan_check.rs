//! The check of a pending plan. Each interval a run plans again from the same inputs, and the plan keeps its id only if
//! the changes are the same. Such a run never becomes the object's last run, so its failure changes nothing else.

use belay_api::Trigger;
use jiff::Timestamp;

use crate::model::{Outcome, PendingPlan, PlanCheck, Record, Run, RunResult, Wait};
use crate::run::active::is_outdated;
use crate::run::plan_report;
use crate::spec::{DesiredSpec, Schedule};

/// The latest check of the plan that is pending.
pub fn latest(record: &Record) -> Option<&PlanCheck> {
    let pending = record.pending.as_ref()?;
    record.plan_check.as_ref().filter(|check| check.planned_by == pending.run.id)
}

pub fn due_at(pending: &PendingPlan, record: &Record, schedule: &Schedule) -> Timestamp {
    let planned_at = pending.run.outcome().map_or(pending.run.created_at, |outcome| outcome.at);
    let since = latest(record).map_or(planned_at, |check| check.at);
    since.checked_add(schedule.period()).unwrap_or(Timestamp::MAX)
}

/// True if status should go on saying that the plan waits, because all that happens is its check.
pub fn is_routine(desired: &DesiredSpec, record: &Record, wait: &Wait) -> bool {
    let is_checking = |run: &Run| run.trigger == Trigger::PlanCheck && !is_outdated(run, desired);
    record.pending.is_some()
        && match wait {
            Wait::Queued(trigger, _) => *trigger == Trigger::PlanCheck,
            Wait::Progressing(_) | Wait::WaitingFor(_) => record.current.as_ref().is_some_and(is_checking),
            _ => false,
        }
}

/// The trigger of the run that replaces the plan of `last`, if a check has superseded that. Drift stays drift.
pub fn replacing_trigger(record: &Record, last: &Run) -> Option<Trigger> {
    let check = record.plan_check.as_ref().filter(|check| check.planned_by == last.id)?;
    let is_periodic = matches!(last.trigger, Trigger::DriftCheck | Trigger::Interval);
    (is_periodic && check.has_superseded).then_some(last.trigger)
}

/// Called for the write that discards the pending plan after a check.
pub fn note_superseded(record: &mut Record, at: Timestamp) {
    let planned_by = record.pending.as_ref().map(|pending| pending.run.id.clone());
    record.plan_check = planned_by.map(|planned_by| PlanCheck {
        planned_by,
        at,
        confirmed_at: None,
        has_superseded: true,
        warnings: Vec::new(),
    });
}

/// Notes the outcome of a check that has ended.
pub fn complete(record: &mut Record, run: &Run, outcome: &Outcome) {
    let mut confirmed_at = latest(record).and_then(|check| check.confirmed_at);
    let Some(PendingPlan { run: planned_by, .. }) = &mut record.pending else { return };
    let not_checked = |cause: &str| {
        let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        vec![format!("The last check could not confirm this plan: {cause}")]
    };
    let warnings = match &outcome.result {
        // An edit has stopped it, and it is still due.
        RunResult::Superseded => return,
        RunResult::Failed(error) => not_checked(&error.message),
        RunResult::Locked(lock) => not_checked(&format!("The state lock is {lock}.")),
        RunResult::Succeeded => {
            confirmed_at = Some(outcome.at);
            learn_from(run, planned_by)
        }
    };
    record.plan_check = Some(PlanCheck {
        planned_by: planned_by.id.clone(),
        at: outcome.at,
        confirmed_at,
        has_superseded: false,
        warnings: plan_report::limited(warnings.iter()),
    });
}

/// A check may have read more of the plan than the run that made it. Returns the warnings that are new.
fn learn_from(check: &Run, planned_by: &mut Run) -> Vec<String> {
    let Some(mut report) = check.report.clone() else { return Vec::new() };
    let known = planned_by.report.take().map(|report| report.warnings).unwrap_or_default();
    let mut new = std::mem::replace(&mut report.warnings, known);
    new.retain(|warning| !report.warnings.contains(warning));
    planned_by.report = Some(report);
    planned_by.changes = check.changes.or(planned_by.changes);
    new
}

/// The warnings that the pending plan has gained since it was made.
pub fn later_warnings(record: &Record) -> &[String] {
    latest(record).map_or(&[], |check| &check.warnings)
}
