//! How the record changes when a run ends.

use belay_api::{Reason, Trigger, UncertainChange};
use belay_proto::shorten;
use jiff::SignedDuration;

use super::{continuity, own_locks, plan_check};
use crate::model::{
    Inputs, Outcome, PendingPlan, PendingRecovery, Planned, Record, Run, RunKind, RunResult, StatusHistory,
};
use crate::spec::{DesiredSpec, NON_CONVERGING_RUNS};

/// With the limit on each field, this keeps the record and the status well below 1 MiB.
const MAX_UNCERTAIN: usize = 300;
const MAX_UNCERTAIN_FIELD_BYTES: usize = 600;
const MAX_APPLIED_PLANS: usize = 20;
const MAX_CRASHED_HOSTS: usize = 200;
/// Variables that change this soon after an apply may have been changed by it, as through its own outputs.
const FEEDBACK_WINDOW: SignedDuration = SignedDuration::from_mins(1);

pub fn add_uncertain(record: &mut Record, run: &str, changes: &[belay_proto::UncertainChange]) {
    let field = |text: &String| shorten(text.clone(), MAX_UNCERTAIN_FIELD_BYTES);
    let entry = |address, action, detail| UncertainChange { address, action, run: run.to_owned(), detail };
    for (index, change) in changes.iter().enumerate() {
        if record.uncertain.len() >= MAX_UNCERTAIN {
            let rest = format!(
                "{} more changes, for which this list has no room. The run's log names them.",
                changes.len() - index
            );
            record.uncertain.truncate(MAX_UNCERTAIN);
            record.uncertain.push(entry("*".to_owned(), "unknown".to_owned(), rest));
            return;
        }
        let new = entry(field(&change.address), field(&change.action), field(&change.detail));
        // A run reports its uncertain changes, and its recovery may report the same ones again. Calls that have the
        // same candidate addresses differ only in their detail.
        let is_same = |old: &UncertainChange| {
            (&old.run, &old.address, &old.action) == (&new.run, &new.address, &new.action)
                && (old.detail == new.detail || !new.address.contains(" or "))
        };
        if !record.uncertain.iter().any(is_same) {
            record.uncertain.push(new);
        }
    }
}

/// Skips the pending recovery. Any change of the crashed run is then uncertain.
pub fn skip_recovery(record: &mut Record) {
    if let Some(recovery) =
        record.pending_recovery.take().filter(|recovery| recovery.crashed_run.began_to_apply())
    {
        let detail =
            "The recovery was skipped, so any change of this run may be missing from the state.".to_owned();
        let everything =
            belay_proto::UncertainChange { address: "*".to_owned(), action: "unknown".to_owned(), detail };
        add_uncertain(record, &recovery.crashed_run.name, &[everything]);
        record.skipped = Some(recovery.crashed_run);
    }
}

/// Called for the write that permits an apply. Afterwards no plan is pending, and the id approves no other plan.
pub fn mark_plan_applied(record: &mut Record, id: String, desired: &DesiredSpec) {
    record.pending = None;
    if record.status_history.applied_plans.is_empty() {
        record
            .status_history
            .applied_plans
            .extend(desired.last_applied_plan.iter().map(|id| format!("{id:.300}")));
    }
    record.status_history.applied_plans.insert(0, id);
    record.status_history.applied_plans.truncate(MAX_APPLIED_PLANS);
}

/// Removes the current run, which has ended, and records its outcome.
pub fn complete_run(record: &mut Record) {
    let Some(mut run) = record.current.take() else { return };
    let Some(outcome) = run.outcome().cloned() else { return };
    own_locks::note_host(record, &run, &outcome);
    if run.kind == RunKind::Recover {
        return complete_recovery(record, run, &outcome);
    }
    // The controller holds the lock of managed state itself, so only an apply leaves anything to recover there.
    let may_hold_lock = run.inputs.location.is_none() && (!run.takes_no_lock || run.is_behind_runner);
    if outcome.needs_recovery && (run.began_to_apply() || may_hold_lock) {
        record.pending_recovery = Some(PendingRecovery {
            crashed_run: run.clone(),
            crashed_hosts: vec![run.pod().to_owned()],
            last_attempt: None,
            attempts: 0,
        });
    }
    // The engine may have written the user's own backend, which only the recovery reads.
    let is_unread = outcome.needs_recovery && run.began_to_apply() && run.inputs.location.is_none();
    record.outputs.is_outdated |= is_unread && record.outputs.values.is_some();
    if run.trigger == Trigger::Command {
        return;
    }
    if run.trigger == Trigger::PlanCheck {
        return plan_check::complete(record, &run, &outcome);
    }
    if run.kind == RunKind::BreakGlass {
        return complete_break_glass(record, &run, &outcome.result);
    }
    // A destroy alternates between the live and the last applied inputs, and must still back off.
    let has_same_inputs = |last: &Run| {
        (last.generation, last.kind) == (run.generation, run.kind)
            && (run.kind == RunKind::Destroy || last.inputs.fingerprint == run.inputs.fingerprint)
    };
    let earlier_failures =
        if record.last.as_ref().is_some_and(has_same_inputs) { record.failures } else { 0 };
    record.failures = match outcome.result {
        RunResult::Superseded => return,
        RunResult::Succeeded => 0,
        RunResult::Locked(_) => earlier_failures,
        RunResult::Failed(_) => earlier_failures.saturating_add(1),
    };
    record.superseded_plans = None;
    record.non_converging_runs = non_converging_runs(record, &run, &outcome);
    if becomes_last_applied(record, &run, &outcome) {
        record.last_applied_inputs = Some(run.inputs.clone());
        record.last_applied_state.take_if(|known| known.identity != run.inputs.state_identity);
    }
    if outcome.result == RunResult::Succeeded && run.saved_plan.is_some() {
        let Inputs { fingerprint, revision, .. } = run.inputs.clone();
        record.pending = Some(PendingPlan { run: run.clone(), fingerprint, revision });
    }
    note_status_history(&mut record.status_history, &run, &outcome);
    run.release_blobs();
    record.last = Some(run);
}

