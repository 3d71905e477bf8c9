//! When an unreachable run may be taken over. A NotReady node or a deleted Pod proves nothing.
//!
//! The runner acts only for [`LEASE`] after it *requested* a grant that it then got. Each grant rests on a read of
//! the record, made after the request, that found no takeover mark. So once a mark has been set for longer than the
//! lease, the runner is frozen, and stays frozen. If the runner is reached again before that, the mark is removed and
//! the run continues.

use std::time::Duration;

use crate::model::Run;

pub const LEASE: Duration = Duration::from_secs(40);
/// Covers clocks that run at different rates, and the moment that freezing takes.
const MARGIN: Duration = Duration::from_secs(5);
/// How long a runner may be unreachable before grants stop.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(15);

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
    let is_marked = run.takeover_mark.is_some();
    let has_ended = run.outcome().is_some();
    if is_marked && has_ended {
        LeaseDecision::Refuse
    } else if is_marked || has_ended {
        LeaseDecision::Withhold
    } else {
        LeaseDecision::Grant
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Wait,
    Mark,
    TakeOver,
}

/// `marked_for` counts from when *this* controller first read the current mark, so a new leader starts the wait
/// again.
pub fn next_move(unreachable_for: Duration, marked_for: Option<Duration>) -> Move {
    match marked_for {
        Some(marked_for) if marked_for >= LEASE + MARGIN => Move::TakeOver,
        None if unreachable_for >= UNREACHABLE_TIMEOUT => Move::Mark,
        _ => Move::Wait,
    }
}
