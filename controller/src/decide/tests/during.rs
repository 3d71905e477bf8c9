use std::time::Duration;

use belay_api::Trigger;
use belay_proto::{Phase, PlanSummary, RunResult, RunStatus, Stop};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::decide::during_run::{Contact, Facts, PodFacts, PodState, decide};
use crate::decide::{Step, Wait, Wishes};
use crate::store::record::{Purpose, Run, Stage};
use crate::testing::{at, object, run, seeded, wishes};

pub fn reached(phase: Phase, stops_in: Option<u64>) -> Contact {
    let stop = stops_in.map(|seconds| Stop { cause: String::new(), remaining_millis: seconds * 1000 });
    let status =
        RunStatus { phase: phase.into(), plan: Some(PlanSummary::default()), stop, ..RunStatus::default() };
    Contact::Reached { status: Box::new(status), lock: None, journal_is_stored: true }
}

pub fn facts<'a>(wishes: &'a Wishes, run: &'a Run, contact: Contact) -> Facts<'a> {
    let pod = PodFacts {
        state: PodState::Running,
        is_deleted: false,
        shortened_grace: None,
        eviction: None,
        lost_node: None,
    };
    Facts {
        wishes,
        run,
        pod,
        contact,
        marked_for: None,
        recovery_is_given_up: false,
        creation_timeout: Duration::from_secs(300),
        now: at(1),
    }
}

#[test]
fn each_way_out_ends_the_wait_for_a_journal_that_cannot_be_stored() {
    let run = run(Stage::Applying);
    let after = |seconds: u64, wishes: &Wishes| {
        let status = RunStatus {
            phase: Phase::Finished.into(),
            phase_millis: seconds * 1000,
            result: Some(RunResult { needs_recovery: true, ..RunResult::default() }),
            ..RunStatus::default()
        };
        let contact = Contact::Reached { status: Box::new(status), lock: None, journal_is_stored: false };
        decide(&facts(wishes, &run, contact))
    };
    let assert_names_everything = |step: Step| {
        let Step::Collect(status, _) = step else { panic!("{step:?}") };
        assert_eq!(status.result.unwrap().uncertain[0].address, "*");
    };
    for way_out in [
        Wishes { cancelled_run: Some(run.name.clone()), ..wishes() },
        Wishes { skip_recovery: Some(run.name.clone()), ..wishes() },
        Wishes { deleting: true, abandoned: true, ..wishes() },
        Wishes { deleting: true, ..wishes() },
    ] {
        assert!(matches!(after(1, &way_out), Step::Wait(_)));
        assert_names_everything(after(20, &way_out));
    }
    let for_another_run = Wishes { cancelled_run: Some("app-0".into()), ..wishes() };
    assert!(matches!(after(20, &for_another_run), Step::Wait(_)));
    assert_names_everything(after(300, &wishes()));
}

#[test]
fn an_edit_stops_a_plan_and_only_deletion_stops_an_apply() {
    let (edited, deleting) = (Wishes { generation: 2, ..wishes() }, Wishes { deleting: true, ..wishes() });
    let (planning, applying) = (run(Stage::Started), run(Stage::Applying));
    assert!(matches!(
        decide(&facts(&wishes(), &planning, reached(Phase::AwaitingApply, None))),
        Step::PermitApply(_)
    ));
    assert!(matches!(
        decide(&facts(&edited, &planning, reached(Phase::AwaitingApply, None))),
        Step::Cancel { .. }
    ));
    assert_eq!(
        decide(&facts(&edited, &applying, reached(Phase::Applying, None))),
        Step::Wait(Wait::Working("Applying"))
    );
    assert!(matches!(
        decide(&facts(&deleting, &applying, reached(Phase::Applying, None))),
        Step::Cancel { .. }
    ));
}

#[test]
fn a_runner_is_told_once_of_a_shortened_grace_period() {
    let (wishes, run, left) = (wishes(), run(Stage::Applying), Some(Duration::from_secs(10)));
    let told = |stops_in| {
        let mut facts = facts(&wishes, &run, reached(Phase::Applying, stops_in));
        facts.pod.shortened_grace = left;
        matches!(decide(&facts), Step::Cancel { within, .. } if within == left)
    };
    assert_eq!([None, Some(600), Some(10)].map(told), [true, true, false]);
}

