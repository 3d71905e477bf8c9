//! How the record changes when a run ends.

use belay_api::{Reason, Trigger, UncertainChange};
use belay_proto::failure::Kind;
use belay_proto::{Failure, RunResult};
use jiff::Timestamp;

use super::Wishes;
use super::during_run::is_outdated;
use crate::problem::{Problem, shorten};
use crate::state::Holder;
use crate::store::record::{Milestones, Outcome, Planned, Purpose, Record, Run, Stage, Verdict, Wreck};

/// With the limit on each field, this keeps the record and the status well below 1 MiB.
const MAX_UNCERTAIN: usize = 300;
const MAX_UNCERTAIN_FIELD_BYTES: usize = 600;

/// The outcome of a run that gave no result. Once its runner may have started, anything may be left behind.
pub fn outcome_without_result(run: &Run, verdict: Verdict, now: Timestamp) -> Outcome {
    let was_lost = matches!(&verdict, Verdict::Failed(problem) if problem.reason == Reason::RunnerLost);
    Outcome {
        at: now,
        needs_recovery: was_lost && run.stage != Stage::Launching,
        verdict,
        applied: false,
        errored_state: None,
    }
}

pub fn verdict_of(run: &Run, wishes: &Wishes, result: &RunResult, lock: Option<Holder>) -> Verdict {
    let Some(failure) = &result.failure else { return Verdict::Succeeded };
    match (failure.kind(), lock) {
        (Kind::Locked, Some(lock)) => Verdict::Locked(lock),
        (Kind::Stopped, _) if !run.began_to_apply() && is_outdated(run, wishes) => Verdict::Withdrawn,
        _ => Verdict::Failed(Problem::new(reason_for(run, failure), &failure.message)),
    }
}

fn reason_for(run: &Run, failure: &Failure) -> Reason {
    match failure.kind() {
        Kind::Source => Reason::ArtifactFailed,
        Kind::Setup => Reason::TFExecNewFailed,
        Kind::OwnBackend => Reason::InvalidSpec,
        Kind::Init => Reason::TFExecInitFailed,
        Kind::Workspace => Reason::SelectWorkspaceFailed,
        Kind::Plan if run.trigger == Trigger::DriftCheck => Reason::DriftDetectionFailed,
        Kind::Plan => Reason::TFExecPlanFailed,
        Kind::Apply => Reason::TFExecApplyFailed,
        Kind::Output => Reason::TFExecOutputFailed,
        Kind::Locked => Reason::LockHeld,
        Kind::Stopped => Reason::RunInterrupted,
        Kind::Recovery => Reason::RecoveryFailed,
        Kind::StateMoved => Reason::StateMismatch,
        Kind::Unspecified => Reason::ReconciliationFailed,
    }
}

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
        // A run names what it knows to be uncertain, and its recovery may name the same again.
        if !record
            .uncertain
            .iter()
            .any(|old| (&old.run, &old.address, &old.action) == (&new.run, &new.address, &new.action))
        {
            record.uncertain.push(new);
        }
    }
}

/// Gives up on a recovery. What the dead run may have done is then all uncertain.
pub fn skip_recovery(record: &mut Record) {
    if let Some(wreck) = record.wreck.take().filter(|wreck| wreck.dead.began_to_apply()) {
        let detail =
            "The recovery was skipped, so any change of this run may be missing from the state.".to_owned();
        let everything =
            belay_proto::UncertainChange { address: "*".to_owned(), action: "unknown".to_owned(), detail };
        add_uncertain(record, &wreck.dead.name, &[everything]);
    }
}

/// Moves the current run, which has ended, into the past.
pub fn retire(record: &mut Record) {
    let Some(run) = record.current.take() else { return };
    let Some(outcome) = run.outcome().cloned() else { return };
    if run.purpose == Purpose::Recover {
        return retire_recovery(record, run, &outcome);
    }
    // We hold the lock of managed state ourselves, so only an apply leaves anything to recover there.
    if outcome.needs_recovery && (run.began_to_apply() || run.inputs.location.is_none()) {
        record.wreck = Some(Wreck {
            dead: run.clone(),
            dead_hosts: vec![run.name.clone()],
            last_attempt: None,
            attempts: 0,
        });
    }
    let has_same_inputs =
        |last: &Run| (last.generation, &last.inputs.fingerprint) == (run.generation, &run.inputs.fingerprint);
    let earlier_failures =
        if record.last.as_ref().is_some_and(has_same_inputs) { record.failures } else { 0 };
    record.failures = match outcome.verdict {
        Verdict::Withdrawn => return,
        Verdict::Succeeded => 0,
        Verdict::Locked(_) => earlier_failures,
        Verdict::Failed(_) => earlier_failures.saturating_add(1),
    };
    if outcome.verdict == Verdict::Succeeded || run.began_to_apply() {
        record.kept = Some(run.inputs.clone());
    }
    note_milestones(&mut record.milestones, &run, &outcome);
    record.last = Some(run);
}

fn retire_recovery(record: &mut Record, run: Run, outcome: &Outcome) {
    let Some(wreck) = &mut record.wreck else { return };
    if outcome.needs_recovery {
        wreck.dead_hosts.push(run.name.clone());
    }
    match outcome.verdict {
        Verdict::Succeeded if !outcome.needs_recovery => record.wreck = None,
        Verdict::Succeeded | Verdict::Withdrawn => wreck.last_attempt = None,
        Verdict::Failed(_) | Verdict::Locked(_) => {
            wreck.attempts = wreck.attempts.saturating_add(1);
            wreck.last_attempt = Some(run);
        }
    }
}

fn note_milestones(milestones: &mut Milestones, run: &Run, outcome: &Outcome) {
    let revision = run.inputs.revision.clone();
    if run.changes.is_some() {
        let has_changes = run.began_to_apply();
        milestones.planned = Some(Planned {
            revision: revision.clone(),
            generation: run.generation,
            at: outcome.at,
            has_changes,
        });
    }
    if run.began_to_apply() {
        milestones.last_apply_succeeded = Some(outcome.applied);
    }
    if outcome.applied {
        milestones.applied_revision = Some(revision);
    }
    if run.trigger == Trigger::DriftCheck && run.began_to_apply() {
        milestones.drift_detected_at = Some(outcome.at);
        milestones.drift_corrected_at =
            outcome.applied.then_some(outcome.at).or(milestones.drift_corrected_at);
    }
    if outcome.verdict == Verdict::Succeeded {
        milestones.succeeded_at = Some(outcome.at);
    }
}
