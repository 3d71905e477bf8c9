//! The fields of a rebuilt object.

use super::*;
use crate::value::{self, Value};

const RICH: &str = "rich.it";

fn state_of(serial: u64, instance: Option<Json>) -> State {
    let resource = json!({"mode": "managed", "type": "rich", "name": "it", "provider": PROVIDER, "instances": Vec::from_iter(instance)});
    State::parse(
        json!({"version": 4, "lineage": "l", "serial": serial, "resources": [resource]})
            .to_string()
            .as_bytes(),
    )
    .unwrap()
    .unwrap()
}

fn attributes(list: [u8; 2], set: [u8; 2]) -> Json {
    json!({"id": "a", "list": list, "set": set, "token": "t", "password": null})
}

fn plan_from(before: Option<Json>, change: Change) -> SavedPlan {
    let prior = state_of(1, before).to_json().unwrap();
    let changes = [(RICH.to_owned(), vec![change])].into();
    SavedPlan { changes, prior_state: prior.clone(), unrefreshed_state: prior, ..SavedPlan::default() }
}

fn creating() -> SavedPlan {
    plan_from(None, Change::for_test(RICH, Kind::Create))
}

fn replied(action: Action, state: Encoded) -> History {
    let mut history = History::default();
    let outcome = Outcome::Replied(Reply { state: Some(state), ..Reply::default() });
    history.add(Entry::Result {
        call: 0,
        outcome,
        candidates: vec![Step { address: RICH.into(), ..step(action) }],
    });
    history.pair_by_elimination();
    history
}

fn created() -> History {
    replied(Action::Create, Encoded::Json(attributes([1, 2], [1, 2]).to_string()))
}

fn field(rebuilt: &Rebuilt, name: &str) -> Json {
    let (_, object) = rebuilt.state.as_ref().unwrap().managed().next().unwrap();
    object.fields.get(name).unwrap_or_default()
}

#[test]
fn the_schemas_sensitive_paths_are_stored_only_for_an_engine_that_stores_them() {
    for (version, paths) in [("1.5.7", json!([])), ("1.8.0", json!([[attribute_step("token")]]))] {
        let plan = SavedPlan { engine_version: version.into(), ..creating() };
        assert_eq!(field(&rebuilt(&plan, &created(), &state_of(1, None)), "sensitive_attributes"), paths);
    }
}

#[test]
fn a_create_that_answers_with_an_unknown_value_is_tainted() {
    let state = Value::Map(vec![("id".into(), "a".into()), ("token".into(), Value::Ext(0, vec![0]))]);
    let rebuilt = rebuilt(
        &creating(),
        &replied(Action::Create, Encoded::Msgpack(value::encode(&state))),
        &state_of(1, None),
    );
    assert_eq!(
        (field(&rebuilt, "status"), field(&rebuilt, "attributes")),
        (json!("tainted"), json!({"id": "a", "token": null}))
    );
}

#[test]
fn a_write_only_value_in_an_earlier_runners_journal_is_not_stored() {
    let history = replied(Action::Create, Encoded::Json(json!({"id": "a", "password": "p"}).to_string()));
    assert_eq!(
        field(&rebuilt(&creating(), &history, &state_of(1, None)), "attributes")["password"],
        Json::Null
    );
}

#[test]
fn the_order_of_a_list_is_a_change_and_that_of_a_set_is_not() {
    let before = json!({"attributes": attributes([1, 2], [1, 2])});
    let plan = plan_from(Some(before.clone()), Change::for_test(RICH, Kind::Update));
    let history = replied(Action::Update, Encoded::Json(attributes([2, 1], [2, 1]).to_string()));
    assert_eq!(
        field(&rebuilt(&plan, &history, &state_of(1, Some(before))), "attributes"),
        attributes([2, 1], [1, 2])
    );

    // An engine that orders the set otherwise has still saved this object.
    let snapshot =
        state_of(2, Some(json!({"attributes": attributes([2, 1], [2, 1]), "dependencies": ["a.b"]})));
    let rebuilt = rebuilt_with(&Checksums::encode_for(&plan.prior_state), &plan, &history, &snapshot);
    assert!(rebuilt.external_write.is_none() && rebuilt.state.is_none());
}

#[test]
fn an_update_of_sensitivity_alone_is_written() {
    let before = json!({"attributes": attributes([1, 2], [1, 2])});
    let paths = vec![json!([attribute_step("list")])];
    let plan = plan_from(
        Some(before.clone()),
        Change { sensitive_paths: paths.clone(), ..Change::for_test(RICH, Kind::Update) },
    );
    let mut history = History::default();
    history.add(Entry::Ended { address: RICH.into(), action: Action::Update, succeeded: true, id: None });
    assert_eq!(
        field(&rebuilt(&plan, &history, &state_of(1, Some(before))), "sensitive_attributes"),
        json!(paths)
    );
}

#[test]
fn an_object_that_must_not_be_destroyed_says_so() {
    let mut change = Change::for_test(RICH, Kind::Create);
    change.config.skips_destroy = true;
    assert_eq!(
        field(&rebuilt(&plan_from(None, change), &created(), &state_of(1, None)), "skip_destroy"),
        true
    );
}

#[test]
fn a_snapshot_may_lack_an_object_that_is_forgotten_for_its_replacement() {
    let plan =
        plan_from(Some(json!({"attributes": {"id": "old"}})), Change::for_test(RICH, Kind::CreateAndForget));
    let mut history = History::default();
    history.add(Entry::Started { address: RICH.into(), action: Action::Create, id: None });
    assert_eq!(rebuilt(&plan, &history, &state_of(2, None)).external_write, None);
}

#[test]
fn a_computed_instance_of_a_provider_is_taken_from_the_bundle_or_else_named() {
    let provider = format!("{PROVIDER}.many");
    let mut plan =
        plan_from(None, Change { provider: provider.clone(), ..Change::for_test(RICH, Kind::Create) });
    plan.config.read("", "main.tf", b"resource rich it { provider = b.many[local.region] }");
    let (history, stored) = (created(), state_of(1, None));
    assert_eq!(named(&rebuilt(&plan, &history, &stored), &plan), ["create rich.it"]);

    let provider_keys = &BTreeMap::from([(RICH.to_owned(), "[\"west\"]".to_owned())]);
    let rebuilt = rebuilt_after(|input| RebuildInput { provider_keys, ..input }, &plan, &history, &stored);
    let written = State::parse(&rebuilt.state.unwrap().to_json().unwrap()).unwrap().unwrap();
    let (_, object) = written.managed().next().unwrap();
    assert_eq!(
        (object.fields.get("provider"), rebuilt.uncertain.len()),
        (Some(format!("{provider}[\"west\"]")), 0)
    );
}
