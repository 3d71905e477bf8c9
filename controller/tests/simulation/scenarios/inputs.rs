//! Inputs that change, go missing or may not be read.

use std::sync::Arc;

use belay_api::names::NON_SENSITIVE_KEYS_ANNOTATION;
use belay_proto::Phase;
use serde_json::json;

use super::{
    applies, apply_new, condition, create_with, require_calls, require_resources, run_on_request, status,
    until_event, until_message, until_phase,
};
use crate::controller::SYSTEM_NAMESPACE;
use crate::objects::{TERRAFORMS, key, secret_value};
use crate::outsiders::is_idle;
use crate::user::{CREDENTIALS, SETTINGS, pod_with_credentials, size_variable, upstream_variable};
use crate::world::World;

scenarios!(
    a_variable_that_is_reverted_during_its_plan_supersedes_the_plan,
    a_module_that_feeds_on_its_own_output_is_flagged_and_slowed_down,
    a_missing_key_changes_nothing_and_a_destroy_uses_the_last_applied_value,
    a_missing_optional_key_fails_the_plan_and_a_destroy_uses_the_last_applied_value,
    a_source_in_another_namespace_is_refused,
    settings_and_named_keys_are_not_redacted_and_naming_one_is_no_change_of_the_inputs,
    a_dependencys_ordinary_outputs_are_not_redacted_until_they_become_sensitive_or_are_overwritten,
);

/// The values that the object's next run is told to redact.
async fn redacted_by_next_run(world: &World, name: &str) -> Vec<String> {
    world.request_run(name);
    let mut secrets = until_phase(world, Phase::Planning).await.run().unwrap().spec.secrets.clone();
    world.until("the run has ended", || is_idle(world)).await;
    secrets.sort();
    secrets.dedup();
    secrets
}

async fn settings_and_named_keys_are_not_redacted_and_naming_one_is_no_change_of_the_inputs(
    world: &Arc<World>,
) {
    world.create_namespace();
    for (secret, entry, value) in [
        (CREDENTIALS, "AWS_REGION", "eu-west-1"),
        (CREDENTIALS, "TENANT", "shop"),
        (CREDENTIALS, "place", "europe-west4"),
        ("vars", "size", "large"),
    ] {
        world.set_secret(secret, entry, value.into());
    }
    let mut pod = pod_with_credentials();
    let place = json!({"secretKeyRef": {"name": CREDENTIALS, "key": "place"}});
    pod["spec"]["env"] = json!([{"name": "GOOGLE_REGION", "valueFrom": place}]);
    let from = json!([{"kind": "Secret", "name": "vars", "varsKeys": ["size:size"]}]);
    apply_new(world, "net", json!({"runnerPodTemplate": pod, "varsFrom": from})).await;
    let redacted = redacted_by_next_run(world, "net").await;
    world.require(redacted == ["first", "large", "shop"], format_args!("no region is among {redacted:?}"));

    let last_run = status(world, "net")["lastRun"].clone();
    for (secret, keys) in [(CREDENTIALS, "TENANT"), ("vars", "size")] {
        world.put(
            &key("secrets", secret),
            json!({"metadata": {"annotations": {NON_SENSITIVE_KEYS_ANNOTATION: keys}}}),
        );
    }
    require_resources(world, &["net_a = 1"]).await;
    world.require(status(world, "net")["lastRun"] == last_run && is_idle(world), "no run has begun");
    let redacted = redacted_by_next_run(world, "net").await;
    world.require(redacted == ["first"], format_args!("only the token is among {redacted:?}"));

    world.put(&key("secrets", "vars"), json!({"metadata": {"annotations": null}}));
    let redacted = redacted_by_next_run(world, "net").await;
    world.require(redacted == ["first", "large"], format_args!("the size is again among {redacted:?}"));
}

