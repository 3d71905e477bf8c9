//! When a run that cannot be reached may be given up. A NotReady node or a vanished Pod proves nothing.
//!
//! The runner acts only for [`LEASE`] after it *asked* for a grant that it then got. Each grant rests on a
//! read of the record, made after the ask, that found no mark. So once a mark has stood for longer than the
//! lease, the runner is frozen, and stays so. If it is reached again before that, the mark is removed and it
//! goes on as if nothing had happened.

use std::time::Duration;

use crate::model::Run;

pub const LEASE: Duration = Duration::from_secs(40);
/// Covers clocks that run at different rates, and the moment that freezing takes.
const MARGIN: Duration = Duration::from_secs(5);
/// How long a runner may be silent before grants stop.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseDecision {
    Grant,
    /// The mark may yet be removed, or the runner has finished and is about to be released.
    Withhold,
    Refuse,
}

/// `current` is the current run of the record, as read after the runner asked.
pub fn lease_decision(current: Option<&Run>, run_id: &str) -> LeaseDecision {
    let Some(run) = current.filter(|run| run.id == run_id) else { return LeaseDecision::Refuse };
    match (run.takeover_mark.is_some(), run.outcome().is_some()) {
        (false, false) => LeaseDecision::Grant,
        (true, true) => LeaseDecision::Refuse,
        _ => LeaseDecision::Withhold,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Wait,
    Mark,
    TakeOver,
}

/// `marked_for` counts from when *this* controller first read the present mark, so a new leader waits anew.
pub fn next_move(silent_for: Duration, marked_for: Option<Duration>) -> Move {
    match marked_for {
        Some(marked_for) if marked_for >= LEASE + MARGIN => Move::TakeOver,
        None if silent_for >= SILENCE => Move::Mark,
        _ => Move::Wait,
    }
}
