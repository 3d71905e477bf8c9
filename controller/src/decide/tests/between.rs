use belay_api::{Reason, TerraformStatus, Trigger};
use serde_json::json;

use super::{after, facts, failed, intent};
use crate::decide::admission::{StateFacts, admit};
use crate::decide::between_runs::{Facts, Live, choose};
use crate::decide::{Choice, Intent, Step, Wait, Wishes, status, transition};
use crate::problem::Problem;
use crate::state::{Holder, Version};
use crate::store::record::{Purpose, Record, Run, Stage, Verdict};
use crate::testing::{at, ended, known, live, location, object, run, wishes};

fn lost(mut run: Run) -> Run {
    run.stage = Stage::Ended(transition::outcome_without_result(&run, failed(Reason::RunnerLost), at(0)));
    run
}

fn step(wishes: &Wishes, record: &Record, live: Result<Live, Problem>, seconds: i64) -> Step {
    choose(&Facts { live, now: at(seconds), ..facts(wishes, record) })
}

#[test]
fn a_settled_object_rests_until_its_interval_a_change_or_a_request() {
    let record = after([ended(Verdict::Succeeded)]);
    assert_eq!(step(&wishes(), &record, Ok(live()), 599), Step::Wait(Wait::Resting(at(600))));
    assert_eq!(intent(step(&wishes(), &record, Ok(live()), 600)).trigger, Trigger::DriftCheck);
    let changed = Live { fingerprint: "other".into(), ..live() };
    assert_eq!(intent(step(&wishes(), &record, Ok(changed), 1)).trigger, Trigger::InputsChanged);
    let asked = Wishes { requested_at: Some("now".into()), ..wishes() };
    assert_eq!(intent(step(&asked, &record, Ok(live()), 1)).trigger, Trigger::Requested);
}

#[test]
fn one_interruption_is_retried_at_once_and_repeated_failures_back_off() {
    let interrupted = || ended(failed(Reason::RunInterrupted));
    assert_eq!(intent(step(&wishes(), &after([interrupted()]), Ok(live()), 0)).trigger, Trigger::Retry);
    assert_eq!(
        step(&wishes(), &after([interrupted(), interrupted()]), Ok(live()), 0),
        Step::Wait(Wait::Resting(at(30)))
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
        assert_eq!(after([lost(run)]).wreck.is_some(), expected, "{stage:?}, managed: {managed}");
    }
}

#[test]
fn recovery_comes_before_all_else_with_the_dead_runs_inputs() {
    let record = after([lost(run(Stage::Applying))]);
    let broken = || Err(Problem::new(Reason::ArtifactFailed, "gone"));
    for wishes in [Wishes { suspended: true, ..wishes() }, Wishes { deleting: true, ..wishes() }] {
        let intent = intent(step(&wishes, &record, broken(), 0));
        assert_eq!(
            (intent.purpose, intent.inputs),
            (Purpose::Recover, Choice::Stored(Box::new(run(Stage::Applying).inputs)))
        );
    }
    assert_eq!(
        step(&Wishes { skip_recovery: Some("app-1".into()), ..wishes() }, &record, broken(), 0),
        Step::SkipRecovery
    );
}

#[test]
fn only_a_descendant_of_the_state_on_record_is_admitted() {
    let version = |lineage: &str, serial| Some(Version { lineage: lineage.into(), serial });
    let record = Record { known_state: Some(known("a", 5)), ..Record::default() };
    let admitted = |version, lock, purpose| {
        let intent = Intent { purpose, ..intent(step(&wishes(), &record, Ok(live()), 0)) };
        admit(intent, location(), &StateFacts { version, lock, ..StateFacts::default() }, &wishes(), &record)
    };
    for purpose in [Purpose::Apply, Purpose::Destroy] {
        for bad in [None, version("a", 4), version("b", 9)] {
            assert!(
                matches!(admitted(bad, None, purpose), Step::Wait(Wait::Blocked(problem)) if problem.stalls())
            );
        }
        assert!(matches!(admitted(version("a", 6), None, purpose), Step::Begin(_)));
        assert!(matches!(
            admitted(version("a", 5), Some(Holder::default()), purpose),
            Step::Wait(Wait::Locked(_))
        ));
    }
}

