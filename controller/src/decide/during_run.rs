//! With a run under way: what moves it on?

use std::time::Duration;

use belay_api::Reason;
use belay_proto::{Phase, RunStatus};
use jiff::Timestamp;

use super::takeover::{self, Move};
use super::{Step, Wait, Wishes};
use crate::problem::Problem;
use crate::state::Holder;
use crate::store::record::{Purpose, Run, Stage, Verdict};

/// A runner that has just started needs a moment before it listens.
const UNREMARKABLE_SILENCE: Duration = Duration::from_secs(5);
/// The runner and we count a deadline from different moments.
const DEADLINE_SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Absent,
    Starting,
    /// Held up by something that may pass, such as a full cluster.
    Delayed(String),
    /// Held up by something that will not pass by waiting, such as a wrong image.
    Stuck(String),
    Running,
    /// The kubelet has reported that the runner's container ended.
    Ended(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub state: PodState,
    pub is_deleted: bool,
    /// The time left, where the pod was deleted with less grace than its runner was told of.
    pub shortened_grace: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    Reached {
        status: Box<RunStatus>,
        /// Set where the run failed on someone else's lock.
        lock: Option<Holder>,
        /// False while a recovery would need journal entries that are not yet stored.
        journal_is_stored: bool,
    },
    Silent {
        lasting: Duration,
        error: String,
    },
}

pub struct Facts<'a> {
    pub wishes: &'a Wishes,
    pub run: &'a Run,
    pub pod: PodFacts,
    pub contact: Contact,
    /// Whether this run is a recovery that the user has since said to skip.
    pub recovery_is_given_up: bool,
    pub marked_for: Option<Duration>,
    pub creation_timeout: Duration,
    pub now: Timestamp,
}

pub fn decide(facts: &Facts<'_>) -> Step {
    match (&facts.run.stage, &facts.pod.state, &facts.contact) {
        (Stage::Ended(_), _, _) => Step::CleanUp,
        (Stage::Launching, _, _) => launch(facts),
        (_, PodState::Ended(how), _) => lost(facts, how),
        (_, _, Contact::Silent { lasting, error }) => await_contact(facts, *lasting, error),
        (_, _, Contact::Reached { .. }) if facts.run.takeover_mark.is_some() => Step::Reinstate,
        (_, _, Contact::Reached { status, lock, journal_is_stored }) => {
            drive(facts, status, lock.as_ref(), *journal_is_stored)
        }
    }
}

/// Whether the object has changed in a way that makes the run's plan unwanted. Deletion is such a change.
pub fn is_outdated(run: &Run, wishes: &Wishes) -> bool {
    run.generation != wishes.generation || (wishes.deleting && run.purpose == Purpose::Apply)
}

fn launch(facts: &Facts<'_>) -> Step {
    let Facts { run, pod, .. } = facts;
    let not_started = |cause: &str| {
        Problem::new(Reason::RunnerNotStarted, format!("The pod {} has not started: {cause}", run.name))
    };
    if facts.recovery_is_given_up || is_outdated(run, facts.wishes) {
        return Step::End(Verdict::Withdrawn);
    }
    if pod.is_deleted {
        let message = format!("The pod {} was deleted before the run began.", run.name);
        return Step::End(Verdict::Failed(Problem::new(Reason::RunInterrupted, message)));
    }
    let is_late = facts.now.duration_since(run.created_at).unsigned_abs() >= facts.creation_timeout;
    let trouble = match (&pod.state, &facts.contact) {
        (PodState::Stuck(cause) | PodState::Ended(cause), _) => {
            return Step::End(Verdict::Failed(not_started(cause)));
        }
        // Either step can fail again and again, and must not keep its slot for ever.
        (PodState::Absent, _) if !is_late => return Step::CreatePod,
        (_, Contact::Reached { .. }) if !is_late => return Step::Start,
        (PodState::Delayed(cause), _) => Some(not_started(cause)),
        (PodState::Running, Contact::Silent { lasting, error }) if *lasting >= UNREMARKABLE_SILENCE => {
            Some(unreachable(run, error))
        }
        _ => None,
    };
    if is_late {
        let cause = format!(
            "it was not ready after {} s. Its Events, and this object's, say why.",
            facts.creation_timeout.as_secs()
        );
        return Step::End(Verdict::Failed(trouble.unwrap_or_else(|| not_started(&cause))));
    }
    Step::Wait(trouble.map_or_else(|| working(facts, Phase::Idle), Wait::Troubled))
}

