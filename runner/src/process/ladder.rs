//! When each step of a stop is due.
//!
//! The engine counts SIGINT and SIGTERM together: the first makes it save its state and release its lock,
//! the second makes it abandon work in flight. Both go to its pid alone, because providers die of a SIGTERM
//! to the group and take their results with them. On the first, the engine also tells providers to cancel their
//! calls, which the tap keeps from them until a rung of its own.

use std::time::Duration;

/// Kept back from the grace period, for the controller to collect the state.
const HANDOVER: Duration = Duration::from_secs(15);
/// After a second interrupt the engine allows itself 5 s to release the lock.
const LAST_CHANCE: Duration = Duration::from_secs(7);
/// The time that providers get to cancel their calls and say what they had done.
const CANCELLATION: Duration = Duration::from_secs(10);
/// A command that changes no infrastructure is not worth a long wait, and `init` can ignore both interrupts.
const BRIEF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Brief,
    WholeGracePeriod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rung {
    Interrupt,
    CancelCalls,
    InterruptAgain,
    Kill,
}

impl Rung {
    pub const ALL: [Rung; 4] = [Rung::Interrupt, Rung::CancelCalls, Rung::InterruptAgain, Rung::Kill];

    /// The time from the start of the stop to this rung.
    pub fn due_after(self, grace: Duration, patience: Patience) -> Duration {
        let latest = grace - HANDOVER.min(grace / 4);
        let kill = match patience {
            Patience::Brief => latest.min(BRIEF),
            Patience::WholeGracePeriod => latest,
        };
        let again = kill - LAST_CHANCE.min(kill / 3);
        match self {
            Rung::Interrupt => Duration::ZERO,
            Rung::CancelCalls => again - CANCELLATION.min(again / 4),
            Rung::InterruptAgain => again,
            Rung::Kill => kill,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(grace: u64, patience: Patience) -> [f64; 4] {
        Rung::ALL.map(|rung| rung.due_after(Duration::from_secs(grace), patience).as_secs_f64())
    }

    #[test]
    fn an_apply_gets_nearly_the_whole_grace_period() {
        assert_eq!(seconds(600, Patience::WholeGracePeriod), [0.0, 568.0, 578.0, 585.0]);
        assert_eq!(seconds(10, Patience::WholeGracePeriod), [0.0, 3.75, 5.0, 7.5]);
    }

    #[test]
    fn other_commands_are_killed_within_half_a_minute() {
        assert_eq!(seconds(600, Patience::Brief), [0.0, 17.25, 23.0, 30.0]);
    }

    #[test]
    fn rungs_keep_their_order_and_leave_time_to_hand_over() {
        for grace in (1..2000).chain([u64::from(u32::MAX)]) {
            for patience in [Patience::Brief, Patience::WholeGracePeriod] {
                let times = [seconds(grace, patience).as_slice(), &[grace as f64]].concat();
                assert!(times.is_sorted_by(|earlier, later| earlier < later), "{grace} s, {patience:?}");
            }
        }
    }
}
