//! Inputs that change, go missing or may not be read.

use std::sync::Arc;

use belay_proto::Phase;
use serde_json::json;

use super::{
    applies, apply_new, condition, create_with, require_calls, require_resources, run_on_request,
    until_event, until_message, until_phase,
};
use crate::controller::SYSTEM_NAMESPACE;
use crate::objects::{TERRAFORMS, key, secret_value};
use crate::user::{SETTINGS, size_variable, upstream_variable};
use crate::world::World;

scenarios!(
    a_variable_that_is_reverted_during_its_plan_supersedes_the_plan,
    a_module_that_feeds_on_its_own_output_is_flagged_and_slowed_down,
    a_missing_key_changes_nothing_and_a_destroy_uses_the_last_applied_value,
    a_missing_optional_key_fails_the_plan_and_a_destroy_uses_the_last_applied_value,
    a_source_in_another_namespace_is_refused,
);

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
