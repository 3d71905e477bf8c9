use belay_api::{Reason, TerraformStatus, Trigger};
use serde_json::json;

use super::{after, failed, observation, run_request};
use crate::model::{
    ConditionError, InputsSource, LockInfo, Record, Run, RunKind, RunRequest, RunResult, Stage, Step,
    Version, Wait,
};
use crate::object::idle::{IdleObservation, InputsSummary, choose};
use crate::object::preflight::{StateObservation, admit};
use crate::object::transition;
use crate::run::result;
use crate::spec::DesiredSpec;
use crate::status;
use crate::testing::{at, desired, ended, known, live, location, object, run};

fn lost(mut run: Run) -> Run {
    run.stage = Stage::Ended(result::outcome_without_result(&run, failed(Reason::RunnerLost), at(0)));
    run
}

fn step(
    desired: &DesiredSpec,
    record: &Record,
    live: Result<InputsSummary, ConditionError>,
    seconds: i64,
) -> Step {
    choose(&IdleObservation { live, now: at(seconds), ..observation(desired, record) })
}

#[test]
fn a_ready_object_is_idle_until_its_interval_a_change_or_a_request() {
    let record = after([ended(RunResult::Succeeded)]);
    assert_eq!(step(&desired(), &record, Ok(live()), 599), Step::Wait(Wait::IdleUntil(at(600))));
    assert_eq!(run_request(step(&desired(), &record, Ok(live()), 600)).trigger, Trigger::DriftCheck);
    let changed = InputsSummary { fingerprint: "other".into(), ..live() };
    assert_eq!(run_request(step(&desired(), &record, Ok(changed), 1)).trigger, Trigger::InputsChanged);
    let asked = DesiredSpec { requested_at: Some("now".into()), ..desired() };
    assert_eq!(run_request(step(&asked, &record, Ok(live()), 1)).trigger, Trigger::Requested);
}

#[test]
fn one_interruption_is_retried_at_once_and_repeated_failures_back_off() {
    let interrupted = || ended(failed(Reason::RunInterrupted));
    assert_eq!(run_request(step(&desired(), &after([interrupted()]), Ok(live()), 0)).trigger, Trigger::Retry);
    assert_eq!(
        step(&desired(), &after([interrupted(), interrupted()]), Ok(live()), 0),
        Step::Wait(Wait::IdleUntil(at(30)))
    );
    let with_new_inputs = Run { generation: 2, ..interrupted() };
    assert_eq!(after([interrupted(), interrupted(), with_new_inputs]).failures, 1);
}

#[test]
fn a_lost_run_needs_recovery_exactly_where_it_can_have_left_something() {
    for (stage, managed, expected) in [
        (Stage::Launching, false, false),
        (Stage::Started, true, false),
        (Stage::Started, false, true),
        (Stage::Applying, true, true),
    ] {
        let mut run = run(stage.clone());
        run.inputs.location = managed.then(location);
        assert_eq!(after([lost(run)]).pending_recovery.is_some(), expected, "{stage:?}, managed: {managed}");
    }
}

#[test]
fn a_recovery_comes_first_and_uses_the_crashed_runs_inputs() {
    let record = after([lost(run(Stage::Applying))]);
    let broken = || Err(ConditionError::new(Reason::ArtifactFailed, "gone"));
    for desired in [DesiredSpec { suspended: true, ..desired() }, DesiredSpec { deleting: true, ..desired() }]
    {
        let run_request = run_request(step(&desired, &record, broken(), 0));
        assert_eq!(
            (run_request.kind, run_request.inputs),
            (RunKind::Recover, InputsSource::Stored(Box::new(run(Stage::Applying).inputs)))
        );
    }
}

#[test]
fn a_recovery_is_skipped_if_the_annotation_names_the_crashed_run() {
    let record = after([lost(run(Stage::Applying))]);
    let broken = || Err(ConditionError::new(Reason::ArtifactFailed, "gone"));
    assert_eq!(
        step(&DesiredSpec { skip_recovery: Some("app-1".into()), ..desired() }, &record, broken(), 0),
        Step::SkipRecovery
    );
}

