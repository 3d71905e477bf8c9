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
fn a_commit_that_leaves_the_files_alone_moves_status_and_starts_nothing() {
    for second in [0, 600] {
        assert_eq!(step(&settled(RunResult::Succeeded), commit(), second), Step::CompareCommit);
    }
    assert_eq!(run_request(step(&compared(false), commit(), 0)).trigger, Trigger::InputsChanged);

    let (record, resting) = (compared(true), Wait::IdleUntil(at(600)));
    assert_eq!(step(&record, commit(), 0), Step::Wait(resting.clone()));
    let status = status::derive(&Default::default(), &desired(), &record, &resting, at(0));
    assert_eq!(
        (status.conditions[0].status.as_str(), status.last_attempted_revision.unwrap()),
        ("True", commit().revision)
    );
    assert_eq!(run_request(step(&record, commit(), 600)).trigger, Trigger::DriftCheck);
    assert_eq!(step(&record, live(), 0), Step::CompareCommit);
}

#[test]
fn any_doubt_starts_a_run() {
    let another_setting = InputsSummary { config_hash: "other".into(), ..commit() };
    for (record, live) in [
        (settled(RunResult::Succeeded), another_setting),
        (settled(failed(belay_api::Reason::TFExecPlanFailed)), commit()),
        (after([ended(RunResult::Succeeded)]), commit()),
    ] {
        assert_eq!(run_request(step(&record, live, 0)).trigger, Trigger::InputsChanged);
    }
}
