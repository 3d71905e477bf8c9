use belay_api::Reason;

use super::facts;
use super::ownership::{keys, owner};
use crate::decide::between_runs::{Facts, choose};
use crate::decide::handover::{self, Interest, Other, Target};
use crate::decide::{Step, Wait, Wishes, ownership};
use crate::store::record::{Purpose, Record, UsedPlan, UsedState};
use crate::testing::{known, name, wishes};

/// A new object whose run has planned against `backend`, and has ended.
fn planned(backend: &str, has_changes: bool) -> Record {
    let keys = keys("new settings", "network", backend, "a");
    let plan = UsedPlan { has_changes, version: Some(known("a", 1).version) };
    Record {
        namespace: "team".into(),
        claim: keys.first().cloned().filter(|_| !has_changes),
        used_state: Some(UsedState {
            generation: 1,
            settings: wishes().state_settings,
            keys,
            owner: None,
            plan: Some(plan),
        }),
        ..Record::default()
    }
}

fn interest_in(owner: &Record, wishes: Wishes, target: Target, record: &Record) -> Option<Interest> {
    let keys = ownership::keys_to_claim(&wishes, owner, "network", None);
    handover::interest(owner, &keys, &Other { wishes: &wishes, target, record })
}

fn interest(wishes: Wishes, record: &Record) -> Option<Interest> {
    interest_in(&owner(Some("bucket/key")), wishes, Target::OwnBackend, record)
}

#[test]
fn only_an_object_of_the_namespace_with_a_current_plan_without_changes_succeeds() {
    let same = || planned("bucket/key", false);
    assert_eq!(interest(wishes(), &same()), Some(Interest::Successor));
    assert_eq!(interest(wishes(), &planned("bucket/key", true)), Some(Interest::WouldApply));
    assert_eq!(
        interest(wishes(), &Record { namespace: "other".into(), ..same() }),
        Some(Interest::WouldApply)
    );
    assert_eq!(interest(wishes(), &planned("bucket/copy", false)), None);
    assert_eq!(interest(Wishes { generation: 2, ..wishes() }, &same()), Some(Interest::Unknown));

    let mut applied_since = owner(Some("bucket/key"));
    applied_since.known_state.as_mut().unwrap().version.serial += 1;
    assert_eq!(interest_in(&applied_since, wishes(), Target::OwnBackend, &same()), Some(Interest::Unknown));
}

#[test]
fn a_new_object_counts_until_it_has_learnt_its_state_unless_it_applies_nothing() {
    let new = Record { namespace: "team".into(), ..Record::default() };
    assert_eq!(interest(wishes(), &new), Some(Interest::Unknown));
    assert_eq!(interest(wishes(), &Record::default()), None);
    assert_eq!(interest(Wishes { deleting: true, ..wishes() }, &new), None);
    assert_eq!(interest(Wishes { purpose: Purpose::Plan, ..wishes() }, &new), None);
    assert_eq!(interest(Wishes { purpose: Purpose::Report, ..wishes() }, &new), None);
    let edited = Wishes { state_settings: "edited".into(), ..wishes() };
    assert_eq!(interest(edited, &planned("bucket/copy", false)), Some(Interest::Unknown));
    let corrected_environment = Wishes { generation: 2, ..wishes() };
    assert_eq!(interest(corrected_environment, &planned("bucket/typo", true)), Some(Interest::Unknown));
    let managed = Target::Managed(Some("another key".into()));
    assert_eq!(interest_in(&owner(Some("bucket/key")), wishes(), managed, &new), None);
}

#[test]
fn a_deletion_hands_over_or_waits_and_destroys_only_a_state_that_nobody_else_uses() {
    let wishes = Wishes { deleting: true, destroy_on_deletion: true, ..wishes() };
    let record = owner(Some("bucket/key"));
    let step = |interests: &[Interest]| {
        let state_users =
            interests.iter().map(|interest| (name(&format!("{interest:?}")), *interest)).collect();
        choose(&Facts { state_users, ..facts(&wishes, &record) })
    };
    assert!(matches!(step(&[]), Step::Begin(_)));
    assert_eq!(step(&[Interest::WouldApply, Interest::Successor]), Step::HandOver(name("Successor")));
    for (interest, reason) in
        [(Interest::Unknown, Reason::WaitingForNewObjects), (Interest::WouldApply, Reason::StateInUse)]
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
    assert!(check(Interest::WouldApply).unwrap_err().contains("team/other"));
    assert!(check(Interest::Successor).is_err());
    assert_eq!(check(Interest::Unknown), Ok(()));
}
