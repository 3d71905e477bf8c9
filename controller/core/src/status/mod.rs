//! Derives the status from the record and from what the object waits for. No other code builds a status.

pub(crate) mod conditions;
mod draft;
pub mod events;
pub mod progress;
mod ready;
pub mod run_object;

use belay_api::names::condition;
use belay_api::{LockStatus, PlanStatus, Reason, TerraformStatus, Trigger};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use self::ready::{ReadyState, readiness, ready_state};
use crate::model::{Record, Run, RunKind, RunResult, Wait};
use crate::object::{approval, commits, plan_check};
use crate::run::plan_report;
use crate::spec::DesiredSpec;

pub use self::ready::success;

pub fn derive(
    previous: &TerraformStatus,
    desired: &DesiredSpec,
    record: &Record,
    wait: &Wait,
    now: Timestamp,
) -> TerraformStatus {
    let wait = if plan_check::is_routine(desired, record, wait) { &Wait::Approval } else { wait };
    let ready_state = ready_state(desired, record, wait);
    let has_outcome = !matches!(ready_state, ReadyState::Pending(reason, _) if reason != Reason::Suspended);
    let is_suspended = *wait == Wait::Suspended;
    let generation_run =
        record.last.as_ref().map_or(desired.generation, |last| desired.generation_run_by(last));
    // The outcome that a suspended object keeps says nothing of a later edit.
    let keeps_outcome = is_suspended && !matches!(ready_state, ReadyState::Pending(..));
    let generation = if keeps_outcome { generation_run } else { desired.generation };
    let generation_of = |kind| match kind {
        condition::READY | condition::STALLED => generation,
        condition::PLAN | condition::APPLY | condition::HEALTH_CHECK => {
            conditions::generation_behind(kind, desired, record)
        }
        _ => desired.generation,
    };
    let pending_lock = match ready_state {
        ReadyState::Locked(lock) => Some(lock.id.clone()),
        _ => None,
    };
    let earlier = previous.lock.clone().unwrap_or_default();
    let last_applied_lock =
        earlier.pending.filter(|id| Some(id) != pending_lock.as_ref()).or(earlier.last_applied);
    let lock = LockStatus { pending: pending_lock, last_applied: last_applied_lock };

    let drafts = readiness(ready_state, desired, record, wait)
        .into_iter()
        .chain(conditions::derive(desired, record, wait));
    let skipped = commits::skipped_revision(record).map(str::to_owned);
    let latest_run = record.current.as_ref().or(record.last.as_ref());
    let status_history = &record.status_history;
    let planned = status_history.planned.as_ref();
    let old = previous.clone();
    TerraformStatus {
        conditions: drafts
            .map(|draft| {
                let generation = generation_of(draft.kind);
                draft.into_condition(&previous.conditions, generation, now)
            })
            .collect(),
        observed_generation: if has_outcome { Some(generation) } else { old.observed_generation },
        last_handled_reconcile_at: if has_outcome && record.current.is_none() && !is_suspended {
            desired.requested_at.clone()
        } else {
            old.last_handled_reconcile_at
        },
        last_run: latest_run.map(|run| run.name.clone()).or(old.last_run),
        last_run_cause: latest_run.and_then(|run| run.cause.clone()),
        engine: status_history.engine.clone(),
        last_attempted_revision: (skipped.filter(|_| record.current.is_none()))
            .or(latest_run.map(|run| run.inputs.revision.clone()))
            .or(old.last_attempted_revision),
        last_planned_revision: planned.map(|planned| planned.revision.clone()).or(old.last_planned_revision),
        last_planned_generation: planned.map(|planned| planned.generation).or(old.last_planned_generation),
        last_plan_at: planned.map(|planned| time(planned.at)).or(old.last_plan_at),
        last_applied_revision: status_history.applied_revision.clone().or(old.last_applied_revision),
        last_successful_reconcile_at: status_history
            .succeeded_at
            .map(time)
            .or(old.last_successful_reconcile_at),
        last_drift_detected_at: status_history.drift_detected_at.map(time).or(old.last_drift_detected_at),
        last_applied_by_drift_detection_at: status_history
            .drift_corrected_at
            .map(time)
            .or(old.last_applied_by_drift_detection_at),
        available_outputs: if status_history.succeeded_at.is_some() || record.outputs.values.is_some() {
            status_history.outputs.clone()
        } else {
            old.available_outputs
        },
        lock: Some(lock).filter(|lock| *lock != LockStatus::default()),
        uncertain: record.uncertain.clone(),
        reconciliation_failures: Some(record.failures.into()).filter(|failures| *failures > 0),
        next_retry_at: match wait {
            Wait::IdleUntil(until)
                if record.latest_attempt().and_then(Run::result) != Some(&RunResult::Succeeded) =>
            {
                Some(time(*until))
            }
            _ => None,
        },
        answers: record.request_log.responses(),
        plan: plans(desired, record),
        inventory: old.inventory.filter(|_| desired.inventory),
    }
}

fn plans(desired: &DesiredSpec, record: &Record) -> Option<PlanStatus> {
    let is_unapplied =
        |run: &&Run| run.kind == RunKind::Plan && run.outcome().is_some_and(|it| it.left_changes);
    let pending =
        record.pending.as_ref().map(|pending| &pending.run).or(record.last.as_ref().filter(is_unapplied));
    let drift = record
        .last
        .as_ref()
        .filter(|run| run.kind == RunKind::DriftOnly && run.outcome().is_some_and(|it| it.left_changes));
    let latest = pending.or(record.last.as_ref().filter(|last| last.began_to_apply()));
    let flag = |holds: fn(&Run) -> bool| latest.is_some_and(holds).then_some(true);
    let applying = record.current.as_ref().filter(|run| run.began_to_apply());
    let warnings = pending.or(applying).or(record.last.as_ref()).map_or(&[][..], Run::warnings);
    let plans = PlanStatus {
        last_checked_at: plan_check::latest(record).and_then(|check| check.confirmed_at).map(time),
        warnings: plan_report::limited(plan_check::later_warnings(record).iter().chain(warnings)),
        pending: pending.map(approval::plan_id),
        engine: record.pending.as_ref().and_then(|pending| pending.run.engine.clone()),
        changes: pending.or(drift).and_then(|run| Some(run.changes?.to_string())),
        last_applied: record
            .status_history
            .applied_plans
            .first()
            .or(desired.last_applied_plan.as_ref())
            .cloned(),
        is_destroy_plan: flag(|run| run.inputs.destroy || run.kind == RunKind::Destroy),
        is_drift_detection_plan: flag(|run| run.trigger == Trigger::DriftCheck),
    };
    Some(plans).filter(|plans| *plans != PlanStatus::default())
}

/// Truncates to whole seconds, as the API server does, so that a status compares equal to its stored form.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}