#[test]
fn a_start_that_keeps_failing_gives_its_slot_up_at_the_deadline() {
    let wishes = wishes();
    for (stage, state) in [
        (Stage::Launching, PodState::Absent),
        (Stage::Launching, PodState::Running),
        (Stage::Started, PodState::Running),
    ] {
        let run = run(stage);
        let step_at = |seconds| {
            let mut facts = facts(&wishes, &run, reached(Phase::Idle, None));
            (facts.pod.state, facts.now) = (state.clone(), at(seconds));
            decide(&facts)
        };
        assert!(matches!(step_at(299), Step::CreatePod | Step::Start));
        assert!(matches!(step_at(300), Step::End(_)));
    }
}

#[test]
fn each_phase_has_its_own_timeout() {
    let wishes = Wishes::of(&object(json!({"timeouts": {"init": "1m", "plan": "2m", "apply": "1h30m"}})));
    let run = run(Stage::Applying);
    for (phase, seconds, words) in [
        (Phase::Initializing, 60, "init, which is 1m"),
        (Phase::Recovering, 120, "plan"),
        (Phase::Applying, 5400, "apply, which is 1h 30m"),
    ] {
        let step_after = |phase_millis| {
            let status = Box::new(RunStatus { phase: phase.into(), phase_millis, ..RunStatus::default() });
            decide(&facts(&wishes, &run, Contact::Reached { status, lock: None, journal_is_stored: true }))
        };
        assert!(matches!(step_after(seconds * 1000), Step::Wait(Wait::Working(_))));
        assert!(
            matches!(step_after(seconds * 1000 + 1), Step::Halt(problem) if problem.message.contains(words))
        );
    }
}

#[test]
fn a_plan_is_parked_unless_it_is_approved_or_needs_no_approval() {
    let is_applied = |approval: &str, trigger, destroy| {
        let (wishes, run) =
            (Wishes::of(&object(json!({ "approvePlan": approval }))), Run { trigger, ..run(Stage::Started) });
        let plan = Some(PlanSummary { destroy, ..PlanSummary::default() });
        let status = Box::new(RunStatus { phase: Phase::AwaitingApply.into(), plan, ..RunStatus::default() });
        match decide(&facts(&wishes, &run, Contact::Reached { status, lock: None, journal_is_stored: true }))
        {
            Step::Park(_) => false,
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
    for purpose in [Purpose::Plan, Purpose::Report] {
        let run = Run { purpose, ..run(Stage::Started) };
        assert!(matches!(
            decide(&facts(&wishes(), &run, reached(Phase::AwaitingApply, None))),
            Step::Wait(_)
        ));
    }
}

fn any_contact() -> impl Strategy<Value = Contact> {
    let phases = vec![Phase::Idle, Phase::Planning, Phase::AwaitingApply, Phase::Applying, Phase::Finished];
    prop_oneof![
        (select(phases), proptest::option::of(0..600u64))
            .prop_map(|(phase, stops_in)| reached(phase, stops_in)),
        (0..999u64).prop_map(|seconds| Contact::Silent {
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
        state in select(vec![PodState::Absent, PodState::Starting, PodState::Stuck("x".into()), PodState::Running, PodState::Ended("x".into())]),
        contact in any_contact(),
        marked_for in proptest::option::of(0..90u64),
        (is_deleted, deleting, generation) in (any::<bool>(), any::<bool>(), 1..3i64),
    ) {
        let wishes = Wishes { deleting, generation, ..wishes() };
        let run = Run { takeover_mark: marked_for.map(|_| "mark".into()), ..run(stage.clone()) };
        let pod = PodFacts { state: state.clone(), is_deleted, shortened_grace: None, eviction: None, lost_node: None };
        let step = decide(&Facts { pod, marked_for: marked_for.map(Duration::from_secs), ..facts(&wishes, &run, contact.clone()) });

        let has_no_run = matches!(&contact, Contact::Reached { status, .. } if status.phase() == Phase::Idle);
        let cannot_act = matches!(state, PodState::Ended(_)) || marked_for > Some(40) || has_no_run;
        prop_assert!(!matches!(step, Step::End(_)) || cannot_act, "{step:?}");
        let is_wanted = !deleting && (generation == 1 || stage == Stage::Applying);
        prop_assert!(!matches!(step, Step::PermitApply(_)) || is_wanted, "{step:?}");
    }
}
