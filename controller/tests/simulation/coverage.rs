//! Tests of the simulation itself: it reaches all that the controller can do, and it notices a missing safety rule.

use belay_core::{Effect, SafetyRule};
use strum::{VariantArray, VariantNames};

use crate::scenarios::{self, Scenario, approval, deletion, faults, order, outputs, returning, states};
use crate::seeds::SUMMARY;
use crate::world::Setup;

#[test]
fn the_simulation_takes_every_effect() {
    let mut taken = SUMMARY.effects.clone();
    taken.extend(scenarios::all().flat_map(|scenario| &scenario.report().effects));
    let missed: Vec<_> = Effect::VARIANTS.iter().filter(|effect| !taken.contains(*effect)).collect();
    assert!(missed.is_empty(), "no seed and no scenario takes {missed:?}");
}

/// A scenario that needs the rule, and a part of the violation that the oracle finds without the rule.
fn witness(rule: SafetyRule) -> (&'static Scenario, &'static str) {
    match rule {
        SafetyRule::RecordBeforeEffects => {
            (&faults::an_apply_is_permitted_only_once_its_record_says_so::SCENARIO, "while the state lacks")
        }
        SafetyRule::JournalBeforeAcknowledgement => (
            &faults::a_change_is_not_acknowledged_before_it_is_stored::SCENARIO,
            "lacks the acknowledged entry",
        ),
        SafetyRule::LeaseExpiryBeforeTakeover => {
            (&faults::a_runner_that_is_cut_off_is_taken_over_after_its_lease::SCENARIO, "still has its lease")
        }
        SafetyRule::RecoveryBeforeNextRun => {
            (&faults::a_killed_apply_of_managed_state_is_recovered::SCENARIO, "while the state lacks")
        }
        SafetyRule::LockUntilRecovered => {
            (&faults::a_killed_apply_of_managed_state_is_recovered::SCENARIO, "while the state lacks")
        }
        SafetyRule::OtherLocksAreKept => (
            &states::a_foreign_lock_of_managed_state_is_reported_and_freed_only_on_request::SCENARIO,
            "is broken",
        ),
        SafetyRule::ApprovalBeforeApply => {
            (&approval::a_plan_waits_for_its_approval::SCENARIO, "nobody has approved it")
        }
        SafetyRule::LiveObjectBeforeApply => {
            (&approval::an_object_that_is_suspended_during_its_plan_applies_nothing::SCENARIO, "suspended")
        }
        SafetyRule::InputsBeforeApply => (
            &approval::a_mistake_that_is_reverted_during_its_plan_is_not_applied::SCENARIO,
            "its inputs had changed",
        ),
        SafetyRule::LockAndStateBeforeApply => (
            &states::a_plan_without_the_lock_is_not_applied_under_a_foreign_lock::SCENARIO,
            "without the state's lock",
        ),
        SafetyRule::StateContinuity => {
            (&states::an_edit_of_the_workspace_stalls_until_the_user_starts_afresh::SCENARIO, "again")
        }
        SafetyRule::StateOwnership => {
            (&states::a_second_object_on_the_users_backend_applies_nothing::SCENARIO, "the state belongs to")
        }
        SafetyRule::JournalOfRemovedObject => {
            (&returning::the_journal_of_a_removed_object_is_used_after_its_lock_was_forced::SCENARIO, "again")
        }
        SafetyRule::HandOverBeforeDestroy => {
            (&deletion::a_renamed_object_takes_the_state_over::SCENARIO, "uses the state that it destroys")
        }
        SafetyRule::UpstreamBeforeApply => (
            &order::a_dependency_that_has_not_yet_seen_its_new_input_applies_first::SCENARIO,
            "has not run what is wanted",
        ),
        SafetyRule::OutputsBetweenRuns => {
            (&outputs::the_secret_follows_a_restored_state::SCENARIO, "and the state has")
        }
        SafetyRule::DependencyOrder => {
            (&deletion::a_deletion_waits_for_its_dependants::SCENARIO, "its depend")
        }
    }
}

#[test]
fn the_simulation_fails_without_any_one_safety_rule() {
    let mut unnoticed = Vec::new();
    for &rule in SafetyRule::VARIANTS {
        let (scenario, expected) = witness(rule);
        let violation = (scenario.run)(Setup { disabled_rule: Some(rule), ..Setup::default() }).violation;
        if !violation.as_ref().is_some_and(|violation| violation.contains(expected)) {
            unnoticed.push(format!("without {rule:?}, the violation is {violation:?}"));
        }
    }
    assert!(unnoticed.is_empty(), "{}", unnoticed.join("\n"));
}
