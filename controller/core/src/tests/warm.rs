use std::time::Duration;

use belay_api::{Reason, Trigger};
use belay_proto::Phase;
use serde_json::json;

use super::active::{observation, reached};
use crate::model::{
    ConditionError, InputsSource, PodSource, Record, Run, RunKind, RunRequest, RunResult, Stage, Step,
    WarmRunner,
};
use crate::object::transition;
use crate::run::active::{BLOCKED_REQUEUE, PodState, RunnerConnection, decide, requeue_after};
use crate::run::warm::{after, can_use_warm_runner, expiry, is_wanted};
use crate::spec::DesiredSpec;
use crate::testing::{at, blob, desired, ended, object, run};

const HOUR: Duration = Duration::from_hours(1);

fn keeping() -> DesiredSpec {
    DesiredSpec { keeps_runner: true, ..desired() }
}

fn succeeded() -> Run {
    Run { pod_spec_hash: Some("hash".into()), ..ended(RunResult::Succeeded) }
}

fn warm() -> WarmRunner {
    after(&succeeded(), &keeping()).unwrap()
}

/// The second run of [`warm`].
fn second(run: Run) -> Run {
    Run { id: "second".into(), name: "app-2".into(), created_at: at(9), warm: Some(warm()), ..run }
}

#[test]
fn only_ordinary_runs_share_a_pod() {
    let run_request = |kind, trigger, pod_source| RunRequest {
        kind,
        trigger,
        pod_source,
        inputs: InputsSource::Live,
        location: None,
        observed: Default::default(),
        is_best_effort: false,
    };
    let check = run_request(RunKind::Apply, Trigger::DriftCheck, PodSource::Live);
    assert!(can_use_warm_runner(&check, &keeping()) && !can_use_warm_runner(&check, &desired()));
    for other in [
        run_request(RunKind::Recover, Trigger::Recovery, PodSource::Live),
        run_request(RunKind::BreakGlass, Trigger::BreakGlass, PodSource::Live),
        run_request(RunKind::Destroy, Trigger::Deletion, PodSource::Live),
        run_request(RunKind::Plan, Trigger::Command, PodSource::Live),
        run_request(RunKind::Apply, Trigger::DriftCheck, PodSource::Copy),
    ] {
        assert!(!can_use_warm_runner(&other, &keeping()), "{other:?}");
    }
}

#[test]
fn a_warm_runner_keeps_its_name_certificate_and_age() {
    assert_eq!(after(&second(succeeded()), &keeping()), Some(WarmRunner { run_sequence: 2, ..warm() }));
}

#[test]
fn a_runner_stays_only_after_a_success_and_only_if_the_spec_keeps_it() {
    let failure = ended(RunResult::Failed(ConditionError::new(Reason::RunnerLost, "")));
    for (run, desired) in [
        (Run { stage: failure.stage, ..succeeded() }, keeping()),
        (Run { pod_spec_hash: None, ..succeeded() }, keeping()),
        (succeeded(), desired()),
        (succeeded(), DesiredSpec { deleting: true, ..keeping() }),
    ] {
        assert_eq!(after(&run, &desired), None);
    }
}

#[test]
fn a_warm_runner_is_discarded_when_its_pod_would_differ_or_it_expires() {
    let is_removed = |desired: DesiredSpec, pod_spec_hash, seconds| {
        !is_wanted(&warm(), &desired, pod_spec_hash, HOUR, at(seconds))
    };
    assert!(!is_removed(keeping(), "hash", 3599));
    assert!(is_removed(keeping(), "hash", 3600) && is_removed(keeping(), "other", 0));
    assert!(is_removed(desired(), "hash", 0));
    let always_busy = WarmRunner { idle_since: at(86_000), ..warm() };
    assert_eq!([HOUR, Duration::MAX].map(|timeout| expiry(&always_busy, timeout)), [at(86_400); 2]);
}

#[test]
fn a_runner_that_was_lost_while_it_idled_fails_no_run() {
    let desired = keeping();
    let run = second(run(Stage::Launching));
    let unreachable = |seconds| RunnerConnection::Unreachable {
        lasting: Duration::from_secs(seconds),
        error: String::new(),
    };
    let step = |state, is_deleted, connection| {
        let mut observation = observation(&desired, &run, connection);
        observation.pod.state = state;
        observation.pod.is_deleted = is_deleted;
        observation.now = at(10);
        decide(&observation)
    };
    assert_eq!(step(PodState::Running, false, reached(Phase::Idle, None)), Step::Start);
    assert!(matches!(step(PodState::Running, false, unreachable(0)), Step::Wait(_)));
    assert_eq!(step(PodState::Running, false, unreachable(8)), Step::DiscardWarmRunner);
    assert_eq!(step(PodState::Running, true, reached(Phase::Idle, None)), Step::DiscardWarmRunner);
    assert_eq!(step(PodState::Absent, false, unreachable(0)), Step::DiscardWarmRunner);
}

#[test]
fn a_crashed_run_on_a_warm_runner_records_that_pod_as_its_host() {
    let mut crashed_run = second(Run { plan: Some(blob()), ..succeeded() });
    let Stage::Ended(outcome) = &mut crashed_run.stage else { unreachable!() };
    outcome.needs_recovery = true;
    let mut record = Record { current: Some(crashed_run), ..Record::default() };
    transition::complete_run(&mut record);
    assert_eq!(record.pending_recovery.unwrap().crashed_hosts, ["app-1"]);
}

#[test]
fn a_healthy_run_is_not_requeued_before_its_timeout() {
    let desired = DesiredSpec::of(&object(json!({"timeouts": {"plan": "1h"}})));
    let run = run(Stage::Started);
    let time = |connection| requeue_after(&observation(&desired, &run, connection));
    assert_eq!(time(reached(Phase::Planning, None)), HOUR);
    assert_eq!(time(reached(Phase::Planning, Some(30))), BLOCKED_REQUEUE);
    assert_eq!(
        time(RunnerConnection::Unreachable { lasting: Duration::ZERO, error: String::new() }),
        BLOCKED_REQUEUE
    );
}
