use belay_api::Reason;

use super::{after, facts, intent};
use crate::decide::between_runs::{Facts, choose};
use crate::decide::dependencies::Node;
use crate::decide::{Step, Wait, Wishes};
use crate::problem::Problem;
use crate::store::record::{KnownState, Record, Resources, Run, Stage, UsedState, Verdict};
use crate::testing::{ended, known, name, neighbourhood, run, wishes};

fn destroying() -> Wishes {
    Wishes { destroy: true, generation: 2, ..wishes() }
}

fn applied() -> Record {
    Record { known_state: Some(known("a", 1)), ..after([ended(Verdict::Succeeded)]) }
}

fn with_dependant(record: &Record, dependant: Node) -> Step {
    let wishes = destroying();
    let mut facts = facts(&wishes, record);
    facts.neighbours.dependants = vec![(name("app"), dependant)];
    choose(&facts)
}

#[test]
fn a_destroy_waits_by_name_until_each_dependant_is_known_to_be_empty() {
    for resources in [Resources::Some, Resources::Unknown] {
        let step = with_dependant(&applied(), Node { resources, ..Node::default() });
        let Step::Wait(Wait::Blocked(problem)) = step else { panic!("{step:?}") };
        assert_eq!(problem.reason, Reason::DestroyBlockedByDependants);
        assert!(problem.message.contains("team/app"));
    }
    intent(with_dependant(&applied(), Node { resources: Resources::None, ..Node::default() }));
    intent(with_dependant(&applied(), Node { plan_only: true, ..Node::default() }));
}

#[test]
fn a_record_has_no_resources_only_once_a_run_has_seen_that() {
    let empty = || Record { known_state: Some(KnownState { is_empty: true, ..known("a", 2) }), ..applied() };
    assert_eq!(Record::default().resources(), Resources::Unknown);
    assert_eq!(applied().resources(), Resources::Some);
    assert_eq!(empty().resources(), Resources::None);
    assert_eq!(Record { current: Some(run(Stage::Applying)), ..empty() }.resources(), Resources::Some);
    assert_eq!(Record { kept_state: Some(known("b", 1)), ..empty() }.resources(), Resources::Some);
}

#[test]
fn only_a_destroy_runs_while_a_dependency_is_not_ready_or_is_destroyed() {
    let not_ready = Node { unready: Some("Failed".into()), ..Node::default() };
    for dependency in [not_ready, Node { applies_destroy: true, ..Node::default() }] {
        let begins = |wishes: Wishes| {
            let neighbours = neighbourhood(&[("app", &["base"]), ("base", &[])], |_| dependency.clone());
            matches!(choose(&Facts { neighbours, ..facts(&wishes, &applied()) }), Step::Begin(_))
        };
        assert!(begins(destroying()));
        assert!(!begins(Wishes { destroy: false, ..destroying() }));
    }
}

#[test]
fn an_object_that_is_destroyed_needs_no_outputs_unless_it_now_leads_to_another_state() {
    let mut destroy = Run { generation: 2, ..ended(Verdict::Succeeded) };
    destroy.inputs.destroy = true;
    let mut record = after([destroy]);
    record.known_state = Some(KnownState { is_empty: true, ..known("a", 2) });
    let settings = destroying().state_settings;
    record.used_state =
        Some(UsedState { generation: 2, settings, keys: Vec::new(), owner: None, plan: None });
    let rests = |wishes: Wishes| {
        let live = Err(Problem::new(Reason::VarsGenerationFailed, "The Secret is gone."));
        matches!(choose(&Facts { live, ..facts(&wishes, &record) }), Step::Wait(Wait::Resting(_)))
    };
    assert!(rests(destroying()));
    assert!(!rests(Wishes { state_settings: "another workspace".into(), ..destroying() }));
    assert!(!rests(Wishes { destroy: false, ..destroying() }));
}
