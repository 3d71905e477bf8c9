use std::time::Duration;

use belay_api::Trigger;
use belay_proto::{Phase, PlanSummary, RunStatus, Stop};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::model::{Run, RunKind, Stage, Step, Wait};
use crate::run::active::{PodObservation, PodState, RunObservation, RunnerConnection, decide};
use crate::spec::DesiredSpec;
use crate::testing::{at, desired, object, run, seeded};

pub fn reached(phase: Phase, stops_in: Option<u64>) -> RunnerConnection {
    let stop = stops_in.map(|seconds| Stop { cause: String::new(), remaining_millis: seconds * 1000 });
    let status =
        RunStatus { phase: phase.into(), plan: Some(PlanSummary::default()), stop, ..RunStatus::default() };
    RunnerConnection::Connected { status: Box::new(status), lock: None, journal_is_stored: true }
}

pub fn observation<'a>(
    desired: &'a DesiredSpec,
    run: &'a Run,
    connection: RunnerConnection,
) -> RunObservation<'a> {
    let pod = PodObservation {
        uid: String::new(),
        state: PodState::Running,
        is_deleted: false,
        shortened_grace: None,
        eviction: None,
        lost_node: None,
        looks_released: false,
        image: None,
    };
    RunObservation {
        desired,
        run,
        pod,
        connection,
        marked_for: None,
        recovery_is_skipped: false,
        requires_approval: false,
        creation_timeout: Duration::from_secs(300),
        now: at(1),
    }
}

#[test]
fn a_cancel_a_skip_or_a_deletion_ends_the_wait_for_a_journal_that_cannot_be_stored() {
    let run = run(Stage::Applying);
    let after = |seconds: u64, desired: &DesiredSpec| {
        let status = RunStatus {
            phase: Phase::Finished.into(),
            phase_millis: seconds * 1000,
            result: Some(belay_proto::RunResult {
                needs_recovery: true,
                ..belay_proto::RunResult::default()
            }),
            ..RunStatus::default()
        };
        let connection =
            RunnerConnection::Connected { status: Box::new(status), lock: None, journal_is_stored: false };
        decide(&observation(desired, &run, connection))
    };
    let assert_names_everything = |step: Step| {
        let Step::StoreResult(status, _) = step else { panic!("{step:?}") };
        assert_eq!(status.result.unwrap().uncertain[0].address, "*");
    };
    for ending in [
        DesiredSpec { cancelled_run: Some(run.name.clone()), ..desired() },
        DesiredSpec { skip_recovery: Some(run.name.clone()), ..desired() },
        DesiredSpec { deleting: true, abandoned: true, ..desired() },
        DesiredSpec { deleting: true, ..desired() },
    ] {
        assert!(matches!(after(1, &ending), Step::Wait(_)));
        assert_names_everything(after(20, &ending));
    }
    let for_another_run = DesiredSpec { cancelled_run: Some("app-0".into()), ..desired() };
    assert!(matches!(after(20, &for_another_run), Step::Wait(_)));
    assert_names_everything(after(300, &desired()));
}

#[test]
fn an_edit_stops_a_plan_and_only_deletion_stops_an_apply() {
    let edited = DesiredSpec { generation: 2, ..desired() };
    let deleting = DesiredSpec { deleting: true, ..desired() };
    let planning = run(Stage::Started);
    let applying = run(Stage::Applying);
    assert!(matches!(
        decide(&observation(&desired(), &planning, reached(Phase::AwaitingApply, None))),
        Step::PermitApply(_)
    ));
    assert!(matches!(
        decide(&observation(&edited, &planning, reached(Phase::AwaitingApply, None))),
        Step::Cancel { .. }
    ));
    assert_eq!(
        decide(&observation(&edited, &applying, reached(Phase::Applying, None))),
        Step::Wait(Wait::Progressing("Applying"))
    );
    assert!(matches!(
        decide(&observation(&deleting, &applying, reached(Phase::Applying, None))),
        Step::Cancel { .. }
    ));
}

#[test]
fn a_runner_is_told_once_of_a_shortened_grace_period() {
    let desired = desired();
    let run = run(Stage::Applying);
    let left = Some(Duration::from_secs(10));
    let told = |stops_in| {
        let mut observation = observation(&desired, &run, reached(Phase::Applying, stops_in));
        observation.pod.shortened_grace = left;
        matches!(decide(&observation), Step::Cancel { within, .. } if within == left)
    };
    assert_eq!([None, Some(600), Some(10)].map(told), [true, true, false]);
}

#[test]
fn a_start_that_keeps_failing_ends_the_run_at_the_deadline() {
    let desired = desired();
    for (stage, state) in [
        (Stage::Launching, PodState::Absent),
        (Stage::Launching, PodState::Running),
        (Stage::Started, PodState::Running),
    ] {
        let run = run(stage);
        let step_at = |seconds| {
            let mut observation = observation(&desired, &run, reached(Phase::Idle, None));
            observation.pod.state = state.clone();
            observation.now = at(seconds);
            decide(&observation)
        };
        assert!(matches!(step_at(299), Step::CreatePod | Step::Start));
        assert!(matches!(step_at(300), Step::End(_)));
    }
}

