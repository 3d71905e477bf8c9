use serde_json::{Value as Json, json};

use super::*;

fn resource(address: &str, actions: &[&str], mut change: Json) -> Json {
    change["actions"] = json!(actions);
    let mode = if address.starts_with("data.") { "data" } else { "managed" };
    json!({"address": address, "mode": mode, "type": "t", "provider_name": "p", "change": change})
}

fn text(mut fields: Json) -> String {
    fields["format_version"] = json!("1.2");
    fields["planned_values"] = json!({});
    fields.to_string()
}

fn parse(fields: Json) -> Unredacted {
    Unredacted::parse(text(fields).as_bytes()).unwrap()
}

fn plan(resources: &[Json]) -> Unredacted {
    parse(json!({"resource_changes": resources}))
}

fn creating(after: Json) -> Unredacted {
    plan(&[resource("t.a", &["create"], json!({"after": after, "after_sensitive": {"secret": true}}))])
}

fn check_read(content: &str) -> Json {
    let mut read = resource("data.t.probe", &["read"], json!({"after": {"content": content}}));
    read["action_reason"] = json!("read_because_check_nested");
    read
}

fn redacted(plan: &Unredacted) -> Plan {
    plan.redact(&|text| text.replace("hunter2", "(redacted)").replace("7654321", "(redacted)"))
}

fn path(steps: Json) -> Path {
    serde_json::from_value(steps).unwrap()
}

