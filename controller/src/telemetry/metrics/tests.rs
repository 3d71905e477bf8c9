use std::collections::BTreeSet;
use std::time::Duration;

use belay_api::{Reason, Trigger, UncertainChange};
use belay_core::model::{
    ConditionError, LockInfo, PendingPlan, PendingRecovery, Record, RunKind, RunResult, Stage, Wait,
};
use belay_core::status;

use super::*;
use crate::testing::{at, blob, desired, ended, run};

const LOAD: Load = Load { active: 1, queued: 2, limit: 3, to_review: 4 };
const APP: &str = r#"exported_namespace="team",name="app""#;

fn key() -> NamespacedName {
    NamespacedName::new("team", "app")
}

fn vitals(record: &Record, wait: Wait) -> ObjectGauges {
    ObjectGauges::of(&status::derive(&Default::default(), &desired(), record, &wait, at(50)), record, &wait)
}

fn text(metrics: &Metrics) -> String {
    render(&metrics.counters, None, Some((metrics, LOAD)), at(100)).unwrap()
}

/// With an object that has every series.
fn populated() -> Metrics {
    let crashed_run = ended(RunResult::Failed(ConditionError::new(Reason::RunnerLost, "gone")));
    let (address, action, name, detail) = Default::default();
    let mut record = Record {
        pending_recovery: Some(PendingRecovery {
            crashed_run: crashed_run.clone(),
            crashed_hosts: Vec::new(),
            last_attempt: None,
            attempts: 0,
        }),
        pending: Some(PendingPlan {
            run: crashed_run.clone(),
            fingerprint: String::new(),
            revision: String::new(),
        }),
        uncertain: vec![UncertainChange { address, action, run: name, detail }],
        ..Record::default()
    };
    record.status_history.succeeded_at = Some(at(0));
    let metrics = Metrics::new(Counters::default());
    metrics.set_gauges(&key(), vitals(&record, Wait::Progressing("")));
    metrics.count_run(&key(), &crashed_run);
    metrics
}

#[test]
fn an_objects_series_go_with_it_and_the_totals_stay() {
    let metrics = populated();
    let lost = r#"belay_runs_total{purpose="apply",outcome="lost"} 1"#;
    for line in [
        lost,
        r#"belay_runs_total{purpose="recover",outcome="failed"} 0"#,
        "belay_queued_runs 2",
        &format!(r#"belay_object_lock_age_seconds{{{APP},holder="belay"}} 100"#),
        &format!("belay_object_approval_wait_seconds{{{APP}}} 100"),
        &format!("belay_object_uncertain_changes{{{APP}}} 1"),
        &format!("belay_object_needs_recovery{{{APP}}} 1"),
        r#"gotk_reconcile_duration_seconds_count{kind="Terraform",name="app",namespace="team"} 1"#,
    ] {
        assert!(text(&metrics).contains(line), "{line}\n{}", text(&metrics));
    }
    let standby = render(&metrics.counters, None, None, at(100)).unwrap();
    assert!(standby.contains("belay_leader 0") && !standby.contains("app\""));
    metrics.keep_only(|_| false);
    assert!(text(&metrics).contains(lost) && !text(&metrics).contains("app\""));
}

#[test]
fn anothers_lock_is_as_old_as_it_says_or_else_as_our_wait() {
    let holder = |created: &str| LockInfo { created: created.into(), ..LockInfo::default() };
    for (created, since) in [("2027-01-15T08:00:01Z", 1), ("2027-01-15 09:00:02.0 +0100 CET", 2), ("", 50)] {
        let met = Record { last: Some(ended(RunResult::Locked(holder(created)))), ..Record::default() };
        for vitals in
            [vitals(&Record::default(), Wait::Locked(holder(created))), vitals(&met, Wait::IdleUntil(at(60)))]
        {
            assert_eq!(vitals.lock, Some(("other", at(since))), "{created}");
        }
    }
    assert_eq!(vitals(&Record::default(), Wait::IdleUntil(at(60))).lock, None);
}

#[test]
fn drift_shows_until_it_is_corrected() {
    let has_drift = |trigger, left_changes, applied| {
        let mut last = ended(RunResult::Succeeded);
        if let Stage::Ended(outcome) = &mut last.stage {
            (outcome.left_changes, outcome.applied) = (left_changes, applied);
        }
        (last.trigger, last.plan) = (trigger, applied.then(blob));
        vitals(&Record { last: Some(last), ..Record::default() }, Wait::IdleUntil(at(60))).has_drift
    };
    assert!(has_drift(Trigger::DriftCheck, true, false));
    assert!(!has_drift(Trigger::DriftCheck, false, true));
    assert!(!has_drift(Trigger::DriftCheck, false, false));
    assert!(!has_drift(Trigger::InputsChanged, true, false));
}

#[test]
fn each_phase_is_timed_once_and_only_if_its_beginning_was_seen() {
    let stages = [
        (run(Stage::Launching), 1),
        (run(Stage::Started), 3),
        (run(Stage::Started), 4),
        (run(Stage::Applying), 10),
        (ended(RunResult::Succeeded), 30),
        (ended(RunResult::Succeeded), 31),
        (Run { id: "next".into(), kind: RunKind::Recover, ..run(Stage::Started) }, 40),
    ];
    let timed = |from: usize| {
        let mut stopwatch = PhaseTimer::default();
        stages[from..].iter().filter_map(|(run, now)| stopwatch.note(run, at(*now))).collect::<Vec<_>>()
    };
    let all =
        [("start", 3), ("plan", 7), ("apply", 20)].map(|(phase, time)| (phase, Duration::from_secs(time)));
    assert_eq!(timed(0), all);
    assert_eq!(timed(2), all[2..]);
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("belay_") || word.starts_with("gotk_")).collect()
}

#[test]
fn the_alerts_and_the_dashboard_name_only_series_that_exist_and_the_manual_has_them_all() {
    let scrape = text(&populated());
    let samples = scrape.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    let served = names(&samples);
    for file in [
        include_str!("../../../../deploy/chart/files/alerts.yaml"),
        include_str!("../../../../deploy/chart/files/dashboard.json"),
    ] {
        let named = names(file);
        assert!(!named.is_empty() && named.is_subset(&served), "{:?}", &named - &served);
    }
    let family = |name: &&str| {
        ["_bucket", "_sum", "_count"].iter().fold(*name, |it, end| it.trim_end_matches(end)).to_owned()
    };
    let listed = names(include_str!("../../../../docs/monitoring.md"));
    assert_eq!(listed.iter().map(family).collect::<BTreeSet<_>>(), served.iter().map(family).collect());
}
