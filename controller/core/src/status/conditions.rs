//! The conditions other than Ready, which kstatus does not read.

use belay_api::Reason;
use belay_api::names::condition;

use super::draft::ConditionDraft;
use crate::model::{Health, Record, Run, Wait};
use crate::object::{approval, health};
use crate::spec::{DesiredSpec, NON_CONVERGING_RUNS};

pub fn derive(desired: &DesiredSpec, record: &Record, wait: &Wait) -> impl Iterator<Item = ConditionDraft> {
    let conditions = [
        plan(record),
        apply(record),
        output(record),
        unprotected(record),
        health_check(desired, record),
        queued(wait),
        runner_pending(wait),
        state_outside_secret(record),
        approval_refused(desired, record, wait),
        not_converging(record),
        state_shared(record),
        lock_file_ignored(desired, record),
        runner_overprivileged(record),
        unsupported_engine(record),
    ];
    conditions.into_iter().flatten()
}

/// The generation that a condition about plans, applies or health is true of, so that nobody who waits for the
/// condition takes an earlier result for that of an edit.
pub fn generation_behind(kind: &str, desired: &DesiredSpec, record: &Record) -> i64 {
    if let Some(applying) = record.current.as_ref().filter(|run| run.began_to_apply()) {
        return applying.generation;
    }
    let Some(last) = &record.last else { return desired.generation };
    let history = &record.status_history;
    let planned = history.planned.as_ref().map(|planned| planned.generation);
    let generation = if kind == condition::PLAN { planned } else { history.applied_generation };
    generation.filter(|it| *it != last.generation).unwrap_or_else(|| desired.generation_run_by(last))
}

pub fn queue_message(position: usize) -> String {
    format!("Number {position} in the queue, as the controller's concurrency is used up by other runs.")
}

fn is_applying(record: &Record) -> bool {
    record.current.as_ref().is_some_and(Run::began_to_apply)
}

fn plan(record: &Record) -> Option<ConditionDraft> {
    let draft = |status, reason, message: &str| {
        Some(ConditionDraft::new(condition::PLAN, Some(status), reason, message))
    };
    let with_changes = draft(true, Reason::TerraformPlannedWithChanges, "Plan generated");
    if is_applying(record) {
        return with_changes;
    }
    let planned = record.status_history.planned.as_ref()?;
    if let Some(error) = record.last.as_ref().and_then(Run::error)
        && error.reason == Reason::PostPlanningWebhookFailed
    {
        return draft(false, error.reason, &error.message);
    }
    if planned.has_changes {
        with_changes
    } else {
        draft(false, Reason::TerraformPlannedNoChanges, "Plan no changes")
    }
}

fn apply(record: &Record) -> Option<ConditionDraft> {
    let draft =
        |status, reason, message| Some(ConditionDraft::new(condition::APPLY, status, reason, message));
    if is_applying(record) {
        draft(None, Reason::Progressing, "Applying")
    } else if record.status_history.last_apply_succeeded? {
        draft(Some(true), Reason::TerraformAppliedSucceed, "Applied successfully")
    } else {
        draft(Some(false), Reason::TerraformAppliedFail, "The apply did not run to its end")
    }
}

fn output(record: &Record) -> Option<ConditionDraft> {
    let draft =
        |status, reason, message: &str| Some(ConditionDraft::new(condition::OUTPUT, status, reason, message));
    if let Some(problem) = &record.outputs.problem {
        draft(Some(false), Reason::OutputsWritingFailed, &problem.message)
    } else if record.outputs.is_outdated {
        draft(None, Reason::Progressing, "The state may have other outputs by now. The next run reads them.")
    } else if record.status_history.outputs.is_empty() {
        None
    } else if record.status_history.outputs_written {
        flag(condition::OUTPUT, Reason::TerraformOutputsWritten, "Outputs written")
    } else {
        flag(condition::OUTPUT, Reason::TerraformOutputsAvailable, "Outputs available")
    }
}

fn unprotected(record: &Record) -> Option<ConditionDraft> {
    flag(condition::UNPROTECTED, Reason::NotJournaled, record.status_history.unprotected.as_ref()?)
}

