//! With a run under way: what moves it on?

mod unstored_journal;

use std::time::Duration;

use belay_api::{Reason, Trigger};
use belay_proto::{Phase, RunStatus};
use jiff::Timestamp;

use super::takeover::{self, Move};
use super::{Step, Wait, Wishes, glass, launch, stopping};
use crate::problem::Problem;
use crate::state::Holder;
use crate::store::record::{Purpose, Run, Stage, Verdict};

/// A runner that has just started needs a moment before it listens.
pub(super) const UNREMARKABLE_SILENCE: Duration = Duration::from_secs(8);
/// Up to here a start is not worth a word, nor a look at the pod's Events.
pub const BRISK_START: Duration = Duration::from_secs(6);
/// Between looks at a run that is held up, where deadlines are many and no watch brings the news.
pub const WHILE_HELD_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Absent,
    Starting,
    /// Starting, and long enough about it to say what it is doing.
    Slow(String),
    /// Held up by a Secret, a ConfigMap or a service account that does not exist.
    Lacking(String),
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
    /// Why the cluster is taking the pod away, if it is.
    pub eviction: Option<String>,
    /// The pod's node, if the cluster has lost touch with it.
    pub lost_node: Option<String>,
}

impl PodFacts {
    /// Completes "the pod was ...".
    pub fn removal(&self) -> String {
        self.eviction.as_ref().map_or_else(|| "deleted".to_owned(), |why| format!("Evicted ({why})"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    Reached {
        status: Box<RunStatus>,
        /// Set where the run failed on someone else's lock.
        lock: Option<Holder>,
        /// False while a recovery would need journal entries that the runner has and that are not yet stored.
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
        (Stage::Launching, _, _) => launch::decide(facts),
        (_, PodState::Ended(how), _) => lost(facts, how),
        (_, _, Contact::Silent { lasting, error }) => await_contact(facts, *lasting, error),
        (_, _, Contact::Reached { .. }) if facts.run.takeover_mark.is_some() => Step::Reinstate,
        (_, _, Contact::Reached { status, lock, journal_is_stored }) => {
            drive(facts, status, lock.as_ref(), *journal_is_stored)
        }
    }
}

/// How long the decision stands unless the object, the pod or the runner has news.
pub fn stands_for(Facts { wishes, run, pod, contact, now, .. }: &Facts<'_>) -> Duration {
    let time = match (&pod.state, contact) {
        (PodState::Starting, _) => BRISK_START.checked_sub(now.duration_since(run.created_at).unsigned_abs()),
        (PodState::Running, Contact::Reached { status, .. }) if status.stop.is_none() && !pod.is_deleted => {
            wishes.timeouts().time_left(status)
        }
        _ => None,
    };
    time.unwrap_or_default().max(WHILE_HELD_UP)
}

/// Whether the object has changed in a way that makes the run's plan unwanted. Deletion is such a change.
pub fn is_outdated(run: &Run, wishes: &Wishes) -> bool {
    run.generation != wishes.generation
        || match run.purpose {
            Purpose::Destroy | Purpose::Recover => false,
            Purpose::Hold => wishes.glass.is_none() || wishes.abandoned,
            Purpose::Apply | Purpose::Plan | Purpose::Report => wishes.deleting,
        }
}

fn drive(facts: &Facts<'_>, status: &RunStatus, lock: Option<&Holder>, journal_is_stored: bool) -> Step {
    let phase = status.phase();
    match (phase, lock) {
        (Phase::Idle, _) if facts.run.stage == Stage::Applying => {
            return lost(facts, "its runner knows nothing of the run");
        }
        // It gets no lease once the run has ended, so a start that is still on its way does nothing.
        (Phase::Idle, _) => return launch::decide(facts),
        (Phase::Finished, _) if !journal_is_stored => return unstored_journal::decide(facts, status, lock),
        (Phase::Finished, Some(lock))
            if facts.wishes.may_break(lock) && facts.run.inputs.location.is_none() =>
        {
            return Step::BreakLockThroughRunner(lock.clone());
        }
        (Phase::Finished, _) => return Step::Collect(Box::new(status.clone()), lock.cloned()),
        _ => {}
    }
    match (stopping::decide(facts, status), status.plan) {
        (Some(step), _) => step,
        (None, _) if phase == Phase::AwaitingReview => Step::Review,
        (None, _) if phase == Phase::Held => Step::Wait(glass::held(facts.run)),
        (None, Some(plan)) if phase == Phase::AwaitingApply && !facts.run.purpose.only_plans() => {
            let Facts { run, wishes, .. } = facts;
            // An edit since the run began has stopped it above, so the approval that it began with stands.
            let is_approved = run.stage == Stage::Applying
                || matches!(run.trigger, Trigger::Approval | Trigger::Deletion)
                || (run.parked.is_none() && wishes.approval.is_implied(plan.destroy.into()));
            let status = Box::new(status.clone());
            if is_approved { Step::PermitApply(status) } else { Step::Park(status) }
        }
        (None, _) => Step::Wait(working(facts, phase)),
    }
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
    let pod = &facts.pod;
    let fate = match &pod.lost_node {
        Some(node) => format!("lost with its node, {node},"),
        None if pod.is_deleted || pod.eviction.is_some() => format!("{} and was lost", pod.removal()),
        None => "lost".to_owned(),
    };
    let message = format!("The pod {} was {fate} before it handed over its result: {how}.", facts.run.pod());
    Step::End(Verdict::Failed(Problem::new(Reason::RunnerLost, message)))
}

pub(super) fn unreachable(run: &Run, error: &str) -> Problem {
    let message = format!(
        "The runner in pod {} cannot be reached: {error}. Check its node, and that no NetworkPolicy blocks the controller.",
        run.pod()
    );
    Problem::new(Reason::RunnerUnreachable, message)
}

/// These are tofu-controller's messages, which scripts match on.
pub(super) fn working(facts: &Facts<'_>, phase: Phase) -> Wait {
    Wait::Working(match (facts.run.purpose, &facts.run.stage, phase) {
        (Purpose::Recover, _, _) => "Recovering",
        (Purpose::Destroy, _, _) => "Deletion in progress",
        (_, Stage::Applying, _) => "Applying",
        (_, _, Phase::Preparing | Phase::Initializing) => "Initializing",
        (_, _, Phase::Planning | Phase::AwaitingApply | Phase::ReadingOutputs) => "Terraform Planning",
        _ => "Reconciliation in progress",
    })
}
