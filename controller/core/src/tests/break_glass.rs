use belay_api::names::BREAK_GLASS_ANNOTATION;
use belay_api::{Reason, Terraform};
use serde_json::json;

use super::{after, annotated, blocked, deleted, failed, observation, run_request};
use crate::model::{Record, Run, RunKind, RunResult, Step};
use crate::object::idle::{IdleObservation, choose};
use crate::object::transition;
use crate::spec::DesiredSpec;
use crate::testing::{ended, known, object};

fn by_annotation() -> Terraform {
    annotated(object(json!({"suspend": true})), BREAK_GLASS_ANNOTATION, "now")
}

fn by_spec() -> Terraform {
    object(json!({"breakTheGlass": true}))
}

fn applied() -> Record {
    after([ended(RunResult::Succeeded)])
}

/// The record after a run was started for the request of `object`.
fn handled(object: &Terraform) -> Record {
    Record {
        break_glass_token: DesiredSpec::of(object).break_glass.map(|request| request.token),
        ..applied()
    }
}

fn step(object: &Terraform, record: &Record, may_break_glass: bool) -> Step {
    choose(&IdleObservation { may_break_glass, ..observation(&DesiredSpec::of(object), record) })
}

/// The record of an object that has a state, after its first run, which was a break-glass run.
fn completed(result: RunResult) -> Record {
    let mut record = Record {
        break_glass_token: Some("token".into()),
        known_state: Some(known("l", 1)),
        current: Some(Run { kind: RunKind::BreakGlass, ..ended(result) }),
        ..Record::default()
    };
    transition::complete_run(&mut record);
    record
}

#[test]
fn a_request_is_denied_unless_the_controller_allows_it() {
    for object in [by_annotation(), by_spec()] {
        assert_eq!(blocked(step(&object, &applied(), false)), Some(Reason::AccessDenied));
    }
}

#[test]
fn a_denied_request_does_not_block_a_deletion() {
    for object in [by_annotation(), by_spec()] {
        assert_eq!(step(&deleted(object), &applied(), false), Step::RemoveFinalizer);
    }
}

#[test]
fn each_request_starts_one_run() {
    for (object, before) in [(by_annotation(), applied()), (by_spec(), handled(&by_annotation()))] {
        assert_eq!(run_request(step(&object, &before, true)).kind, RunKind::BreakGlass);
        assert!(matches!(step(&object, &handled(&object), true), Step::Wait(_)));
    }
}

#[test]
fn only_a_request_in_the_spec_blocks_later_runs() {
    let afterwards = |object: Terraform| blocked(step(&object, &handled(&object), true));
    assert_eq!(afterwards(by_annotation()), None);
    assert_eq!(afterwards(by_spec()), Some(Reason::GlassBroken));
}

#[test]
fn a_break_glass_run_leaves_no_failure() {
    let break_glass = Run { kind: RunKind::BreakGlass, ..ended(failed(Reason::GlassBroken)) };
    assert_eq!(after([ended(RunResult::Succeeded), break_glass]), applied());
}

#[test]
fn only_a_run_that_never_took_place_is_repeated() {
    assert_eq!(completed(RunResult::Superseded).break_glass_token, None);
    assert!(completed(failed(Reason::GlassBroken)).break_glass_token.is_some());
}

#[test]
fn resources_that_a_person_created_are_destroyed_on_deletion() {
    let object = deleted(object(json!({"destroyResourcesOnDeletion": true})));
    assert_eq!(
        run_request(step(&object, &completed(failed(Reason::GlassBroken)), false)).kind,
        RunKind::Destroy
    );
}
