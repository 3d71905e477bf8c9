//! Steps that do not wait for the journal.

use super::*;

const NONE: [&str; 0] = [];

fn add_script(plan: &mut SavedPlan, address: &str) {
    let mut change = Change::for_test(address, Kind::Create);
    change.provider = "provider[\"terraform.io/builtin/terraform\"]".into();
    change.config.provisions_on_create = true;
    plan.changes.insert(address.into(), vec![change]);
}

fn named_with(edge: [&str; 2], protected: bool, plan: &SavedPlan, entries: &[Entry]) -> Vec<String> {
    let graph = &Graph::parse(&format!("\"[root] {} (expand)\" -> \"[root] {} (expand)\"", edge[0], edge[1]));
    let mut history = History::default();
    entries.iter().for_each(|entry| history.add(entry.clone()));
    history.pair_by_elimination();
    let stored = State::parse(&plan.prior_state).unwrap().unwrap();
    named(&rebuilt_after(|input| RebuildInput { graph, protected, ..input }, plan, &history, &stored), plan)
}

#[test]
fn a_provisioner_that_the_journal_lacks_is_named_unless_it_cannot_have_begun() {
    let mut plan = plan(Kind::DeleteThenCreate, json!({"id": "old"}), Vec::new());
    add_script(&mut plan, "terraform_data.free");
    add_script(&mut plan, "terraform_data.later");
    let named = |entries: &[Entry]| named_with(["terraform_data.later", ADDRESS], true, &plan, entries);
    assert_eq!(named(&[]), ["create terraform_data.free"]);
    assert_eq!(named(&[intent(0, Action::Create)]), ["create thing.it", "create terraform_data.free"]);
    assert_eq!(
        named(&[result(0, Action::Create)]),
        ["create terraform_data.free", "create terraform_data.later"]
    );
    assert_eq!(named(&[result(0, Action::Create), Entry::Closed]), NONE);
}

#[test]
fn an_old_engine_does_not_wait_across_a_resource_without_a_change() {
    let mut plan = plan(Kind::DeleteThenCreate, json!({"id": "old"}), Vec::new());
    add_change(&mut plan, "thing.unchanged", Kind::Keep);
    add_script(&mut plan, "terraform_data.last");
    let edge = |from, to| format!("\"[root] {from} (expand)\" -> \"[root] {to} (expand)\"\n");
    let graph =
        &Graph::parse(&(edge("terraform_data.last", "thing.unchanged") + &edge("thing.unchanged", ADDRESS)));
    let (history, stored) = (History::default(), State::parse(&plan.prior_state).unwrap().unwrap());
    let named_on = |number| {
        let engine = Version::new(false, number);
        named(
            &rebuilt_after(|input| RebuildInput { graph, engine, ..input }, &plan, &history, &stored),
            &plan,
        )
    };
    assert_eq!(named_on("1.5.7"), ["create terraform_data.last"]);
    assert_eq!(named_on("1.6.0"), NONE);
}

#[test]
fn a_step_in_another_instance_of_the_module_holds_nothing_back() {
    let mut plan = plan(Kind::Keep, json!({"id": "old"}), Vec::new());
    for (index, kind) in [Kind::Create, Kind::Keep].into_iter().enumerate() {
        add_change(&mut plan, &format!("module.m[{index}].thing.base"), kind);
        add_script(&mut plan, &format!("module.m[{index}].terraform_data.it"));
    }
    let edge = ["module.m.terraform_data.it", "module.m.thing.base"];
    assert_eq!(named_with(edge, true, &plan, &[]), ["create module.m[1].terraform_data.it"]);
}

#[test]
fn a_destroy_time_provisioner_runs_before_its_call() {
    let started = Entry::Started { address: ADDRESS.into(), action: Action::Delete, id: None };
    let named = |kind, entries: &[Entry]| {
        let mut plan = plan(kind, json!({"id": "old"}), Vec::new());
        the_change(&mut plan).config.provisions_on_destroy = true;
        named_with(["a.b", "a.c"], true, &plan, entries)
    };
    assert_eq!(named(Kind::Delete, &[]), ["delete thing.it"]);
    assert_eq!(named(Kind::Delete, &[started, Entry::Closed]), ["delete thing.it"]);
    assert_eq!(named(Kind::CreateThenDelete, &[]), NONE);
}

#[test]
fn in_an_unprotected_run_any_step_can_have_begun() {
    let plan = plan(Kind::Update, json!({"id": "old"}), Vec::new());
    assert_eq!(named_with(["a.b", "a.c"], false, &plan, &[]), ["update thing.it"]);
    assert_eq!(named_with(["a.b", "a.c"], false, &plan, &[Entry::Closed]), NONE);
}
