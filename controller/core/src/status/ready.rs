//! The Ready condition, and the conditions that follow from it: Reconciling, Stalled and StateLocked.

use belay_api::names::{ABANDON_ANNOTATION, APPROVE_ANNOTATION, SKIP_RECOVERY_ANNOTATION, condition};
use belay_api::{Reason, Trigger};

use super::conditions;
use super::draft::ConditionDraft;
use crate::model::{ConditionError, LockInfo, PendingRecovery, Record, Run, RunKind, RunResult, Wait};
use crate::object::{approval, commits, last_applied, migration};
use crate::run::active::is_outdated;
use crate::spec::DesiredSpec;

/// The outcome that the Ready condition reports.
pub(super) enum ReadyState<'a> {
    Success(Reason, String),
    /// A plan has changes, which will not be applied.
    Unapplied(Reason, String),
    Pending(Reason, String),
    Failure(ConditionError),
    Locked(&'a LockInfo),
}

pub(super) fn ready_state<'a>(desired: &DesiredSpec, record: &'a Record, wait: &'a Wait) -> ReadyState<'a> {
    let last_outcome = || record.latest_attempt().and_then(|run| outcome_of(run, record));
    // A drift check or a retry leaves Ready unchanged until it begins to apply.
    let is_routine = |trigger| matches!(trigger, Trigger::DriftCheck | Trigger::Interval | Trigger::Retry);
    // The outcome of a plan that has been superseded would ask for its approval.
    let lasting_outcome =
        || last_outcome().filter(|_| record.latest_attempt().is_none_or(|run| run.saved_plan.is_none()));
    let ready_state = match wait {
        Wait::Degraded(error) | Wait::Blocked(error) => Some(ReadyState::Failure(error.clone())),
        Wait::Locked(lock) => Some(ReadyState::Locked(lock)),
        Wait::Approval => record.pending.as_ref().map(|pending| {
            let (reason, prompt) = unapplied(&pending.run);
            let refusal = approval::refusal(pending, desired, record);
            ReadyState::Unapplied(
                reason,
                refusal.map_or(prompt.clone(), |refusal| format!("{prompt} {refusal}")),
            )
        }),
        Wait::IdleUntil(_) => last_outcome(),
        Wait::Suspended if desired.deleting => None,
        Wait::Suspended => last_outcome(),
        Wait::Queued(trigger, _) => lasting_outcome().filter(|_| is_routine(*trigger)),
        Wait::Progressing(_) | Wait::WaitingFor(_) => lasting_outcome().filter(|_| {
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
        (Wait::Queued(_, position), _) => (Reason::Queued, conditions::queue_message(*position)),
        (Wait::WaitingFor(what), _) => (what.reason, what.message.clone()),
        (_, Some(PendingRecovery { crashed_run, .. })) => {
            let cause = crashed_run.error().map_or("", |error| &error.message);
            (Reason::Recovering, format!("Recovering run {}. {cause}", crashed_run.name))
        }
        (Wait::Progressing(activity), _) => (Reason::Progressing, (*activity).to_owned()),
        _ => (Reason::Progressing, "Reconciliation in progress".to_owned()),
    };
    ReadyState::Pending(reason, message)
}

fn outcome_of<'a>(run: &'a Run, record: &Record) -> Option<ReadyState<'a>> {
    Some(match run.result()? {
        _ if let Some(message) = record.outputs.failure().filter(|_| run.left_nothing_to_do()) => {
            ReadyState::Failure(ConditionError::new(Reason::OutputsWritingFailed, message))
        }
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
                Reason::DriftDetected => ReadyState::Failure(ConditionError::new(reason, message)),
                _ => ReadyState::Success(reason, message),
            }
        }
        RunResult::Failed(error) => ReadyState::Failure(error.clone()),
        RunResult::Locked(lock) => ReadyState::Locked(lock),
        RunResult::Superseded => return None,
    })
}

/// The messages are tofu-controller's, which scripts match on.
pub fn success(run: &Run, outputs_written: bool) -> (Reason, String) {
    if run.trigger == Trigger::PlanCheck {
        return (
            Reason::TerraformPlannedWithChanges,
            "The pending plan still has the same changes.".to_owned(),
        );
    }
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
    let summary = match reason {
        _ if !run.is_targeted() => summary,
        _ if run.began_to_apply() && kind == RunKind::Destroy => "Destroyed only the targets",
        _ if run.began_to_apply() => "Applied only the targets",
        Reason::NoDrift => "No drift in the targets",
        _ => "No changes to the targets",
    };
    (reason, format!("{summary}: {}", run.inputs.revision))
}