#[test]
fn every_action_is_counted_and_what_stays_is_left_out() {
    let mut moved = resource("t.moved", &["no-op"], json!({}));
    moved["previous_address"] = json!("t.old");
    let plan = parse(json!({
        "resource_changes": [
            moved,
            resource("t.kept", &["no-op"], json!({})),
            resource("t.imported", &["update"], json!({"importing": {"id": "i-1"}})),
            resource("t.replaced", &["create", "delete"], json!({})),
            resource("t.forgotten", &["forget"], json!({})),
            resource("t.renewed", &["forget", "create"], json!({})),
            resource("data.t.gone", &["delete"], json!({})),
            check_read("up"),
        ],
        "output_changes": {"new": {"actions": ["create"], "after": 1}, "same": {"actions": ["no-op"]}},
    }));
    let counts = Counts { add: 2, change: 1, destroy: 1, import: 1, r#move: 1, forget: 2, outputs: 1 };
    assert_eq!(plan.counts(), counts);
    let plan = redacted(&plan);
    let state_only = plan.resources.iter().filter(|it| it.changes_only_the_state());
    assert_eq!(state_only.map(|it| it.address.as_str()).collect::<Vec<_>>(), ["t.forgotten", "t.moved"]);
    assert_eq!(plan.resources.len(), 6);
}

#[test]
fn the_data_source_of_a_check_is_no_change() {
    assert_eq!(redacted(&plan(&[check_read("up")])).resources, []);
    let with = |read| plan(&[read, resource("t.a", &["create"], json!({}))]);
    assert_eq!(with(check_read("up")).digest(), with(check_read("down")).digest());
}

#[test]
fn what_cannot_be_understood_is_refused() {
    let error = |json: &str| Unredacted::parse(json.as_bytes()).err().unwrap();
    let novel = text(json!({"resource_changes": [resource("t.a", &["melt"], json!({}))]}));
    assert_eq!(error(&novel), Unreadable::UnknownAction);
    assert_eq!(error(&text(json!({})).replace("1.2", "2.0")), Unreadable::LaterFormat);
    for json in ["", "{}", r#"{"format_version": "1.0", "values": {}}"#] {
        assert_eq!(error(json), Unreadable::Malformed);
    }
}

#[test]
fn a_change_keeps_its_values_and_says_what_forces_it() {
    let change = json!({
        "before": {"id": "1", "size": 1, "tags": {"a": "x"}},
        "after": {"size": 2, "tags": {"a": "x"}, "ports": [80, null]},
        "after_unknown": {"id": true, "tags": {}, "ports": [false, true]},
        "replace_paths": [["size"], ["rules", {"member": "of a set"}, "port"]],
    });
    let plan = redacted(&plan(&[resource("t.a", &["delete", "create"], change)]));
    let change = &plan.resources[0].change;
    assert_eq!(change.changed, [path(json!(["id"])), path(json!(["ports"])), path(json!(["size"]))]);
    assert_eq!(change.forces_replacement, [path(json!(["rules"])), path(json!(["size"]))]);
    assert_eq!(change.after.at(&path(json!(["id"]))), &Value::Unknown);
    assert_eq!(change.after.at(&path(json!(["ports", 1]))), &Value::Unknown);
    assert_eq!(change.before.at(&path(json!(["tags", "a"]))), &Value::String("x".into()));
    assert_eq!(serde_json::from_slice::<Plan>(&serde_json::to_vec(&plan).unwrap()).unwrap(), plan);
}

#[test]
fn no_secret_is_left_wherever_it_stands() {
    let change = json!({
        "before": {"newly": "pw1", "copy": "pw1", "map": {"key1": "pw2"}, "open": "visible"},
        "after": {"newly": "pw1", "map": {"key2": "pw3"}, "url": "a:hunter2@b", "pin": 7654321, "hunter2": 1},
        "before_sensitive": {"map": true},
        "after_sensitive": {"newly": true},
        "replace_paths": [["map", "key2"]],
        "importing": {"id": "hunter2"},
    });
    let changed = resource("t.a[\"hunter2\"]", &["update"], change);
    let plan = redacted(&parse(json!({
        "resource_changes": [changed], "resource_drift": [changed],
        "output_changes": {"o": {"actions": ["create"], "after": ["pw4"], "after_sensitive": true}},
        "checks": [{"address": {"to_display": "check.c"}, "status": "fail", "instances": [
            {"address": {"to_display": "check.c"}, "status": "fail", "problems": [{"message": "is hunter2"}]}]}],
    })));
    let stored = serde_json::to_string(&plan).unwrap();
    for secret in ["pw1", "pw2", "pw3", "pw4", "key1", "key2", "hunter2", "7654321"] {
        assert!(!stored.contains(secret), "{secret} in {stored}");
    }
    assert!(stored.contains("visible") && plan.resources[0].change.changed.contains(&path(json!(["map"]))));
    assert_eq!(
        (plan.checks[0].status, plan.checks[0].problems[0].as_str()),
        (CheckStatus::Fail, "is (redacted)")
    );
}

#[test]
fn a_value_of_any_depth_is_hidden_and_can_be_read_back() {
    let nested = |inner: &str| format!("{}{inner}{}", "[".repeat(5000), "]".repeat(5000));
    let json = text(
        json!({"resource_changes": [resource("t.a", &["create"], json!({"after": "A", "after_sensitive": "S"}))]}),
    );
    let json = json.replace("\"A\"", &nested("\"pw1\"")).replace("\"S\"", &nested("true"));
    let stored = serde_json::to_string(&redacted(&Unredacted::parse(json.as_bytes()).unwrap())).unwrap();
    assert!(!stored.contains("pw1"));
    serde_json::from_str::<Plan>(&stored).unwrap();
}

#[test]
fn the_digest_follows_hidden_values_and_every_digit_and_not_the_order() {
    assert_ne!(creating(json!({"secret": "a"})).digest(), creating(json!({"secret": "b"})).digest());
    let number = |digits| {
        let json = text(json!({"output_changes": {"o": {"actions": ["create"], "after": "N"}}}));
        Unredacted::parse(json.replace("\"N\"", digits).as_bytes()).unwrap().digest()
    };
    assert_ne!(number("123456789012345678901234567890"), number("123456789012345678901234567891"));
    let [a, b] = ["t.a", "t.b"].map(|address| resource(address, &["create"], json!({})));
    assert_eq!(plan(&[a.clone(), b.clone()]).digest(), plan(&[b, a]).digest());
}

#[test]
fn drift_counts_only_in_a_plan_that_has_nothing_else() {
    let with_drift = |changes: &[Json], size: u32| {
        let drift = resource("t.other", &["update"], json!({"before": {"size": 0}, "after": {"size": size}}));
        parse(json!({"resource_changes": changes, "resource_drift": [drift]})).digest()
    };
    let create = [resource("t.a", &["create"], json!({}))];
    assert_eq!(with_drift(&create, 1), with_drift(&create, 2));
    assert_ne!(with_drift(&[], 1), with_drift(&[], 2));
}

#[test]
fn a_fingerprint_depends_on_its_key_and_stays_the_same_from_release_to_release() {
    let digest = creating(json!({"size": 1})).digest();
    assert_ne!(fingerprint("one", &digest), fingerprint("other", &digest));
    assert_eq!(fingerprint("one", &digest), "ccd12091f409d357b01eabcb451a17e2");
}

#[test]
fn only_a_value_that_also_differs_back_to_back_does_not_count() {
    let at = |time: u32, image: &str| {
        creating(json!({"tags": {"made at": time, "image": image}, "secret": {format!("key{time}"): 1}}))
    };
    let saved = at(1, "old");
    let unstable = at(2, "new").differences(&at(3, "new"));
    let (counting, ignored) = saved.differences(&at(2, "new")).split_off_unstable(&unstable);
    assert_eq!(counting.names(), ["t.a.secret", "t.a.tags.image"]);
    assert_eq!(ignored.names(), ["t.a.secret", "t.a.tags[\"made at\"]"]);
}

#[test]
fn another_action_always_counts() {
    let doing = |actions: &[&str]| plan(&[resource("t.a", actions, json!({}))]);
    let differences = || doing(&["update"]).differences(&doing(&["delete", "create"]));
    assert!(differences().include_an_action());
    assert_eq!(differences().split_off_unstable(&differences()).0.names(), ["t.a"]);
    assert!(doing(&["update"]).differences(&plan(&[])).include_an_action());
    assert!(doing(&["update"]).differences(&doing(&["update"])).is_empty());
}
