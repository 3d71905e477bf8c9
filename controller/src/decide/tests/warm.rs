use std::time::Duration;

use belay_api::{Reason, Trigger};
use belay_proto::Phase;
use serde_json::json;

use super::during::{facts, reached};
use crate::decide::during_run::{Contact, PodState, WHILE_HELD_UP, decide, stands_for};
use crate::decide::warm::{after, expiry, reason_to_dismiss, suits};
use crate::decide::{Choice, Intent, Step, Wishes, transition};
use crate::problem::Problem;
use crate::store::record::{Placement, Purpose, Record, Run, Stage, Verdict, WarmRunner};
use crate::testing::{at, blob, ended, object, run, wishes};

const HOUR: Duration = Duration::from_hours(1);

fn keeping() -> Wishes {
    Wishes { keeps_runner: true, ..wishes() }
}

fn succeeded() -> Run {
    Run { recipe: Some("recipe".into()), ..ended(Verdict::Succeeded) }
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
    let intent = |purpose, trigger, placement| Intent {
        purpose,
        trigger,
        placement,
        inputs: Choice::Live,
        location: None,
        saw: Default::default(),
        is_dispensable: false,
    };
    let check = intent(Purpose::Apply, Trigger::DriftCheck, Placement::Live);
    assert!(suits(&check, &keeping()) && !suits(&check, &wishes()));
    for other in [
        intent(Purpose::Recover, Trigger::Recovery, Placement::Live),
        intent(Purpose::Hold, Trigger::BreakGlass, Placement::Live),
        intent(Purpose::Destroy, Trigger::Deletion, Placement::Live),
        intent(Purpose::Plan, Trigger::Command, Placement::Live),
        intent(Purpose::Apply, Trigger::DriftCheck, Placement::Copy),
    ] {
        assert!(!suits(&other, &keeping()), "{other:?}");
    }
}

#[test]
fn a_runner_stays_only_after_a_success_and_keeps_its_name_certificate_and_age() {
    assert_eq!(after(&second(succeeded()), &keeping()), Some(WarmRunner { turn: 2, ..warm() }));
    let failure = ended(Verdict::Failed(Problem::new(Reason::RunnerLost, "")));
    for (run, wishes) in [
        (Run { stage: failure.stage, ..succeeded() }, keeping()),
        (Run { recipe: None, ..succeeded() }, keeping()),
        (succeeded(), wishes()),
        (succeeded(), Wishes { deleting: true, ..keeping() }),
    ] {
        assert_eq!(after(&run, &wishes), None);
    }
}

#[test]
fn a_runner_goes_when_its_pod_would_differ_or_its_time_is_up() {
    let goes =
        |wishes: Wishes, recipe, seconds| reason_to_dismiss(&warm(), &wishes, recipe, HOUR, at(seconds));
    assert_eq!(goes(keeping(), "recipe", 3599), None);
    assert!(goes(keeping(), "recipe", 3600).is_some() && goes(keeping(), "other", 0).is_some());
    assert!(goes(wishes(), "recipe", 0).is_some());
    let always_busy = WarmRunner { idle_since: at(86_000), ..warm() };
    assert_eq!([HOUR, Duration::MAX].map(|timeout| expiry(&always_busy, timeout)), [at(86_400); 2]);
}

#[test]
fn a_runner_that_was_lost_while_it_idled_fails_no_run() {
    let (wishes, run) = (keeping(), second(run(Stage::Launching)));
    let silent = |seconds| Contact::Silent { lasting: Duration::from_secs(seconds), error: String::new() };
    let step = |state, is_deleted, contact| {
        let mut facts = facts(&wishes, &run, contact);
        (facts.pod.state, facts.pod.is_deleted, facts.now) = (state, is_deleted, at(10));
        decide(&facts)
    };
    assert_eq!(step(PodState::Running, false, reached(Phase::Idle, None)), Step::Start);
    assert!(matches!(step(PodState::Running, false, silent(0)), Step::Wait(_)));
    assert_eq!(step(PodState::Running, false, silent(8)), Step::ForgoWarmRunner);
    assert_eq!(step(PodState::Running, true, reached(Phase::Idle, None)), Step::ForgoWarmRunner);
    assert_eq!(step(PodState::Absent, false, silent(0)), Step::ForgoWarmRunner);
}

#[test]
fn the_lock_of_a_dead_run_is_known_by_its_pod() {
    let mut dead = second(Run { plan: Some(blob()), ..succeeded() });
    let Stage::Ended(outcome) = &mut dead.stage else { unreachable!() };
    outcome.needs_recovery = true;
    let mut record = Record { current: Some(dead), ..Record::default() };
    transition::retire(&mut record);
    assert_eq!(record.wreck.unwrap().dead_hosts, ["app-1"]);
}

#[test]
fn a_healthy_run_is_not_looked_at_before_its_timeout() {
    let (wishes, run) = (Wishes::of(&object(json!({"timeouts": {"plan": "1h"}}))), run(Stage::Started));
    let time = |contact| stands_for(&facts(&wishes, &run, contact));
    assert_eq!(time(reached(Phase::Planning, None)), HOUR);
    assert_eq!(time(reached(Phase::Planning, Some(30))), WHILE_HELD_UP);
    assert_eq!(time(Contact::Silent { lasting: Duration::ZERO, error: String::new() }), WHILE_HELD_UP);
}
