//! Cases that the providers of the oracle tests cannot be made to show.

mod fields;
mod lost_entries;
mod snapshots;
mod unheld;

use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use super::*;
use crate::journal::{Encoded, Entry, Outcome, Reply};
use crate::value::attribute_step;
use belay_tfstate::Address;

const ADDRESS: &str = "thing.it";
const PROVIDER: &str = "provider[\"example.com/a/b\"]";

fn state(serial: u64, attributes: Option<Json>) -> Vec<u8> {
    let instances: Vec<_> =
        attributes.into_iter().map(|attributes| json!({ "attributes": attributes })).collect();
    let resource = json!({"mode": "managed", "type": "thing", "name": "it", "provider": PROVIDER, "instances": instances});
    json!({"version": 4, "lineage": "l", "serial": serial, "resources": [resource]}).to_string().into()
}

fn saved(attributes: Option<Json>) -> State {
    State::parse(&state(2, attributes)).unwrap().unwrap()
}

fn plan(kind: Kind, before: Json, sensitive_paths: Vec<Json>) -> SavedPlan {
    let change = Change { sensitive_paths, ..Change::for_test(ADDRESS, kind) };
    let prior = state(1, Some(before));
    let changes = [(ADDRESS.to_owned(), vec![change])].into();
    SavedPlan { changes, prior_state: prior.clone(), unrefreshed_state: prior, ..SavedPlan::default() }
}

/// Adds a change like that of `thing.it`, at another address.
fn add_change(plan: &mut SavedPlan, address: &str, kind: Kind) {
    plan.changes.entry(address.into()).or_default().push(Change::for_test(address, kind));
}

fn the_change(plan: &mut SavedPlan) -> &mut Change {
    &mut plan.changes.get_mut(ADDRESS).unwrap()[0]
}

fn rebuilt(plan: &SavedPlan, history: &History, stored: &State) -> Rebuilt {
    rebuilt_with(&[], plan, history, stored)
}

fn rebuilt_with(state_checksums: &[u8], plan: &SavedPlan, history: &History, stored: &State) -> Rebuilt {
    rebuilt_after(|input| RebuildInput { state_checksums, ..input }, plan, history, stored)
}

static SCHEMAS: LazyLock<SchemaStore> = LazyLock::new(|| {
    let attributes = json!({"id": {"type": "string"}});
    let more = json!({
        "id": {"type": "string"}, "list": {"type": ["list", "number"]}, "set": {"type": ["set", "number"]},
        "token": {"type": "string", "sensitive": true}, "password": {"type": "string", "write_only": true},
    });
    let resources =
        json!({"thing": {"block": {"attributes": attributes}}, "rich": {"block": {"attributes": more}}});
    let store = SchemaStore::default();
    store
        .add_json(
            &json!({"provider_schemas": {"example.com/a/b": {"resource_schemas": resources}}}).to_string(),
        )
        .unwrap();
    store
});

fn rebuilt_after<'a>(
    change: impl FnOnce(RebuildInput<'a>) -> RebuildInput<'a>,
    plan: &'a SavedPlan,
    history: &'a History,
    stored: &'a State,
) -> Rebuilt {
    static NO_GRAPH: LazyLock<Graph> = LazyLock::new(Graph::default);
    static NO_KEYS: BTreeMap<String, String> = BTreeMap::new();
    let input = RebuildInput {
        plan,
        state_checksums: &[],
        provider_keys: &NO_KEYS,
        engine: Version::new(false, &plan.engine_version),
        protected: true,
        history,
        schemas: &SCHEMAS,
        graph: &NO_GRAPH,
        stored: Some(stored),
        errored: None,
    };
    rebuild(&change(input)).unwrap()
}

/// Each uncertain change as `action address`.
fn named(rebuilt: &Rebuilt, plan: &SavedPlan) -> Vec<String> {
    uncertain::describe(&rebuilt.uncertain, plan)
        .iter()
        .map(|it| format!("{} {}", it.action, it.address))
        .collect()
}

fn intent(call: u64, action: Action) -> Entry {
    Entry::Intent { call, action, type_name: "thing".into(), candidates: vec![step(action)] }
}

/// A create or an update returns an object with the id `new`.
fn result(call: u64, action: Action) -> Entry {
    let state = (action != Action::Delete).then(|| Encoded::Json(json!({"id": "new"}).to_string()));
    let outcome = Outcome::Replied(Reply { state, ..Reply::default() });
    Entry::Result { call, outcome, candidates: vec![step(action)] }
}

