use belay_api::Reason;

use super::{after, facts, failed, intent};
use crate::decide::between_runs::{Facts, Live, choose};
use crate::decide::{Choice, Step, Wait, Wishes, deletion};
use crate::problem::Problem;
use crate::store::record::{Backend, KeptPod, KnownState, Placement, Purpose, Record, Run, Verdict, Wreck};
use crate::testing::{at, blob, ended, known, live, location, wishes};

fn deleting() -> Wishes {
    Wishes { deleting: true, destroy_on_deletion: true, ..wishes() }
}

fn applied(cloud_identity: Option<&str>) -> Run {
    let mut run = ended(Verdict::Succeeded);
    run.inputs.references = ["Secret/optional".to_owned()].into();
    let (service_account, cloud_identity) = (Some("tf-runner".into()), cloud_identity.map(str::to_owned));
    run.inputs.pod =
        Some(KeptPod { blob: blob(), credentials: String::new(), service_account, cloud_identity });
    run
}

/// Whether the code and variables are the live ones, and the pod's placement.
fn destroy(record: &Record, change: impl FnOnce(&mut Facts<'_>)) -> Result<(bool, Placement), Reason> {
    let wishes = deleting();
    let mut facts = Facts { now: at(9999), ..facts(&wishes, record) };
    change(&mut facts);
    match choose(&facts) {
        Step::Wait(Wait::Blocked(problem)) => Err(problem.reason),
        step => Ok(intent(step)).map(|intent| (intent.inputs == Choice::Live, intent.placement)),
    }
}

fn lose_the_source(facts: &mut Facts<'_>) {
    facts.live = Err(Problem::new(Reason::ArtifactFailed, "gone"));
}

#[test]
fn a_destroy_is_all_live_or_all_from_the_copy() {
    let (record, copy) = (after([applied(None)]), Ok((false, Placement::Copy)));
    assert_eq!(destroy(&record, |_| {}), Ok((true, Placement::Live)));
    assert_eq!(destroy(&record, lose_the_source), copy);
    assert_eq!(destroy(&record, |facts| facts.surroundings.missing = ["Secret/env".into()].into()), copy);
    for (name, expected) in [("Secret/optional", copy), ("Secret/never-there", Ok((true, Placement::Live)))] {
        let missing = || [name.to_owned()].into();
        assert_eq!(destroy(&record, |facts| facts.surroundings.missing_optional = missing()), expected);
        assert_eq!(
            destroy(&record, |facts| facts.live = Ok(Live { missing_optional: missing(), ..live() })),
            expected
        );
    }
}

#[test]
fn after_a_failure_the_kept_code_is_tried_with_the_live_credentials() {
    let attempt = || Run {
        purpose: Purpose::Destroy,
        placement: Placement::Copy,
        ..ended(failed(Reason::TFExecPlanFailed))
    };
    assert_eq!(destroy(&after([applied(None), attempt()]), lose_the_source), Ok((false, Placement::Live)));
    assert_eq!(
        destroy(&after([applied(None), attempt(), attempt()]), lose_the_source),
        Ok((false, Placement::Copy))
    );
}

#[test]
fn an_edit_that_never_ran_lends_no_credentials_to_the_kept_code() {
    let record =
        after([applied(None), Run { purpose: Purpose::Destroy, ..ended(failed(Reason::TFExecPlanFailed)) }]);
    let edits: [fn(&mut Facts<'_>); 3] = [
        |facts| facts.surroundings.credentials = "another envFrom".into(),
        |facts| facts.surroundings.found = [("ServiceAccount/prod".into(), String::new())].into(),
        |facts| facts.live = Ok(Live { state_identity: "prod".into(), ..live() }),
    ];
    for edit in edits {
        let edited = |facts: &mut Facts<'_>| {
            lose_the_source(facts);
            edit(facts);
        };
        assert_eq!(destroy(&record, edited), Ok((false, Placement::Copy)));
    }
}

#[test]
fn the_state_that_was_applied_stays_on_record_while_runs_on_another_fail() {
    let (mut record, applied_to) = (after([applied(None)]), location().identity());
    for identity in [&applied_to, "second", "third"] {
        record.note_state(KnownState { identity: identity.into(), ..known(identity, 1) });
    }
    assert_eq!(
        [&applied_to, "second", "third"].map(|it| record.known_version(it).is_some()),
        [true, false, true]
    );
}

#[test]
fn a_record_without_a_copy_of_the_pod_gets_one_run_to_make_it() {
    let wishes = Wishes { destroy_on_deletion: true, ..wishes() };
    let is_due = |last| matches!(choose(&facts(&wishes, &after([last]))), Step::Begin(_));
    assert_eq!([ended(Verdict::Succeeded), applied(None)].map(is_due), [true, false]);
}

#[test]
fn a_cloud_identity_is_never_done_without() {
    let record = after([applied(Some("a role"))]);
    let lose_it =
        |facts: &mut Facts<'_>| facts.surroundings.missing = ["ServiceAccount/tf-runner".into()].into();
    let terminate = |facts: &mut Facts<'_>| facts.surroundings.namespace_is_terminating = true;
    assert_eq!([destroy(&record, lose_it), destroy(&record, terminate)], [Err(Reason::IdentityLost); 2]);
    assert_eq!(destroy(&after([applied(None)]), lose_it), Ok((false, Placement::Copy)));
    assert_eq!(destroy(&after([applied(None)]), terminate), Ok((false, Placement::Rescue)));
    assert_eq!(destroy(&after([ended(Verdict::Succeeded)]), terminate), Err(Reason::RescueImpossible));

    let wishes = wishes();
    let mut drift_check = Facts { now: at(600), ..facts(&wishes, &record) };
    drift_check.surroundings.missing_optional = ["ServiceAccount/tf-runner".into()].into();
    assert!(
        matches!(choose(&drift_check), Step::Wait(Wait::Blocked(it)) if it.reason == Reason::IdentityLost)
    );
}

#[test]
fn a_destroy_never_follows_an_edit_to_another_state() {
    let (wishes, record) = (deleting(), after([applied(None)]));
    let elsewhere = Live { state_identity: "team/tfstate-prod-app".into(), location: None, ..live() };
    let intent = intent(choose(&Facts { live: Ok(elsewhere), ..facts(&wishes, &record) }));
    assert_eq!((matches!(intent.inputs, Choice::Stored(_)), intent.location), (true, Some(location())));

    let mut astray = Run { purpose: Purpose::Destroy, ..ended(failed(Reason::StateMismatch)) };
    astray.inputs.fingerprint = "another path".into();
    assert!(!destroy(&after([applied(None), astray]), |_| {}).unwrap().0);
}

#[test]
fn an_object_goes_at_once_unless_it_owns_something_to_destroy() {
    let goes = |wishes: Wishes, record: Record, state_is_empty| {
        let wishes = Wishes { suspended: true, ..wishes };
        let step = choose(&Facts { state_is_empty, ..facts(&wishes, &record) });
        (step == Step::LetGo).then(|| deletion::omission(&wishes, &record).is_some())
    };
    let record = || after([applied(None)]);
    assert_eq!(goes(deleting(), record(), false), None);
    assert_eq!(goes(deleting(), record(), true), Some(false));
    assert_eq!(goes(deleting(), after([ended(failed(Reason::TFExecInitFailed))]), false), Some(false));
    assert_eq!(
        goes(deleting(), after([applied(None), Run { purpose: Purpose::Destroy, ..applied(None) }]), false),
        Some(false)
    );
    assert_eq!(goes(Wishes { purpose: Purpose::Plan, ..deleting() }, record(), false), Some(true));
    assert_eq!(goes(Wishes { abandoned: true, ..deleting() }, record(), false), Some(true));
    assert_eq!(goes(deleting(), Record { rival: Some("team/other".into()), ..record() }, false), Some(true));
}

#[test]
fn a_rescue_does_not_go_without_a_volume_that_the_run_needs() {
    let terminate_with = |volumes: &'static [&str]| {
        move |facts: &mut Facts<'_>| {
            facts.surroundings.namespace_is_terminating = true;
            let volumes = volumes.iter().map(ToString::to_string).collect();
            facts.surroundings.external_volumes = [(blob().sha256, volumes)].into();
        }
    };
    let record = after([applied(None)]);
    assert_eq!(destroy(&record, terminate_with(&[])), Ok((false, Placement::Rescue)));
    assert_eq!(destroy(&record, terminate_with(&["data"])), Err(Reason::RescueImpossible));

    let recover = |description: &str| {
        let mut dead = Run { plan: Some(blob()), ..applied(None) };
        dead.inputs.location = None;
        dead.backend = Some(Backend { id: String::new(), description: description.into() });
        let wreck = Wreck { dead, dead_hosts: Vec::new(), last_attempt: None, attempts: 0 };
        destroy(&Record { wreck: Some(wreck), ..Record::default() }, terminate_with(&["data"]))
    };
    assert_eq!(recover("s3 (bucket=states)"), Ok((false, Placement::Rescue)));
    assert_eq!(recover("local (path=/data/state)"), Err(Reason::RescueImpossible));
}

#[test]
fn an_optional_key_that_was_empty_before_the_upgrade_changes_nothing_unasked() {
    let record = after([applied(None)]);
    let lacking =
        || Ok(Live { fingerprint: "new".into(), formerly_empty_keys: vec!["names/suffix".into()], ..live() });
    let step = |wishes: Wishes| choose(&Facts { live: lacking(), ..facts(&wishes, &record) });
    assert!(matches!(step(wishes()), Step::Wait(Wait::Blocked(it)) if it.message.contains("names/suffix")));
    intent(step(Wishes { requested_at: Some("now".into()), ..wishes() }));
    assert_eq!(destroy(&record, |facts| facts.live = lacking()), Ok((false, Placement::Copy)));
}
