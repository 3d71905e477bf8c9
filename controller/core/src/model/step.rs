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
    /// Frees someone else's lock on managed state, as the spec asks.
    BreakLease(Location, LockInfo),
    /// Forgets the pending plan, so that a new one is made.
    DropPlan,
    /// Finds out whether the pending plan stands with the code as it is now.
    CompareCode,
    /// Finds out whether the code has changed in any file that the last run used.
    CompareCommit,
    Begin(RunRequest),
    /// Gives the state and the outputs Secret to another object, in place of a destroy, and removes the finalizer.
    HandOver(NamespacedName),
    /// Removes the finalizer.
    RemoveFinalizer,

    CreatePod,
    /// Lets the run have a pod of its own.
    DiscardWarmRunner,
    Start,
    /// Has the webhooks asked, and tells the runner what they say.
    Review,
    PermitApply(Box<RunStatus>),
    /// Stores the plan for approval, and has the runner finish.
    SavePendingPlan(Box<RunStatus>),
    /// Records why the run is about to be stopped.
    RecordStopReason(ConditionError),
    Cancel {
        reason: &'static str,
        within: Option<Duration>,
    },
    /// Has the kubelet end a runner that has outlasted its own stop.
    KillPod,
    /// Frees someone else's lock on the user's own backend, as the spec asks.
    BreakLockThroughRunner(LockInfo),
    /// Stores the result of a runner that has finished.
    StoreResult(Box<RunStatus>, Option<LockInfo>),
    MarkForTakeover,
    CancelTakeover,
    /// Ends a run that has no result to collect.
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
    /// For a recovery that is better skipped than waited for.
    pub is_best_effort: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum InputsSource {
    Live,
    Stored(Box<Inputs>),
    /// The stored code and variables, with the live settings of the same backend, and the live ways to modules.
    StoredWithLiveCredentials(Box<Inputs>),
}

/// Why nothing more can be done now. Status is derived from this.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// A run is going well.
    Progressing(&'static str),
    /// A run waits for something that is on its way.
    WaitingFor(ConditionError),
    /// A run is held up.
    Degraded(ConditionError),
    /// With its place in the queue, from 1.
    Queued(Trigger, usize),
    Blocked(ConditionError),
    Locked(LockInfo),
    /// The last outcome stands until then.
    IdleUntil(Timestamp),
    /// For the pending plan.
    Approval,
    Suspended,
}
