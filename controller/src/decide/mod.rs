//! The pure core: observations and the time in, the next step out. Nothing here does I/O or reads a clock.
//!
//! ```text
//! between_runs::choose -> admission::admit -> Begin -> during_run::decide ... -> CleanUp -> transition::retire
//! ```

pub mod admission;
pub mod between_runs;
pub mod during_run;
pub mod schedule;
pub mod status;
pub mod takeover;
pub mod transition;
mod wishes;

use std::time::Duration;

use belay_api::Trigger;
use belay_proto::{PlanSummary, RunStatus};
use jiff::Timestamp;

pub use self::wishes::Wishes;
use crate::problem::Problem;
use crate::state::{Holder, Location};
use crate::store::record::{Inputs, Purpose, Verdict};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Acknowledge,
    AcceptState,
    SkipRecovery,
    /// Frees someone else's lock on managed state, as the spec asks.
    BreakLease(Location, Holder),
    Begin(Intent),
    /// Removes the finalizer.
    LetGo,

    CreatePod,
    Start,
    PermitApply(PlanSummary),
    Cancel {
        reason: &'static str,
        within: Option<Duration>,
    },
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
    /// Absent where the live inputs are used.
    pub stored_inputs: Option<Box<Inputs>>,
    pub location: Option<Location>,
}

/// Why nothing more can be done now. Status is derived from this.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// A run is going well.
    Working(&'static str),
    /// A run is held up.
    Troubled(Problem),
    Queued(Trigger),
    Blocked(Problem),
    Locked(Holder),
    /// The last outcome stands until then.
    Resting(Timestamp),
    Suspended,
}

#[cfg(test)]
mod tests;
