use std::collections::BTreeSet;
use std::time::Duration;

use belay_api::{Reason, Trigger, UncertainChange};
use belay_core::model::{
    ConditionError, LockInfo, PendingPlan, PendingRecovery, PlanReport, Record, RunKind, RunResult, Stage,
    Wait,
};
use belay_core::status;

use super::*;
use crate::testing::{at, blob, desired, ended, run};

const LOAD: Load = Load { active: 1, queued: 2, limit: 3, pending_resyncs: 4 };
const APP: &str = r#"exported_namespace="team",name="app""#;

fn key() -> NamespacedName {
    NamespacedName::new("team", "app")
}

fn gauges_of(record: &Record, wait: Wait) -> ObjectGauges {
    ObjectGauges::of(&status::derive(&Default::default(), &desired(), record, &wait, at(50)), record, &wait)
}

fn text(metrics: &Metrics) -> String {
    render(&metrics.counters, None, Some((metrics, LOAD)), at(100)).unwrap()
}

/// Metrics with one object that has every series.
fn populated() -> Metrics {
    let crashed_run = ended(RunResult::Failed(ConditionError::new(Reason::RunnerLost, "gone")));
    let warnings = vec!["A check fails".to_owned()];
    let report = PlanReport { is_destructive: false, is_targeted: false, fingerprint: None, warnings };

    let mut record = Record {
        pending_recovery: Some(PendingRecovery {
            crashed_run: crashed_run.clone(),
            crashed_hosts: Vec::new(),
            last_attempt: None,
            attempts: 0,
        }),
        pending: Some(PendingPlan {
            run: Run { report: Some(report), ..crashed_run.clone() },
            fingerprint: String::new(),
            revision: String::new(),
        }),
        uncertain: vec![UncertainChange {
            address: String::new(),
            action: Default::default(),
            run: String::new(),
            detail: Default::default(),
        }],
        ..Record::default()
    };
    record.status_history.succeeded_at = Some(at(0));
    let metrics = Metrics::new(Counters::default());
    metrics.set_gauges(&key(), gauges_of(&record, Wait::Progressing("")));
    metrics.count_run(&key(), &crashed_run);
    metrics
}

const LOST_RUN: &str = r#"belay_runs_total{purpose="apply",outcome="lost"} 1"#;

#[test]
fn the_leader_reports_its_counters_and_each_objects_gauges() {
    let metrics = populated();
    for line in [
        LOST_RUN,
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
}

#[test]
fn the_purpose_label_has_the_documented_values() {
    let scrape = text(&populated());
    for purpose in ["apply", "destroy", "recover", "plan", "report", "hold"] {
        assert!(scrape.contains(&format!(r#"belay_runs_total{{purpose="{purpose}","#)), "{purpose}");
    }
}

#[test]
fn a_standby_replica_reports_no_object() {
    let standby = render(&populated().counters, None, None, at(100)).unwrap();
    assert!(standby.contains("belay_leader 0") && !standby.contains("app\""));
}

#[test]
fn a_deleted_object_loses_its_series_and_the_counters_stay() {
    let metrics = populated();
    metrics.retain(|_| false);
    assert!(text(&metrics).contains(LOST_RUN) && !text(&metrics).contains("app\""));
}

#[test]
fn a_foreign_locks_age_counts_from_its_creation_or_else_from_when_it_was_first_seen() {
    let holder = |created: &str| LockInfo { created: created.into(), ..LockInfo::default() };
    for (created, since) in [("2027-01-15T08:00:01Z", 1), ("2027-01-15 09:00:02.0 +0100 CET", 2), ("", 50)] {
        let after_locked_run =
            Record { last: Some(ended(RunResult::Locked(holder(created)))), ..Record::default() };
        for object in [
            gauges_of(&Record::default(), Wait::Locked(holder(created))),
            gauges_of(&after_locked_run, Wait::IdleUntil(at(60))),
        ] {
            assert_eq!(object.lock, Some(("other", at(since))), "{created}");
        }
    }
    assert_eq!(gauges_of(&Record::default(), Wait::IdleUntil(at(60))).lock, None);
}

#[test]
fn drift_shows_until_it_is_corrected() {
    let has_drift = |trigger, left_changes, applied| {
        let mut last = ended(RunResult::Succeeded);
        if let Stage::Ended(outcome) = &mut last.stage {
            outcome.left_changes = left_changes;
            outcome.applied = applied;
        }
        last.trigger = trigger;
        last.plan = applied.then(blob);
        gauges_of(&Record { last: Some(last), ..Record::default() }, Wait::IdleUntil(at(60))).has_drift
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
        let mut timer = PhaseTimer::default();
        stages[from..].iter().filter_map(|(run, now)| timer.note(run, at(*now))).collect::<Vec<_>>()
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

/// The lines of a scrape that has every series, without the comments.
fn samples() -> String {
    text(&populated()).lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_alerts_and_the_dashboard_name_only_series_that_exist() {
    let samples = samples();
    let served = names(&samples);
    for file in [
        include_str!("../../../../deploy/chart/files/alerts.yaml"),
        include_str!("../../../../deploy/chart/files/dashboard.json"),
    ] {
        let named = names(file);
        assert!(!named.is_empty() && named.is_subset(&served), "{:?}", &named - &served);
    }
}

#[test]
fn the_manual_lists_exactly_the_series_that_exist() {
    let samples = samples();
    let served = names(&samples);
    let family = |name: &&str| {
        ["_bucket", "_sum", "_count"].iter().fold(*name, |it, end| it.trim_end_matches(end)).to_owned()
    };
    let listed = names(include_str!("../../../../docs/monitoring.md"));
    assert_eq!(listed.iter().map(family).collect::<BTreeSet<_>>(), served.iter().map(family).collect());
}
