use belay_api::Reason;
use serde_json::json;

use super::ownership::{keys, owner};
use super::{after, observation};
use crate::model::{Record, RunKind, RunResult, Step, UsedPlan, UsedState, Wait};
use crate::object::handover;
use crate::object::handover::{OtherObject, StateTarget, StateUse};
use crate::object::idle::{IdleObservation, choose};
use crate::object::ownership;
use crate::spec::DesiredSpec;
use crate::testing::{desired, ended, known, name, object};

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

fn state_use_of(
    owner: &Record,
    desired: DesiredSpec,
    target: StateTarget,
    record: &Record,
) -> Option<StateUse> {
    let keys = ownership::keys_to_own(&desired, owner, "network", None);
    handover::state_use(owner, &keys, &OtherObject { desired: &desired, target, record })
}

fn state_use(desired: DesiredSpec, record: &Record) -> Option<StateUse> {
    state_use_of(&owner(Some("bucket/key")), desired, StateTarget::OwnBackend, record)
}

#[test]
fn only_an_object_of_the_namespace_with_a_current_plan_without_changes_is_a_successor() {
    let same = || planned("bucket/key", false);
    assert_eq!(state_use(desired(), &same()), Some(StateUse::Successor));
    assert_eq!(state_use(desired(), &planned("bucket/key", true)), Some(StateUse::WouldApply));
    assert_eq!(
        state_use(desired(), &Record { namespace: "other".into(), ..same() }),
        Some(StateUse::WouldApply)
    );
    assert_eq!(state_use(desired(), &planned("bucket/copy", false)), None);
    assert_eq!(state_use(DesiredSpec { generation: 2, ..desired() }, &same()), Some(StateUse::Unknown));

    let mut applied_since = owner(Some("bucket/key"));
    applied_since.known_state.as_mut().unwrap().version.serial += 1;
    assert_eq!(
        state_use_of(&applied_since, desired(), StateTarget::OwnBackend, &same()),
        Some(StateUse::Unknown)
    );
}

#[test]
fn a_new_object_counts_until_it_has_learnt_its_state_unless_it_applies_nothing() {
    let new = Record { namespace: "team".into(), ..Record::default() };
    assert_eq!(state_use(desired(), &new), Some(StateUse::Unknown));
    assert_eq!(state_use(desired(), &Record::default()), None);
    assert_eq!(state_use(DesiredSpec { deleting: true, ..desired() }, &new), None);
    assert_eq!(state_use(DesiredSpec { run_kind: RunKind::Plan, ..desired() }, &new), None);
    assert_eq!(state_use(DesiredSpec { run_kind: RunKind::DriftOnly, ..desired() }, &new), None);
    let edited = DesiredSpec { state_settings: "edited".into(), ..desired() };
    assert_eq!(state_use(edited, &planned("bucket/copy", false)), Some(StateUse::Unknown));
    let corrected_environment = DesiredSpec { generation: 2, ..desired() };
    assert_eq!(state_use(corrected_environment, &planned("bucket/typo", true)), Some(StateUse::Unknown));
    let managed = StateTarget::Managed(Some("another key".into()));
    assert_eq!(state_use_of(&owner(Some("bucket/key")), desired(), managed, &new), None);
}

#[test]
fn a_deletion_hands_over_or_waits_and_destroys_only_a_state_that_nobody_else_uses() {
    let desired = DesiredSpec { deleting: true, destroy_on_deletion: true, ..desired() };
    let record = owner(Some("bucket/key"));
    let step = |state_uses: &[StateUse]| {
        let state_users =
            state_uses.iter().map(|state_use| (name(&format!("{state_use:?}")), *state_use)).collect();
        choose(&IdleObservation { state_users, ..observation(&desired, &record) })
    };
    assert!(matches!(step(&[]), Step::Begin(_)));
    assert_eq!(step(&[StateUse::WouldApply, StateUse::Successor]), Step::HandOver(name("Successor")));
    for (state_use, reason) in
        [(StateUse::Unknown, Reason::WaitingForNewObjects), (StateUse::WouldApply, Reason::StateInUse)]
    {
        let Step::Wait(Wait::Blocked(error)) = step(&[state_use]) else { panic!("{state_use:?}") };
        assert_eq!(error.reason, reason);
        assert!(
            error.message.contains(&format!("team/{state_use:?}"))
                && error.message.contains("--destroy-anyway")
        );
    }
}

#[test]
fn a_state_that_another_object_uses_is_not_migrated() {
    let check = |state_use| handover::check_migration(&[(name("other"), state_use)]);
    assert!(check(StateUse::WouldApply).unwrap_err().contains("team/other"));
    assert!(check(StateUse::Successor).is_err());
    assert_eq!(check(StateUse::Unknown), Ok(()));
}

#[test]
fn a_new_object_whose_backend_may_be_the_kubernetes_one_may_use_a_managed_state() {
    let owner = Record { namespace: "team".into(), ..after([ended(RunResult::Succeeded)]) };
    let new = Record { namespace: "team".into(), ..Record::default() };
    let state_use = |backend| {
        let desired = DesiredSpec::of(&object(json!({"backendConfig": backend})));
        state_use_of(&owner, desired, StateTarget::OwnBackend, &new)
    };
    assert_eq!(
        state_use(json!({"customConfiguration": "backend \"kubernetes\" {}"})),
        Some(StateUse::Unknown)
    );
    assert_eq!(state_use(json!({"disable": true})), Some(StateUse::Unknown));
    assert_eq!(state_use(json!({"customConfiguration": "backend \"s3\" {}"})), None);
}
