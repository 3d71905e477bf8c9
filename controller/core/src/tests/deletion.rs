use belay_api::Reason;

use super::{after, failed, observation, run_request};
use crate::model::{
    Backend, ConditionError, InputsSource, KnownState, PendingRecovery, PodSnapshot, PodSource, Record, Run,
    RunKind, RunResult, Step, Wait,
};
use crate::object::deletion;
use crate::object::idle::{IdleObservation, InputsSummary, choose};
use crate::spec::DesiredSpec;
use crate::testing::{at, blob, desired, ended, known, live, location};

fn deleting() -> DesiredSpec {
    DesiredSpec { deleting: true, destroy_on_deletion: true, ..desired() }
}

fn applied(cloud_identity: Option<&str>) -> Run {
    let mut run = ended(RunResult::Succeeded);
    run.inputs.references = ["Secret/optional".to_owned()].into();
    let service_account = Some("tf-runner".into());
    let cloud_identity = cloud_identity.map(str::to_owned);
    run.inputs.pod = Some(PodSnapshot {
        blob: blob(),
        credentials: String::new(),
        service_account,
        cloud_identity,
        account_clouds: Default::default(),
    });
    run
}

/// Whether the destroy uses the live code and variables, and its pod source.
fn destroy(
    record: &Record,
    change: impl FnOnce(&mut IdleObservation<'_>),
) -> Result<(bool, PodSource), Reason> {
    let desired = deleting();
    let mut observation = IdleObservation { now: at(9999), ..observation(&desired, record) };
    change(&mut observation);
    match choose(&observation) {
        Step::Wait(Wait::Blocked(error)) => Err(error.reason),
        step => Ok(run_request(step))
            .map(|run_request| (run_request.inputs == InputsSource::Live, run_request.pod_source)),
    }
}

fn lose_the_source(observation: &mut IdleObservation<'_>) {
    observation.live = Err(ConditionError::new(Reason::ArtifactFailed, "gone"));
}

#[test]
fn a_destroy_is_all_live_or_all_from_the_copy() {
    let record = after([applied(None)]);
    let copy = Ok((false, PodSource::Copy));
    assert_eq!(destroy(&record, |_| {}), Ok((true, PodSource::Live)));
    assert_eq!(destroy(&record, lose_the_source), copy);
    assert_eq!(
        destroy(&record, |observation| observation.pod_references.missing = ["Secret/env".into()].into()),
        copy
    );
    for (name, expected) in [("Secret/optional", copy), ("Secret/never-there", Ok((true, PodSource::Live)))] {
        let missing = || [name.to_owned()].into();
        assert_eq!(
            destroy(&record, |observation| observation.pod_references.missing_optional = missing()),
            expected
        );
        assert_eq!(
            destroy(&record, |observation| observation.live =
                Ok(InputsSummary { missing_optional: missing(), ..live() })),
            expected
        );
    }
}

#[test]
fn after_a_failure_the_last_applied_code_is_tried_with_the_live_credentials() {
    let attempt = || Run {
        kind: RunKind::Destroy,
        pod_source: PodSource::Copy,
        ..ended(failed(Reason::TFExecPlanFailed))
    };
    assert_eq!(destroy(&after([applied(None), attempt()]), lose_the_source), Ok((false, PodSource::Live)));
    assert_eq!(
        destroy(&after([applied(None), attempt(), attempt()]), lose_the_source),
        Ok((false, PodSource::Copy))
    );
}

#[test]
fn the_last_applied_code_never_gets_the_credentials_of_an_edit_that_never_ran() {
    let record =
        after([applied(None), Run { kind: RunKind::Destroy, ..ended(failed(Reason::TFExecPlanFailed)) }]);
    let edits: [fn(&mut IdleObservation<'_>); 3] = [
        |observation| observation.pod_references.credentials = "another envFrom".into(),
        |observation| {
            observation.pod_references.found = [("ServiceAccount/prod".into(), String::new())].into()
        },
        |observation| observation.live = Ok(InputsSummary { state_identity: "prod".into(), ..live() }),
    ];
    for edit in edits {
        let edited = |observation: &mut IdleObservation<'_>| {
            lose_the_source(observation);
            edit(observation);
        };
        assert_eq!(destroy(&record, edited), Ok((false, PodSource::Copy)));
    }
}

#[test]
fn the_state_that_was_applied_stays_on_record_while_runs_on_another_fail() {
    let mut record = after([applied(None)]);
    let applied_to = location().identity();
    for identity in [&applied_to, "second", "third"] {
        record.note_state(KnownState { identity: identity.into(), ..known(identity, 1) });
    }
    assert_eq!(
        [&applied_to, "second", "third"].map(|it| record.known_version(it).is_some()),
        [true, false, true]
    );
}

#[test]
fn a_destroy_never_runs_without_a_cloud_identity_that_the_pod_had() {
    let record = after([applied(Some("a role"))]);
    let lose_account = |observation: &mut IdleObservation<'_>| {
        observation.pod_references.missing = ["ServiceAccount/tf-runner".into()].into()
    };
    let terminate =
        |observation: &mut IdleObservation<'_>| observation.pod_references.namespace_is_terminating = true;
    assert_eq!([destroy(&record, lose_account), destroy(&record, terminate)], [Err(Reason::IdentityLost); 2]);
    assert_eq!(destroy(&after([applied(None)]), lose_account), Ok((false, PodSource::Copy)));
    assert_eq!(destroy(&after([applied(None)]), terminate), Ok((false, PodSource::Rescue)));
    assert_eq!(destroy(&after([ended(RunResult::Succeeded)]), terminate), Err(Reason::RescueImpossible));
}

