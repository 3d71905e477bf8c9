//! An apply waits for everything upstream to have run what is wanted of it, and status vouches only for what has run.

use std::sync::Arc;
use std::time::Duration;

use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::dependencies::after;
use super::{apply_new, condition, require_resources, status, until_message, until_phase};
use crate::network::Fault;
use crate::objects::{ready, text};
use crate::user::{SETTINGS, size_variable};
use crate::world::World;

scenarios!(
    the_end_of_a_chain_waits_for_its_start,
    a_dependency_that_is_edited_during_the_plan_applies_first,
    a_dependency_that_has_not_yet_seen_its_new_input_applies_first,
    a_link_that_has_not_yet_seen_the_new_state_of_its_dependency_runs_first,
    a_suspended_object_that_is_edited_is_ready_only_for_what_has_run,
    a_suspended_dependency_holds_up_nothing_until_an_input_of_its_changes,
    a_request_is_not_handled_while_the_object_is_suspended,
    the_apply_condition_keeps_the_generation_that_has_run,
);

async fn apply_chain(world: &World) {
    apply_new(world, "net", json!({})).await;
    apply_new(world, "db", after("net")).await;
    apply_new(world, "app", after("db")).await;
    world.cloud.lock().calls.clear();
}

async fn until_calls(world: &World, expected: &[&str]) {
    world.until("the calls are made", || world.cloud.lock().calls.len() >= expected.len()).await;
    super::require_calls(world, expected);
}

fn sized(name: &str) -> Value {
    json!({"varsFrom": [size_variable()], "module": {"files": {"main.tf": format!("{name}_a = var.size")}}})
}

async fn the_end_of_a_chain_waits_for_its_start(world: &Arc<World>) {
    apply_chain(world).await;
    world.set_code("net", "net_a = 2\nnet_b = 1\nnet_c = 1\nnet_d = 1\nnet_e = 1");
    until_phase(world, Phase::Applying).await;
    world.set_code("app", "app_a = 2");
    let calls =
        ["update net_a", "create net_b", "create net_c", "create net_d", "create net_e", "update app_a"];
    until_message(world, "app", "DependencyNotReady", "team/net").await;
    until_calls(world, &calls).await;
}

async fn a_dependency_that_is_edited_during_the_plan_applies_first(world: &Arc<World>) {
    apply_chain(world).await;
    world.set_code("app", "app_a = 2");
    until_phase(world, Phase::Planning).await;
    world.set_code("db", "db_a = 2");
    until_calls(world, &["update db_a", "update app_a"]).await;
}

async fn a_dependency_that_has_not_yet_seen_its_new_input_applies_first(world: &Arc<World>) {
    apply_new(world, "net", sized("net")).await;
    apply_new(world, "app", after("net")).await;
    world.cloud.lock().calls.clear();
    world.inject("event of configmaps", Fault::Delay(Duration::from_secs(20)), 1);
    world.set_config(SETTINGS, "size", "large");
    world.set_code("app", "app_a = 2");
    until_calls(world, &["update net_a", "update app_a"]).await;
}

async fn a_link_that_has_not_yet_seen_the_new_state_of_its_dependency_runs_first(world: &Arc<World>) {
    apply_chain(world).await;
    sleep(Duration::from_secs(10)).await;
    world.cloud.lock().drift(1);
    // Each reconcile of the link begins with this read.
    world.inject("Get terraforms team/db", Fault::Delay(Duration::from_secs(20)), 1);
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.set_code("app", "app_a = 2");
    until_calls(world, &["update net_a", "update db_a", "update app_a"]).await;
}

async fn a_suspended_object_that_is_edited_is_ready_only_for_what_has_run(world: &Arc<World>) {
    apply_chain(world).await;
    world.edit("net", json!({"suspend": true, "module": {"files": {"main.tf": "net_a = 2"}}}));
    world.set_code("app", "app_a = 2");
    require_resources(world, &["net_a = 1", "db_a = 1", "app_a = 1"]).await;
    let vouched =
        [&condition(world, "net", "Ready"), &status(world, "net")].map(|it| it["observedGeneration"].clone());
    world.require(vouched == [1, 1], format_args!("status is about the generation that ran: {vouched:?}"));
    until_message(world, "app", "DependencyNotReady", "is suspended").await;

    world.edit("net", json!({"suspend": false}));
    until_calls(world, &["update net_a", "update app_a"]).await;
}

async fn a_suspended_dependency_holds_up_nothing_until_an_input_of_its_changes(world: &Arc<World>) {
    apply_new(world, "net", sized("net")).await;
    apply_new(world, "app", after("net")).await;
    world.edit("net", json!({"suspend": true}));
    world.set_code("app", "app_a = 2");
    world.until_applied("app").await;
    world
        .require(ready(&world.object("net").unwrap())["status"] == "True", "a suspension alone leaves Ready");

    world.set_config(SETTINGS, "size", "large");
    world.set_code("app", "app_a = 3");
    require_resources(world, &["net_a = small", "app_a = 2"]).await;
    until_message(world, "app", "DependencyNotReady", "is suspended").await;
    world.set_config(SETTINGS, "size", "small");
    world.until_applied("app").await;
}

async fn a_request_is_not_handled_while_the_object_is_suspended(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.edit("net", json!({"suspend": true}));
    world.request_run("net");
    sleep(Duration::from_secs(10)).await;
    let handled = || !text(&status(world, "net")["lastHandledReconcileAt"]).is_empty();
    world.require(!handled(), "the request is still open");
    world.edit("net", json!({"suspend": false}));
    world.until("the request is handled", handled).await;
}

async fn the_apply_condition_keeps_the_generation_that_has_run(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.edit("net", json!({"approvePlan": null, "module": {"files": {"main.tf": "net_a = 2"}}}));
    world.until_reason("net", "TerraformPlannedWithChanges").await;
    world.require(
        condition(world, "net", "Apply")["observedGeneration"] == 1,
        "Apply is about the first generation",
    );
    world.approve("net");
    world.until_applied("net").await;
    world.require(condition(world, "net", "Apply")["observedGeneration"] == 3, "Apply is about the approval");
}
