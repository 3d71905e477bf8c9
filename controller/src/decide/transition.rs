//! How the record changes when a run ends.

use belay_api::{Reason, Trigger, UncertainChange};
use belay_proto::failure::Kind;
use belay_proto::{Failure, LockInfo, RunResult, shorten};
use jiff::{SignedDuration, Timestamp};

use super::during_run::is_outdated;
use super::schedule::RESTLESS_RUNS;
use super::{Wishes, continuity};
use crate::problem::Problem;
use crate::state::Holder;
use crate::store::record::{
    Inputs, Milestones, Outcome, Pending, Planned, Purpose, Record, Run, Stage, Verdict, Wreck,
};

/// With the limit on each field, this keeps the record and the status well below 1 MiB.
const MAX_UNCERTAIN: usize = 300;
const MAX_UNCERTAIN_FIELD_BYTES: usize = 600;
const REMEMBERED_PLANS: usize = 20;
const MAX_DEAD_HOSTS: usize = 200;
/// Variables that change this soon after an apply may have been changed by it, as through its own outputs.
const ECHO: SignedDuration = SignedDuration::from_mins(1);

/// The outcome of a run that gave no result. Once its runner may have started, anything may be left behind.
pub fn outcome_without_result(run: &Run, verdict: Verdict, now: Timestamp) -> Outcome {
    let was_lost = matches!(&verdict, Verdict::Failed(problem) if problem.reason == Reason::RunnerLost);
    Outcome {
        at: now,
        needs_recovery: was_lost && run.stage != Stage::Launching,
        verdict: run.halt.clone().filter(|_| was_lost).map_or(verdict, Verdict::Failed),
        applied: false,
        errored_state: None,
        left_changes: false,
    }
}

pub fn verdict_of(
    run: &Run,
    wishes: &Wishes,
    result: &RunResult,
    lock: Option<Holder>,
    eviction: Option<&str>,
) -> Verdict {
    let Some(failure) = &result.failure else { return Verdict::Succeeded };
    match (failure.kind(), lock) {
        (Kind::Locked, Some(lock)) if is_own_lock(run, &lock) => {
            let message =
                "The backend granted the lock, but its answer was lost, so the run met its own lock.";
            Verdict::Failed(Problem::new(Reason::RunInterrupted, message))
        }
        (Kind::Locked, Some(lock)) => Verdict::Locked(lock),
        (Kind::Superseded, _) => Verdict::Withdrawn,
        (Kind::Stopped, _) if !run.began_to_apply() && is_outdated(run, wishes) => Verdict::Withdrawn,
        (Kind::Stopped, _) => Verdict::Failed(run.halt.clone().unwrap_or_else(|| {
            let evicted = eviction.map(|why| format!(" Its pod was Evicted ({why}).")).unwrap_or_default();
            Problem::new(Reason::RunInterrupted, format!("{}{evicted}", failure.message))
        })),
        _ => Verdict::Failed(Problem::new(reason_for(run, failure), &failure.message)),
    }
}

/// The engine repeats a request that timed out, and then finds the lock that its first attempt took.
pub fn is_own_lock(run: &Run, lock: &Holder) -> bool {
    LockInfo::from(lock.clone()).host() == Some(run.pod())
}

