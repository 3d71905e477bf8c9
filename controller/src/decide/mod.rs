//! The pure core: observations and the time in, the next step out. Nothing here does I/O or reads a clock.
//!
//! ```text
//! between_runs::choose -> admission::admit -> Begin -> during_run::decide ... -> CleanUp -> transition::retire
//! ```

pub mod admission;
pub mod apply_gate;
pub mod approval;
pub mod between_runs;
pub mod commits;
pub mod continuity;
pub mod deletion;
pub mod dependencies;
pub mod destroy;
pub mod during_run;
pub mod glass;
pub mod handover;
pub mod health;
pub mod inheritance;
mod launch;
pub mod lock_holder;
pub mod ownership;
pub mod placement;
pub mod queue;
pub mod requests;
pub mod schedule;
mod side_conditions;
pub mod state_migration;
pub mod status;
mod stopping;
pub mod takeover;
mod timeouts;
pub mod transition;
mod upgrade;
pub mod warm;
mod wishes;

use std::time::Duration;

use belay_api::Trigger;
use belay_proto::RunStatus;
use jiff::Timestamp;

use self::dependencies::Name;
pub use self::wishes::Wishes;
use crate::problem::Problem;
use crate::state::{Holder, Location};
use crate::store::record::{Inputs, Placement, Purpose, Sight, Verdict};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Acknowledge,
    AcceptState,
    SkipRecovery,
    /// Frees someone else's lock on managed state, as the spec asks.
    BreakLease(Location, Holder),
    /// Forgets the pending plan, so that a new one is made.
    DropPlan,
    /// Finds out whether the pending plan stands with the code as it is now.
    CompareCode,
    /// Finds out whether the code has changed in any file that the last run used.
    CompareCommit,
    Begin(Intent),
    /// Gives the state and the outputs Secret to another object, in place of a destroy, and removes the finalizer.
    HandOver(Name),
    /// Removes the finalizer.
    LetGo,

    CreatePod,
    /// Lets the run have a pod of its own.
    ForgoWarmRunner,
    Start,
    /// Has the webhooks asked, and tells the runner what they say.
    Review,
    PermitApply(Box<RunStatus>),
    /// Stores the plan for approval, and has the runner finish.
    Park(Box<RunStatus>),
    /// Records why the run is about to be stopped.
    Halt(Problem),
    Cancel {
        reason: &'static str,
        within: Option<Duration>,
    },
    /// Has the kubelet end a runner that has outlasted its own stop.
    KillPod,
    /// Frees someone else's lock on the user's own backend, as the spec asks.
    BreakLockThroughRunner(Holder),
    /// Stores the result of a runner that has finished.
    Collect(Box<RunStatus>, Option<Holder>),
    MarkForTakeover,
    Reinstate,
    /// Ends a run that has no result to collect.
    End(Verdict),
    CleanUp,

    Wait(Wait),
}

/// A run that is due.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    pub purpose: Purpose,
    pub trigger: Trigger,
    pub inputs: Choice,
    pub location: Option<Location>,
    pub placement: Placement,
    pub saw: Sight,
    /// For a recovery that is better skipped than waited for.
    pub is_dispensable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    Live,
    Stored(Box<Inputs>),
    /// The stored code and variables, with the live settings of the same backend, and the live ways to modules.
    StoredWithLiveCredentials(Box<Inputs>),
}

/// Why nothing more can be done now. Status is derived from this.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// A run is going well.
    Working(&'static str),
    /// A run waits for something that is on its way.
    Awaiting(Problem),
    /// A run is held up.
    Troubled(Problem),
    /// With its place in the queue, from 1.
    Queued(Trigger, usize),
    Blocked(Problem),
    Locked(Holder),
    /// The last outcome stands until then.
    Resting(Timestamp),
    /// For the pending plan.
    Approval,
    Suspended,
}

#[cfg(test)]
mod tests;
