//! A deletion destroys all that its state has, or says why not.

use std::sync::Arc;

use belay_api::names::{CONFIRM_DESTROY_ANNOTATION, DESTROY_LAST_APPLIED_ANNOTATION};
use belay_fake_api::Key;
use belay_proto::Phase;
use serde_json::{Value, json};

use super::{apply_new, create_with, require_resources, until_event, until_message, until_phase};
use crate::objects::{NAMESPACE, TERRAFORMS, key, text};
use crate::user::{SETTINGS, own_backend, size_variable, upstream_variable};
use crate::world::World;

const TWO_RESOURCES: &str = "net_a = 1\nnet_b = 1";
const OFFER: &str = "belay delete net -n team --last-applied";

scenarios!(
    an_object_that_never_ran_destroys_its_managed_state_once_that_is_confirmed,
    an_object_that_never_ran_reads_its_own_backend_before_it_goes,
    an_object_that_never_ran_goes_if_its_own_backend_is_empty,
    an_object_that_cannot_read_its_own_backend_says_so_as_it_goes,
    an_object_that_never_ran_does_not_destroy_the_state_of_another,
    an_object_that_never_ran_says_that_an_earlier_namespace_had_resources,
    a_deletion_waits_while_its_targets_would_leave_resources,
    a_deletion_whose_targets_match_nothing_waits_too,
    a_deletion_destroys_only_its_targets_once_that_is_confirmed,
    a_deletion_from_the_stored_inputs_has_the_targets_of_the_spec,
    a_deletion_with_broken_code_offers_the_last_applied_inputs,
    a_deletion_with_a_bad_variable_offers_the_last_applied_inputs,
    a_deletion_with_an_invalid_spec_offers_the_last_applied_inputs,
    a_deletion_with_a_misspelt_reference_offers_the_last_applied_inputs,
);

/// Leaves `net_a` in a state that no object has.
async fn leave_a_state(world: &World, backend: &Value) {
    apply_new(world, "net", json!({"backendConfig": backend, "destroyResourcesOnDeletion": false})).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
}

/// Creates an object that cannot run, since it lacks a variable, and deletes it.
async fn delete_without_a_run(world: &World, name: &str, backend: &Value) {
    create_with(world, name, json!({"backendConfig": backend, "varsFrom": [upstream_variable("absent")]}));
    world.until_reason(name, "VarsGenerationFailed").await;
    world.delete(&key(TERRAFORMS, name));
}

async fn require_warning(world: &World, name: &str, words: &str) {
    world.until_gone(name).await;
    let event = until_event(world, "NotDestroyed").await;
    world.require(text(&event["note"]).contains(words), format_args!("{event} has {words:?}"));
    require_resources(world, &["net_a = 1"]).await;
}