pub(crate) fn health_check(desired: &DesiredSpec, record: &Record) -> Option<ConditionDraft> {
    let draft = |status, reason, message: &str| {
        Some(ConditionDraft::new(condition::HEALTH_CHECK, status, reason, message))
    };
    let checks_hash = health::checks_hash(desired, record)?;
    match record.health.as_ref().filter(|health| health.checks_hash == checks_hash) {
        Some(Health { failure: Some(failure), .. }) => {
            draft(Some(false), Reason::HealthChecksFailed, failure)
        }
        Some(_) => draft(Some(true), Reason::HealthChecksSucceed, "Health checks succeeded"),
        None => draft(None, Reason::Progressing, "The health checks have not run since the last change"),
    }
}

/// This is a separate condition because Ready keeps its outcome while a drift check or a retry is queued.
fn queued(wait: &Wait) -> Option<ConditionDraft> {
    let Wait::Queued(_, position) = wait else { return None };
    flag(condition::QUEUED, Reason::Queued, &queue_message(*position))
}

/// This is a separate condition for the same reason.
fn runner_pending(wait: &Wait) -> Option<ConditionDraft> {
    let Wait::WaitingFor(cause) = wait else { return None };
    flag(condition::RUNNER_PENDING, cause.reason, &cause.message)
        .filter(|_| cause.reason == Reason::RunnerStarting)
}

fn state_outside_secret(record: &Record) -> Option<ConditionDraft> {
    let state = record.known(record.large_state.as_ref()?)?;
    let message = format!(
        "The state is too large for the Secret {}, and exists only in Belay's own namespace. Back that namespace up, \
         or move the state to a backend of your own.",
        state.identity
    );
    flag(condition::STATE_OUTSIDE_SECRET, Reason::LargeState, &message)
}

fn approval_refused(desired: &DesiredSpec, record: &Record, wait: &Wait) -> Option<ConditionDraft> {
    if *wait != Wait::Approval {
        return None;
    }
    let refusal = approval::refusal(record.pending.as_ref()?, desired, record)?;
    flag(condition::APPROVAL_REFUSED, refusal.reason, &refusal.message)
}

fn not_converging(record: &Record) -> Option<ConditionDraft> {
    if record.non_converging_runs < NON_CONVERGING_RUNS {
        return None;
    }
    let message = "Run after run applies changes, though the spec and the code stay the same, so runs are spaced \
                   out. Look for timestamp(), an attribute that something else sets back, or an output that \
                   feeds an input.";
    flag(condition::NOT_CONVERGING, Reason::NotConverging, message)
}

fn state_shared(record: &Record) -> Option<ConditionDraft> {
    let message = if let Some(owner) = &record.other_owner {
        format!("The state belongs to {owner}, so deleting this object destroys nothing.")
    } else {
        let owner = record.used_state.as_ref()?.owner.as_ref()?;
        format!("The last run used a state that belongs to {owner}, so nothing is applied to it.")
    };
    flag(condition::STATE_SHARED, Reason::StateNotOwned, &message)
}

/// tofu-controller's CRD fills in `upgradeOnInit: true`, so users may not know that they have it.
fn lock_file_ignored(desired: &DesiredSpec, record: &Record) -> Option<ConditionDraft> {
    let message =
        "spec.upgradeOnInit is true, so runs take newer providers than the dependency lock file selects.";
    flag(condition::LOCK_FILE_IGNORED, Reason::UpgradeOnInit, message)
        .filter(|_| desired.upgrade_on_init == Some(true) && record.status_history.has_lock_file)
}

fn runner_overprivileged(record: &Record) -> Option<ConditionDraft> {
    let account = record.overprivileged_account.as_ref()?;
    let message = format!(
        "The runner's service account {account:?} can read the Secrets in Belay's namespace, and so can any module \
         that runs as it: Belay's keys, and every tenant's state and variables. Remove the binding that allows this."
    );
    flag(condition::RUNNER_OVERPRIVILEGED, Reason::RunnerOverprivileged, &message)
}

fn unsupported_engine(record: &Record) -> Option<ConditionDraft> {
    let message = record.status_history.unsupported_engine.as_ref()?;
    flag(condition::UNSUPPORTED_ENGINE, Reason::UnsupportedEngine, message)
}

/// A condition that is present only while it is True.
fn flag(kind: &'static str, reason: Reason, message: &str) -> Option<ConditionDraft> {
    Some(ConditionDraft::new(kind, Some(true), reason, message))
}
