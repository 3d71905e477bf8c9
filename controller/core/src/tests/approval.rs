use belay_api::{Changes, Reason, TerraformStatus, Trigger};
use serde_json::json;

use super::{after, failed, observation, run_request};
use crate::model::{InputKind, InputsSource, Record, Run, RunKind, RunResult, SavedPlan, Stage, Step, Wait};
use crate::object::approval::plan_id;
use crate::object::idle::{IdleObservation, InputsSummary, choose};
use crate::object::transition;
use crate::spec::{Approval, DesiredSpec};
use crate::status;
use crate::testing::{at, blob, desired, ended, known, live, object};

const OLD_ID: &str = "plan-main-0123456789";

fn with_approval(text: &str) -> DesiredSpec {
    DesiredSpec { approval: Approval::parse(text), ..desired() }
}

/// A record with a pending plan that was made while `approvePlan` had the value `approval`.
pub(super) fn waiting(approval: &str, trigger: Trigger) -> Record {
    let mut run = Run {
        trigger,
        changes: Some(Changes { add: 1, destroy: 1, ..Changes::default() }),
        saved_plan: Some(SavedPlan {
            plan: blob(),
            folders: Vec::new(),
            state_version: None,
            approval: approval.into(),
        }),
        observed: observation(&desired(), &Record::default()).observed_inputs(),
        ..ended(RunResult::Succeeded)
    };
    run.inputs.revision = "main@sha1:0123456789abcdef".into();
    let Stage::Ended(outcome) = &mut run.stage else { unreachable!() };
    outcome.left_changes = true;
    after([run])
}

fn id() -> String {
    plan_id(&ended(RunResult::Succeeded))
}

fn is_approved(desired: &DesiredSpec, record: &Record) -> bool {
    match choose(&observation(desired, record)) {
        Step::Wait(Wait::Approval) => false,
        step => matches!(run_request(step).inputs, InputsSource::Stored(_)),
    }
}

#[test]
fn a_pending_plan_is_not_used_for_a_destroy() {
    assert_eq!(waiting("", Trigger::Created).last_applied_inputs, None);
}

#[test]
fn only_its_own_id_approves_a_pending_plan() {
    let record = waiting("", Trigger::Created);
    assert!(is_approved(&with_approval(&format!(" {} ", id().to_uppercase())), &record));
    for text in ["", "plan-", "plan-000000000000", "non-destructive", "yes"] {
        assert!(!is_approved(&with_approval(text), &record), "{text}");
    }
}

#[test]
fn a_commit_id_approves_only_if_it_was_set_after_the_plan() {
    assert!(is_approved(&with_approval(OLD_ID), &waiting("", Trigger::Created)));
    assert!(!is_approved(&with_approval(OLD_ID), &waiting(OLD_ID, Trigger::Created)));
}

#[test]
fn a_commit_id_that_tofu_controller_has_used_never_approves_again() {
    let mut record = waiting("", Trigger::Created);
    let used_by_tofu_controller =
        DesiredSpec { last_applied_plan: Some(OLD_ID.into()), ..with_approval("plan-main-01234567") };
    assert!(!is_approved(&used_by_tofu_controller, &record));

    transition::mark_plan_applied(&mut record, id(), &used_by_tofu_controller);
    let later = Record { status_history: record.status_history, ..waiting("", Trigger::Created) };
    assert!(record.pending.is_none() && !is_approved(&with_approval(OLD_ID), &later));
}

#[test]
fn a_pending_plan_is_dropped_when_anything_but_the_code_changes() {
    let record = waiting("", Trigger::Created);
    let approved = with_approval(&id());
    let step = |desired: &DesiredSpec, live| {
        choose(&IdleObservation { live: Ok(live), ..observation(desired, &record) })
    };
    let checksums = [(InputKind::Variables, "another".into())].into();
    assert_eq!(
        step(&approved, InputsSummary { checksums, ..live() }),
        Step::DropPlan("of a change to the variables".into())
    );
    assert_eq!(
        step(&approved, InputsSummary { fingerprint: "another commit".into(), ..live() }),
        Step::CompareCode
    );
    for desired in [
        with_approval("auto"),
        with_approval("replan-main-1"),
        DesiredSpec { requested_at: Some("now".into()), ..with_approval("") },
    ] {
        assert!(matches!(step(&desired, live()), Step::DropPlan(_)));
    }
}

