//! The one place where status is made. It is derived afresh from the record and from what the object waits for.

pub(crate) mod conditions;
pub mod events;
pub mod progress;
pub mod run_object;

use belay_api::names::{ABANDON_ANNOTATION, SKIP_RECOVERY_ANNOTATION, condition};
use belay_api::{Changes, LockStatus, PlanStatus, Reason, TerraformStatus, Trigger};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::model::{ConditionError, LockInfo, PendingRecovery, Record, Run, RunKind, RunResult, Wait};
use crate::object::{approval, commits, migration};
use crate::run::active::is_outdated;
use crate::spec::DesiredSpec;

/// What the Ready condition is about.
enum ReadyState<'a> {
    Success(Reason, String),
    /// A plan has changes, which will not be applied.
    Unapplied(Reason, String),
    Pending(Reason, String),
    Trouble(ConditionError),
    Locked(&'a LockInfo),
}

/// A condition without its times: type, status (absent for Unknown), reason and message.
pub(super) type ConditionDraft = (&'static str, Option<bool>, Reason, String);

pub fn derive(
    previous: &TerraformStatus,
    desired: &DesiredSpec,
    record: &Record,
    wait: &Wait,
    now: Timestamp,
) -> TerraformStatus {
    let ready_state = ready_state(desired, record, wait);
    let has_outcome = !matches!(ready_state, ReadyState::Pending(reason, _) if reason != Reason::Suspended);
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
    let (status_history, planned, old) =
        (&record.status_history, record.status_history.planned.as_ref(), previous.clone());
    TerraformStatus {
        conditions: drafts.map(|draft| stamp(draft, &previous.conditions, desired.generation, now)).collect(),
        observed_generation: if has_outcome { Some(desired.generation) } else { old.observed_generation },
        last_handled_reconcile_at: if has_outcome && record.current.is_none() {
            desired.requested_at.clone()
        } else {
            old.last_handled_reconcile_at
        },
        last_run: latest_run.map(|run| run.name.clone()).or(old.last_run),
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
        available_outputs: if status_history.succeeded_at.is_some() {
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
    let plans = PlanStatus {
        pending: pending.map(approval::plan_id),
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

fn ready_state<'a>(desired: &DesiredSpec, record: &'a Record, wait: &'a Wait) -> ReadyState<'a> {
    let last_outcome = || record.latest_attempt().and_then(|run| outcome_of(run, record));
    // A drift check or a retry has nothing new to say until it begins to apply.
    let is_routine = |trigger| matches!(trigger, Trigger::DriftCheck | Trigger::Interval | Trigger::Retry);
    let ready_state = match wait {
        Wait::Degraded(problem) | Wait::Blocked(problem) => Some(ReadyState::Trouble(problem.clone())),
        Wait::Locked(lock) => Some(ReadyState::Locked(lock)),
        Wait::Approval => record.pending.as_ref().map(|pending| {
            let ((reason, prompt), refusal) =
                (unapplied(&pending.run), approval::refusal(pending, desired, record));
            ReadyState::Unapplied(
                reason,
                refusal.map_or(prompt.clone(), |refusal| format!("{prompt} {refusal}")),
            )
        }),
        Wait::IdleUntil(_) => last_outcome(),
        Wait::Suspended if desired.deleting => None,
        Wait::Suspended => last_outcome(),
        Wait::Queued(trigger, _) => last_outcome().filter(|_| is_routine(*trigger)),
        Wait::Progressing(_) | Wait::WaitingFor(_) => last_outcome().filter(|_| {
            record.current.as_ref().is_some_and(|run| {
                is_routine(run.trigger) && !run.began_to_apply() && !is_outdated(run, desired)
            })
        }),
    };
    ready_state.unwrap_or_else(|| pending(desired, record, wait))
}

fn pending<'a>(desired: &DesiredSpec, record: &Record, wait: &Wait) -> ReadyState<'a> {
    let (reason, message) = match (wait, &record.pending_recovery) {
        (Wait::Suspended, _) if desired.deleting => (
            Reason::Suspended,
            with_remediation("The destroy waits until spec.suspend is unset.", desired, record),
        ),
        (Wait::Suspended, _) => (Reason::Suspended, "Nothing runs while spec.suspend is set.".to_owned()),
        (Wait::Queued(_, place), _) => (Reason::Queued, conditions::queue_message(*place)),
        (Wait::WaitingFor(what), _) => (what.reason, what.message.clone()),
        (_, Some(PendingRecovery { crashed_run, .. })) => {
            let cause = crashed_run.problem().map_or("", |problem| &problem.message);
            (Reason::Recovering, format!("Recovering run {}. {cause}", crashed_run.name))
        }
        (Wait::Progressing(activity), _) => (Reason::Progressing, (*activity).to_owned()),
        _ => (Reason::Progressing, "Reconciliation in progress".to_owned()),
    };
    ReadyState::Pending(reason, message)
}

fn outcome_of<'a>(run: &'a Run, record: &Record) -> Option<ReadyState<'a>> {
    Some(match run.result()? {
        RunResult::Succeeded if let Some(revision) = commits::skipped_revision(record) => {
            ReadyState::Success(
                Reason::TerraformPlannedNoChanges,
                format!("No changes to the module: {revision}"),
            )
        }
        RunResult::Succeeded => {
            let (reason, message) = success(run, record.status_history.outputs_written);
            match reason {
                Reason::TerraformPlannedWithChanges => ReadyState::Unapplied(reason, message),
                Reason::DriftDetected => ReadyState::Trouble(ConditionError::new(reason, message)),
                _ => ReadyState::Success(reason, message),
            }
        }
        RunResult::Failed(problem) => ReadyState::Trouble(problem.clone()),
        RunResult::Locked(lock) => ReadyState::Locked(lock),
        RunResult::Superseded => return None,
    })
}

/// The messages are tofu-controller's, which scripts match on.
pub fn success(run: &Run, outputs_written: bool) -> (Reason, String) {
    if run.outcome().is_some_and(|outcome| outcome.left_changes) {
        return unapplied(run);
    }
    let kind = if run.kind == RunKind::Apply && run.inputs.destroy { RunKind::Destroy } else { run.kind };
    let (reason, summary) = match (kind, run.began_to_apply()) {
        (RunKind::Recover, _) => (Reason::Recovered, "Recovered"),
        (RunKind::Destroy, true) => (Reason::TerraformAppliedSucceed, "Destroy applied successfully"),
        (RunKind::Destroy, false) => (Reason::TerraformPlannedNoChanges, "No objects need to be destroyed"),
        (RunKind::Apply, false) if run.trigger == Trigger::DriftCheck => (Reason::NoDrift, "No drift"),
        (RunKind::DriftOnly, _) => (Reason::NoDrift, "No drift"),
        (RunKind::Plan | RunKind::BreakGlass, _) => (Reason::TerraformPlannedNoChanges, "Plan no changes"),
        (RunKind::Apply, _) if outputs_written => (Reason::TerraformOutputsWritten, "Outputs written"),
        (RunKind::Apply, true) => (Reason::TerraformAppliedSucceed, "Applied successfully"),
        (RunKind::Apply, false) => (Reason::TerraformPlannedNoChanges, "Plan no changes"),
    };
    (reason, format!("{summary}: {}", run.inputs.revision))
}

fn unapplied(run: &Run) -> (Reason, String) {
    if run.saved_plan.is_some() {
        let message =
            format!("Plan generated: set approvePlan: \"{}\" to approve this plan.", approval::plan_id(run));
        return (Reason::TerraformPlannedWithChanges, message);
    }
    if run.kind == RunKind::Plan {
        return (
            Reason::TerraformPlannedWithChanges,
            "Plan generated: This object is in the plan only mode.".to_owned(),
        );
    }
    let Changes { add, change, destroy } = run.changes.unwrap_or_default();
    let message = format!(
        "Drift: {add} to add, {change} to change, {destroy} to destroy. Nothing is applied while spec.approvePlan is \"disable\"."
    );
    (Reason::DriftDetected, message)
}

/// Ready, and the conditions that are present only while true.
fn readiness(
    ready_state: ReadyState<'_>,
    desired: &DesiredSpec,
    record: &Record,
    wait: &Wait,
) -> Vec<ConditionDraft> {
    let reconciling =
        (condition::RECONCILING, Some(true), Reason::Progressing, "Fulfilling prerequisites".to_owned());
    match ready_state {
        ReadyState::Success(reason, message) => vec![(condition::READY, Some(true), reason, message)],
        ReadyState::Unapplied(reason, message) => vec![(condition::READY, None, reason, message)],
        ReadyState::Pending(reason, message) if *wait == Wait::Suspended => {
            vec![(condition::READY, None, reason, message)]
        }
        ReadyState::Pending(reason, message) => vec![(condition::READY, None, reason, message), reconciling],
        ReadyState::Trouble(problem) => {
            let message = with_remediation(&problem.message, desired, record);
            let stalled =
                problem.stalls().then(|| (condition::STALLED, Some(true), problem.reason, message.clone()));
            [(condition::READY, Some(false), problem.reason, message)].into_iter().chain(stalled).collect()
        }
        ReadyState::Locked(lock) => {
            let message = with_remediation(&lock_message(lock, desired, record), desired, record);
            let detailed = format!("Terraform Locked with Lock Identifier: {}\n{message}", lock.id);
            vec![
                (condition::READY, Some(false), Reason::LockHeld, message),
                (condition::STATE_LOCKED, Some(true), Reason::LockHeld, detailed),
            ]
        }
    }
}

fn with_remediation(message: &str, desired: &DesiredSpec, record: &Record) -> String {
    let mut lines = vec![message.to_owned()];
    lines.extend(record.pending_recovery.iter().map(|PendingRecovery { crashed_run, .. }| {
        format!(
            "Nothing else runs until run {0} is recovered. To give that up, annotate this object with \
             {SKIP_RECOVERY_ANNOTATION}={0}",
            crashed_run.name
        )
    }));
    lines.extend((desired.deleting && !desired.abandoned).then(|| {
        format!("To let this object go without a destroy and keep its state, annotate it with {ABANDON_ANNOTATION}=true")
    }));
    lines.join("\n")
}

fn lock_message(lock: &LockInfo, desired: &DesiredSpec, record: &Record) -> String {
    let (holder, old_runner) = (lock, migration::old_runner(&record.name));
    let advice = match desired.force_unlock.as_deref() {
        Some("") => "spec.tfstate.forceUnlock is refused, because spec.tfstate.lockIdentifier is empty.".to_owned(),
        Some(id) if id != lock.id => format!("spec.tfstate.forceUnlock is refused, because it names another lock, {id:?}."),
        _ if lock.id.is_empty() => "The backend does not say whose it is.".to_owned(),
        _ if holder.host().as_ref() == Some(&old_runner) => format!(
            "It is tofu-controller's. Once the pod {old_runner} is gone, set spec.tfstate.forceUnlock to \"yes\" and \
             spec.tfstate.lockIdentifier to that id. If that pod was applying, the state may lack its changes."
        ),
        _ => "If its holder is dead, set spec.tfstate.forceUnlock to \"yes\" and spec.tfstate.lockIdentifier to that id.".to_owned(),
    };
    format!("The state lock is {holder}. Belay goes on once it is free. {advice}")
}

fn stamp(
    (kind, status, reason, message): ConditionDraft,
    previous: &[Condition],
    generation: i64,
    now: Timestamp,
) -> Condition {
    let status = status.map_or("Unknown", |status| if status { "True" } else { "False" });
    let unchanged = previous.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_string(),
        message,
        observed_generation: Some(generation),
        last_transition_time: unchanged.map_or_else(|| time(now), |old| old.last_transition_time.clone()),
    }
}

/// The API keeps whole seconds, and a status must compare equal to its stored form.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}
