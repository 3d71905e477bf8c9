//! The next step of an active run.

use std::time::Duration;

use belay_api::names::{BREAK_GLASS_FILE, BREAK_GLASS_MESSAGE};
use belay_api::{Reason, Trigger};
use belay_proto::{Phase, RunStatus};
use jiff::Timestamp;

use super::takeover::{self, Move};
use super::{ahead, launch, plan_report, stopping, unstored_journal};
use crate::model::{ConditionError, Image, LockInfo, Run, RunKind, RunResult, Stage, Step, Wait};
use crate::spec::DesiredSpec;

/// A runner that has just started needs a moment before it listens.
pub(super) const UNREACHABLE_GRACE: Duration = Duration::from_secs(8);
/// A pod that starts within this time is not reported, and its Events are not read.
pub const SLOW_START_THRESHOLD: Duration = Duration::from_secs(6);
/// The requeue period of a blocked run, which has many deadlines that no watch reports.
pub const BLOCKED_REQUEUE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Absent,
    Starting,
    /// The pod has been starting for long enough to report what it is doing.
    StartingSlowly(String),
    /// Blocked by a Secret, a ConfigMap or a service account that does not exist.
    MissingReference(String),
    /// Blocked by something that may be temporary, such as a full cluster.
    PendingTransient(String),
    /// Blocked by something that waiting will not fix, such as a wrong image.
    PendingFatal(String),
    /// Its node has failed or been removed before the runner could be reached.
    NodeLost(String),
    Running,
    /// The kubelet has reported that the runner's container ended.
    Ended(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodObservation {
    /// Empty if the pod is absent.
    pub uid: String,
    pub state: PodState,
    pub is_deleted: bool,
    /// The time left, if the pod was deleted with a shorter grace period than its runner expects.
    pub shortened_grace: Option<Duration>,
    /// Why the pod is being evicted, if it is.
    pub eviction: Option<String>,
    /// The pod's node, if that node is unreachable.
    pub lost_node: Option<String>,
    /// True if nobody has stopped the pod, and yet its runner has exited without an error or its container is gone from
    /// the node. That is what the release of a run leaves. False if this process has followed the run, as it then knows
    /// better.
    pub looks_released: bool,
    pub image: Option<Image>,
}

impl PodObservation {
    /// Completes "the pod was ...".
    pub fn removal(&self) -> String {
        self.eviction.as_ref().map_or_else(|| "deleted".to_owned(), |why| format!("Evicted ({why})"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunnerConnection {
    Connected {
        status: Box<RunStatus>,
        /// Set if the run failed on someone else's lock.
        lock: Option<LockInfo>,
        /// False while a recovery would need journal entries that the runner has and that are not yet stored.
        journal_is_stored: bool,
    },
    Unreachable {
        lasting: Duration,
        error: String,
    },
}

pub struct RunObservation<'a> {
    pub desired: &'a DesiredSpec,
    pub run: &'a Run,
    pub pod: PodObservation,
    pub connection: RunnerConnection,
    /// True if this run is a recovery that the user has since asked to skip.
    pub recovery_is_skipped: bool,
    /// True if the run's plan waits for approval, whatever `approvePlan` is.
    pub requires_approval: bool,
    pub marked_for: Option<Duration>,
    pub creation_timeout: Duration,
    pub now: Timestamp,
}

pub fn decide(observation: &RunObservation<'_>) -> Step {
    if observation.run.outcome().is_none()
        && let Some(step) = ahead::decide(observation)
    {
        return step;
    }
    match (&observation.run.stage, &observation.pod.state, &observation.connection) {
        (Stage::Ended(_), _, _) => Step::CleanUp,
        (Stage::Launching, _, _) => launch::decide(observation),
        (_, PodState::Ended(how), _) => lost(observation, how),
        (_, _, RunnerConnection::Unreachable { lasting, error }) => {
            await_connection(observation, *lasting, error)
        }
        (_, _, RunnerConnection::Connected { .. }) if observation.run.takeover_mark.is_some() => {
            Step::CancelTakeover
        }
        (_, _, RunnerConnection::Connected { status, lock, journal_is_stored }) => {
            decide_connected(observation, status, lock.as_ref(), *journal_is_stored)
        }
    }
}

/// When to decide again, unless the object, the pod or the runner changes first.
pub fn requeue_after(
    RunObservation { desired, run, pod, connection, now, .. }: &RunObservation<'_>,
) -> Duration {
    let time = match (&pod.state, connection) {
        (PodState::Starting, _) => {
            SLOW_START_THRESHOLD.checked_sub(now.duration_since(run.created_at).unsigned_abs())
        }
        (PodState::Running, RunnerConnection::Connected { status, .. })
            if status.stop.is_none() && !pod.is_deleted =>
        {
            desired.timeouts().time_left(status)
        }
        _ => None,
    };
    time.unwrap_or_default().max(BLOCKED_REQUEUE)
}

/// Whether the object has changed in a way that makes the run's plan unwanted. Deletion is such a change.
pub fn is_outdated(run: &Run, desired: &DesiredSpec) -> bool {
    run.generation != desired.generation
        || match run.kind {
            RunKind::Destroy | RunKind::Recover => false,
            RunKind::BreakGlass => desired.break_glass.is_none() || desired.abandoned,
            RunKind::Apply | RunKind::Plan | RunKind::DriftOnly => desired.deleting,
        }
}

fn decide_connected(
    observation: &RunObservation<'_>,
    status: &RunStatus,
    lock: Option<&LockInfo>,
    journal_is_stored: bool,
) -> Step {
    if !status.lock_id_to_store.is_empty() {
        return Step::StoreLockId(status.lock_id_to_store.clone());
    }
    let phase = status.phase();
    match (phase, lock) {
        // The runner gets no lease once the run has ended, so a start request that is still in flight does nothing.
        (Phase::Idle, _) => return launch::decide(observation),
        (Phase::Finished, _) if !journal_is_stored => {
            return unstored_journal::decide(observation, status, lock);
        }
        (Phase::Finished, Some(lock))
            if observation.desired.may_break(lock) && observation.run.inputs.location.is_none() =>
        {
            return Step::BreakLockThroughRunner(lock.clone());
        }
        (Phase::Finished, _) => return Step::StoreResult(Box::new(status.clone()), lock.cloned()),
        _ => {}
    }
    match (stopping::decide(observation, status), status.plan) {
        (Some(step), _) => step,
        (None, _) if phase == Phase::AwaitingReview => Step::Review,
        (None, _) if phase == Phase::Held => Step::Wait(held(observation.run)),
        (None, Some(plan)) if phase == Phase::AwaitingApply && !observation.run.kind.only_plans() => {
            let RunObservation { run, desired, .. } = observation;
            // An edit since the run began has stopped it above, so the approval that it began with is still valid.
            let is_approved = run.stage == Stage::Applying
                || matches!(run.trigger, Trigger::Approval | Trigger::Deletion)
                || (run.saved_plan.is_none()
                    && !observation.requires_approval
                    && desired.approval.is_implied(plan_report::is_destructive(plan)));
            let status = Box::new(status.clone());
            if is_approved { Step::PermitApply(status) } else { Step::SavePendingPlan(status) }
        }
        (None, _) => Step::Wait(progressing(observation, phase)),
    }
}

fn await_connection(observation: &RunObservation<'_>, unreachable_for: Duration, error: &str) -> Step {
    match takeover::next_move(unreachable_for, observation.marked_for) {
        Move::TakeOver => {
            lost(observation, &format!("it could not be reached until its lease ran out ({error})"))
        }
        Move::Mark => Step::MarkForTakeover,
        Move::Wait if unreachable_for < UNREACHABLE_GRACE => {
            Step::Wait(progressing(observation, Phase::Unspecified))
        }
        Move::Wait => Step::Wait(Wait::Degraded(unreachable(observation.run, error))),
    }
}

pub(super) fn lost(observation: &RunObservation<'_>, how: &str) -> Step {
    let pod = &observation.pod;
    let how_lost = match &pod.lost_node {
        Some(node) => format!("lost with its node, {node},"),
        None if pod.is_deleted || pod.eviction.is_some() => format!("{} and was lost", pod.removal()),
        None => "lost".to_owned(),
    };
    let message =
        format!("The pod {} was {how_lost} before it handed over its result: {how}.", observation.run.pod());
    Step::End(RunResult::Failed(ConditionError::new(Reason::RunnerLost, message)))
}

pub(super) fn unreachable(run: &Run, error: &str) -> ConditionError {
    let message = format!(
        "The runner in pod {} cannot be reached: {error}. Check its node, and that no NetworkPolicy blocks the controller.",
        run.pod()
    );
    ConditionError::new(Reason::RunnerUnreachable, message)
}

/// These are tofu-controller's messages, which scripts match on.
pub(super) fn progressing(observation: &RunObservation<'_>, phase: Phase) -> Wait {
    Wait::Progressing(match (observation.run.kind, &observation.run.stage, phase) {
        (RunKind::Recover, _, _) => "Recovering",
        (RunKind::Destroy, _, _) => "Deletion in progress",
        (_, Stage::Applying, _) => "Applying",
        (_, _, Phase::Preparing | Phase::Initializing) => "Initializing",
        (_, _, Phase::Planning | Phase::AwaitingApply | Phase::ReadingOutputs) => "Terraform Planning",
        _ => "Reconciliation in progress",
    })
}

fn held(run: &Run) -> Wait {
    let message = format!(
        "{BREAK_GLASS_MESSAGE} In pod {}, source {BREAK_GLASS_FILE} to work on the module, and remove it to end the run.",
        run.pod()
    );
    Wait::WaitingFor(ConditionError::new(Reason::Progressing, message))
}