fn step(action: Action) -> Step {
    Step { address: ADDRESS.into(), action, deposed: String::new() }
}

#[test]
fn a_snapshot_in_an_older_providers_form_leaves_a_call_in_flight_uncertain() {
    let upgraded = json!({"id": "a", "block": [{"size": 1, "added": null}]});
    let snapshot = saved(Some(json!({"id": "a", "block": [{"size": 1}]})));
    for (kind, action) in [(Kind::Delete, Action::Delete), (Kind::Update, Action::Update)] {
        let mut history = History::default();
        history.add(Entry::Intent {
            call: 0,
            action,
            type_name: "thing".into(),
            candidates: vec![step(action)],
        });
        let plan = plan(kind, upgraded.clone(), Vec::new());
        let rebuilt = rebuilt(&plan, &history, &snapshot);
        assert_eq!((rebuilt.uncertain.len(), rebuilt.external_write), (1, None), "{kind:?}");
        assert_eq!(rebuilt.state.unwrap().managed().count(), 1);
    }
}

#[test]
fn a_snapshot_between_the_halves_of_a_replacement_is_no_external_write() {
    let object = json!({"id": "from its name"});
    let plan = plan(Kind::DeleteThenCreate, object.clone(), Vec::new());
    let prior_state = PriorState::of(&plan, &[]).unwrap();
    let rebuilt = saved(Some(object));
    let external_write = |was_deleted: bool| {
        let effects = Effects::from_iter(was_deleted.then_some((step(Action::Delete), Effect::Gone)));
        external_writes::find(Some(&saved(None)), &rebuilt, &prior_state, &plan, &effects, &[])
    };
    assert_eq!(
        (external_write(true), external_write(false)),
        (None, Some("thing.it was removed from it".to_owned()))
    );
}

#[test]
fn a_taint_is_someone_elses_unless_the_object_may_have_been_replaced() {
    let address = Address::parse(ADDRESS).unwrap();
    let mut tainted = saved(Some(json!({"id": "a"})));
    let mut object = tainted.take(&address, "").unwrap();
    object.fields.set("status", Some("tainted"));
    tainted.put(&address, "", object);
    let is_noticed = |kind, entry| {
        let mut history = History::default();
        history.add(entry);
        rebuilt(&plan(kind, json!({"id": "a"}), Vec::new()), &history, &tainted).external_write.is_some()
    };
    assert!(is_noticed(Kind::Update, intent(0, Action::Update)));
    let elsewhere = Entry::Started { address: "thing.other".into(), action: Action::Create, id: None };
    assert!(is_noticed(Kind::DeleteThenCreate, elsewhere));
    assert!(!is_noticed(Kind::DeleteThenCreate, intent(0, Action::Create)));
}

#[test]
fn an_id_of_a_step_without_a_call_belongs_to_that_step_until_it_is_paired() {
    let mut history = History::default();
    history.add(Entry::Ended {
        address: ADDRESS.into(),
        action: Action::Create,
        succeeded: true,
        id: Some("a".into()),
    });
    assert!(
        history.has_ended_without_a_call(Action::Create, "a")
            && !history.has_ended_without_a_call(Action::Create, "b")
    );
    history.add(Entry::Intent {
        call: 0,
        action: Action::Create,
        type_name: "thing".into(),
        candidates: Vec::new(),
    });
    history.add(Entry::Paired { call: 0, step: step(Action::Create) });
    assert!(!history.has_ended_without_a_call(Action::Create, "a"));
}

#[test]
fn a_sensitive_id_is_not_shown() {
    let uncertain = [UncertainChange::of_step(step(Action::Create), Some("token".into()), "Why.")];
    let detail =
        |paths| uncertain::describe(&uncertain, &plan(Kind::Create, json!({}), paths)).remove(0).detail;
    assert_eq!(detail(Vec::new()), "Why. Its id is token.");
    assert_eq!(detail(vec![json!([attribute_step("id")])]), "Why.");
}

#[test]
fn calls_that_share_their_candidates_are_counted() {
    let steps = || {
        (0..3).map(|index| Step { address: format!("thing.it[{index}]"), ..step(Action::Create) }).collect()
    };
    let uncertain = [(); 2].map(|()| UncertainChange {
        steps: steps(),
        ..UncertainChange::of_step(step(Action::Create), None, "Why.")
    });
    let named = uncertain::describe(&uncertain, &SavedPlan::default());
    assert_eq!(named.iter().map(|it| it.detail.as_str()).collect::<Vec<_>>(), ["2 of these, not one. Why."]);
}
