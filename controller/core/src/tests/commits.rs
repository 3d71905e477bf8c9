use belay_api::Trigger;

use super::{after, failed, observation, run_request};
use crate::model::{Comparison, Record, Run, RunResult, Step, Wait};
use crate::object::idle::{IdleObservation, InputsSummary, choose};
use crate::status;
use crate::testing::{at, desired, ended, live};

fn settled(result: RunResult) -> Record {
    let observed = observation(&desired(), &Record::default()).observed_inputs();
    after([Run { folders: vec!["root".into()], observed, ..ended(result) }])
}

fn commit() -> InputsSummary {
    InputsSummary { fingerprint: "other".into(), revision: "main@sha1:2".into(), ..live() }
}

fn step(record: &Record, live: InputsSummary, second: i64) -> Step {
    choose(&IdleObservation { live: Ok(live), now: at(second), ..observation(&desired(), record) })
}

fn compared(is_same: bool) -> Record {
    let InputsSummary { fingerprint, revision, .. } = commit();
    Record {
        comparison: Some(Comparison { run: "id".into(), fingerprint, revision, is_same }),
        ..settled(RunResult::Succeeded)
    }
}

#[test]
fn a_new_commit_is_compared_before_a_run_starts() {
    for second in [0, 600] {
        assert_eq!(step(&settled(RunResult::Succeeded), commit(), second), Step::CompareCommit);
    }
}

#[test]
fn a_commit_that_changes_a_used_file_starts_a_run() {
    assert_eq!(run_request(step(&compared(false), commit(), 0)).trigger, Trigger::InputsChanged);
}

#[test]
fn a_commit_that_changes_no_used_file_updates_status_and_starts_no_run() {
    let record = compared(true);
    let idle = Wait::IdleUntil(at(600));
    assert_eq!(step(&record, commit(), 0), Step::Wait(idle.clone()));
    let status = status::derive(&Default::default(), &desired(), &record, &idle, at(0));
    assert_eq!(status.conditions[0].status, "True");
    assert_eq!(status.last_attempted_revision, Some(commit().revision));
}

#[test]
fn a_skipped_commit_does_not_delay_the_drift_check() {
    assert_eq!(run_request(step(&compared(true), commit(), 600)).trigger, Trigger::DriftCheck);
}

#[test]
fn a_return_to_the_last_runs_commit_is_compared_again() {
    assert_eq!(step(&compared(true), live(), 0), Step::CompareCommit);
}

#[test]
fn a_commit_starts_a_run_unless_the_last_run_is_known_to_cover_it() {
    let other_config = InputsSummary { config_hash: "other".into(), ..commit() };
    for (record, live) in [
        (settled(RunResult::Succeeded), other_config),
        (settled(failed(belay_api::Reason::TFExecPlanFailed)), commit()),
        (after([ended(RunResult::Succeeded)]), commit()),
    ] {
        assert_eq!(run_request(step(&record, live, 0)).trigger, Trigger::InputsChanged);
    }
}
