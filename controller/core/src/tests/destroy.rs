use belay_api::Reason;

use super::{after, observation, run_request};
use crate::model::{
    ConditionError, KnownState, Record, Resources, Run, RunResult, Stage, Step, UsedState, Wait,
};
use crate::object::dependencies::DependencyInfo;
use crate::object::idle::{IdleObservation, choose};
use crate::spec::DesiredSpec;
use crate::testing::{dependency_graph, desired, ended, known, name, run};

fn destroying() -> DesiredSpec {
    DesiredSpec { destroy: true, generation: 2, ..desired() }
}

fn applied() -> Record {
    Record { known_state: Some(known("a", 1)), ..after([ended(RunResult::Succeeded)]) }
}

fn with_dependant(record: &Record, dependant: DependencyInfo) -> Step {
    let desired = destroying();
    let mut observation = observation(&desired, record);
    observation.graph.dependants = vec![(name("app"), dependant)];
    choose(&observation)
}

#[test]
fn a_destroy_waits_by_name_until_each_dependant_is_known_to_be_empty() {
    for resources in [Resources::Some, Resources::Unknown] {
        let step = with_dependant(&applied(), DependencyInfo { resources, ..DependencyInfo::default() });
        let Step::Wait(Wait::Blocked(error)) = step else { panic!("{step:?}") };
        assert_eq!(error.reason, Reason::DestroyBlockedByDependants);
        assert!(error.message.contains("team/app"));
    }
    run_request(with_dependant(
        &applied(),
        DependencyInfo { resources: Resources::None, ..DependencyInfo::default() },
    ));
    run_request(with_dependant(&applied(), DependencyInfo { plan_only: true, ..DependencyInfo::default() }));
}

#[test]
fn a_record_has_no_resources_only_once_a_run_has_seen_that() {
    let empty = || Record { known_state: Some(KnownState { is_empty: true, ..known("a", 2) }), ..applied() };
    assert_eq!(Record::default().resources(), Resources::Unknown);
    assert_eq!(applied().resources(), Resources::Some);
    assert_eq!(empty().resources(), Resources::None);
    assert_eq!(Record { current: Some(run(Stage::Applying)), ..empty() }.resources(), Resources::Some);
    assert_eq!(Record { last_applied_state: Some(known("b", 1)), ..empty() }.resources(), Resources::Some);
}

#[test]
fn only_a_destroy_runs_while_a_dependency_is_not_ready_or_is_destroyed() {
    let not_ready = DependencyInfo { unready: Some("Failed".into()), ..DependencyInfo::default() };
    for dependency in [not_ready, DependencyInfo { applies_destroy: true, ..DependencyInfo::default() }] {
        let begins = |desired: DesiredSpec| {
            let graph = dependency_graph(&[("app", &["base"]), ("base", &[])], |_| dependency.clone());
            matches!(choose(&IdleObservation { graph, ..observation(&desired, &applied()) }), Step::Begin(_))
        };
        assert!(begins(destroying()));
        assert!(!begins(DesiredSpec { destroy: false, ..destroying() }));
    }
}

#[test]
fn a_destroyed_object_needs_no_inputs_unless_it_now_selects_another_state() {
    let mut destroy = Run { generation: 2, ..ended(RunResult::Succeeded) };
    destroy.inputs.destroy = true;
    let mut record = after([destroy]);
    record.known_state = Some(KnownState { is_empty: true, ..known("a", 2) });
    let settings = destroying().state_settings;
    record.used_state =
        Some(UsedState { generation: 2, settings, keys: Vec::new(), owner: None, plan: None });
    let is_idle = |desired: DesiredSpec| {
        let live = Err(ConditionError::new(Reason::VarsGenerationFailed, "The Secret is gone."));
        matches!(
            choose(&IdleObservation { live, ..observation(&desired, &record) }),
            Step::Wait(Wait::IdleUntil(_))
        )
    };
    assert!(is_idle(destroying()));
    assert!(!is_idle(DesiredSpec { state_settings: "another workspace".into(), ..destroying() }));
    assert!(!is_idle(DesiredSpec { destroy: false, ..destroying() }));
}