fn drive(facts: &Facts<'_>, status: &RunStatus, lock: Option<&Holder>, journal_is_stored: bool) -> Step {
    let phase = status.phase();
    match (phase, lock) {
        (Phase::Idle, _) if facts.run.stage == Stage::Applying => {
            return lost(facts, "its runner knows nothing of the run");
        }
        // It gets no lease once the run has ended, so a start that is still on its way does nothing.
        (Phase::Idle, _) => return launch(facts),
        (Phase::Finished, _) if !journal_is_stored => return Step::Wait(working(facts, phase)),
        (Phase::Finished, Some(lock))
            if facts.wishes.may_break(lock) && facts.run.inputs.location.is_none() =>
        {
            return Step::BreakLockThroughRunner(lock.clone());
        }
        (Phase::Finished, _) => return Step::Collect(Box::new(status.clone()), lock.cloned()),
        _ => {}
    }
    match (cancellation(facts, status), status.plan) {
        (Some(cancel), _) => cancel,
        (None, Some(plan)) if phase == Phase::AwaitingApply && status.stop.is_none() => {
            Step::PermitApply(plan)
        }
        (None, _) => Step::Wait(working(facts, phase)),
    }
}

fn cancellation(facts: &Facts<'_>, status: &RunStatus) -> Option<Step> {
    let Facts { run, wishes, .. } = facts;
    let runner_expects = status.stop.as_ref().map(|stop| Duration::from_millis(stop.remaining_millis));
    // SIGTERM does not say how long it is until SIGKILL.
    if let Some(left) = facts.pod.shortened_grace
        && runner_expects.is_none_or(|expected| expected > left + DEADLINE_SLACK)
    {
        return Some(Step::Cancel { reason: "the pod is being deleted", within: Some(left) });
    }
    let reason = match (run.purpose, &run.stage) {
        (Purpose::Recover, _) if facts.recovery_is_given_up => "the recovery is given up",
        (Purpose::Apply, _) if wishes.deleting => "the object is being deleted",
        (Purpose::Apply | Purpose::Destroy, Stage::Started) if is_outdated(run, wishes) => {
            "the object has changed"
        }
        _ => return None,
    };
    runner_expects.is_none().then_some(Step::Cancel { reason, within: None })
}

fn await_contact(facts: &Facts<'_>, silent_for: Duration, error: &str) -> Step {
    match takeover::next_move(silent_for, facts.marked_for) {
        Move::TakeOver => lost(facts, &format!("it could not be reached until its lease ran out ({error})")),
        Move::Mark => Step::MarkForTakeover,
        Move::Wait if silent_for < UNREMARKABLE_SILENCE => Step::Wait(working(facts, Phase::Unspecified)),
        Move::Wait => Step::Wait(Wait::Troubled(unreachable(facts.run, error))),
    }
}

fn lost(facts: &Facts<'_>, how: &str) -> Step {
    let deleted = if facts.pod.is_deleted { " was deleted and" } else { "" };
    let message =
        format!("The pod {}{deleted} was lost before it handed over its result: {how}.", facts.run.name);
    Step::End(Verdict::Failed(Problem::new(Reason::RunnerLost, message)))
}

fn unreachable(run: &Run, error: &str) -> Problem {
    let message = format!(
        "The runner in pod {} cannot be reached: {error}. Check its node, and that no NetworkPolicy blocks the controller.",
        run.name
    );
    Problem::new(Reason::RunnerUnreachable, message)
}

/// These are tofu-controller's messages, which scripts match on.
fn working(facts: &Facts<'_>, phase: Phase) -> Wait {
    Wait::Working(match (facts.run.purpose, &facts.run.stage, phase) {
        (Purpose::Recover, _, _) => "Recovering",
        (Purpose::Destroy, _, _) => "Deletion in progress",
        (_, Stage::Applying, _) => "Applying",
        (_, _, Phase::Preparing | Phase::Initializing) => "Initializing",
        (_, _, Phase::Planning | Phase::AwaitingApply | Phase::ReadingOutputs) => "Terraform Planning",
        _ => "Reconciliation in progress",
    })
}