#[test]
fn only_a_descendant_of_the_state_on_record_is_admitted() {
    let version = |lineage: &str, serial| Some(Version { lineage: lineage.into(), serial });
    let record = Record { known_state: Some(known("a", 5)), ..Record::default() };
    let admitted = |version, lock, kind| {
        let run_request = RunRequest { kind, ..run_request(step(&desired(), &record, Ok(live()), 0)) };
        admit(
            run_request,
            location(),
            &StateObservation { version, lock, ..StateObservation::default() },
            &desired(),
            &record,
        )
    };
    for kind in [RunKind::Apply, RunKind::Destroy] {
        for bad in [None, version("a", 4), version("b", 9)] {
            assert!(matches!(admitted(bad, None, kind), Step::Wait(Wait::Blocked(error)) if error.stalls()));
        }
        assert!(matches!(admitted(version("a", 6), None, kind), Step::Begin(_)));
        assert!(matches!(
            admitted(version("a", 5), Some(LockInfo::default()), kind),
            Step::Wait(Wait::Locked(_))
        ));
    }
}

#[test]
fn deriving_a_stored_status_again_changes_nothing() {
    let record = after([ended(RunResult::Succeeded)]);
    let idle = Wait::IdleUntil(at(600));
    let first = status::derive(&TerraformStatus::default(), &desired(), &record, &idle, at(1));
    let stored: TerraformStatus = serde_json::from_value(serde_json::json!(first)).unwrap();
    assert_eq!(status::derive(&stored, &desired(), &record, &idle, at(99)), stored);
}

#[test]
fn a_drift_check_leaves_ready_true_and_a_change_does_not() {
    let mut record = after([ended(RunResult::Succeeded)]);
    let stored =
        status::derive(&TerraformStatus::default(), &desired(), &record, &Wait::IdleUntil(at(600)), at(1));
    for (trigger, expected) in [(Trigger::DriftCheck, "True"), (Trigger::InputsChanged, "Unknown")] {
        record.current = Some(Run { trigger, ..run(Stage::Started) });
        let during =
            status::derive(&stored, &desired(), &record, &Wait::Progressing("Initializing"), at(600));
        assert_eq!(
            (during.conditions[0].type_.as_str(), during.conditions[0].status.as_str()),
            ("Ready", expected)
        );
    }
}

#[test]
fn the_list_of_uncertain_changes_is_bounded_and_says_so() {
    let change = |index: usize| belay_proto::UncertainChange {
        address: format!("a.b[{index}]"),
        action: "create".into(),
        detail: "x".repeat(9999),
    };
    let mut record = Record::default();
    transition::add_uncertain(&mut record, "app-1", &[change(0), change(0)]);
    assert_eq!(record.uncertain.len(), 1);
    transition::add_uncertain(&mut record, "app-2", &(0..5000).map(change).collect::<Vec<_>>());
    assert!(record.uncertain.last().unwrap().detail.starts_with("4701 more"));
    assert!(serde_json::to_vec(&record).unwrap().len() < 600_000);
}

#[test]
fn a_failed_recovery_tries_the_live_credentials_of_the_same_backend_only() {
    let crashed_run = run(Stage::Applying);
    let record =
        after([lost(crashed_run), Run { kind: RunKind::Recover, ..ended(failed(Reason::TFExecInitFailed)) }]);
    let inputs = |live| run_request(step(&desired(), &record, Ok(live), 60)).inputs;
    assert!(matches!(inputs(live()), InputsSource::StoredWithLiveCredentials(_)));
    assert!(matches!(
        inputs(InputsSummary { location: None, state_identity: "other".into(), ..live() }),
        InputsSource::Stored(_)
    ));
}

#[test]
fn a_lock_that_names_the_runs_own_host_is_not_someone_elses() {
    let failure =
        belay_proto::Failure { kind: belay_proto::failure::Kind::Locked.into(), message: String::new() };
    let result = belay_proto::RunResult { failure: Some(failure), ..Default::default() };
    let result = |who: &str| {
        result::result_of(
            &run(Stage::Started),
            &desired(),
            &result,
            Some(LockInfo { who: who.into(), ..LockInfo::default() }),
            None,
        )
    };
    assert!(
        matches!(result("runner@app-1"), RunResult::Failed(error) if error.reason == Reason::RunInterrupted)
    );
    assert!(matches!(result("runner@app-12"), RunResult::Locked(_)));
}

