use belay_api::Trigger;

use super::{after, facts, failed, intent};
use crate::decide::between_runs::{Facts, Live, choose};
use crate::decide::{Step, Wait, status};
use crate::store::record::{Comparison, Record, Run, Verdict};
use crate::testing::{at, ended, live, wishes};

fn settled(verdict: Verdict) -> Record {
    let saw = facts(&wishes(), &Record::default()).sight();
    after([Run { folders: vec!["root".into()], saw, ..ended(verdict) }])
}

fn commit() -> Live {
    Live { fingerprint: "other".into(), revision: "main@sha1:2".into(), ..live() }
}

fn step(record: &Record, live: Live, second: i64) -> Step {
    choose(&Facts { live: Ok(live), now: at(second), ..facts(&wishes(), record) })
}

fn compared(is_same: bool) -> Record {
    let Live { fingerprint, revision, .. } = commit();
    Record {
        comparison: Some(Comparison { run: "id".into(), fingerprint, revision, is_same }),
        ..settled(Verdict::Succeeded)
    }
}

#[test]
fn a_commit_that_leaves_the_files_alone_moves_status_and_starts_nothing() {
    for second in [0, 600] {
        assert_eq!(step(&settled(Verdict::Succeeded), commit(), second), Step::CompareCommit);
    }
    assert_eq!(intent(step(&compared(false), commit(), 0)).trigger, Trigger::InputsChanged);

    let (record, resting) = (compared(true), Wait::Resting(at(600)));
    assert_eq!(step(&record, commit(), 0), Step::Wait(resting.clone()));
    let status = status::derive(&Default::default(), &wishes(), &record, &resting, at(0));
    assert_eq!(
        (status.conditions[0].status.as_str(), status.last_attempted_revision.unwrap()),
        ("True", commit().revision)
    );
    assert_eq!(intent(step(&record, commit(), 600)).trigger, Trigger::DriftCheck);
    assert_eq!(step(&record, live(), 0), Step::CompareCommit);
}

#[test]
fn any_doubt_starts_a_run() {
    let another_setting = Live { setting: "other".into(), ..commit() };
    for (record, live) in [
        (settled(Verdict::Succeeded), another_setting),
        (settled(failed(belay_api::Reason::TFExecPlanFailed)), commit()),
        (after([ended(Verdict::Succeeded)]), commit()),
    ] {
        assert_eq!(intent(step(&record, live, 0)).trigger, Trigger::InputsChanged);
    }
}
