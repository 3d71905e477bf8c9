//! Objects that were migrated from tofu-controller.

use belay_api::names::CONFIRM_DESTROY_ANNOTATION;
use belay_api::{Reason, Terraform};
use serde_json::json;

use super::{annotated, blocked, deleted, observation, run_request};
use crate::model::{Record, RunKind};
use crate::object::idle::choose;
use crate::object::preflight::{self, StateObservation};
use crate::object::{continuity, migration};
use crate::spec::DesiredSpec;
use crate::testing::{location, object};

fn migrated(more: serde_json::Value) -> (Terraform, Record) {
    let mut object = object(more);
    object.status = serde_json::from_value(json!({"lastAppliedRevision": "main@sha1:1"})).unwrap();
    let record = Record { migration_state: migration::of(&object), ..Record::default() };
    (object, record)
}

#[test]
fn a_destroy_that_tofu_controller_would_have_skipped_waits_to_be_confirmed() {
    let cloud = json!({"cloud": {"organization": "o", "workspaces": {}}, "destroy": true});
    let (asked, _) = migrated(cloud);
    let (on_deletion, record) =
        migrated(json!({"backendConfig": {"disable": true}, "destroyResourcesOnDeletion": true}));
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
fn an_object_that_has_applied_does_not_run_without_a_state() {
    let (_, record) = migrated(json!({}));
    let mismatch = preflight::mismatch(&record, &location(), RunKind::Apply, &StateObservation::default());
    assert!(mismatch.unwrap().message.ends_with("accept-state=none"));
}

#[test]
fn accepting_the_missing_state_lets_the_object_run() {
    let (object, mut record) = migrated(json!({}));
    let desired = DesiredSpec { accept_state: Some("none".into()), ..DesiredSpec::of(&object) };
    assert!(continuity::is_accepted(&desired, &record));
    continuity::accept(&mut record, Some("none"), None);
    assert_eq!(preflight::mismatch(&record, &location(), RunKind::Apply, &StateObservation::default()), None);
    assert!(!continuity::is_accepted(&desired, &record));
}