fn reason_for(run: &Run, failure: &Failure) -> Reason {
    match failure.kind() {
        Kind::Source => Reason::ArtifactFailed,
        Kind::Template => Reason::TemplateGenerationFailed,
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
        Kind::StateMoved | Kind::StateMismatch => Reason::StateMismatch,
        Kind::Refused => Reason::PostPlanningWebhookFailed,
        Kind::Held => Reason::GlassBroken,
        Kind::Superseded => Reason::ApprovalRefused,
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
        // Calls that have the same candidates differ only in their detail.
        let is_same = |old: &UncertainChange| {
            (&old.run, &old.address, &old.action) == (&new.run, &new.address, &new.action)
                && (old.detail == new.detail || !new.address.contains(" or "))
        };
        if !record.uncertain.iter().any(is_same) {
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
        record.skipped = Some(wreck.dead);
    }
}

/// For the write that permits an apply: no plan is pending after it, and the id approves nothing more.
pub fn spend(record: &mut Record, id: String, wishes: &Wishes) {
    record.pending = None;
    if record.milestones.applied_plans.is_empty() {
        record
            .milestones
            .applied_plans
            .extend(wishes.last_applied_plan.iter().map(|id| format!("{id:.300}")));
    }
    record.milestones.applied_plans.insert(0, id);
    record.milestones.applied_plans.truncate(REMEMBERED_PLANS);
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
            dead_hosts: vec![run.pod().to_owned()],
            last_attempt: None,
            attempts: 0,
        });
    }
    if run.trigger == Trigger::Command {
        return;
    }
    if run.purpose == Purpose::Hold {
        return retire_hold(record, &run, &outcome.verdict);
    }
    // A destroy takes turns with the live inputs and the kept ones, and must back off all the same.
    let has_same_inputs = |last: &Run| {
        (last.generation, last.purpose) == (run.generation, run.purpose)
            && (run.purpose == Purpose::Destroy || last.inputs.fingerprint == run.inputs.fingerprint)
    };
    let earlier_failures =
        if record.last.as_ref().is_some_and(has_same_inputs) { record.failures } else { 0 };
    record.failures = match outcome.verdict {
        Verdict::Withdrawn => return,
        Verdict::Succeeded => 0,
        Verdict::Locked(_) => earlier_failures,
        Verdict::Failed(_) => earlier_failures.saturating_add(1),
    };
    record.superseded_plans = None;
    record.restless_runs = restless_runs(record, &run, &outcome);
    if is_worth_keeping(record, &run, &outcome) {
        record.kept = Some(run.inputs.clone());
        record.kept_state.take_if(|known| known.identity != run.inputs.state_identity);
    }
    if outcome.verdict == Verdict::Succeeded && run.parked.is_some() {
        let Inputs { fingerprint, revision, .. } = run.inputs.clone();
        record.pending = Some(Pending { run: run.clone(), fingerprint, revision });
    }
    note_milestones(&mut record.milestones, &run, &outcome);
    record.last = Some(run);
}

/// Code that was not applied is no guide to a destroy, unless it is all that we have for a state that was there before.
fn is_worth_keeping(record: &Record, run: &Run, outcome: &Outcome) -> bool {
    let is_adopted = (record.kept.is_none() && record.known_version(&run.inputs.state_identity).is_some())
        || continuity::has_followed_migration(record, run);
    let matches_state = run.purpose != Purpose::Report && run.parked.is_none();
    // The outputs Secret may still belong to the object that this one replaces.
    let engine_has_succeeded =
        outcome.verdict == Verdict::Succeeded || run.failed_with(Reason::OutputsWritingFailed);
    run.began_to_apply()
        || (engine_has_succeeded && run.purpose != Purpose::Plan && (matches_state || is_adopted))
}

fn restless_runs(record: &Record, run: &Run, outcome: &Outcome) -> u32 {
    let is_same_module = |last: &&Run| {
        (last.generation, &last.inputs.code_digest) == (run.generation, &run.inputs.code_digest)
    };
    let Some(before) = record.last.as_ref().filter(is_same_module).and_then(Run::outcome) else { return 0 };
    let count = record.restless_runs;
    // Once it is slowed down, an echo comes late.
    let is_echo = count >= RESTLESS_RUNS || run.created_at.duration_since(before.at) < ECHO;
    match (outcome.verdict == Verdict::Succeeded, outcome.applied, run.trigger) {
        (true, false, _) => 0,
        (true, true, Trigger::InputsChanged) if !is_echo => 0,
        (true, true, Trigger::DriftCheck | Trigger::Interval | Trigger::InputsChanged) => {
            count.saturating_add(1)
        }
        _ => count,
    }
}

/// A hold leaves the last outcome standing.
fn retire_hold(record: &mut Record, run: &Run, verdict: &Verdict) {
    if matches!(verdict, Verdict::Withdrawn | Verdict::Locked(_)) {
        record.glass_ticket = None;
    }
    // A person may have made resources, which a destroy then needs code for.
    if record.kept.is_none() && record.known_version(&run.inputs.state_identity).is_some() {
        record.kept = Some(run.inputs.clone());
    }
}

fn retire_recovery(record: &mut Record, run: Run, outcome: &Outcome) {
    let Some(wreck) = &mut record.wreck else { return };
    if outcome.needs_recovery {
        wreck.dead_hosts.push(run.pod().to_owned());
        if wreck.dead_hosts.len() > MAX_DEAD_HOSTS {
            // The first is the dead run's own.
            wreck.dead_hosts.remove(1);
        }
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
        let has_changes = run.began_to_apply() || outcome.left_changes;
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
    if (run.purpose == Purpose::Report || run.trigger == Trigger::DriftCheck) && outcome.left_changes {
        milestones.drift_detected_at = Some(outcome.at);
    }
    if outcome.verdict == Verdict::Succeeded {
        milestones.succeeded_at = Some(outcome.at);
    }
}
