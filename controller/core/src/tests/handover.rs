use belay_api::Reason;

use super::observation;
use super::ownership::{keys, owner};
use crate::model::{Record, RunKind, Step, UsedPlan, UsedState, Wait};
use crate::object::handover;
use crate::object::handover::{OtherObject, StateTarget, StateUse};
use crate::object::idle::{IdleObservation, choose};
use crate::object::ownership;
use crate::spec::DesiredSpec;
use crate::testing::{desired, known, name};

/// A new object whose run has planned against `backend`, and has ended.
fn planned(backend: &str, has_changes: bool) -> Record {
    let keys = keys("new settings", "network", backend, "a");
    let plan = UsedPlan { has_changes, version: Some(known("a", 1).version) };
    Record {
        namespace: "team".into(),
        state_key: keys.first().cloned().filter(|_| !has_changes),
        used_state: Some(UsedState {
            generation: 1,
            settings: desired().state_settings,
            keys,
            owner: None,
            plan: Some(plan),
        }),
        ..Record::default()
    }
}

fn interest_in(
    owner: &Record,
    desired: DesiredSpec,
    target: StateTarget,
    record: &Record,
) -> Option<StateUse> {
    let keys = ownership::keys_to_claim(&desired, owner, "network", None);
    handover::interest(owner, &keys, &OtherObject { desired: &desired, target, record })
}

fn interest(desired: DesiredSpec, record: &Record) -> Option<StateUse> {
    interest_in(&owner(Some("bucket/key")), desired, StateTarget::OwnBackend, record)
}

#[test]
fn only_an_object_of_the_namespace_with_a_current_plan_without_changes_succeeds() {
    let same = || planned("bucket/key", false);
    assert_eq!(interest(desired(), &same()), Some(StateUse::Successor));
    assert_eq!(interest(desired(), &planned("bucket/key", true)), Some(StateUse::WouldApply));
    assert_eq!(
        interest(desired(), &Record { namespace: "other".into(), ..same() }),
        Some(StateUse::WouldApply)
    );
    assert_eq!(interest(desired(), &planned("bucket/copy", false)), None);
    assert_eq!(interest(DesiredSpec { generation: 2, ..desired() }, &same()), Some(StateUse::Unknown));

    let mut applied_since = owner(Some("bucket/key"));
    applied_since.known_state.as_mut().unwrap().version.serial += 1;
    assert_eq!(
        interest_in(&applied_since, desired(), StateTarget::OwnBackend, &same()),
        Some(StateUse::Unknown)
    );
}

#[test]
fn a_new_object_counts_until_it_has_learnt_its_state_unless_it_applies_nothing() {
    let new = Record { namespace: "team".into(), ..Record::default() };
    assert_eq!(interest(desired(), &new), Some(StateUse::Unknown));
    assert_eq!(interest(desired(), &Record::default()), None);
    assert_eq!(interest(DesiredSpec { deleting: true, ..desired() }, &new), None);
    assert_eq!(interest(DesiredSpec { run_kind: RunKind::Plan, ..desired() }, &new), None);
    assert_eq!(interest(DesiredSpec { run_kind: RunKind::DriftOnly, ..desired() }, &new), None);
    let edited = DesiredSpec { state_settings: "edited".into(), ..desired() };
    assert_eq!(interest(edited, &planned("bucket/copy", false)), Some(StateUse::Unknown));
    let corrected_environment = DesiredSpec { generation: 2, ..desired() };
    assert_eq!(interest(corrected_environment, &planned("bucket/typo", true)), Some(StateUse::Unknown));
    let managed = StateTarget::Managed(Some("another key".into()));
    assert_eq!(interest_in(&owner(Some("bucket/key")), desired(), managed, &new), None);
}

#[test]
fn a_deletion_hands_over_or_waits_and_destroys_only_a_state_that_nobody_else_uses() {
    let desired = DesiredSpec { deleting: true, destroy_on_deletion: true, ..desired() };
    let record = owner(Some("bucket/key"));
    let step = |interests: &[StateUse]| {
        let state_users =
            interests.iter().map(|interest| (name(&format!("{interest:?}")), *interest)).collect();
        choose(&IdleObservation { state_users, ..observation(&desired, &record) })
    };
    assert!(matches!(step(&[]), Step::Begin(_)));
    assert_eq!(step(&[StateUse::WouldApply, StateUse::Successor]), Step::HandOver(name("Successor")));
    for (interest, reason) in
        [(StateUse::Unknown, Reason::WaitingForNewObjects), (StateUse::WouldApply, Reason::StateInUse)]
    {
        let Step::Wait(Wait::Blocked(problem)) = step(&[interest]) else { panic!("{interest:?}") };
        assert_eq!(problem.reason, reason);
        assert!(
            problem.message.contains(&format!("team/{interest:?}"))
                && problem.message.contains("--destroy-anyway")
        );
    }
}

#[test]
fn a_state_is_not_migrated_from_under_another_object() {
    let check = |interest| handover::check_migration(&[(name("other"), interest)]);
    assert!(check(StateUse::WouldApply).unwrap_err().contains("team/other"));
    assert!(check(StateUse::Successor).is_err());
    assert_eq!(check(StateUse::Unknown), Ok(()));
}