#[test]
fn each_phase_has_its_own_timeout() {
    let desired =
        DesiredSpec::of(&object(json!({"timeouts": {"init": "1m", "plan": "2m", "apply": "1h30m"}})));
    let run = run(Stage::Applying);
    for (phase, seconds, words) in [
        (Phase::Initializing, 60, "init, which is 1m"),
        (Phase::Recovering, 120, "plan"),
        (Phase::Applying, 5400, "apply, which is 1h 30m"),
    ] {
        let step_after = |phase_millis| {
            let status = Box::new(RunStatus { phase: phase.into(), phase_millis, ..RunStatus::default() });
            decide(&observation(
                &desired,
                &run,
                RunnerConnection::Connected { status, lock: None, journal_is_stored: true },
            ))
        };
        assert!(matches!(step_after(seconds * 1000), Step::Wait(Wait::Progressing(_))));
        assert!(
            matches!(step_after(seconds * 1000 + 1), Step::RecordStopReason(error) if error.message.contains(words))
        );
    }
}

#[test]
fn a_plan_is_saved_as_pending_unless_it_is_approved_or_needs_no_approval() {
    let is_applied = |approval: &str, trigger, destroy| {
        let desired = DesiredSpec::of(&object(json!({ "approvePlan": approval })));
        let run = Run { trigger, ..run(Stage::Started) };
        let plan = Some(PlanSummary { destroy, ..PlanSummary::default() });
        let status = Box::new(RunStatus { phase: Phase::AwaitingApply.into(), plan, ..RunStatus::default() });
        match decide(&observation(
            &desired,
            &run,
            RunnerConnection::Connected { status, lock: None, journal_is_stored: true },
        )) {
            Step::SavePendingPlan(_) => false,
            step => matches!(step, Step::PermitApply(_)),
        }
    };
    assert!(is_applied("auto", Trigger::Created, 1) && is_applied("non-destructive", Trigger::Created, 0));
    assert!(is_applied("plan-1", Trigger::Approval, 1) && is_applied("", Trigger::Deletion, 1));
    assert!(
        !is_applied("non-destructive", Trigger::Created, 1) && !is_applied("plan-1", Trigger::DriftCheck, 0)
    );
}

#[test]
fn a_run_that_only_plans_is_never_permitted_to_apply() {
    for kind in [RunKind::Plan, RunKind::DriftOnly] {
        let run = Run { kind, ..run(Stage::Started) };
        assert!(matches!(
            decide(&observation(&desired(), &run, reached(Phase::AwaitingApply, None))),
            Step::Wait(_)
        ));
    }
}

fn any_connection() -> impl Strategy<Value = RunnerConnection> {
    let phases = vec![Phase::Idle, Phase::Planning, Phase::AwaitingApply, Phase::Applying, Phase::Finished];
    prop_oneof![
        (select(phases), proptest::option::of(0..600u64))
            .prop_map(|(phase, stops_in)| reached(phase, stops_in)),
        (0..999u64).prop_map(|seconds| RunnerConnection::Unreachable {
            lasting: Duration::from_secs(seconds),
            error: String::new()
        }),
    ]
}

proptest! {
    #![proptest_config(seeded(4096))]
    #[test]
    fn a_started_run_ends_only_on_proof_and_applies_only_what_is_still_wanted(
        stage in select(vec![Stage::Started, Stage::Applying]),
        state in select(vec![PodState::Absent, PodState::Starting, PodState::PendingFatal("x".into()), PodState::Running, PodState::Ended("x".into())]),
        connection in any_connection(),
        marked_for in proptest::option::of(0..90u64),
        (is_deleted, deleting, generation) in (any::<bool>(), any::<bool>(), 1..3i64),
    ) {
        let desired = DesiredSpec { deleting, generation, ..desired() };
        let run = Run { takeover_mark: marked_for.map(|_| "mark".into()), ..run(stage.clone()) };
        let pod = PodObservation { uid: String::new(), state: state.clone(), is_deleted, shortened_grace: None, eviction: None, lost_node: None, looks_released: false, image: None };
        let step = decide(&RunObservation { pod, marked_for: marked_for.map(Duration::from_secs), ..observation(&desired, &run, connection.clone()) });

        let has_no_run = matches!(&connection, RunnerConnection::Connected { status, .. } if status.phase() == Phase::Idle);
        let cannot_act = matches!(state, PodState::Ended(_)) || marked_for > Some(40) || has_no_run;
        prop_assert!(!matches!(step, Step::End(_)) || cannot_act, "{step:?}");
        let is_wanted = !deleting && (generation == 1 || stage == Stage::Applying);
        prop_assert!(!matches!(step, Step::PermitApply(_)) || is_wanted, "{step:?}");
    }
}