#[test]
fn a_drift_check_never_runs_without_a_default_service_account_that_was_a_cloud_identity() {
    let record = after([applied(Some("a role"))]);
    let desired = desired();
    let mut drift_check = IdleObservation { now: at(600), ..observation(&desired, &record) };
    drift_check.pod_references.missing_optional = ["ServiceAccount/tf-runner".into()].into();
    assert!(
        matches!(choose(&drift_check), Step::Wait(Wait::Blocked(it)) if it.reason == Reason::IdentityLost)
    );
}

#[test]
fn a_destroy_never_follows_an_edit_to_another_state() {
    let desired = deleting();
    let record = after([applied(None)]);
    let elsewhere =
        InputsSummary { state_identity: "team/tfstate-prod-app".into(), location: None, ..live() };
    let run_request =
        run_request(choose(&IdleObservation { live: Ok(elsewhere), ..observation(&desired, &record) }));
    assert_eq!(
        (matches!(run_request.inputs, InputsSource::Stored(_)), run_request.location),
        (true, Some(location()))
    );
}

#[test]
fn a_destroy_that_found_another_state_is_retried_with_the_last_applied_inputs() {
    let mut mismatched = Run { kind: RunKind::Destroy, ..ended(failed(Reason::StateMismatch)) };
    mismatched.inputs.fingerprint = "another path".into();
    assert!(!destroy(&after([applied(None), mismatched]), |_| {}).unwrap().0);
}

#[test]
fn an_object_is_deleted_at_once_unless_it_owns_something_to_destroy() {
    let is_removed = |desired: DesiredSpec, record: Record, state_is_empty| {
        let desired = DesiredSpec { suspended: true, ..desired };
        let step = choose(&IdleObservation { state_is_empty, ..observation(&desired, &record) });
        (step == Step::RemoveFinalizer)
            .then(|| deletion::skipped_destroy_warning(&desired, &record, None).is_some())
    };
    let record = || after([applied(None)]);
    assert_eq!(is_removed(deleting(), record(), false), None);
    assert_eq!(is_removed(deleting(), record(), true), Some(false));
    assert_eq!(is_removed(deleting(), after([ended(failed(Reason::TFExecInitFailed))]), false), Some(false));
    assert_eq!(
        is_removed(
            deleting(),
            after([applied(None), Run { kind: RunKind::Destroy, ..applied(None) }]),
            false
        ),
        Some(false)
    );
    assert_eq!(
        is_removed(DesiredSpec { run_kind: RunKind::Plan, ..deleting() }, record(), false),
        Some(true)
    );
    assert_eq!(is_removed(DesiredSpec { abandoned: true, ..deleting() }, record(), false), Some(true));
    assert_eq!(
        is_removed(deleting(), Record { other_owner: Some("team/other".into()), ..record() }, false),
        Some(true)
    );
}

#[test]
fn a_rescue_never_runs_without_a_volume_that_the_run_needs() {
    let terminate_with = |volumes: &'static [&str]| {
        move |observation: &mut IdleObservation<'_>| {
            observation.pod_references.namespace_is_terminating = true;
            let volumes = volumes.iter().map(ToString::to_string).collect();
            observation.pod_references.external_volumes = [(blob().sha256, volumes)].into();
        }
    };
    let record = after([applied(None)]);
    assert_eq!(destroy(&record, terminate_with(&[])), Ok((false, PodSource::Rescue)));
    assert_eq!(destroy(&record, terminate_with(&["data"])), Err(Reason::RescueImpossible));

    let recover = |description: &str| {
        let mut crashed_run = Run { plan: Some(blob()), ..applied(None) };
        crashed_run.inputs.location = None;
        crashed_run.backend =
            Some(Backend { id: String::new(), description: description.into(), secret: None });
        let recovery =
            PendingRecovery { crashed_run, crashed_hosts: Vec::new(), last_attempt: None, attempts: 0 };
        destroy(&Record { pending_recovery: Some(recovery), ..Record::default() }, terminate_with(&["data"]))
    };
    assert_eq!(recover("s3 (bucket=states)"), Ok((false, PodSource::Rescue)));
    assert_eq!(recover("local (path=/data/state)"), Err(Reason::RescueImpossible));
}

#[test]
fn a_destroy_uses_the_applied_inputs_if_the_upgrade_has_changed_the_live_ones() {
    let release_check = Some(crate::model::ReleaseCheck::InputsAndProviders);
    let record = Record { release_check, ..after([applied(None)]) };
    let differing =
        InputsSummary { fingerprint: "new".into(), release_differences: vec!["A key.".into()], ..live() };
    assert_eq!(
        destroy(&record, |observation| observation.live = Ok(differing.clone())),
        Ok((false, PodSource::Copy))
    );
}
