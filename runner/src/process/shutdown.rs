//! When each stage of a shutdown is due.
//!
//! The engine counts SIGINT and SIGTERM together: the first makes it save its state and release its lock, and the
//! second makes it abandon work in flight. Both go to its pid alone, because providers die of a SIGTERM to the group
//! and lose their results. On the first, the engine also tells providers to cancel their calls. The tap withholds
//! that request until the stage `CancelCalls`.

use std::time::Duration;

/// The part of the grace period that is reserved for the controller to collect the state.
const RESULT_COLLECTION: Duration = Duration::from_secs(15);
/// After a second interrupt the engine allows itself 5 s to release the lock.
const LOCK_RELEASE: Duration = Duration::from_secs(7);
/// The time that providers get to cancel their calls and say what they had done.
const CANCELLATION: Duration = Duration::from_secs(10);
/// A command that changes no infrastructure is not worth a long wait, and `init` can ignore both interrupts.
const SHORT_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GracePolicy {
    Short,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShutdownStage {
    Interrupt,
    CancelCalls,
    InterruptAgain,
    Kill,
}

impl ShutdownStage {
    pub const ALL: [ShutdownStage; 4] = [
        ShutdownStage::Interrupt,
        ShutdownStage::CancelCalls,
        ShutdownStage::InterruptAgain,
        ShutdownStage::Kill,
    ];

    /// The time from the start of the shutdown to this stage.
    pub fn due_after(self, grace: Duration, policy: GracePolicy) -> Duration {
        let latest = grace - RESULT_COLLECTION.min(grace / 4);
        let kill = match policy {
            GracePolicy::Short => latest.min(SHORT_GRACE),
            GracePolicy::Full => latest,
        };
        let again = kill - LOCK_RELEASE.min(kill / 3);
        match self {
            ShutdownStage::Interrupt => Duration::ZERO,
            ShutdownStage::CancelCalls => again - CANCELLATION.min(again / 4),
            ShutdownStage::InterruptAgain => again,
            ShutdownStage::Kill => kill,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(grace: u64, policy: GracePolicy) -> [f64; 4] {
        ShutdownStage::ALL.map(|stage| stage.due_after(Duration::from_secs(grace), policy).as_secs_f64())
    }

    #[test]
    fn an_apply_gets_nearly_the_whole_grace_period() {
        assert_eq!(seconds(600, GracePolicy::Full), [0.0, 568.0, 578.0, 585.0]);
        assert_eq!(seconds(10, GracePolicy::Full), [0.0, 3.75, 5.0, 7.5]);
    }

    #[test]
    fn other_commands_are_killed_within_half_a_minute() {
        assert_eq!(seconds(600, GracePolicy::Short), [0.0, 17.25, 23.0, 30.0]);
    }

    #[test]
    fn stages_keep_their_order_and_leave_time_to_collect_the_state() {
        for grace in (1..2000).chain([u64::from(u32::MAX)]) {
            for policy in [GracePolicy::Short, GracePolicy::Full] {
                let times = [seconds(grace, policy).as_slice(), &[grace as f64]].concat();
                assert!(times.is_sorted_by(|earlier, later| earlier < later), "{grace} s, {policy:?}");
            }
        }
    }
}
