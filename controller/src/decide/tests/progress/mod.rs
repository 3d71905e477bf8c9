//! From every state that the decisions can reach, they make progress or name what they wait for. The decisions, the
//! transitions and the status are the real ones. The cluster, the runner and the acts are a model.

mod world;

use std::collections::BTreeSet;

use belay_api::{Reason, TerraformStatus};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use self::world::{AN_AGE, World};
use crate::decide::{Step, Wait, status};
use crate::testing::at;

impl World {
    fn status(&self, wait: &Wait) -> TerraformStatus {
        status::derive(&TerraformStatus::default(), &self.wishes, &self.record, wait, at(self.now))
    }

    /// Returns Ready's reason.
    fn assert_explained(&self, wait: &Wait) -> String {
        let status = self.status(wait);
        let find = |kind: &str| status.conditions.iter().find(|it| it.type_ == kind);
        let ready = find("Ready").unwrap();
        match wait {
            // The one wait that names no cause, so it must end by itself.
            Wait::Working(_) => {
                let mut later = self.clone();
                later.now += AN_AGE;
                assert!(!matches!(later.decide(), Step::Wait(Wait::Working(_))), "{wait:?} has no deadline");
            }
            Wait::Resting(until) => {
                assert!((at(self.now + 1)..=at(self.now + AN_AGE)).contains(until));
                assert_eq!(status.next_retry_at.is_some(), ready.status == "False", "{ready:?}");
            }
            Wait::Approval => assert!(ready.message.contains("set approvePlan")),
            Wait::Queued(..) => assert!(find("Queued").is_some()),
            Wait::Awaiting(what) => assert!(ready.status != "Unknown" || ready.message == what.message),
            Wait::Suspended => assert!(ready.reason == "Suspended" || !self.wishes.deleting),
            Wait::Troubled(_) | Wait::Blocked(_) | Wait::Locked(_) => assert_eq!(ready.status, "False"),
        }
        if ready.status == "False" && self.wishes.deleting && !self.wishes.abandoned {
            assert!(ready.message.contains("belay.dev/abandon"), "{ready:?}");
        }
        // kstatus reads these three, and they must agree.
        assert!(find("Stalled").is_none() || ready.status == "False");
        assert!(find("Reconciling").is_none() || ready.status == "Unknown");
        assert!(
            ready.status != "True" || !(self.wishes.deleting || self.record.wreck.is_some()),
            "{wait:?}: {ready:?}"
        );
        let is_settled =
            self.record.last.as_ref().is_some_and(|last| last.generation == self.wishes.generation);
        assert!(ready.status != "True" || is_settled || self.wishes.suspended, "{wait:?}: {ready:?}");
        ready.reason.clone()
    }

    /// With every fault mended, it takes no help but what status asks for.
    fn assert_it_settles(&mut self) {
        self.faults.clear();
        self.wishes.suspended = false;
        self.wishes.deleting |= self.is_terminating;
        for _ in 0..40 {
            let Some(wait) = self.pass() else { return };
            match wait {
                Wait::Resting(_) if self.status(&wait).conditions[0].status == "True" => return,
                Wait::Resting(until) => self.tick(until.as_second() - at(self.now).as_second()),
                Wait::Blocked(problem)
                    if matches!(problem.reason, Reason::IdentityLost | Reason::RescueImpossible) =>
                {
                    assert!(self.is_terminating && !self.wishes.abandoned);
                    self.wishes.abandoned = true;
                }
                Wait::Approval => self.approve(),
                _ => self.tick(20),
            }
        }
        panic!("it never settles: {:?}", self.decide());
    }
}

/// Returns the reasons that Ready had.
fn play(random: &mut TestRng) -> BTreeSet<String> {
    let mut world = World::new(random);
    let mut reasons = BTreeSet::new();
    for _ in 0..random.next_u32() % 200 {
        world.disturb(random);
        let Some(wait) = world.pass() else { return reasons };
        reasons.insert(world.assert_explained(&wait));
    }
    world.assert_it_settles();
    reasons
}

#[test]
fn every_reachable_state_makes_progress_or_names_what_it_waits_for() {
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, b"never be stuck..");
    let seen: BTreeSet<String> = (0..1000).flat_map(|_| play(&mut random)).collect();
    use Reason::*;
    for reason in [
        Cancelled,
        DeletionBlockedByDependantsReason,
        DependencyNotReady,
        IdentityLost,
        LockHeld,
        NamespaceTerminating,
        Queued,
        Recovering,
        RunnerLost,
        RunnerNotStarted,
        RunnerStarting,
        RunnerUnreachable,
        Stopping,
        TimedOut,
        TerraformPlannedWithChanges,
    ] {
        assert!(seen.contains(&reason.to_string()), "no history reaches {reason}");
    }
}
