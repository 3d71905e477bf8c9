//! The steps that an object or its run can take next.

use std::time::Duration;

use belay_api::Trigger;
use belay_proto::RunStatus;
use jiff::Timestamp;

use super::condition_error::ConditionError;
use super::lock::LockInfo;
use super::name::NamespacedName;
use super::run::{Inputs, ObservedInputs, PodSource, RunKind, RunResult};
use super::state::Location;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Acknowledge,
    AcceptState,
    SkipRecovery,
    /// Releases someone else's lock on managed state, as the spec asks.
    BreakLease(Location, LockInfo),
    /// Discards the pending plan, so that a new one is made. The text completes "because ...".
    DropPlan(String),
    /// Checks whether the pending plan is still valid for the current code.
    CompareCode,
    /// Finds out whether the code has changed in any file that the last run used.
    CompareCommit,
    Begin(RunRequest),
    /// Gives the state and the outputs Secret to another object, in place of a destroy, and removes the finalizer.
    HandOver(NamespacedName),
    /// Removes the finalizer.
    RemoveFinalizer,

    CreatePod,
    /// Discards the run's warm runner, so that the run gets a new pod.
    DiscardWarmRunner,
    /// Ends a run whose pod will never start, for this reason. The next run begins at once.
    ReplacePod(ConditionError),
    Start,
    /// Calls the webhooks, and sends their decision to the runner.
    Review,
    PermitApply(Box<RunStatus>),
    /// Stores the plan for approval, and tells the runner to finish.
    SavePendingPlan(Box<RunStatus>),
    /// Records the id of the engine's lock, and tells the runner.
    StoreLockId(String),
    /// Records why the run is about to be stopped.
    RecordStopReason(ConditionError),
    Cancel {
        reason: &'static str,
        within: Option<Duration>,
    },
    /// Deletes the pod of a runner that has not exited by its stop deadline.
    KillPod,
    /// Releases someone else's lock on the user's own backend, as the spec asks.
    BreakLockThroughRunner(LockInfo),
    /// Stores the result of a runner that has finished.
    StoreResult(Box<RunStatus>, Option<LockInfo>),
    /// Records that the runner has done more than the record says. The text is the sign of that.
    NoteRunnerAhead(&'static str),
    /// Puts an apply on record that such a runner has begun.
    AdoptApply(Box<RunStatus>),
    MarkForTakeover,
    CancelTakeover,
    /// Ends a run whose runner will report no result.
    End(RunResult),
    CleanUp,

    Wait(Wait),
}

/// A run that is due.
#[derive(Clone, Debug, PartialEq)]
pub struct RunRequest {
    pub kind: RunKind,
    pub trigger: Trigger,
    pub inputs: InputsSource,
    pub location: Option<Location>,
    pub pod_source: PodSource,
    pub observed: ObservedInputs,
    /// True for a recovery that is skipped if it cannot start.
    pub is_best_effort: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum InputsSource {
    Live,
    Stored(Box<Inputs>),
    /// The stored code and variables, with the live settings of the same backend and the live credentials for
    /// modules.
    StoredWithLiveCredentials(Box<Inputs>),
}

/// Why nothing more can be done now. Status is derived from this.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// A run is making progress.
    Progressing(&'static str),
    /// A run waits for something that is expected to happen.
    WaitingFor(ConditionError),
    /// A run is not making progress.
    Degraded(ConditionError),
    /// A run waits for a slot. The number is its position in the queue, from 1.
    Queued(Trigger, usize),
    Blocked(ConditionError),
    Locked(LockInfo),
    /// Nothing is due until this time.
    IdleUntil(Timestamp),
    /// The pending plan waits for approval.
    Approval,
    Suspended,
}