#[test]
fn a_dropped_plan_is_made_again_from_the_live_inputs() {
    let dropped = Record { pending: None, ..waiting("", Trigger::Created) };
    assert_eq!(run_request(choose(&observation(&with_approval(""), &dropped))).inputs, InputsSource::Live);
}

#[test]
fn an_attempt_that_fails_before_the_apply_is_repeated_with_the_same_plan() {
    let mut record = waiting("", Trigger::Created);
    let desired = with_approval(&id());
    record.current = Some(Run { id: "attempt".into(), ..ended(failed(Reason::TFExecInitFailed)) });
    transition::complete_run(&mut record);
    assert_eq!(choose(&observation(&desired, &record)), Step::Wait(Wait::IdleUntil(at(15))));
    assert_eq!(
        run_request(choose(&IdleObservation { now: at(15), ..observation(&desired, &record) })).trigger,
        Trigger::Approval
    );
}

#[test]
fn drift_gives_a_plan_to_approve() {
    let record = waiting("", Trigger::DriftCheck);
    let status =
        status::derive(&TerraformStatus::default(), &with_approval(""), &record, &Wait::Approval, at(0));
    assert_eq!(
        serde_json::json!(status.plan),
        serde_json::json!({"pending": id(), "changes": "+1 ~0 -1", "isDriftDetectionPlan": true})
    );
    assert!(status.last_drift_detected_at.is_some() && status.conditions[0].status == "Unknown");
}

#[test]
fn a_request_replaces_an_approved_plan_only_once_that_has_failed() {
    let mut record = waiting("", Trigger::Created);
    let desired = DesiredSpec { requested_at: Some("now".into()), ..with_approval(&id()) };
    assert!(is_approved(&desired, &record));
    record.last = Some(Run { id: "attempt".into(), ..ended(failed(Reason::TFExecInitFailed)) });
    assert_eq!(choose(&observation(&desired, &record)), Step::DropPlan("a new plan was requested".into()));
}

#[test]
fn the_inputs_of_the_first_plan_for_an_existing_state_are_kept_for_a_destroy() {
    let run = waiting("", Trigger::Created).last.unwrap();
    let known_state = Some(known("theirs", 1));
    let mut record = Record { current: Some(run), known_state, ..Record::default() };
    transition::complete_run(&mut record);
    assert!(record.last_applied_inputs.is_some());
}

#[test]
fn disable_wins_over_force() {
    let desired = DesiredSpec::of(&object(json!({"force": true, "approvePlan": "disable"})));
    assert_eq!(run_request(choose(&observation(&desired, &Record::default()))).kind, RunKind::DriftOnly);
    assert!(!desired.approval.is_implied(false));
}

#[test]
fn another_spelling_of_a_keyword_is_refused_with_the_right_one() {
    let spellings = [
        ("Auto", "auto"),
        ("auto\n", "auto"),
        ("Disable", "disable"),
        ("disabled", "disable"),
        ("nonDestructive", "non-destructive"),
    ];
    for (text, right) in spellings {
        for force in [false, true] {
            let desired = DesiredSpec::of(&object(json!({"force": force, "approvePlan": text})));
            let step = choose(&observation(&desired, &Record::default()));
            let Step::Wait(Wait::Blocked(error)) = step else { panic!("{text:?}: {step:?}") };
            assert!(error.stalls() && error.message.contains(&format!("Write {right:?}")), "{error}");
        }
    }
}

#[test]
fn a_plan_without_a_report_counts_as_destructive_until_a_check_has_read_it() {
    let mut record = waiting("", Trigger::Created);
    let harmless = Some(Changes { add: 1, ..Changes::default() });
    record.pending.as_mut().unwrap().run.changes = harmless;
    assert!(!is_approved(&with_approval("non-destructive"), &record));

    let report = crate::model::PlanReport {
        is_destructive: false,
        is_targeted: false,
        fingerprint: None,
        warnings: Vec::new(),
    };
    record.current = Some(Run {
        id: "check".into(),
        kind: RunKind::Plan,
        trigger: Trigger::PlanCheck,
        changes: harmless,
        report: Some(report),
        ..ended(RunResult::Succeeded)
    });
    transition::complete_run(&mut record);
    assert!(is_approved(&with_approval(&id()), &record));
    assert!(is_approved(&with_approval("non-destructive"), &record));
}
