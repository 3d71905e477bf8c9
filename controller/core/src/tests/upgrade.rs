use belay_api::Trigger;
use belay_proto::{LEVEL, RunStatus};

use super::approval::waiting;
use super::{after, observation};
use crate::model::naming::sha256_hex;
use crate::model::{
    InputKind, PodSnapshot, Record, ReleaseCheck, Run, RunKind, RunResult, Stage, Step, Wait,
};
use crate::object::idle::{InputsSummary, choose};
use crate::object::required_approval::{note_apply, reasons, reasons_before_plan};
use crate::object::upgrade::{self, ChartPod};
use crate::spec::{Approval, DesiredSpec};
use crate::testing::{blob, desired, ended, live, run};

fn released() -> Record {
    Record { release_check: Some(ReleaseCheck::InputsAndProviders), ..after([ended(RunResult::Succeeded)]) }
}

fn checked() -> Run {
    Run { checks_release: true, ..run(Stage::Started) }
}

fn differing() -> RunStatus {
    let (release_differences, lowered_providers) = (vec!["A value.".into()], vec!["A provider.".into()]);
    RunStatus { release_differences, lowered_providers, ..RunStatus::default() }
}

#[test]
fn the_lock_file_holds_unless_the_spec_says_otherwise() {
    for (setting, upgrades) in [(None, false), (Some(false), false), (Some(true), true)] {
        let desired = DesiredSpec { upgrade_on_init: setting, ..desired() };
        assert_eq!(upgrade::upgrades_on_init(&desired, &Record::default(), &run(Stage::Started)), upgrades);
        assert_eq!(upgrade::upgrades_on_init(&desired, &released(), &checked()), upgrades);
        assert_eq!(upgrade::checks_lock_file(&desired, &released(), &checked()), setting.is_none());
    }
}

#[test]
fn a_run_that_cannot_check_the_lock_file_keeps_the_providers_of_the_release() {
    let destroy = Run { kind: RunKind::Destroy, trigger: Trigger::Deletion, ..run(Stage::Started) };
    for (run, level) in [(destroy, LEVEL), (run(Stage::Started), 2)] {
        assert!(!upgrade::is_checked_by(&released(), &run, level));
        assert!(upgrade::upgrades_on_init(&desired(), &released(), &run));
    }
}

#[test]
fn differences_count_only_for_an_object_that_the_release_has_applied() {
    let live = InputsSummary { release_differences: vec!["A key.".into()], ..live() };
    let all = |record: &Record| {
        reasons(
            record,
            &Run { approval_reasons: reasons_before_plan(record, &live), ..checked() },
            &differing(),
        )
    };
    assert_eq!(all(&released()), ["A key.", "A value.", "A provider."]);
    assert_eq!(all(&Record { release_check: Some(ReleaseCheck::Providers), ..released() }), ["A provider."]);
    assert!(all(&Record { release_check: None, ..released() }).is_empty());
    assert!(all(&Record { last_applied_inputs: None, ..released() }).is_empty());
}

#[test]
fn a_plan_without_changes_settles_the_values_but_not_a_lowered_provider() {
    let check = |desired, status| upgrade::check_after_empty_plan(&desired, &released(), &checked(), &status);
    assert_eq!(check(desired(), differing()), Some(ReleaseCheck::Providers));
    assert_eq!(check(desired(), RunStatus { lowered_providers: Vec::new(), ..differing() }), None);
    assert_eq!(check(DesiredSpec { has_targets: true, ..desired() }, differing()), released().release_check);
}

#[test]
fn the_apply_of_a_plan_that_the_release_made_settles_nothing() {
    let mut record = released();
    note_apply(&mut record, &run(Stage::Started));
    assert_eq!(record, released());
    note_apply(&mut record, &checked());
    assert_eq!(record.release_check, None);
}