async fn a_dependencys_ordinary_outputs_are_not_redacted_until_they_become_sensitive_or_are_overwritten(
    world: &Arc<World>,
) {
    let code = |code: &str| json!({"module": {"files": {"main.tf": code}}});
    apply_new(world, "net", code("net_a = 1111\nnet_password = 2222")).await;
    let from = |name: &str, keys: [&str; 2]| json!({"varsFrom": keys.map(|key| json!({"kind": "Secret", "name": name, "varsKeys": [key]}))});
    apply_new(world, "app", from("net-outputs", ["net_a:stage", "net_password:password"])).await;
    require_resources(world, &["net_a = 1111", "net_password = 2222", "app_a = 1"]).await;
    let redacted = redacted_by_next_run(world, "app").await;
    world.require(redacted == ["2222"], format_args!("only the password is among {redacted:?}"));

    world.set_secret(CREDENTIALS, "TOKEN", b"1111".to_vec());
    world.edit("net", json!({"runnerPodTemplate": pod_with_credentials()}));
    run_on_request(world, "net").await;
    let redacted = redacted_by_next_run(world, "app").await;
    world.require(
        redacted == ["1111", "2222"],
        format_args!("an output that holds a secret is among {redacted:?}"),
    );

    world.edit("net", json!({"runnerPodTemplate": null, "module": {"files": {"main.tf": "net_a = 3333\nnet_password = 2222"}}}));
    world.until_applied("net").await;
    world.until_applied("app").await;
    let written = world.api.get(&key("secrets", "net-outputs")).unwrap();
    world.put(
        &key("secrets", "copy"),
        json!({"apiVersion": "v1", "kind": "Secret", "data": written["data"],
        "metadata": {"annotations": written["metadata"]["annotations"]}}),
    );
    world.set_secret("copy", "net_a", b"4444".to_vec());
    world.edit("app", from("copy", ["net_a:stage", "out:first"]));
    world.until_applied("app").await;
    let redacted = redacted_by_next_run(world, "app").await;
    world.require(
        redacted.contains(&"4444".into()) && !redacted.contains(&"3333".into()),
        format_args!("what someone else wrote, and no output, is among {redacted:?}"),
    );
}

async fn a_variable_that_is_reverted_during_its_plan_supersedes_the_plan(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = var.size"}});
    apply_new(world, "net", json!({"module": module, "varsFrom": [size_variable()]})).await;
    world.set_config(SETTINGS, "size", "mistake");
    until_phase(world, Phase::Planning).await;
    world.set_config(SETTINGS, "size", "small");
    world.until_applied("net").await;
    require_calls(world, &["create net_a"]);
    world.require(applies(world, "net") == 1, "there was one apply");
}

async fn a_module_that_feeds_on_its_own_output_is_flagged_and_slowed_down(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = 0"}});
    apply_new(world, "net", json!({"module": module, "retryInterval": "1h", "maxRetryInterval": null})).await;
    let module = json!({"files": {"main.tf": "net_a = var.upstream + 1"}});
    world.edit("net", json!({"module": module, "varsFrom": [upstream_variable("net")]}));
    world.require(until_event(world, "NotConverging").await["type"] == "Warning", "the Event is a warning");
    // A request is handled only once no run is under way, which would never happen without the backoff.
    run_on_request(world, "net").await;
    world.require(condition(world, "net", "NotConverging")["status"] == "True", "status has the condition");
    let outputs = world.api.get(&key("secrets", "net-outputs")).unwrap();
    world.require(secret_value(&outputs, "out").unwrap() == b"7", "there were seven applies");
}

/// The module cannot be planned, or destroyed, without its variable.
async fn lose_a_key(world: &World, is_optional: bool, reason: &str, words: &str) {
    world.create_namespace();
    world.set_secret("vars", "renamed", b"1".to_vec());
    let from =
        json!({"kind": "Secret", "name": "vars", "varsKeys": ["needed:needed"], "optional": is_optional});
    let module = json!({"files": {"main.tf": "net_a = var.needed + 1"}});
    let fields = json!({
        "module": module, "varsFrom": [from], "writeOutputsToSecret": null, "retryInterval": "1h", "maxRetryInterval": null,
    });
    create_with(world, "net", fields);
    until_message(world, "net", reason, words).await;
    world.set_secret("vars", "needed", b"1".to_vec());
    world.until_reason("net", "TerraformAppliedSucceed").await;

    world.put(&key("secrets", "vars"), json!({"data": {"needed": null}}));
    until_message(world, "net", reason, words).await;
    require_resources(world, &["net_a = 2"]).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn a_missing_key_changes_nothing_and_a_destroy_uses_the_last_applied_value(world: &Arc<World>) {
    lose_a_key(world, false, "VarsGenerationFailed", "has no key \"needed\"").await;
}

async fn a_missing_optional_key_fails_the_plan_and_a_destroy_uses_the_last_applied_value(world: &Arc<World>) {
    lose_a_key(world, true, "TFExecPlanFailed", "needed").await;
}

async fn a_source_in_another_namespace_is_refused(world: &Arc<World>) {
    for (namespace, cause) in
        [("default", "allowCrossNamespaceRefs"), (SYSTEM_NAMESPACE, "Belay's own namespace")]
    {
        let source = json!({"kind": "GitRepository", "name": "code", "namespace": namespace});
        create_with(world, namespace, json!({"module": null, "sourceRef": source}));
        until_message(world, namespace, "AccessDenied", cause).await;
    }
}