#[test]
fn status_is_stable_and_a_drift_check_leaves_ready_true() {
    let mut record = after([ended(Verdict::Succeeded)]);
    let resting = Wait::Resting(at(600));
    let first = status::derive(&TerraformStatus::default(), &wishes(), &record, &resting, at(1));
    let stored: TerraformStatus = serde_json::from_value(serde_json::json!(first)).unwrap();
    assert_eq!(status::derive(&stored, &wishes(), &record, &resting, at(99)), stored);

    for (trigger, expected) in [(Trigger::DriftCheck, "True"), (Trigger::InputsChanged, "Unknown")] {
        record.current = Some(Run { trigger, ..run(Stage::Started) });
        let during = status::derive(&stored, &wishes(), &record, &Wait::Working("Initializing"), at(600));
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
    let dead = run(Stage::Applying);
    let record =
        after([lost(dead), Run { purpose: Purpose::Recover, ..ended(failed(Reason::TFExecInitFailed)) }]);
    let inputs = |live| intent(step(&wishes(), &record, Ok(live), 60)).inputs;
    assert!(matches!(inputs(live()), Choice::StoredWithLiveCredentials(_)));
    assert!(matches!(
        inputs(Live { location: None, state_identity: "other".into(), ..live() }),
        Choice::Stored(_)
    ));
}

#[test]
fn a_lock_that_names_the_runs_own_host_is_not_someone_elses() {
    let failure =
        belay_proto::Failure { kind: belay_proto::failure::Kind::Locked.into(), message: String::new() };
    let result = belay_proto::RunResult { failure: Some(failure), ..Default::default() };
    let verdict = |who: &str| {
        transition::verdict_of(
            &run(Stage::Started),
            &wishes(),
            &result,
            Some(Holder { who: who.into(), ..Holder::default() }),
            None,
        )
    };
    assert!(
        matches!(verdict("runner@app-1"), Verdict::Failed(problem) if problem.reason == Reason::RunInterrupted)
    );
    assert!(matches!(verdict("runner@app-12"), Verdict::Locked(_)));
}

#[test]
fn a_failure_is_retried_at_once_when_something_that_the_pod_needs_comes_or_changes_but_not_when_it_goes() {
    let mut last = ended(failed(Reason::RunnerNotStarted));
    last.saw.references = [("Secret/a".into(), "1".into())].into();
    let (wishes, record) = (wishes(), after([last]));
    let is_retried = |found: &[(&str, &str)]| {
        let mut facts = facts(&wishes, &record);
        facts.surroundings.found =
            found.iter().map(|(name, sum)| (name.to_string(), sum.to_string())).collect();
        matches!(choose(&facts), Step::Begin(_))
    };
    assert!(is_retried(&[("Secret/a", "2")]) && is_retried(&[("Secret/a", "1"), ("Secret/b", "1")]));
    assert!(!is_retried(&[("Secret/a", "1")]) && !is_retried(&[]));
}

#[test]
fn a_module_that_never_converges_is_slowed_down_until_a_run_finds_nothing_to_do() {
    let applied = |trigger| {
        let mut run = Run { trigger, ..ended(Verdict::Succeeded) };
        let Stage::Ended(outcome) = &mut run.stage else { unreachable!() };
        outcome.applied = true;
        run
    };
    let after_repeats = |trigger, times: usize| after(vec![applied(trigger); 1 + times]);
    let rest = |record: &Record, live| match step(&wishes(), record, Ok(live), 0) {
        Step::Wait(Wait::Resting(until)) => until.duration_since(at(0)).as_secs(),
        _ => 0,
    };
    assert_eq!(
        [4, 5, 6, 7, 99].map(|times| rest(&after_repeats(Trigger::DriftCheck, times), live())),
        [600, 1200, 2400, 4800, 4800]
    );
    let echo = || Live { fingerprint: "its own output".into(), ..live() };
    assert_eq!(
        [4, 5, 6, 99].map(|times| rest(&after_repeats(Trigger::InputsChanged, times), echo())),
        [0, 30, 60, 4800]
    );

    let mut record = after_repeats(Trigger::DriftCheck, 9);
    assert_eq!(rest(&record, Live { revision: "a new commit".into(), ..echo() }), 0);
    record.current = Some(ended(Verdict::Succeeded));
    transition::retire(&mut record);
    assert_eq!(rest(&record, live()), 600);
    let by_hand = Run { created_at: at(60), ..applied(Trigger::InputsChanged) };
    assert_eq!(after(vec![by_hand; 9]).restless_runs, 0);
}

#[test]
fn retries_are_counted_after_the_first_failure_and_a_lost_run_is_always_repeated() {
    let is_stalled = |remediation, reasons: &[Reason]| {
        let wishes = Wishes::of(&object(json!({ "remediation": remediation })));
        let record = after(reasons.iter().map(|reason| ended(failed(*reason))));
        matches!(step(&wishes, &record, Ok(live()), 0), Step::Wait(Wait::Blocked(it)) if it.reason == Reason::RetryLimitReached)
    };
    let failure = Reason::TFExecApplyFailed;
    assert!(!is_stalled(json!({}), &[]) && is_stalled(json!({}), &[failure]));
    assert!(
        !is_stalled(json!({"retries": 2}), &[failure; 2]) && is_stalled(json!({"retries": 2}), &[failure; 3])
    );
    assert!(!is_stalled(json!({"retries": -1}), &[failure; 9]) && !is_stalled(json!(null), &[failure; 9]));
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