fn unapplied(run: &Run) -> (Reason, String) {
    if run.saved_plan.is_some() && !run.approval_reasons.is_empty() {
        let message = format!(
            "Plan generated: annotate this object with {APPROVE_ANNOTATION}={} to approve this plan. It waits whatever \
             spec.approvePlan says. {}",
            approval::plan_id(run),
            run.approval_reasons.join(" ")
        );
        return (Reason::TerraformPlannedWithChanges, message);
    }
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
    let changes = run.changes.unwrap_or_default().in_words();
    let message = format!("Drift: {changes}. Nothing is applied while spec.approvePlan is \"disable\".");
    (Reason::DriftDetected, message)
}

/// The Ready condition, and the conditions that are present only while they are true.
pub(super) fn readiness(
    ready_state: ReadyState<'_>,
    desired: &DesiredSpec,
    record: &Record,
    wait: &Wait,
) -> Vec<ConditionDraft> {
    let reconciling = ConditionDraft::new(
        condition::RECONCILING,
        Some(true),
        Reason::Progressing,
        "Fulfilling prerequisites",
    );
    match ready_state {
        ReadyState::Success(reason, message) => {
            vec![ConditionDraft::new(condition::READY, Some(true), reason, message)]
        }
        ReadyState::Unapplied(reason, message) => {
            vec![ConditionDraft::new(condition::READY, None, reason, message)]
        }
        ReadyState::Pending(reason, message) if *wait == Wait::Suspended => {
            vec![ConditionDraft::new(condition::READY, None, reason, message)]
        }
        ReadyState::Pending(reason, message) => {
            vec![ConditionDraft::new(condition::READY, None, reason, message), reconciling]
        }
        ReadyState::Failure(error) => {
            let message = with_remediation(&error.message, desired, record);
            let stalled = error
                .stalls()
                .then(|| ConditionDraft::new(condition::STALLED, Some(true), error.reason, message.clone()));
            [ConditionDraft::new(condition::READY, Some(false), error.reason, message)]
                .into_iter()
                .chain(stalled)
                .collect()
        }
        ReadyState::Locked(lock) => {
            let message = with_remediation(&lock_message(lock, desired, record), desired, record);
            let detailed = format!("Terraform Locked with Lock Identifier: {}\n{message}", lock.id);
            vec![
                ConditionDraft::new(condition::READY, Some(false), Reason::LockHeld, message),
                ConditionDraft::new(condition::STATE_LOCKED, Some(true), Reason::LockHeld, detailed),
            ]
        }
    }
}

fn with_remediation(message: &str, desired: &DesiredSpec, record: &Record) -> String {
    let mut lines = vec![message.to_owned()];
    if let Some(crashed_run) = record.crashed_run() {
        lines.push(format!(
            "Nothing else runs until run {0} is recovered. To skip the recovery, annotate this object with \
             {SKIP_RECOVERY_ANNOTATION}={0}",
            crashed_run.name
        ));
    }
    lines.extend(last_applied::offer(desired, record, message));
    if desired.deleting && !desired.abandoned {
        lines.push(format!(
            "To delete this object without a destroy and keep its state, annotate it with {ABANDON_ANNOTATION}=true"
    ));
    }
    lines.join("\n")
}

fn lock_message(lock: &LockInfo, desired: &DesiredSpec, record: &Record) -> String {
    let old_runner = migration::old_runner(&record.name);
    let advice = match desired.force_unlock.as_deref() {
        Some("") => "spec.tfstate.forceUnlock is refused, because spec.tfstate.lockIdentifier is empty.".to_owned(),
        Some(id) if id != lock.id => format!("spec.tfstate.forceUnlock is refused, because it names another lock, {id:?}."),
        _ if lock.id.is_empty() => "The backend does not say whose it is.".to_owned(),
        _ if lock.host().as_ref() == Some(&old_runner) => format!(
            "It is tofu-controller's. Once the pod {old_runner} is gone, set spec.tfstate.forceUnlock to \"yes\" and \
             spec.tfstate.lockIdentifier to that id. If that pod was applying, the state may lack its changes."
        ),
        _ => "If its holder is no longer running, set spec.tfstate.forceUnlock to \"yes\" and spec.tfstate.lockIdentifier to that id.".to_owned(),
    };
    let doubt = match record.crashed_run().filter(|run| run.inputs.location.is_none()) {
        Some(run) if lock.host().is_none() && !lock.id.is_empty() => format!(
            " It names no host, and the run had not stored this id, so Belay cannot tell whether it is that of the \
             crashed run {}.",
            run.name
        ),
        _ => String::new(),
    };
    format!("The state lock is {lock}.{doubt} Belay continues once it is released. {advice}")
}
