//! What is applied is the plan that was approved, and is still wanted.

use std::sync::Arc;
use std::time::Duration;

use belay_proto::Phase;
use serde_json::json;
use tokio::time::sleep;

use super::{apply_new, create_with, require_done, require_resources, until_phase};
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key};
use crate::outsiders::{is_idle, write_state};
use crate::user::{SETTINGS, size_variable};
use crate::world::World;

const PLANNED: &str = "TerraformPlannedWithChanges";
const STATE: &str = "tfstate-default-net";

scenarios!(
    a_plan_waits_for_its_approval,
    a_non_destructive_object_waits_before_it_deletes,
    an_approval_is_used_once,
    a_waiting_plan_is_superseded_by_new_variables,
    a_waiting_plan_is_superseded_by_a_new_state,
    a_mistake_that_is_reverted_during_its_plan_is_not_applied,
    an_object_that_is_suspended_during_its_plan_applies_nothing,
    an_object_that_is_deleted_while_its_runner_is_slow_to_answer_applies_nothing,
    a_plan_that_its_review_refuses_is_not_applied,
);

async fn a_plan_waits_for_its_approval(world: &Arc<World>) {
    create_with(world, "net", json!({"approvePlan": ""}));
    world.until_reason("net", PLANNED).await;
    require_resources(world, &[]).await;
    require_done(world, &world.ask("net", json!({"ask": "plan"})).await);
    world.approve("net");
    world.until_applied("net").await;
}

async fn a_non_destructive_object_waits_before_it_deletes(world: &Arc<World>) {
    apply_new(world, "net", json!({"approvePlan": "non-destructive"})).await;
    world.set_code("net", "net_b = 1");
    world.until_reason("net", PLANNED).await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn an_approval_is_used_once(world: &Arc<World>) {
    create_with(world, "net", json!({"approvePlan": ""}));
    world.until_reason("net", PLANNED).await;
    world.cloud.lock().failing_calls = 1;
    world.approve("net");
    sleep(Duration::from_secs(10)).await;
    require_resources(world, &[]).await;
    world.until_reason("net", PLANNED).await;
}

async fn a_waiting_plan_is_superseded_by_new_variables(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = var.size"}});
    create_with(world, "net", json!({"approvePlan": "", "module": module, "varsFrom": [size_variable()]}));
    world.until_reason("net", PLANNED).await;
    world.set_config(SETTINGS, "size", "large");
    world.approve("net");
    require_resources(world, &[]).await;
    world.approve("net");
    require_resources(world, &["net_a = large"]).await;
}

async fn a_waiting_plan_is_superseded_by_a_new_state(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.edit("net", json!({"approvePlan": "", "module": {"files": {"main.tf": "net_a = 2"}}}));
    world.until_reason("net", PLANNED).await;
    world.approve("net");
    world.until("the approved plan has a pod", || !is_idle(world)).await;
    write_state(world, STATE);
    require_resources(world, &["net_a = 1"]).await;
    world.approve("net");
    world.until_applied("net").await;
}

async fn a_mistake_that_is_reverted_during_its_plan_is_not_applied(world: &Arc<World>) {
    world.create_namespace();
    world.set_config("code", "main.tf", "net_a = 1");
    apply_new(world, "net", json!({"module": {"configMapRef": {"name": "code"}}})).await;
    world.set_code("net", "net_b = 1");
    until_phase(world, Phase::Planning).await;
    world.set_code("net", "net_a = 1");
    require_resources(world, &["net_a = 1"]).await;
    world.require(world.cloud.lock().resources.len() == 1, "nothing was created again");
}

async fn an_object_that_is_suspended_during_its_plan_applies_nothing(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    until_phase(world, Phase::Planning).await;
    // Only a live read shows the edit in time.
    world.inject("event of terraforms", Fault::Delay(Duration::from_secs(3)), 1);
    world.edit("net", json!({"suspend": true}));
    require_resources(world, &[]).await;
}

async fn an_object_that_is_deleted_while_its_runner_is_slow_to_answer_applies_nothing(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    until_phase(world, Phase::Initializing).await;
    world.inject("GetStatus", Fault::Delay(Duration::from_secs(2)), 1);
    world.until_injected().await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    world.require(world.cloud.lock().resources.is_empty(), "nothing was created");
}

async fn a_plan_that_its_review_refuses_is_not_applied(world: &Arc<World>) {
    // The controller refuses this address without a connection.
    let webhook = json!({"stage": "post-planning", "url": "no address", "testExpression": "true"});
    create_with(world, "net", json!({"webhooks": [webhook]}));
    world.until_reason("net", "PostPlanningWebhookFailed").await;
    require_resources(world, &[]).await;
}