async fn an_object_that_never_ran_destroys_its_managed_state_once_that_is_confirmed(world: &Arc<World>) {
    leave_a_state(world, &Value::Null).await;
    delete_without_a_run(world, "net", &Value::Null).await;
    until_message(world, "net", "DestroyNotConfirmed", "Secret tfstate-default-net").await;
    require_resources(world, &["net_a = 1"]).await;
    world.annotate("net", CONFIRM_DESTROY_ANNOTATION, "true");
    world.until_reason("net", "VarsGenerationFailed").await;
    world.edit("net", json!({"varsFrom": null}));
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn an_object_that_never_ran_reads_its_own_backend_before_it_goes(world: &Arc<World>) {
    leave_a_state(world, &own_backend("net")).await;
    create_with(
        world,
        "net",
        json!({"backendConfig": own_backend("net"), "dependsOn": [{"name": "absent"}]}),
    );
    world.until_reason("net", "DependencyNotReady").await;
    world.delete(&key(TERRAFORMS, "net"));
    until_message(world, "net", "DestroyNotConfirmed", "backend:net").await;
    require_resources(world, &["net_a = 1"]).await;
    world.annotate("net", CONFIRM_DESTROY_ANNOTATION, "true");
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn an_object_that_never_ran_goes_if_its_own_backend_is_empty(world: &Arc<World>) {
    create_with(world, "net", json!({"backendConfig": own_backend("net")}));
    until_phase(world, Phase::Initializing).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    let has_warned = world.api.list("events").iter().any(|(_, event)| event["reason"] == "NotDestroyed");
    world.require(!has_warned, "there is nothing to warn of");
}

async fn an_object_that_cannot_read_its_own_backend_says_so_as_it_goes(world: &Arc<World>) {
    leave_a_state(world, &own_backend("net")).await;
    delete_without_a_run(world, "net", &own_backend("net")).await;
    require_warning(world, "net", "no run could read its state").await;
}

async fn an_object_that_never_ran_does_not_destroy_the_state_of_another(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    delete_without_a_run(world, "copy", &json!({"secretSuffix": "net"})).await;
    require_warning(world, "copy", "belongs to team/net").await;
}

async fn an_object_that_never_ran_says_that_an_earlier_namespace_had_resources(world: &Arc<World>) {
    leave_a_state(world, &Value::Null).await;
    world.delete(&Key::namespace(NAMESPACE));
    world.until("the namespace has gone", || world.api.get(&Key::namespace(NAMESPACE)).is_none()).await;
    delete_without_a_run(world, "net", &Value::Null).await;
    require_warning(world, "net", "an earlier namespace").await;
}

async fn delete_with_targets(world: &World, backend: Value, target: &str, left: &str) {
    let module = json!({"files": {"main.tf": TWO_RESOURCES}});
    apply_new(world, "net", json!({"module": module, "backendConfig": backend})).await;
    world.edit("net", json!({"targets": [target]}));
    world.delete(&key(TERRAFORMS, "net"));
    until_message(world, "net", "DestroyIncomplete", left).await;
    require_resources(world, &["net_a = 1", "net_b = 1"]).await;
}

async fn a_deletion_waits_while_its_targets_would_leave_resources(world: &Arc<World>) {
    for backend in [Value::Null, own_backend("net")] {
        delete_with_targets(world, backend, "net_a", "in the state: net_b.").await;
        world.edit("net", json!({"targets": null}));
        world.until_gone("net").await;
        require_resources(world, &[]).await;
    }
}

async fn a_deletion_whose_targets_match_nothing_waits_too(world: &Arc<World>) {
    delete_with_targets(world, Value::Null, "absent", "net_a, net_b").await;
}

async fn a_deletion_destroys_only_its_targets_once_that_is_confirmed(world: &Arc<World>) {
    delete_with_targets(world, Value::Null, "net_a", "net_b").await;
    world.annotate("net", CONFIRM_DESTROY_ANNOTATION, "targets");
    world.until_gone("net").await;
    require_resources(world, &["net_b = 1"]).await;
}

async fn a_deletion_from_the_stored_inputs_has_the_targets_of_the_spec(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": TWO_RESOURCES}});
    apply_new(world, "net", json!({"module": module, "varsFrom": [size_variable()]})).await;
    world.edit("net", json!({"targets": ["net_a"]}));
    require_resources(world, &["net_a = 1", "net_b = 1"]).await;
    world.delete(&key("configmaps", SETTINGS));
    world.delete(&key(TERRAFORMS, "net"));
    until_message(world, "net", "DestroyIncomplete", "net_b").await;
    world.edit("net", json!({"targets": null}));
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

fn count_from(config_map: &str) -> Value {
    json!([{"kind": "ConfigMap", "name": config_map, "varsKeys": ["count:count"]}])
}

async fn delete_after_a_bad_edit(world: &World, edit: Value, reason: &str) {
    let module = json!({"files": {"main.tf": "net_a = var.count + 1"}});
    world.create_namespace();
    world.set_config("numbers", "count", "0");
    world.set_config("words", "count", "many");
    let fields = json!({
        "module": module, "varsFrom": count_from("numbers"), "retryInterval": "1h", "maxRetryInterval": "1h",
    });
    apply_new(world, "net", fields).await;
    world.edit("net", edit);
    world.until_reason("net", reason).await;
    world.delete(&key(TERRAFORMS, "net"));
    until_message(world, "net", reason, OFFER).await;
    require_resources(world, &["net_a = 1"]).await;
    world.annotate("net", DESTROY_LAST_APPLIED_ANNOTATION, "true");
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn a_deletion_with_broken_code_offers_the_last_applied_inputs(world: &Arc<World>) {
    let edit = json!({"module": {"files": {"main.tf": "a syntax error"}}});
    delete_after_a_bad_edit(world, edit, "TFExecPlanFailed").await;
}

async fn a_deletion_with_a_bad_variable_offers_the_last_applied_inputs(world: &Arc<World>) {
    delete_after_a_bad_edit(world, json!({"varsFrom": count_from("words")}), "TFExecPlanFailed").await;
}

async fn a_deletion_with_a_misspelt_reference_offers_the_last_applied_inputs(world: &Arc<World>) {
    delete_after_a_bad_edit(world, json!({"varsFrom": count_from("nubmers")}), "VarsGenerationFailed").await;
}

async fn a_deletion_with_an_invalid_spec_offers_the_last_applied_inputs(world: &Arc<World>) {
    delete_after_a_bad_edit(world, json!({"tfstate": {"lockTimeout": "soon"}}), "InvalidSpec").await;
}
