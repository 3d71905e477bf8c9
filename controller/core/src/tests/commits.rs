use belay_api::Trigger;
use belay_proto::RunStatus;

use super::{after, failed, observation, run_request};
use crate::model::{Comparison, FileUse, PendingPlan, Record, Run, RunResult, Step, Wait};
use crate::object::commits;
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
    let cause = (!is_same).then(|| "a file was changed".to_owned());
    Record {
        comparison: Some(Comparison { run: "id".into(), fingerprint, revision, is_same, cause }),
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

#[test]
fn status_says_why_a_commit_has_started_a_run() {
    let mut run = ended(RunResult::Succeeded);
    (run.inputs.fingerprint, run.inputs.revision) = (commit().fingerprint, commit().revision);
    let cause = |record, trigger| commits::cause_of_run(record, trigger, &run.inputs);
    let (changed, same) = (compared(false), compared(true));
    let broken = settled(failed(belay_api::Reason::TFExecPlanFailed));
    assert_eq!(cause(&same, Trigger::DriftCheck), None);
    assert!(cause(&broken, Trigger::InputsChanged).unwrap().contains("the last run failed"));

    let run = Run { cause: cause(&changed, Trigger::InputsChanged), ..run.clone() };
    let status =
        status::derive(&Default::default(), &desired(), &after([run]), &Wait::IdleUntil(at(600)), at(0));
    assert_eq!(status.last_run_cause.unwrap(), "a file was changed");
}

fn reporting(opened: &[&str], by_apply: &[&str]) -> RunStatus {
    let [opened, opened_by_apply] =
        [opened, by_apply].map(|it| it.iter().map(|name| name.to_string()).collect());
    let report = belay_proto::FileUse { opened, opened_by_apply, ..Default::default() };
    RunStatus { file_use: Some(report), ..RunStatus::default() }
}

#[test]
fn what_an_apply_has_opened_outlasts_failures_and_drift_checks() {
    let mut record = Record::default();
    for status in [reporting(&["old"], &["hook.sh"]), RunStatus::default(), reporting(&["new"], &[])] {
        let run = ended(RunResult::Succeeded);
        record.last = Some(Run { file_use: commits::file_use(&record, &run, &status), ..run });
    }
    let expected = FileUse::reported(&reporting(&["new"], &["hook.sh"]));
    assert_eq!(record.last.unwrap().file_use, expected);
}

#[test]
fn the_run_for_an_approval_depends_on_what_planning_has_read() {
    let after_approval = |planning| {
        let run = Run { file_use: planning, ..ended(RunResult::Succeeded) };
        let pending = PendingPlan { run: run.clone(), fingerprint: String::new(), revision: String::new() };
        let record = Record { pending: Some(pending), ..Record::default() };
        let file_use = commits::inherited_file_use(&record, Trigger::Approval);
        let run = Run { trigger: Trigger::Approval, file_use, ..run };
        commits::file_use(&Record::default(), &run, &reporting(&[], &["hook.sh"]))
    };
    let planning = FileUse::reported(&reporting(&["a.yaml"], &[]));
    assert_eq!(after_approval(planning), FileUse::reported(&reporting(&["a.yaml"], &["hook.sh"])));
    assert_eq!(after_approval(None), None);
}

#[test]
fn a_plan_from_before_the_upgrade_stands_while_its_commit_does() {
    let run = ended(RunResult::Succeeded);
    let old = PendingPlan { run: run.clone(), fingerprint: String::new(), revision: live().revision };
    let converted = |inputs| InputsSummary { release_differences: vec!["CRLF".into()], ..inputs };
    assert!(commits::is_only_upgrade(&old, &converted(live())));
    assert!(!commits::is_only_upgrade(&old, &converted(commit())));
    let new = PendingPlan { run: Run { file_use: Some(FileUse::default()), ..run }, ..old };
    assert!(!commits::is_only_upgrade(&new, &converted(live())));
}
