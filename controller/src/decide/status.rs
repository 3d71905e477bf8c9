//! The one place where status is made. It is derived afresh from the record and from what the object waits for.

use belay_api::names::{ABANDON_ANNOTATION, SKIP_RECOVERY_ANNOTATION, condition};
use belay_api::{Changes, LockStatus, PlanStatus, Reason, TerraformStatus, Trigger};
use belay_proto::LockInfo;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::during_run::is_outdated;
use super::{Wait, Wishes, approval, commits, inheritance, side_conditions};
use crate::problem::Problem;
use crate::state::Holder;
use crate::store::record::{Purpose, Record, Run, Verdict, Wreck};

/// What the Ready condition is about.
enum Headline<'a> {
    Success(Reason, String),
    /// A plan has changes, which will not be applied.
    Unapplied(Reason, String),
    Pending(Reason, String),
    Trouble(Problem),
    Locked(&'a Holder),
}

/// A condition without its times: type, status (absent for Unknown), reason and message.
pub(super) type Finding = (&'static str, Option<bool>, Reason, String);

pub fn derive(
    previous: &TerraformStatus,
    wishes: &Wishes,
    record: &Record,
    wait: &Wait,
    now: Timestamp,
) -> TerraformStatus {
    let headline = headline(wishes, record, wait);
    let has_outcome = !matches!(headline, Headline::Pending(reason, _) if reason != Reason::Suspended);
    let pending_lock = match headline {
        Headline::Locked(lock) => Some(lock.id.clone()),
        _ => None,
    };
    let earlier = previous.lock.clone().unwrap_or_default();
    let last_applied_lock =
        earlier.pending.filter(|id| Some(id) != pending_lock.as_ref()).or(earlier.last_applied);
    let lock = LockStatus { pending: pending_lock, last_applied: last_applied_lock };

    let findings = readiness(headline, wishes, record, wait)
        .into_iter()
        .chain(side_conditions::derive(wishes, record, wait));
    let spared = commits::spared_revision(record).map(str::to_owned);
    let latest_run = record.current.as_ref().or(record.last.as_ref());
    let (milestones, planned, old) =
        (&record.milestones, record.milestones.planned.as_ref(), previous.clone());
    TerraformStatus {
        conditions: findings
            .map(|finding| stamp(finding, &previous.conditions, wishes.generation, now))
            .collect(),
        observed_generation: if has_outcome { Some(wishes.generation) } else { old.observed_generation },
        last_handled_reconcile_at: if has_outcome && record.current.is_none() {
            wishes.requested_at.clone()
        } else {
            old.last_handled_reconcile_at
        },
        last_run: latest_run.map(|run| run.name.clone()).or(old.last_run),
        last_attempted_revision: (spared.filter(|_| record.current.is_none()))
            .or(latest_run.map(|run| run.inputs.revision.clone()))
            .or(old.last_attempted_revision),
        last_planned_revision: planned.map(|planned| planned.revision.clone()).or(old.last_planned_revision),
        last_planned_generation: planned.map(|planned| planned.generation).or(old.last_planned_generation),
        last_plan_at: planned.map(|planned| time(planned.at)).or(old.last_plan_at),
        last_applied_revision: milestones.applied_revision.clone().or(old.last_applied_revision),
        last_successful_reconcile_at: milestones.succeeded_at.map(time).or(old.last_successful_reconcile_at),
        last_drift_detected_at: milestones.drift_detected_at.map(time).or(old.last_drift_detected_at),
        last_applied_by_drift_detection_at: milestones
            .drift_corrected_at
            .map(time)
            .or(old.last_applied_by_drift_detection_at),
        available_outputs: if milestones.succeeded_at.is_some() {
            milestones.outputs.clone()
        } else {
            old.available_outputs
        },
        lock: Some(lock).filter(|lock| *lock != LockStatus::default()),
        uncertain: record.uncertain.clone(),
        reconciliation_failures: Some(record.failures.into()).filter(|failures| *failures > 0),
        next_retry_at: match wait {
            Wait::Resting(until)
                if latest_attempt(record).and_then(Run::verdict) != Some(&Verdict::Succeeded) =>
            {
                Some(time(*until))
            }
            _ => None,
        },
        answers: record.desk.answers(),
        plan: plans(wishes, record),
        inventory: old.inventory.filter(|_| wishes.inventory),
    }
}

fn plans(wishes: &Wishes, record: &Record) -> Option<PlanStatus> {
    let is_unapplied =
        |run: &&Run| run.purpose == Purpose::Plan && run.outcome().is_some_and(|it| it.left_changes);
    let pending =
        record.pending.as_ref().map(|pending| &pending.run).or(record.last.as_ref().filter(is_unapplied));
    let drift = record
        .last
        .as_ref()
        .filter(|run| run.purpose == Purpose::Report && run.outcome().is_some_and(|it| it.left_changes));
    let latest = pending.or(record.last.as_ref().filter(|last| last.began_to_apply()));
    let flag = |holds: fn(&Run) -> bool| latest.is_some_and(holds).then_some(true);
    let plans = PlanStatus {
        pending: pending.map(approval::plan_id),
        changes: pending.or(drift).and_then(|run| Some(run.changes?.to_string())),
        last_applied: record.milestones.applied_plans.first().or(wishes.last_applied_plan.as_ref()).cloned(),
        is_destroy_plan: flag(|run| run.inputs.destroy || run.purpose == Purpose::Destroy),
        is_drift_detection_plan: flag(|run| run.trigger == Trigger::DriftCheck),
    };
    Some(plans).filter(|plans| *plans != PlanStatus::default())
}

fn latest_attempt(record: &Record) -> Option<&Run> {
    match &record.wreck {
        Some(wreck) => wreck.last_attempt.as_ref(),
        None => record.last.as_ref(),
    }
}

fn headline<'a>(wishes: &Wishes, record: &'a Record, wait: &'a Wait) -> Headline<'a> {
    let last_outcome = || latest_attempt(record).and_then(|run| outcome_of(run, record));
    // A drift check or a retry has nothing new to say until it begins to apply.
    let is_routine = |trigger| matches!(trigger, Trigger::DriftCheck | Trigger::Interval | Trigger::Retry);
    let headline = match wait {
        Wait::Troubled(problem) | Wait::Blocked(problem) => Some(Headline::Trouble(problem.clone())),
        Wait::Locked(lock) => Some(Headline::Locked(lock)),
        Wait::Approval => record.pending.as_ref().map(|pending| {
            let ((reason, prompt), refusal) =
                (unapplied(&pending.run), approval::refusal(pending, wishes, record));
            Headline::Unapplied(
                reason,
                refusal.map_or(prompt.clone(), |refusal| format!("{prompt} {refusal}")),
            )
        }),
        Wait::Resting(_) => last_outcome(),
        Wait::Suspended if wishes.deleting => None,
        Wait::Suspended => last_outcome(),
        Wait::Queued(trigger, _) => last_outcome().filter(|_| is_routine(*trigger)),
        Wait::Working(_) | Wait::Awaiting(_) => last_outcome().filter(|_| {
            record.current.as_ref().is_some_and(|run| {
                is_routine(run.trigger) && !run.began_to_apply() && !is_outdated(run, wishes)
            })
        }),
    };
    headline.unwrap_or_else(|| pending(wishes, record, wait))
}

fn pending<'a>(wishes: &Wishes, record: &Record, wait: &Wait) -> Headline<'a> {
    let (reason, message) = match (wait, &record.wreck) {
        (Wait::Suspended, _) if wishes.deleting => (
            Reason::Suspended,
            with_way_out("The destroy waits until spec.suspend is unset.", wishes, record),
        ),
        (Wait::Suspended, _) => (Reason::Suspended, "Nothing runs while spec.suspend is set.".to_owned()),
        (Wait::Queued(_, place), _) => (Reason::Queued, side_conditions::queue_message(*place)),
        (Wait::Awaiting(what), _) => (what.reason, what.message.clone()),
        (_, Some(Wreck { dead, .. })) => {
            let cause = dead.problem().map_or("", |problem| &problem.message);
            (Reason::Recovering, format!("Recovering run {}. {cause}", dead.name))
        }
        (Wait::Working(activity), _) => (Reason::Progressing, (*activity).to_owned()),
        _ => (Reason::Progressing, "Reconciliation in progress".to_owned()),
    };
    Headline::Pending(reason, message)
}

fn outcome_of<'a>(run: &'a Run, record: &Record) -> Option<Headline<'a>> {
    Some(match run.verdict()? {
        Verdict::Succeeded if let Some(revision) = commits::spared_revision(record) => Headline::Success(
            Reason::TerraformPlannedNoChanges,
            format!("No changes to the module: {revision}"),
        ),
        Verdict::Succeeded => {
            let (reason, message) = success(run, record.milestones.outputs_written);
            match reason {
                Reason::TerraformPlannedWithChanges => Headline::Unapplied(reason, message),
                Reason::DriftDetected => Headline::Trouble(Problem::new(reason, message)),
                _ => Headline::Success(reason, message),
            }
        }
        Verdict::Failed(problem) => Headline::Trouble(problem.clone()),
        Verdict::Locked(lock) => Headline::Locked(lock),
        Verdict::Withdrawn => return None,
    })
}

