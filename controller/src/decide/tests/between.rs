use belay_api::{Reason, TerraformStatus, Trigger};

use crate::decide::admission::{StateFacts, admit};
use crate::decide::between_runs::{Facts, Live, choose};
use crate::decide::{Intent, Step, Wait, Wishes, status, transition};
use crate::problem::Problem;
use crate::state::{Holder, Version};
use crate::store::record::{KnownState, Purpose, Record, Run, Stage, Verdict};
use crate::testing::{at, ended, location, run, wishes};

fn live() -> Live {
    Live { fingerprint: "inputs".into(), state_identity: location().identity(), location: Some(location()) }
}

fn failed(reason: Reason) -> Verdict {
    Verdict::Failed(Problem::new(reason, "why"))
}

fn after(runs: impl IntoIterator<Item = Run>) -> Record {
    let mut record = Record::default();
    for run in runs {
        record.current = Some(run);
        transition::retire(&mut record);
    }
    record
}

fn lost(mut run: Run) -> Run {
    run.stage = Stage::Ended(transition::outcome_without_result(&run, failed(Reason::RunnerLost), at(0)));
    run
}

fn step(wishes: &Wishes, record: &Record, live: Result<Live, Problem>, seconds: i64) -> Step {
    choose(&Facts { wishes, record, live, namespace_is_terminating: false, now: at(seconds) })
}

fn intent(step: Step) -> Intent {
    let Step::Begin(intent) = step else { panic!("{step:?} begins nothing") };
    intent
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
            (intent.purpose, intent.stored_inputs.unwrap().fingerprint),
            (Purpose::Recover, "inputs".to_owned())
        );
    }
    assert_eq!(
        step(&Wishes { skip_recovery: Some("app-1".into()), ..wishes() }, &record, broken(), 0),
        Step::SkipRecovery
    );
}

#[test]
fn a_destroy_never_follows_an_edit_to_another_state() {
    let deleting = Wishes { deleting: true, destroy_on_deletion: true, ..wishes() };
    assert_eq!(
        step(&deleting, &after([ended(failed(Reason::TFExecInitFailed))]), Ok(live()), 0),
        Step::LetGo
    );

    let record = after([ended(Verdict::Succeeded)]);
    assert_eq!(intent(step(&deleting, &record, Ok(live()), 0)).stored_inputs, None);
    let elsewhere = Live { state_identity: "team/tfstate-prod-app".into(), location: None, ..live() };
    let intent = intent(step(&deleting, &record, Ok(elsewhere), 0));
    assert_eq!((intent.stored_inputs.is_some(), intent.location), (true, Some(location())));

    let destroyed =
        after([ended(Verdict::Succeeded), Run { purpose: Purpose::Destroy, ..ended(Verdict::Succeeded) }]);
    assert_eq!(step(&deleting, &destroyed, Ok(live()), 0), Step::LetGo);
}

#[test]
fn only_a_descendant_of_the_state_on_record_is_admitted() {
    let version = |lineage: &str, serial| Some(Version { lineage: lineage.into(), serial });
    let record = Record {
        known_state: version("a", 5).map(|version| KnownState { location: location(), version }),
        ..Record::default()
    };
    let admitted = |version, lock, purpose| {
        let intent =
            Intent { purpose, trigger: Trigger::Requested, stored_inputs: None, location: Some(location()) };
        admit(
            intent,
            location(),
            &StateFacts { version, lock, has_resources: true, moved_since_wreck: false },
            &wishes(),
            &record,
        )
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
