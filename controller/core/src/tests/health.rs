use std::time::Duration;

use belay_api::Reason;
use serde_json::json;

use super::{after, failed};
use crate::model::{Health, Record, RunResult};
use crate::object::{health, transition};
use crate::spec::DesiredSpec;
use crate::status::conditions::health_check;
use crate::testing::{ended, object};

fn checking(url: &str) -> DesiredSpec {
    DesiredSpec::of(&object(json!({"healthChecks": [{"name": "a", "type": "http", "url": url}]})))
}

/// The record after a successful run and one result for the checks of `checking("a")`.
fn checked(failure: Option<&str>) -> Record {
    let record = after([ended(RunResult::Succeeded)]);
    let due = health::due(&checking("a"), &record).unwrap();
    let failure = failure.map(str::to_owned);
    Record {
        health: Some(Health { checks_hash: due.checks_hash, attempt_key: due.attempt_key, failure }),
        ..record
    }
}

fn due_in(desired: &DesiredSpec, record: &Record) -> Option<Duration> {
    health::due(desired, record).map(|due| due.after)
}

#[test]
fn checks_are_due_only_after_a_successful_run() {
    assert_eq!(due_in(&checking("a"), &after([ended(failed(Reason::TFExecPlanFailed))])), None);
    assert_eq!(due_in(&checking("a"), &after([ended(RunResult::Succeeded)])), Some(Duration::ZERO));
}

#[test]
fn failed_checks_are_repeated_after_the_retry_interval() {
    assert_eq!(due_in(&checking("a"), &checked(Some("why"))), Some(Duration::from_secs(15)));
}

#[test]
fn an_edit_repeats_failed_checks_at_once() {
    let edited = DesiredSpec { generation: 2, ..checking("a") };
    assert_eq!(due_in(&edited, &checked(Some("why"))), Some(Duration::ZERO));
}

#[test]
fn a_suspended_object_is_not_checked() {
    assert_eq!(due_in(&DesiredSpec { suspended: true, ..checking("a") }, &checked(Some("why"))), None);
}

#[test]
fn checks_that_passed_are_not_repeated() {
    assert_eq!(due_in(&checking("a"), &checked(None)), None);
    assert_eq!(health_check(&checking("a"), &checked(None)).unwrap().status, Some(true));
}

#[test]
fn edited_checks_are_due_again() {
    assert!(due_in(&checking("b"), &checked(None)).is_some());
}

#[test]
fn an_apply_makes_the_checks_due_again() {
    let mut record = checked(None);
    transition::mark_plan_applied(&mut record, "plan-2".into(), &checking("a"));
    assert!(due_in(&checking("a"), &record).is_some());
    assert_eq!(health_check(&checking("a"), &record).unwrap().status, None);
}