#[test]
fn a_failure_is_retried_at_once_when_a_pod_reference_is_created_or_changed_but_not_deleted() {
    let mut last = ended(failed(Reason::RunnerNotStarted));
    last.observed.references = [("Secret/a".into(), "1".into())].into();
    let desired = desired();
    let record = after([last]);
    let is_retried = |found: &[(&str, &str)]| {
        let mut observation = observation(&desired, &record);
        observation.pod_references.found =
            found.iter().map(|(name, sum)| (name.to_string(), sum.to_string())).collect();
        matches!(choose(&observation), Step::Begin(_))
    };
    assert!(is_retried(&[("Secret/a", "2")]) && is_retried(&[("Secret/a", "1"), ("Secret/b", "1")]));
    assert!(!is_retried(&[("Secret/a", "1")]) && !is_retried(&[]));
}

#[test]
fn a_module_that_never_converges_is_slowed_down_until_a_run_finds_nothing_to_do() {
    let applied = |trigger| {
        let mut run = Run { trigger, ..ended(RunResult::Succeeded) };
        let Stage::Ended(outcome) = &mut run.stage else { unreachable!() };
        outcome.applied = true;
        run
    };
    let after_repeats = |trigger, times: usize| after(vec![applied(trigger); 1 + times]);
    let idle_seconds = |record: &Record, live| match step(&desired(), record, Ok(live), 0) {
        Step::Wait(Wait::IdleUntil(until)) => until.duration_since(at(0)).as_secs(),
        _ => 0,
    };
    assert_eq!(
        [4, 5, 6, 7, 99].map(|times| idle_seconds(&after_repeats(Trigger::DriftCheck, times), live())),
        [600, 1200, 2400, 4800, 4800]
    );
    let own_output = || InputsSummary { fingerprint: "its own output".into(), ..live() };
    assert_eq!(
        [4, 5, 6, 99].map(|times| idle_seconds(&after_repeats(Trigger::InputsChanged, times), own_output())),
        [0, 30, 60, 4800]
    );

    let mut record = after_repeats(Trigger::DriftCheck, 9);
    assert_eq!(idle_seconds(&record, InputsSummary { revision: "a new commit".into(), ..own_output() }), 0);
    record.current = Some(ended(RunResult::Succeeded));
    transition::complete_run(&mut record);
    assert_eq!(idle_seconds(&record, live()), 600);
    let by_hand = Run { created_at: at(60), ..applied(Trigger::InputsChanged) };
    assert_eq!(after(vec![by_hand; 9]).non_converging_runs, 0);
}

fn is_stalled(remediation: serde_json::Value, reasons: &[Reason]) -> bool {
    let desired = DesiredSpec::of(&object(json!({ "remediation": remediation })));
    let record = after(reasons.iter().map(|reason| ended(failed(*reason))));
    let step = step(&desired, &record, Ok(live()), 0);
    matches!(step, Step::Wait(Wait::Blocked(error)) if error.reason == Reason::RetryLimitReached)
}
#[test]
fn retries_are_counted_after_the_first_failure() {
    let failure = Reason::TFExecApplyFailed;
    assert!(!is_stalled(json!({}), &[]) && is_stalled(json!({}), &[failure]));
    assert!(
        !is_stalled(json!({"retries": 2}), &[failure; 2]) && is_stalled(json!({"retries": 2}), &[failure; 3])
    );
    assert!(!is_stalled(json!({"retries": -1}), &[failure; 9]) && !is_stalled(json!(null), &[failure; 9]));
}

#[test]
fn a_lost_run_is_retried_beyond_the_retry_limit() {
    assert!(!is_stalled(json!({}), &[Reason::RunnerLost; 3]));
}

#[test]
fn calls_with_the_same_candidates_are_each_named() {
    let call = |id: &str| belay_proto::UncertainChange {
        address: "a.b[0] or a.b[1] or a.b[2]".into(),
        action: "create".into(),
        detail: id.into(),
    };
    let mut record = Record::default();
    transition::add_uncertain(&mut record, "app-1", &[call("id 1"), call("id 2"), call("id 1")]);
    assert_eq!(record.uncertain.len(), 2);
}
