//! The conditions that kstatus does not read, and that stand beside Ready.

use belay_api::Reason;
use belay_api::names::condition;

use super::ConditionDraft;
use crate::model::{Health, Record, Run, Wait};
use crate::object::{approval, health};
use crate::spec::{DesiredSpec, NON_CONVERGING_RUNS};

pub fn derive(desired: &DesiredSpec, record: &Record, wait: &Wait) -> impl Iterator<Item = ConditionDraft> {
    // Ready keeps its outcome while a drift check or a retry queues.
    let queued = match wait {
        Wait::Queued(_, place) => Some((condition::QUEUED, Reason::Queued, queue_message(*place))),
        _ => None,
    };
    let restless = (record.non_converging_runs >= NON_CONVERGING_RUNS).then(|| {
        let message = "Run after run applies changes, though the spec and the code stay the same, so runs are spaced \
                       out. Look for timestamp(), an attribute that something else sets back, or an output that \
                       feeds an input.";
        (condition::NOT_CONVERGING, Reason::NotConverging, message.to_owned())
    });
    let sharing = match (&record.other_owner, record.used_state.as_ref().and_then(|used| used.owner.as_ref()))
    {
        (Some(owner), _) => {
            Some(format!("The state belongs to {owner}, so deleting this object destroys nothing."))
        }
        (None, Some(owner)) => {
            Some(format!("The last run led to a state that belongs to {owner}, so nothing is applied to it."))
        }
        (None, None) => None,
    };
    let shared = sharing.map(|message| (condition::STATE_SHARED, Reason::StateNotOwned, message));
    let pending = record.pending.as_ref().filter(|_| *wait == Wait::Approval);
    let refusal = pending.and_then(|pending| approval::refusal(pending, desired, record));
    let refused = refusal.map(|it| (condition::APPROVAL_REFUSED, it.reason, it.message));
    let overprivileged = record.overprivileged_account.as_ref().map(|account| {
        let message = format!(
            "The runner's service account {account:?} can read the Secrets in Belay's namespace, and so can any module \
             that runs as it: Belay's keys, and every tenant's state and variables. Remove the binding that allows this."
        );
        (condition::RUNNER_OVERPRIVILEGED, Reason::RunnerOverprivileged, message)
    });
    let flags = [queued, refused, restless, shared, overprivileged].into_iter().flatten();
    progress(record)
        .chain(health_condition(desired, record))
        .chain(flags.map(|(kind, reason, message)| (kind, Some(true), reason, message)))
}

pub fn queue_message(place: usize) -> String {
    format!("Number {place} in the queue, as the controller's concurrency is used up by other runs.")
}

/// The conditions about single steps.
fn progress(record: &Record) -> impl Iterator<Item = ConditionDraft> {
    let status_history = &record.status_history;
    let applying = record.current.as_ref().is_some_and(Run::began_to_apply);
    let has_changes = if applying {
        Some(true)
    } else {
        status_history.planned.as_ref().map(|planned| planned.has_changes)
    };
    let refused = record
        .last
        .as_ref()
        .and_then(Run::problem)
        .filter(|it| it.reason == Reason::PostPlanningWebhookFailed);
    let plan = has_changes.map(|has_changes| match has_changes {
        _ if let Some(refusal) = refused.filter(|_| !applying) => {
            (condition::PLAN, Some(false), refusal.reason, refusal.message.as_str())
        }
        true => (condition::PLAN, Some(true), Reason::TerraformPlannedWithChanges, "Plan generated"),
        false => (condition::PLAN, Some(false), Reason::TerraformPlannedNoChanges, "Plan no changes"),
    });
    let apply = match status_history.last_apply_succeeded {
        _ if applying => Some((condition::APPLY, None, Reason::Progressing, "Applying")),
        Some(true) => {
            Some((condition::APPLY, Some(true), Reason::TerraformAppliedSucceed, "Applied successfully"))
        }
        Some(false) => Some((
            condition::APPLY,
            Some(false),
            Reason::TerraformAppliedFail,
            "The apply did not run to its end",
        )),
        None => None,
    };
    let output = (!status_history.outputs.is_empty()).then_some(match status_history.outputs_written {
        true => (condition::OUTPUT, Some(true), Reason::TerraformOutputsWritten, "Outputs written"),
        false => (condition::OUTPUT, Some(true), Reason::TerraformOutputsAvailable, "Outputs available"),
    });
    let unprotected = status_history
        .unprotected
        .as_deref()
        .map(|why| (condition::UNPROTECTED, Some(true), Reason::NotJournaled, why));
    [plan, apply, output, unprotected]
        .into_iter()
        .flatten()
        .map(|(kind, status, reason, message)| (kind, status, reason, message.to_owned()))
}

pub(crate) fn health_condition(desired: &DesiredSpec, record: &Record) -> Option<ConditionDraft> {
    let checks_hash = health::checks_hash(desired, record)?;
    let (status, reason, message) =
        match record.health.as_ref().filter(|health| health.checks_hash == checks_hash) {
            Some(Health { failure: Some(failure), .. }) => {
                (Some(false), Reason::HealthChecksFailed, failure.as_str())
            }
            Some(_) => (Some(true), Reason::HealthChecksSucceed, "Health checks succeeded"),
            None => (None, Reason::Progressing, "The health checks have not been made since the last change"),
        };
    Some((condition::HEALTH_CHECK, status, reason, message.to_owned()))
}