/// True if the run's inputs become `last_applied_inputs`. Code that was not applied is unsuitable for a destroy,
/// unless it is the only code for an existing state.
fn becomes_last_applied(record: &Record, run: &Run, outcome: &Outcome) -> bool {
    let is_adopted = (record.last_applied_inputs.is_none()
        && record.known_version(&run.inputs.state_identity).is_some())
        || continuity::has_followed_migration(record, run);
    let matches_state = run.kind != RunKind::DriftOnly && run.saved_plan.is_none();
    // The outputs Secret may still belong to the object that this one replaces.
    let engine_has_succeeded =
        outcome.result == RunResult::Succeeded || run.failed_with(Reason::OutputsWritingFailed);
    run.began_to_apply()
        || (engine_has_succeeded && run.kind != RunKind::Plan && (matches_state || is_adopted))
}

fn non_converging_runs(record: &Record, run: &Run, outcome: &Outcome) -> u32 {
    let is_same_module = |last: &&Run| {
        (last.generation, &last.inputs.code_digest) == (run.generation, &run.inputs.code_digest)
    };
    let Some(before) = record.last.as_ref().filter(is_same_module).and_then(Run::outcome) else { return 0 };
    let count = record.non_converging_runs;
    // Once the runs are delayed, a change that an apply caused itself is seen after the window.
    let is_feedback =
        count >= NON_CONVERGING_RUNS || run.created_at.duration_since(before.at) < FEEDBACK_WINDOW;
    if outcome.result != RunResult::Succeeded {
        return count;
    }
    if !outcome.applied {
        return 0;
    }
    match run.trigger {
        Trigger::InputsChanged if !is_feedback => 0,
        Trigger::DriftCheck | Trigger::Interval | Trigger::InputsChanged => count.saturating_add(1),
        _ => count,
    }
}

/// A break-glass run does not change the last outcome.
fn complete_break_glass(record: &mut Record, run: &Run, result: &RunResult) {
    if matches!(result, RunResult::Superseded | RunResult::Locked(_)) {
        record.break_glass_token = None;
    }
    // A person may have made resources, which a destroy then needs code for.
    if record.last_applied_inputs.is_none() && record.known_version(&run.inputs.state_identity).is_some() {
        record.last_applied_inputs = Some(run.inputs.clone());
    }
}

fn complete_recovery(record: &mut Record, mut run: Run, outcome: &Outcome) {
    let Some(recovery) = &mut record.pending_recovery else { return };
    if outcome.needs_recovery {
        recovery.crashed_hosts.push(run.pod().to_owned());
        if recovery.crashed_hosts.len() > MAX_CRASHED_HOSTS {
            // The first host is that of the crashed run.
            recovery.crashed_hosts.remove(1);
        }
    }
    match outcome.result {
        RunResult::Succeeded if !outcome.needs_recovery => record.pending_recovery = None,
        RunResult::Succeeded | RunResult::Superseded => recovery.last_attempt = None,
        RunResult::Failed(_) | RunResult::Locked(_) => {
            recovery.attempts = recovery.attempts.saturating_add(1);
            run.release_blobs();
            recovery.last_attempt = Some(run);
        }
    }
}

fn note_status_history(status_history: &mut StatusHistory, run: &Run, outcome: &Outcome) {
    let revision = run.inputs.revision.clone();
    if run.changes.is_some() {
        let has_changes = run.began_to_apply() || outcome.left_changes;
        status_history.planned = Some(Planned {
            revision: revision.clone(),
            generation: run.generation,
            at: outcome.at,
            has_changes,
        });
    }
    if run.began_to_apply() {
        status_history.last_apply_succeeded = Some(outcome.applied);
    }
    if run.began_to_apply() || run.left_nothing_to_do() {
        status_history.applied_generation = Some(run.generation);
    }
    if outcome.applied && !run.is_targeted() {
        status_history.applied_revision = Some(revision);
    }
    if run.trigger == Trigger::DriftCheck && run.began_to_apply() {
        status_history.drift_detected_at = Some(outcome.at);
        status_history.drift_corrected_at =
            outcome.applied.then_some(outcome.at).or(status_history.drift_corrected_at);
    }
    if (run.kind == RunKind::DriftOnly || run.trigger == Trigger::DriftCheck) && outcome.left_changes {
        status_history.drift_detected_at = Some(outcome.at);
    }
    if outcome.result == RunResult::Succeeded {
        status_history.succeeded_at = Some(outcome.at);
    }
}
