//! Health checks, breaking the glass, and objects that come from tofu-controller.

use std::time::Duration;

use belay_api::names::{BREAK_GLASS_ANNOTATION, CONFIRM_DESTROY_ANNOTATION};
use belay_api::{Reason, Terraform};
use kube::ResourceExt;
use serde_json::json;

use super::{after, failed, observation, run_request};
use crate::model::{Health, Record, Run, RunKind, RunResult, Step, Wait};
use crate::object::idle::{IdleObservation, choose};
use crate::object::preflight::{self, StateObservation};
use crate::object::{continuity, health, migration, transition};
use crate::spec::DesiredSpec;
use crate::testing::{at, ended, known, location, object};

fn annotated(mut object: Terraform, name: &str, value: &str) -> Terraform {
    object.annotations_mut().insert(name.to_owned(), value.to_owned());
    object
}

fn deleted(mut object: Terraform) -> Terraform {
    object.metadata.deletion_timestamp = Some(crate::status::time(at(0)));
    object
}

fn blocked(step: Step) -> Option<Reason> {
    if let Step::Wait(Wait::Blocked(problem)) = step { Some(problem.reason) } else { None }
}

#[test]
fn health_checks_follow_each_apply_or_edit_and_repeat_only_while_they_fail() {
    let with = |url: &str| {
        DesiredSpec::of(&object(json!({"healthChecks": [{"name": "a", "type": "http", "url": url}]})))
    };
    let desired = with("a");
    assert_eq!(health::due(&desired, &after([ended(failed(Reason::TFExecPlanFailed))])), None);

    let mut record = after([ended(RunResult::Succeeded)]);
    let first = health::due(&desired, &record).unwrap();
    record.health = Some(Health {
        checks_hash: first.checks_hash.clone(),
        attempt_key: first.attempt_key.clone(),
        failure: Some("why".into()),
    });
    assert_eq!(
        (first.after, health::due(&desired, &record).unwrap().after),
        (Duration::ZERO, Duration::from_secs(15))
    );
    assert_eq!(
        health::due(&DesiredSpec { generation: 2, ..desired.clone() }, &record).unwrap().after,
        Duration::ZERO
    );
    assert_eq!(health::due(&DesiredSpec { suspended: true, ..desired.clone() }, &record), None);

    record.health =
        Some(Health { checks_hash: first.checks_hash, attempt_key: first.attempt_key, failure: None });
    assert_eq!(
        (
            health::due(&desired, &record),
            crate::status::conditions::health_condition(&desired, &record).unwrap().1
        ),
        (None, Some(true))
    );
    assert!(health::due(&with("b"), &record).is_some());
    transition::mark_plan_applied(&mut record, "plan-2".into(), &desired);
    assert!(
        health::due(&desired, &record).is_some()
            && crate::status::conditions::health_condition(&desired, &record).unwrap().1.is_none()
    );
}

#[test]
fn each_wish_to_break_the_glass_holds_one_run_which_leaves_no_failure() {
    let step = |object: &Terraform, record: &Record, may_break_glass| {
        choose(&IdleObservation { may_break_glass, ..observation(&DesiredSpec::of(object), record) })
    };
    let once = annotated(object(json!({"suspend": true})), BREAK_GLASS_ANNOTATION, "now");
    let standing = object(json!({"breakTheGlass": true}));
    let mut record = after([
        ended(RunResult::Succeeded),
        Run { kind: RunKind::BreakGlass, ..ended(failed(Reason::GlassBroken)) },
    ]);
    assert_eq!(record, after([ended(RunResult::Succeeded)]));

    for (object, afterwards) in [(&once, None), (&standing, Some(Reason::GlassBroken))] {
        assert_eq!(blocked(step(object, &record, false)), Some(Reason::AccessDenied));
        assert_eq!(step(&deleted(object.clone()), &record, false), Step::RemoveFinalizer);
        assert_eq!(run_request(step(object, &record, true)).kind, RunKind::BreakGlass);
        record.break_glass_token = DesiredSpec::of(object).break_glass.map(|wish| wish.token);
        assert!(matches!(step(object, &record, true), Step::Wait(_)));
        assert_eq!(blocked(step(object, &record, true)), afterwards);
    }
}

#[test]
fn a_hold_that_never_took_place_is_repeated_and_what_one_has_made_is_destroyed_on_deletion() {
    let retired = |result| {
        let run = Run { kind: RunKind::BreakGlass, ..ended(result) };
        let known_state = Some(known("l", 1));
        let mut record = Record {
            break_glass_token: Some("wish".into()),
            known_state,
            current: Some(run),
            ..Record::default()
        };
        transition::complete_run(&mut record);
        record
    };
    assert_eq!(retired(RunResult::Superseded).break_glass_token, None);
    let record = retired(failed(Reason::GlassBroken));
    let desired = DesiredSpec::of(&deleted(object(json!({"destroyResourcesOnDeletion": true}))));
    assert!(
        record.break_glass_token.is_some()
            && run_request(choose(&observation(&desired, &record))).kind == RunKind::Destroy
    );
}

fn inherited(more: serde_json::Value) -> (Terraform, Record) {
    let mut object = object(more);
    object.status = serde_json::from_value(json!({"lastAppliedRevision": "main@sha1:1"})).unwrap();
    let record = Record { migration_state: migration::of(&object), ..Record::default() };
    (object, record)
}

#[test]
fn a_destroy_that_tofu_controller_would_have_skipped_waits_to_be_confirmed() {
    let cloud = json!({"cloud": {"organization": "o", "workspaces": {}}, "destroy": true});
    let (asked, _) = inherited(cloud);
    let (on_deletion, record) =
        inherited(json!({"backendConfig": {"disable": true}, "destroyResourcesOnDeletion": true}));
    assert_eq!(
        run_request(choose(&observation(&DesiredSpec::of(&on_deletion), &record))).kind,
        RunKind::Apply
    );
    for object in [asked, deleted(on_deletion)] {
        assert_eq!(
            blocked(choose(&observation(&DesiredSpec::of(&object), &record))),
            Some(Reason::DestroyNotConfirmed)
        );
        run_request(choose(&observation(&DesiredSpec::of(&object), &Record::default())));
        for (value, is_confirmed) in [("True", true), ("false", false), ("", false)] {
            let desired = DesiredSpec::of(&annotated(object.clone(), CONFIRM_DESTROY_ANNOTATION, value));
            assert_eq!(blocked(choose(&observation(&desired, &record))).is_none(), is_confirmed);
        }
    }
}

#[test]
fn an_object_that_has_applied_is_not_run_against_no_state_unless_that_is_accepted() {
    let (object, mut record) = inherited(json!({}));
    assert!(
        preflight::mismatch(&record, &location(), RunKind::Apply, &StateObservation::default())
            .unwrap()
            .message
            .ends_with("accept-state=none")
    );
    let desired = DesiredSpec { accept_state: Some("none".into()), ..DesiredSpec::of(&object) };
    assert!(continuity::is_accepted(&desired, &record));
    continuity::accept(&mut record, Some("none"), None);
    assert_eq!(preflight::mismatch(&record, &location(), RunKind::Apply, &StateObservation::default()), None);
    assert!(!continuity::is_accepted(&desired, &record));
}
