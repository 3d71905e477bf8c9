use belay_proto::{PlanSummary, RunStatus, StateIdentity};

use super::{after, observation, run_request};
use crate::model::{
    Backend, EarlierState, KnownState, Location, Record, RunKind, RunRequest, RunResult, Stage, State, Step,
    Version, Wait,
};
use crate::object::handover::StateTarget;
use crate::object::idle::choose;
use crate::object::preflight::{StateObservation, admit};
use crate::object::{continuity, state_migration};
use crate::spec::DesiredSpec;
use crate::testing::{at, desired, ended, known, location, run};

fn version(lineage: &str, serial: u64) -> Option<Version> {
    Some(known(lineage, serial).version)
}

fn applied() -> Record {
    Record { known_state: Some(known("a", 5)), ..after([ended(RunResult::Succeeded)]) }
}

fn staging() -> Location {
    Location { workspace: "staging".into(), ..location() }
}

fn admit_at(location: Location, record: &Record, desired: &DesiredSpec, version: Option<Version>) -> Step {
    let run_request = RunRequest {
        kind: desired.run_kind,
        ..run_request(choose(&observation(desired, &Record::default())))
    };
    admit(
        run_request,
        location,
        &StateObservation { version, ..StateObservation::default() },
        desired,
        record,
    )
}

fn stall(step: Step) -> String {
    let Step::Wait(Wait::Blocked(error)) = step else { panic!("{step:?}") };
    assert!(error.stalls());
    error.message
}

#[test]
fn an_edit_that_selects_another_state_stalls_until_the_state_is_migrated() {
    for found in [None, version("b", 9), version("a", 4), version("a", 6)] {
        let message = stall(admit_at(staging(), &applied(), &desired(), found));
        for part in ["tfstate-default-app", "tfstate-staging-app", "belay state migrate", "accept-state=a/5"]
        {
            assert!(message.contains(part), "{message}");
        }
    }
    run_request(admit_at(staging(), &applied(), &desired(), version("a", 5)));
    run_request(admit_at(location(), &applied(), &desired(), version("a", 5)));
}

#[test]
fn a_plan_on_the_other_state_does_not_make_it_the_right_one() {
    let planning = DesiredSpec { run_kind: RunKind::Plan, ..desired() };
    let mut record = applied();
    run_request(admit_at(staging(), &record, &planning, version("b", 1)));
    record.note_state(KnownState { identity: staging().identity(), ..known("b", 1) });
    stall(admit_at(staging(), &record, &desired(), version("b", 1)));
}

#[test]
fn an_object_may_leave_an_empty_state() {
    let empty = Record { known_state: Some(KnownState { is_empty: true, ..known("a", 5) }), ..applied() };
    run_request(admit_at(staging(), &empty, &desired(), None));
}

#[test]
fn an_object_may_leave_a_state_that_another_object_owns() {
    run_request(admit_at(
        staging(),
        &Record { other_owner: Some("team/other".into()), ..applied() },
        &desired(),
        None,
    ));
}

#[test]
fn an_object_may_leave_a_state_that_the_user_gives_up() {
    let mut record = applied();
    let accepting = DesiredSpec { accept_state: Some("a/5".into()), ..desired() };
    assert_eq!(admit_at(staging(), &record, &accepting, None), Step::AcceptState);
    continuity::accept(&mut record, Some("a/5"), Some(&staging().identity()));
    run_request(admit_at(staging(), &record, &desired(), None));
    assert_eq!(record.last_applied_inputs, None, "a deletion would destroy what was left behind");
}

