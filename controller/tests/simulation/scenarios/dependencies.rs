//! The order that `dependsOn` gives to runs and destroys.

use std::sync::Arc;

use belay_fake_api::Key;
use serde_json::{Value, json};

use super::{
    apply_new, condition, create_with, require_calls, require_resources, run_on_request, status,
    until_message, until_ready,
};
use crate::objects::{NAMESPACE, TERRAFORMS, key, ready, text};
use crate::user::{spec, upstream_variable};
use crate::world::World;

scenarios!(
    a_dependant_that_reads_no_output_runs_again_after_its_dependency_has_applied,
    a_cycle_stalls_its_objects_and_does_not_block_their_deletion,
    a_dependant_in_another_namespace_is_refused_and_does_not_block_a_deletion,
    a_destroy_waits_for_a_dependant_behind_an_object_without_resources,
);

/// The retry interval is so long that only a watch can cause a reconcile.
pub fn after(dependency: &str) -> Value {
    json!({"dependsOn": [{"name": dependency}], "retryInterval": "1h", "maxRetryInterval": null})
}

async fn a_dependant_that_reads_no_output_runs_again_after_its_dependency_has_applied(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    apply_new(world, "app", after("net")).await;
    let first = status(world, "app")["lastRun"].clone();
    // Only a new plan can find this change.
    world.cloud.lock().drift(1);
    world.set_code("net", "net_a = 2");
    world.until("the dependant runs again", || status(world, "app")["lastRun"] != first).await;
    world.require(world.has_converged(&world.object("net").unwrap()), "the dependency has finished");
    world.until_applied("app").await;
}

async fn a_cycle_stalls_its_objects_and_does_not_block_their_deletion(world: &Arc<World>) {
    create_with(world, "a", json!({}));
    apply_new(world, "b", after("a")).await;
    world.edit("a", after("b"));
    for (name, other) in [("a", "b"), ("b", "a")] {
        let cycle = format!("team/{name} -> team/{other} -> team/{name}");
        until_message(world, name, "DependencyCycle", &cycle).await;
        world.require(condition(world, name, "Stalled")["status"] == "True", "the object is stalled");
    }
    world.delete(&key(TERRAFORMS, "a"));
    until_message(world, "a", "DeletionBlockedByDependantsReason", "are gone: team/b.").await;
    world.delete(&key(TERRAFORMS, "b"));
    world.until_gone("a").await;
    world.until_gone("b").await;
    require_resources(world, &[]).await;
}

async fn a_dependant_in_another_namespace_is_refused_and_does_not_block_a_deletion(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.put(&Key::namespace("other"), json!({"apiVersion": "v1", "kind": "Namespace"}));
    let dependant = Key::new(TERRAFORMS, "other", "app");
    let mut spec = spec("app");
    spec["dependsOn"] = json!([{"name": "net", "namespace": NAMESPACE}]);
    world.put(
        &dependant,
        json!({"apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform", "spec": spec}),
    );
    let find = || world.api.get(&dependant).filter(|object| ready(object)["reason"] == "AccessDenied");
    let refused = world.wait_for("the dependant is refused", find).await;
    world.require(
        text(&ready(&refused)["message"]).contains("allowCrossNamespaceRefs"),
        "status names the setting",
    );
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn a_destroy_waits_for_a_dependant_behind_an_object_without_resources(world: &Arc<World>) {
    create_with(world, "net", json!({"retryInterval": "1h", "maxRetryInterval": null}));
    let mut link = after("net");
    link["module"] = json!({"files": {"main.tf": ""}});
    link["writeOutputsToSecret"] = Value::Null;
    create_with(world, "link", link);
    let mut app = after("link");
    app["varsFrom"] = json!([upstream_variable("net")]);
    apply_new(world, "app", app).await;

    world.edit("net", json!({"destroy": true}));
    until_message(world, "net", "DestroyBlockedByDependants", "no resources: team/app.").await;
    require_calls(world, &["create net_a", "create app_a"]);
    world.edit("app", json!({"destroy": true}));
    until_ready(world, "net").await;
    require_calls(world, &["create net_a", "create app_a", "delete app_a", "delete net_a"]);
    world.require(world.api.get(&key("secrets", "net-outputs")).is_none(), "the outputs have gone");
    run_on_request(world, "app").await;
    world.require(
        condition(world, "app", "Ready")["status"] == "True",
        "the dependant runs without the outputs",
    );
}
