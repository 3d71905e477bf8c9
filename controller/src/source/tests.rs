use belay_api::{DataKind, Reason};
use belay_proto::run_spec::Backend;
use serde_json::{Value, json};

use super::*;
use crate::testing::object;

fn build_with(spec: Value, secret: &[(&str, &[u8])]) -> Result<ResolvedInputs, ConditionError> {
    let entries = |pairs: &[(&str, &[u8])]| {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_vec())).collect()
    };
    let data = [
        ((DataKind::Secret, "secret".to_owned()), entries(secret)),
        ((DataKind::ConfigMap, "map".to_owned()), entries(&[("b", b"plain")])),
    ];
    ResolvedInputs::build(&object(spec), &Referenced(data.into()), None)
}

fn build(spec: Value) -> Result<ResolvedInputs, ConditionError> {
    build_with(spec, &[("a", b"hidden")])
}

fn variables(spec: Value) -> Value {
    serde_json::from_slice(&build(spec).unwrap().bundle.variables).unwrap()
}

fn message(result: Result<ResolvedInputs, ConditionError>) -> String {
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
fn a_named_key_that_is_missing_is_refused_by_name() {
    let mapping = |secret: Value| json!([{"secretRef": secret, "location": "home", "path": "file"}]);
    for (field, value, words) in [
        ("varsFrom", json!([{"kind": "Secret", "name": "secret", "varsKeys": ["a", "z:x"]}]), "no key \"z\""),
        ("varsFrom", json!([{"kind": "ConfigMap", "name": "map", "varsKeys": ["z"]}]), "no key \"z\""),
        ("backendConfigsFrom", json!([{"kind": "Secret", "name": "secret", "keys": ["z"]}]), "no key \"z\""),
        ("backendConfigsFrom", json!([{"kind": "ConfigMap", "name": "map", "keys": ["z"]}]), "no key \"z\""),
        ("fileMappings", mapping(json!({"name": "secret", "key": "z"})), "no key \"z\""),
        ("fileMappings", mapping(json!({"name": "secret"})), "needs secretRef.key"),
    ] {
        let message = message(build(json!({field: value, "backendConfig": {"disable": true}})));
        assert!(message.contains(field) && message.contains(words), "{message}");
    }
}

#[test]
fn an_optional_key_that_is_missing_is_left_out_and_an_empty_one_is_kept() {
    let spec = json!({
        "vars": [{"name": "earlier", "value": 1}],
        "varsFrom": [
            {"kind": "Secret", "name": "secret", "varsKeys": ["a:one", "a:two", "z:earlier"], "optional": true},
            {"kind": "ConfigMap", "name": "map", "varsKeys": ["m"], "optional": true},
            {"kind": "Secret", "name": "absent", "varsKeys": ["o"], "optional": true},
        ],
        "backendConfig": {"disable": true},
        "backendConfigsFrom": [{"kind": "Secret", "name": "secret", "keys": ["z"], "optional": true}],
    });
    let bundle = build_with(spec, &[("a", b"")]).unwrap().bundle;
    assert_eq!(bundle.variables, r#"{"earlier":1,"one":"","two":""}"#);
    assert!(matches!(bundle.spec.backend, Some(Backend::Own(own)) if own.settings.is_empty()));
}

/// A destroy falls back to the stored inputs if something that the last apply found is missing now.
#[test]
fn an_optional_key_counts_as_lost_only_if_it_was_there_before() {
    let by_key = json!({"secretKeyRef": {"name": "secret", "key": "a", "optional": true}});
    let listed = |field: &str, key: &str| json!([{"kind": "Secret", "name": "secret", field: [key], "optional": true}]);
    for spec in [
        json!({"varsFrom": listed("varsKeys", "a:x")}),
        json!({"vars": [{"name": "x", "valueFrom": by_key}]}),
        json!({"backendConfigsFrom": listed("keys", "a"), "backendConfig": {"disable": true}}),
    ] {
        let with = build_with(spec.clone(), &[("a", b"1")]).unwrap();
        let without = build_with(spec.clone(), &[("renamed", b"1")]).unwrap();
        assert!(!with.found.is_disjoint(&without.missing_optional), "{spec}");
        assert!(with.found.is_disjoint(&with.missing_optional), "{spec}");
        assert!(without.found.is_disjoint(&without.missing_optional), "{spec}");
    }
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
    let both = json!({"fieldRef": {"fieldPath": "x"}, "secretKeyRef": {"name": "secret", "key": "a"}});
    for source in [json!({}), both] {
        assert!(message(build(value_from(source))).contains("exactly one source"));
    }
}

#[test]
fn a_variable_from_a_missing_optional_key_is_left_out() {
    let source = json!({"secretKeyRef": {"name": "secret", "key": "z", "optional": true}});
    assert_eq!(variables(json!({"vars": [{"name": "x", "valueFrom": source}]})), json!({}));
}

#[test]
fn variables_and_backend_settings_past_their_limits_are_refused() {
    let large = vec![b'x'; 1 << 20];
    let secret = json!({"kind": "Secret", "name": "secret"});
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
}

#[test]
fn the_revision_of_inline_files_separates_names_from_contents() {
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
    let inputs =
        build(json!({"backendConfig": {"configPath": "/kube/config", "labels": {"a": "${b}"}}})).unwrap();
    let Some(Backend::Own(backend)) = inputs.bundle.spec.backend else { panic!("the backend is managed") };
    let settings: Vec<_> =
        backend.settings.iter().map(|setting| format!("{}={}", setting.key, setting.value)).collect();
    assert_eq!(
        settings,
        ["secret_suffix=app", "namespace=team", "config_path=/kube/config", r#"labels={"a":"$${b}"}"#]
    );
    assert_eq!((backend.configuration.as_str(), inputs.location), ("backend \"kubernetes\" {}", None));
}

#[test]
fn a_user_backends_identity_follows_its_location_and_not_its_credentials() {
    let spec = json!({"backendConfig": {"disable": true}, "backendConfigsFrom": [{"kind": "Secret", "name": "secret"}]});
    let identity = |key: &[u8], token: &[u8]| {
        build_with(spec.clone(), &[("key", key), ("token", token)]).unwrap().state_identity
    };
    assert_eq!(identity(b"a", b"1"), identity(b"a", b"2"));
    assert_ne!(identity(b"a", b"1"), identity(b"b", b"1"));
}

#[test]
fn typed_variables_keep_their_types_and_digits_and_others_stay_strings() {
    let outputs: &[(&str, &[u8])] =
        &[("n", b"12345678901234567890123.5"), ("n__type", b"\"number\""), ("s", b"[1] ${x}")];
    let variables = |more: &str, outputs| {
        let reference: Value =
            serde_json::from_str(&format!(r#"{{"kind": "Secret", "name": "secret"{more}}}"#)).unwrap();
        build_with(json!({"varsFrom": [reference]}), outputs).map(|inputs| inputs.bundle.variables)
    };
    assert_eq!(
        variables(r#", "typed": true"#, outputs).unwrap(),
        r#"{"n":12345678901234567890123.5,"s":"[1] ${x}"}"#
    );
    assert_eq!(
        variables(r#", "typed": true, "varsKeys": ["n:m"]"#, outputs).unwrap(),
        r#"{"m":12345678901234567890123.5}"#
    );
    assert!(variables("", outputs).unwrap().starts_with(br#"{"n":"12345678901234567890123.5","n__type""#));
    let message =
        variables(r#", "typed": true"#, &[("n", b"hunter2"), ("n__type", b"")]).unwrap_err().message;
    assert!(message.contains("is not JSON") && !message.contains("hunter2"), "{message}");
}

fn templated(values: Value) -> Value {
    json!({"values": values, "readInputsFromSecrets": [{"name": "secret", "as": "db"}]})
}

#[test]
fn values_read_secrets_as_text_or_by_their_type_and_all_of_that_is_redacted() {
    let secret: &[(&str, &[u8])] = &[
        ("password", b"a \"b\"\n${c}"),
        ("ports", b"[80, 443]"),
        ("ports__type", br#"["list", "number"]"#),
        ("binary", b"\xff"),
    ];
    let values = json!({"as is": "${{ .db.password }}", "${{ index .db.ports 1 }}": [1, "${{ urlquery .db.password }}"]});
    let Bundle { variables, spec, .. } = build_with(templated(values), secret).unwrap().bundle;
    let escaped = "a+%22b%22%0A%24%7Bc%7D";
    assert_eq!(
        serde_json::from_slice::<Value>(&variables).unwrap(),
        json!({"values": {"as is": "a \"b\"\n${c}", "443": [1, escaped]}})
    );
    assert_eq!(spec.secrets, ["443", "[80, 443]", "a \"b\"\n${c}", escaped, "\u{fffd}"]);
}

#[test]
fn values_need_no_secret_and_a_variable_overrides_them() {
    assert_eq!(
        variables(json!({"values": {"a": "${b} ${{ or .c `none` }}${{ if .d }}x${{ end }}"}})),
        json!({"values": {"a": "${b} none"}})
    );
    assert_eq!(
        variables(json!({"values": 1, "vars": [{"name": "values", "value": 2}]})),
        json!({"values": 2})
    );
}

#[test]
fn a_template_in_values_that_prints_a_missing_key_is_refused_by_name() {
    for action in [".db.gone", ".gone.a", "index .db `gone`", "urlquery .db.gone", ".db.gone | printf `%s`"] {
        let message = message(build(templated(json!({"a": format!("${{{{ {action} }}}}")}))));
        assert!(message.contains("spec.values.a: there is no key \"gone\""), "{action}: {message}");
    }
}

#[test]
fn two_names_for_one_file_are_refused() {
    let message = message(build(json!({"module": {"files": {"db.tf": "a", "./db.tf": "b"}}})));
    assert!(message.contains("\"./db.tf\" and \"db.tf\""), "{message}");
}

#[test]
fn input_secrets_are_referenced_but_not_read_without_values() {
    let unused = build(templated(Value::Null)).unwrap();
    assert_eq!((&*unused.bundle.variables, unused.bundle.spec.secrets), (&b"{}"[..], vec![]));
    assert_eq!(data::references(&object(templated(Value::Null)).spec), [(DataKind::Secret, "secret")]);
}

#[test]
fn bad_values_name_their_cause_and_quote_no_secret() {
    let large = vec![b'x'; 1 << 20];
    let values = json!({"a": ["${{ .db.a.b }}"]});
    let reading = |name, count| json!({"values": values, "readInputsFromSecrets": vec![json!({"name": name, "as": "db"}); count]});
    for (result, words) in [
        (build(reading("secret", 1)), "spec.values.a[0]: .b needs a map before it, and got a string."),
        (build(reading("absent", 1)), "Secret \"absent\" of spec.readInputsFromSecrets does not exist"),
        (build_with(reading("secret", 1), &[("a", b"hidden"), ("a__type", b"")]), "is not JSON"),
        (build_with(reading("secret", 3), &[("a", &large)]), "limit of 2 MiB"),
        (build(templated("${{ range 1000000000 }}${{ end }}".into())), "steps"),
    ] {
        let ConditionError { reason, message } = result.err().unwrap();
        assert!(message.contains(words) && !message.contains("hidden"), "{message}");
        assert_eq!(reason, Reason::VarsGenerationFailed);
    }
}

#[test]
fn a_variable_from_the_pod_replaces_an_earlier_one_and_counts_as_an_input() {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let plain = |name| json!({"name": name, "value": 1});
    let file = json!({"fileKeyRef": {"volumeName": "temp", "path": "env", "key": "K"}});
    let spec = |path| {
        json!({
            "vars": [plain("a"), field("a", "first"), field("a", path), {"name": "b", "valueFrom": file}, plain("b")],
            "runnerPodTemplate": {"spec": {"env": [{"name": "TF_VAR_a", "value": "x"}, {"name": "OWN", "value": "x"}]}},
        })
    };
    assert_eq!(variables(spec("last")), json!({"b": 1}));
    assert_eq!(
        json!(crate::pod::template(&object(spec("last")).spec))["spec"]["env"],
        json!([field("TF_VAR_a", "last"), {"name": "TF_VAR_b", "valueFrom": file}, {"name": "OWN", "value": "x"},
            {"name": "BELAY_POD_VARIABLES", "value": "a,b"}])
    );
    let (one, other) = (build(spec("one")).unwrap(), build(spec("other")).unwrap());
    assert!(one.fingerprint != other.fingerprint && one.config_hash != other.config_hash);
}

fn mapping(path: &str, key: &str) -> Result<ResolvedInputs, ConditionError> {
    let secret = json!({"name": "secret", "key": key});
    build(json!({"fileMappings": [{"secretRef": secret, "location": "home", "path": path}]}))
}

#[test]
fn a_mapped_file_has_a_normalised_path_and_is_redacted() {
    let spec = mapping("/./.aws//config", "a").unwrap().bundle.spec;
    assert_eq!((spec.files[0].path.as_str(), spec.secrets), (".aws/config", vec!["hidden".to_owned()]));
}

#[test]
fn a_mapped_path_must_name_a_file_inside_its_location() {
    for path in ["", "/", "../x", "a/../../x"] {
        assert!(message(mapping(path, "a")).contains("must name a file"), "{path}");
    }
}

#[test]
fn the_plan_options_reach_the_runs_spec() {
    let spec = json!({"targets": ["a.b"], "tfVarsFiles": ["x"], "tfstate": {"lockTimeout": "1m"}});
    let spec = build(spec).unwrap().bundle.spec;
    assert_eq!(spec.targets, ["a.b"]);
    assert_eq!(spec.var_files, ["x"]);
    assert_eq!(spec.lock_timeout_millis, 60_000);
}

#[test]
fn an_invalid_lock_timeout_is_refused_with_examples() {
    assert!(message(build(json!({"tfstate": {"lockTimeout": "soon"}}))).contains("such as 0s"));
}

#[test]
fn the_last_release_took_an_optional_key_that_is_missing_for_an_empty_one() {
    let spec = json!({"varsFrom": [{"kind": "Secret", "name": "secret", "varsKeys": ["a", "z:x"], "optional": true}]});
    let missing = build(spec.clone()).unwrap();
    let empty = build_with(spec, &[("a", b"hidden"), ("z", b"")]).unwrap();
    assert_ne!(missing.config_hash, empty.config_hash);
    assert_eq!(
        sha256_hex(format!(
            "{}\n{}",
            missing.checksums[&InputKind::ReleasedSettings],
            missing.state_identity
        )),
        empty.config_hash
    );
    assert_eq!(
        missing.checksums[&InputKind::ReleasedSettings],
        empty.checksums[&InputKind::ReleasedSettings]
    );
}