#[test]
fn a_pending_plan_of_the_release_outlives_the_charts_image_and_nothing_else() {
    let desired = DesiredSpec { approval: Approval::parse(""), ..desired() };
    let stays = |fingerprint: &str, chart_pod| {
        let mut record = waiting("", Trigger::Created);
        let run = &mut record.pending.as_mut().unwrap().run;
        run.observed.checksums.clear();
        run.observed.config_hash = Some("with the old image".into());
        let credentials = "env".into();
        run.inputs.pod = Some(PodSnapshot {
            blob: blob(),
            credentials,
            service_account: None,
            cloud_identity: None,
            account_clouds: Default::default(),
        });
        let mut live = observation(&desired, &record).observed_inputs();
        live.fingerprint = Some(fingerprint.into());
        upgrade::adopt_pending_plan(&mut record, &live, chart_pod);
        choose(&observation(&desired, &record)) == Step::Wait(Wait::Approval)
    };
    let pod = ChartPod { service_account: None, credentials: "env" };
    let same = live().fingerprint;
    assert!(stays(&same, Some(pod)));
    assert!(!stays("another variable", Some(pod)));
    assert!(!stays(&same, Some(ChartPod { service_account: Some("another"), ..pod })));
    assert!(!stays(&same, Some(ChartPod { credentials: "another", ..pod })));
    assert!(!stays(&same, None));
}

#[test]
fn a_pending_plan_of_the_release_outlives_a_new_digest_of_its_code() {
    let desired = DesiredSpec { approval: Approval::parse(""), ..desired() };
    let step = |settings_hash: &str| {
        let mut record = waiting("", Trigger::Created);
        let pending = record.pending.as_mut().unwrap();
        let inputs = &mut pending.run.inputs;
        inputs.fingerprint =
            sha256_hex(format!("settings\ncode\n{}\n{}", inputs.revision, inputs.state_identity));
        let credentials = "env".into();
        inputs.pod = Some(PodSnapshot {
            blob: blob(),
            credentials,
            service_account: None,
            cloud_identity: None,
            account_clouds: Default::default(),
        });
        pending.fingerprint = inputs.fingerprint.clone();
        pending.run.observed.checksums.clear();
        pending.run.observed.config_hash = Some("with the old image".into());

        let mut live = live();
        live.checksums.insert(InputKind::ReleasedSettings, settings_hash.into());
        let mut live = upgrade::as_released(live, upgrade::unadopted_inputs(&record).unwrap());
        live.checksums.remove(&InputKind::ReleasedSettings);
        let observed = live.observed_with(&observation(&desired, &record).pod_references);
        let pod = ChartPod { service_account: None, credentials: "env" };
        upgrade::adopt_pending_plan(&mut record, &observed, Some(pod));
        choose(&observation(&desired, &record))
    };
    assert_eq!(step("settings"), Step::CompareCode);
    assert!(matches!(step("other settings"), Step::DropPlan(_)));
}

#[test]
fn a_destroy_with_a_value_that_the_upgrade_changed_needs_a_confirmation() {
    let destroy = Run { kind: RunKind::Destroy, trigger: Trigger::Deletion, ..run(Stage::Started) };
    let refusal = |desired, record, status| upgrade::destroy_refusal(&desired, &record, &destroy, &status);
    assert!(refusal(desired(), released(), differing()).unwrap().message.contains("A value."));
    assert_eq!(
        refusal(DesiredSpec { destroy_is_confirmed: true, ..desired() }, released(), differing()),
        None
    );
    assert_eq!(refusal(desired(), Record { release_check: None, ..released() }, differing()), None);
    assert_eq!(refusal(desired(), released(), RunStatus::default()), None);
    assert_eq!(upgrade::destroy_refusal(&desired(), &released(), &checked(), &differing()), None);
}

#[test]
fn an_empty_plan_that_looked_at_only_a_part_settles_nothing() {
    let mut destroy = checked();
    destroy.inputs.destroy = true;
    let plan_report = Some(belay_proto::PlanReport { is_targeted: true, ..Default::default() });
    let empty = RunStatus { plan: Some(Default::default()), ..differing() };
    for (run, status) in [(&destroy, empty.clone()), (&checked(), RunStatus { plan_report, ..differing() })] {
        assert_eq!(
            upgrade::check_after_empty_plan(&desired(), &released(), run, &status),
            released().release_check
        );
    }
    assert!(upgrade::destroy_refusal(&desired(), &released(), &destroy, &empty).is_some());
}
