use belay_api::DataKind;
use belay_proto::run_spec::Backend;
use serde_json::{Value, json};

use super::*;
use crate::testing::object;

fn build_with(spec: Value, secret: &[(&str, &[u8])]) -> Result<Desired, Problem> {
    let entries = |pairs: &[(&str, &[u8])]| {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_vec())).collect()
    };
    let data = [
        ((DataKind::Secret, "secret".to_owned()), entries(secret)),
        ((DataKind::ConfigMap, "map".to_owned()), entries(&[("b", b"plain")])),
    ];
    Desired::build(&object(spec), &Referenced(data.into()), None)
}

fn build(spec: Value) -> Result<Desired, Problem> {
    build_with(spec, &[("a", b"hidden")])
}

fn variables(spec: Value) -> Value {
    serde_json::from_slice(&build(spec).unwrap().bundle.variables).unwrap()
}

fn message(result: Result<Desired, Problem>) -> String {
    result.err().unwrap().message
}

#[test]
fn later_variables_win_and_only_those_from_secrets_are_redacted() {
    let spec = json!({
        "vars": [{"name": "a", "value": 1}, {"name": "c", "value": [1]}, {"name": "c", "value": {"x": true}}, {"name": "d"}],
        "varsFrom": [{"kind": "Secret", "name": "secret"}, {"kind": "ConfigMap", "name": "map"}],
    });
    assert_eq!(variables(spec.clone()), json!({"a": "hidden", "b": "plain", "c": {"x": true}, "d": null}));
    assert_eq!(build(spec).unwrap().bundle.spec.secrets, ["hidden"]);
}

#[test]
fn an_absent_key_is_empty_from_a_secret_and_skipped_from_a_config_map() {
    let spec = json!({"varsFrom": [
        {"kind": "Secret", "name": "secret", "varsKeys": ["a:one", "a:two", "s"]},
        {"kind": "ConfigMap", "name": "map", "varsKeys": ["m"]},
        {"kind": "Secret", "name": "absent", "varsKeys": ["o"], "optional": true},
    ]});
    assert_eq!(variables(spec), json!({"one": "hidden", "two": "hidden", "s": "", "o": ""}));
}

#[test]
fn bad_variables_name_their_cause() {
    let from = |keys: Value| json!({"varsFrom": [{"kind": "Secret", "name": "secret", "varsKeys": keys}]});
    let value_from = |source: Value| json!({"vars": [{"name": "x", "valueFrom": source}]});
    for entry in ["a:", ":a", "a:b:c", ""] {
        assert!(message(build(from(json!([entry])))).contains("key:variable"), "{entry}");
    }
    assert!(message(build_with(from(json!([])), &[("der", b"\xff")])).contains("\"der\" that is not UTF-8"));
    assert!(
        message(build(value_from(json!({"secretKeyRef": {"name": "secret", "key": "z"}}))))
            .contains("no key \"z\"")
    );
    assert!(
        message(build(value_from(json!({"fieldRef": {"fieldPath": "x"}})))).contains("exactly one of value")
    );
    assert_eq!(
        variables(value_from(json!({"secretKeyRef": {"name": "secret", "key": "z", "optional": true}}))),
        json!({})
    );
}

#[test]
fn variables_and_backend_settings_past_their_limits_are_refused() {
    let (large, secret) = (vec![b'x'; 1 << 20], json!({"kind": "Secret", "name": "secret"}));
    let refusal = |spec| message(build_with(spec, &[("a", &large)]));
    let renamed: Vec<_> = (0..17).map(|index| format!("a:v{index}")).collect();
    for from in [json!([{"kind": "Secret", "name": "secret", "varsKeys": renamed}]), json!(vec![&secret; 17])]
    {
        assert!(refusal(json!({ "varsFrom": from })).contains("limit of 16 MiB. Put large values in files"));
    }
    let own = json!({"backendConfig": {"disable": true}, "backendConfigsFrom": [secret]});
    assert!(refusal(own).contains("limit of 64 KiB. List the keys"));
}

#[test]
fn the_fingerprint_follows_what_a_run_depends_on() {
    let from_secret = json!({"varsFrom": [{"kind": "Secret", "name": "secret", "varsKeys": ["a"]}]});
    let fingerprint = |secret: &[(&str, &[u8])]| build_with(from_secret.clone(), secret).unwrap().fingerprint;
    assert_eq!(fingerprint(&[("a", b"1")]), fingerprint(&[("a", b"1"), ("unused", b"2")]));
    assert_ne!(fingerprint(&[("a", b"1")]), fingerprint(&[("a", b"2")]));
    let revision = |files: Value| build(json!({"module": {"files": files}})).unwrap().revision;
    assert_ne!(revision(json!({"a": "bc"})), revision(json!({"ab": "c"})));
}

#[test]
fn the_state_is_named_as_tofu_controller_names_it_and_labels_are_no_part_of_that() {
    let identity = |spec| build(spec).unwrap().state_identity;
    assert_eq!(identity(json!({})), "team/tfstate-default-app");
    assert_eq!(identity(json!({"backendConfig": {"labels": {"a": "b"}}})), "team/tfstate-default-app");
    assert_eq!(
        identity(json!({"workspace": "dev", "backendConfig": {"secretSuffix": "x"}})),
        "team/tfstate-dev-x"
    );
    let settings = json!({"backendConfigsFrom": [{"kind": "Secret", "name": "secret"}]});
    assert_eq!(
        build_with(settings.clone(), &[("secret_suffix", b"y\n")]).unwrap().state_identity,
        "team/tfstate-default-y"
    );
    assert!(message(build(settings)).contains("sets \"a\""));
}

#[test]
fn a_kubeconfig_makes_the_kubernetes_backend_the_users_own() {
    let desired =
        build(json!({"backendConfig": {"configPath": "/kube/config", "labels": {"a": "${b}"}}})).unwrap();
    let Some(Backend::Own(backend)) = desired.bundle.spec.backend else { panic!("the backend is managed") };
    let settings: Vec<_> =
        backend.settings.iter().map(|setting| format!("{}={}", setting.key, setting.value)).collect();
    assert_eq!(
        settings,
        ["secret_suffix=app", "namespace=team", "config_path=/kube/config", r#"labels={"a":"$${b}"}"#]
    );
    assert_eq!((backend.configuration.as_str(), desired.location), ("backend \"kubernetes\" {}", None));
}

#[test]
fn an_own_backends_identity_follows_its_place_and_not_its_credentials() {
    let spec = json!({"backendConfig": {"disable": true}, "backendConfigsFrom": [{"kind": "Secret", "name": "secret"}]});
    let identity = |key: &[u8], token: &[u8]| {
        build_with(spec.clone(), &[("key", key), ("token", token)]).unwrap().state_identity
    };
    assert_eq!(identity(b"a", b"1"), identity(b"a", b"2"));
    assert_ne!(identity(b"a", b"1"), identity(b"b", b"1"));
}