/// The messages are tofu-controller's, which scripts match on.
pub fn success(run: &Run, outputs_written: bool) -> (Reason, String) {
    if run.outcome().is_some_and(|outcome| outcome.left_changes) {
        return unapplied(run);
    }
    let purpose =
        if run.purpose == Purpose::Apply && run.inputs.destroy { Purpose::Destroy } else { run.purpose };
    let (reason, summary) = match (purpose, run.began_to_apply()) {
        (Purpose::Recover, _) => (Reason::Recovered, "Recovered"),
        (Purpose::Destroy, true) => (Reason::TerraformAppliedSucceed, "Destroy applied successfully"),
        (Purpose::Destroy, false) => (Reason::TerraformPlannedNoChanges, "No objects need to be destroyed"),
        (Purpose::Apply, false) if run.trigger == Trigger::DriftCheck => (Reason::NoDrift, "No drift"),
        (Purpose::Report, _) => (Reason::NoDrift, "No drift"),
        (Purpose::Plan | Purpose::Hold, _) => (Reason::TerraformPlannedNoChanges, "Plan no changes"),
        (Purpose::Apply, _) if outputs_written => (Reason::TerraformOutputsWritten, "Outputs written"),
        (Purpose::Apply, true) => (Reason::TerraformAppliedSucceed, "Applied successfully"),
        (Purpose::Apply, false) => (Reason::TerraformPlannedNoChanges, "Plan no changes"),
    };
    (reason, format!("{summary}: {}", run.inputs.revision))
}

