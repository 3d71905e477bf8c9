//! Health checks, breaking the glass, and objects that come from tofu-controller.

use std::time::Duration;

use belay_api::names::{BREAK_GLASS_ANNOTATION, CONFIRM_DESTROY_ANNOTATION};
use belay_api::{Reason, Terraform};
use kube::ResourceExt;
use serde_json::json;

use super::{after, facts, failed, intent};
use crate::decide::admission::{self, StateFacts};
use crate::decide::between_runs::{Facts, choose};
use crate::decide::{Step, Wait, Wishes, continuity, health, inheritance, transition};
use crate::store::record::{Health, Purpose, Record, Run, Verdict};
use crate::testing::{at, ended, known, location, object};

fn annotated(mut object: Terraform, name: &str, value: &str) -> Terraform {
    object.annotations_mut().insert(name.to_owned(), value.to_owned());
    object
}

fn deleted(mut object: Terraform) -> Terraform {
    object.metadata.deletion_timestamp = Some(crate::decide::status::time(at(0)));
    object
}

fn blocked(step: Step) -> Option<Reason> {
    if let Step::Wait(Wait::Blocked(problem)) = step { Some(problem.reason) } else { None }
}

#[test]
fn health_checks_follow_each_apply_or_edit_and_repeat_only_while_they_fail() {
    let with =
        |url: &str| Wishes::of(&object(json!({"healthChecks": [{"name": "a", "type": "http", "url": url}]})));
    let wishes = with("a");
    assert_eq!(health::due(&wishes, &after([ended(failed(Reason::TFExecPlanFailed))])), None);

    let mut record = after([ended(Verdict::Succeeded)]);
    let first = health::due(&wishes, &record).unwrap();
    record.health = Some(Health {
        subject: first.subject.clone(),
        occasion: first.occasion.clone(),
        failure: Some("why".into()),
    });
    assert_eq!(
        (first.after, health::due(&wishes, &record).unwrap().after),
        (Duration::ZERO, Duration::from_secs(15))
    );
    assert_eq!(
        health::due(&Wishes { generation: 2, ..wishes.clone() }, &record).unwrap().after,
        Duration::ZERO
    );
    assert_eq!(health::due(&Wishes { suspended: true, ..wishes.clone() }, &record), None);

    record.health = Some(Health { subject: first.subject, occasion: first.occasion, failure: None });
    assert_eq!(
        (health::due(&wishes, &record), health::finding(&wishes, &record).unwrap().1),
        (None, Some(true))
    );
    assert!(health::due(&with("b"), &record).is_some());
    transition::spend(&mut record, "plan-2".into(), &wishes);
    assert!(
        health::due(&wishes, &record).is_some() && health::finding(&wishes, &record).unwrap().1.is_none()
    );
}

#[test]
fn each_wish_to_break_the_glass_holds_one_run_which_leaves_no_failure() {
    let step = |object: &Terraform, record: &Record, may_break_glass| {
        choose(&Facts { may_break_glass, ..facts(&Wishes::of(object), record) })
    };
    let once = annotated(object(json!({"suspend": true})), BREAK_GLASS_ANNOTATION, "now");
    let standing = object(json!({"breakTheGlass": true}));
    let mut record = after([
        ended(Verdict::Succeeded),
        Run { purpose: Purpose::Hold, ..ended(failed(Reason::GlassBroken)) },
    ]);
    assert_eq!(record, after([ended(Verdict::Succeeded)]));

    for (object, afterwards) in [(&once, None), (&standing, Some(Reason::GlassBroken))] {
        assert_eq!(blocked(step(object, &record, false)), Some(Reason::AccessDenied));
        assert_eq!(step(&deleted(object.clone()), &record, false), Step::LetGo);
        assert_eq!(intent(step(object, &record, true)).purpose, Purpose::Hold);
        record.glass_ticket = Wishes::of(object).glass.map(|wish| wish.ticket);
        assert!(matches!(step(object, &record, true), Step::Wait(_)));
        assert_eq!(blocked(step(object, &record, true)), afterwards);
    }
}

#[test]
fn a_hold_that_never_took_place_is_repeated_and_what_one_has_made_is_destroyed_on_deletion() {
    let retired = |verdict| {
        let run = Run { purpose: Purpose::Hold, ..ended(verdict) };
        let known_state = Some(known("l", 1));
        let mut record = Record {
            glass_ticket: Some("wish".into()),
            known_state,
            current: Some(run),
            ..Record::default()
        };
        transition::retire(&mut record);
        record
    };
    assert_eq!(retired(Verdict::Withdrawn).glass_ticket, None);
    let record = retired(failed(Reason::GlassBroken));
    let wishes = Wishes::of(&deleted(object(json!({"destroyResourcesOnDeletion": true}))));
    assert!(
        record.glass_ticket.is_some() && intent(choose(&facts(&wishes, &record))).purpose == Purpose::Destroy
    );
}

fn inherited(more: serde_json::Value) -> (Terraform, Record) {
    let mut object = object(more);
    object.status = serde_json::from_value(json!({"lastAppliedRevision": "main@sha1:1"})).unwrap();
    let record = Record { inheritance: inheritance::of(&object), ..Record::default() };
    (object, record)
}

#[test]
fn a_destroy_that_tofu_controller_would_have_skipped_waits_to_be_confirmed() {
    let cloud = json!({"cloud": {"organization": "o", "workspaces": {}}, "destroy": true});
    let (asked, _) = inherited(cloud);
    let (on_deletion, record) =
        inherited(json!({"backendConfig": {"disable": true}, "destroyResourcesOnDeletion": true}));
    assert_eq!(intent(choose(&facts(&Wishes::of(&on_deletion), &record))).purpose, Purpose::Apply);
    for object in [asked, deleted(on_deletion)] {
        assert_eq!(blocked(choose(&facts(&Wishes::of(&object), &record))), Some(Reason::DestroyNotConfirmed));
        intent(choose(&facts(&Wishes::of(&object), &Record::default())));
        for (value, is_confirmed) in [("True", true), ("false", false), ("", false)] {
            let wishes = Wishes::of(&annotated(object.clone(), CONFIRM_DESTROY_ANNOTATION, value));
            assert_eq!(blocked(choose(&facts(&wishes, &record))).is_none(), is_confirmed);
        }
    }
}

#[test]
fn an_object_that_has_applied_is_not_run_against_no_state_unless_that_is_accepted() {
    let (object, mut record) = inherited(json!({}));
    assert!(
        admission::mismatch(&record, &location(), Purpose::Apply, &StateFacts::default())
            .unwrap()
            .message
            .ends_with("accept-state=none")
    );
    let wishes = Wishes { accept_state: Some("none".into()), ..Wishes::of(&object) };
    assert!(continuity::is_accepted(&wishes, &record));
    continuity::accept(&mut record, Some("none"), None);
    assert_eq!(admission::mismatch(&record, &location(), Purpose::Apply, &StateFacts::default()), None);
    assert!(!continuity::is_accepted(&wishes, &record));
}