#[test]
fn a_run_on_an_own_backend_must_find_the_state_that_was_applied_and_says_where_that_is() {
    let mut on_s3 = run(Stage::Started);
    on_s3.inputs.location = None;
    on_s3.inputs.state_identity = "checksum".into();
    let mut record = applied();
    assert_eq!(continuity::expected_by(&record, &on_s3).map(|it| it.version().clone()), version("a", 5));

    // Only the module's backend block has changed, so the spec has the same state identity.
    let backend = Some(Backend { id: "1".into(), description: "s3 (key=old)".into(), secret: None });
    record.known_state = Some(KnownState { identity: "checksum".into(), backend, ..known("a", 5) });
    let status = RunStatus {
        state_identity: Some(StateIdentity { id: "2".into(), description: "s3 (key=new)".into() }),
        ..RunStatus::default()
    };
    let message = continuity::check_run(&record, &on_s3, &status).unwrap_err().message;
    assert!(message.contains("in the backend s3 (key=old), but it now leads to the backend s3 (key=new)"));

    let is_right_state = |serial, state_is_empty, has_changes| {
        let status = RunStatus {
            state_version: version("a", serial).map(Into::into),
            state_is_empty,
            plan: Some(PlanSummary { has_changes, ..PlanSummary::default() }),
            result: Some(belay_proto::RunResult::default()),
            ..status.clone()
        };
        continuity::check_run(&record, &on_s3, &status).is_ok()
    };
    assert!(is_right_state(5, false, true) && is_right_state(6, false, false));
    assert!(
        !is_right_state(6, false, true) && !is_right_state(5, true, true) && !is_right_state(6, true, false)
    );
}

#[test]
fn a_recreated_object_is_offered_the_earlier_state() {
    let earlier = EarlierState {
        location: location(),
        version: known("a", 5).version,
        id: "0123456789ab".into(),
        at: at(0),
        consent: Some("Ask first.".into()),
    };
    let mut record = Record { earlier_state: Some(earlier), ..Record::default() };
    for found in [None, version("b", 9), version("a", 4)] {
        let message = stall(admit_at(location(), &record, &desired(), found));
        assert!(message.contains("0123456789ab") && message.contains("Ask first."), "{message}");
    }
    run_request(admit_at(location(), &record, &desired(), version("a", 5)));
    assert_eq!(record.locations().count(), 1, "the history must not expire while it is on offer");

    let accepting = DesiredSpec { accept_state: Some("a/5".into()), ..desired() };
    assert_eq!(admit_at(location(), &record, &accepting, None), Step::AcceptState);
    continuity::accept(&mut record, Some("a/5"), None);
    assert_eq!((&record.earlier_state, record.dismissed_lineage.as_deref()), (&None, Some("a")));
}

#[test]
fn a_migration_overwrites_no_other_state_with_resources() {
    let needs_copy = |lineage: &str, serial: u64, resources: &str| {
        let text = format!(r#"{{"lineage": "{lineage}", "serial": {serial}, "resources": [{resources}]}}"#);
        continuity::needs_copy(Some(&State::parse(text.into()).unwrap().summary()), &known("a", 5).version)
            .ok()
    };
    assert_eq!(continuity::needs_copy(None, &known("a", 5).version), Ok(true));
    assert_eq!([needs_copy("b", 1, ""), needs_copy("a", 4, "{}")], [Some(true); 2]);
    assert_eq!([needs_copy("a", 5, "{}"), needs_copy("a", 6, "")], [Some(false), Some(true)]);
    assert_eq!([needs_copy("b", 1, "{}"), needs_copy("a", 6, "{}")], [None; 2]);
}

#[test]
fn a_migration_needs_a_new_location() {
    assert!(continuity::check_migration(&applied(), &location().identity()).is_err());
    assert_eq!(continuity::check_migration(&applied(), &staging().identity()), Ok(()));
}

#[test]
fn a_state_that_was_decrypted_is_not_migrated_to_managed_state() {
    assert!(state_migration::check_target(true, &StateTarget::Managed(None)).is_err());
    assert!(state_migration::check_target(true, &StateTarget::OwnBackend).is_ok());
    assert!(state_migration::check_target(false, &StateTarget::Managed(None)).is_ok());
}