fn unapplied(run: &Run) -> (Reason, String) {
    if run.parked.is_some() {
        let message =
            format!("Plan generated: set approvePlan: \"{}\" to approve this plan.", approval::plan_id(run));
        return (Reason::TerraformPlannedWithChanges, message);
    }
    if run.purpose == Purpose::Plan {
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
fn readiness(headline: Headline<'_>, wishes: &Wishes, record: &Record, wait: &Wait) -> Vec<Finding> {
    let reconciling =
        (condition::RECONCILING, Some(true), Reason::Progressing, "Fulfilling prerequisites".to_owned());
    match headline {
        Headline::Success(reason, message) => vec![(condition::READY, Some(true), reason, message)],
        Headline::Unapplied(reason, message) => vec![(condition::READY, None, reason, message)],
        Headline::Pending(reason, message) if *wait == Wait::Suspended => {
            vec![(condition::READY, None, reason, message)]
        }
        Headline::Pending(reason, message) => vec![(condition::READY, None, reason, message), reconciling],
        Headline::Trouble(problem) => {
            let message = with_way_out(&problem.message, wishes, record);
            let stalled =
                problem.stalls().then(|| (condition::STALLED, Some(true), problem.reason, message.clone()));
            [(condition::READY, Some(false), problem.reason, message)].into_iter().chain(stalled).collect()
        }
        Headline::Locked(lock) => {
            let message = with_way_out(&lock_message(lock, wishes, record), wishes, record);
            let detailed = format!("Terraform Locked with Lock Identifier: {}\n{message}", lock.id);
            vec![
                (condition::READY, Some(false), Reason::LockHeld, message),
                (condition::STATE_LOCKED, Some(true), Reason::LockHeld, detailed),
            ]
        }
    }
}

fn with_way_out(message: &str, wishes: &Wishes, record: &Record) -> String {
    let mut lines = vec![message.to_owned()];
    lines.extend(record.wreck.iter().map(|Wreck { dead, .. }| {
        format!(
            "Nothing else runs until run {0} is recovered. To give that up, annotate this object with \
             {SKIP_RECOVERY_ANNOTATION}={0}",
            dead.name
        )
    }));
    lines.extend((wishes.deleting && !wishes.abandoned).then(|| {
        format!("To let this object go without a destroy and keep its state, annotate it with {ABANDON_ANNOTATION}=true")
    }));
    lines.join("\n")
}

fn lock_message(lock: &Holder, wishes: &Wishes, record: &Record) -> String {
    let (holder, old_runner) = (LockInfo::from(lock.clone()), inheritance::old_runner(&record.name));
    let advice = match wishes.force_unlock.as_deref() {
        Some("") => "spec.tfstate.forceUnlock is refused, because spec.tfstate.lockIdentifier is empty.".to_owned(),
        Some(id) if id != lock.id => format!("spec.tfstate.forceUnlock is refused, because it names another lock, {id:?}."),
        _ if lock.id.is_empty() => "The backend does not say whose it is.".to_owned(),
        _ if holder.host() == Some(&old_runner) => format!(
            "It is tofu-controller's. Once the pod {old_runner} is gone, set spec.tfstate.forceUnlock to \"yes\" and \
             spec.tfstate.lockIdentifier to that id. If that pod was applying, the state may lack its changes."
        ),
        _ => "If its holder is dead, set spec.tfstate.forceUnlock to \"yes\" and spec.tfstate.lockIdentifier to that id.".to_owned(),
    };
    format!("The state lock is {holder}. Belay goes on once it is free. {advice}")
}

fn stamp(
    (kind, status, reason, message): Finding,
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
