//! An object from its creation to its deletion: refusal, suspension, retries, and what it leaves behind.

use std::sync::Arc;

use belay_api::names::ABANDON_ANNOTATION;
use belay_fake_api::Key;
use serde_json::{Value, json};

use super::{
    apply_new, chunks, condition, create_with, require_calls, require_done, require_resources, runs,
    until_creating, until_event, until_message, until_ready,
};
use crate::controller::SYSTEM_NAMESPACE;
use crate::objects::{TERRAFORMS, items, key, text};
use crate::user::spec;
use crate::world::World;

scenarios!(
    an_object_in_the_controllers_namespace_is_refused,
    a_suspended_object_runs_nothing_until_it_is_resumed,
    the_destroy_of_a_suspended_object_waits_until_it_is_resumed,
    retries_stop_at_their_limit_until_a_run_is_requested,
    interval_runs_continue_with_drift_detection_disabled,
    a_journal_is_deleted_once_its_run_is_stored,
    without_destroy_on_deletion_resources_and_state_stay_for_the_next_object,
    a_destroy_that_fails_says_why_and_can_be_abandoned_with_its_state,
    an_object_that_has_migrated_hands_its_old_state_over_and_destroys_nothing,
);

async fn an_object_in_the_controllers_namespace_is_refused(world: &Arc<World>) {
    let object = Key::new(TERRAFORMS, SYSTEM_NAMESPACE, "net");
    world.put(
        &object,
        json!({"apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform", "spec": spec("net")}),
    );
    let is_refusal = |it: &Value| it["type"] == "Stalled" && it["reason"] == "AccessDenied";
    let is_refused =
        || items(&world.api.get(&object).unwrap()["status"]["conditions"]).iter().any(is_refusal);
    world.until("the object is refused", is_refused).await;
    world.require(world.api.list("pods").is_empty(), "there is no pod");
    world.delete(&object);
    world.until("the object has gone", || world.api.get(&object).is_none()).await;
}

async fn a_suspended_object_runs_nothing_until_it_is_resumed(world: &Arc<World>) {
    create_with(world, "net", json!({"suspend": true}));
    world.until_reason("net", "Suspended").await;
    require_resources(world, &[]).await;
    world.require(runs(world, "net").is_empty(), "there is no run");
    world.edit("net", json!({"suspend": false}));
    world.until_applied("net").await;
}

async fn the_destroy_of_a_suspended_object_waits_until_it_is_resumed(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.edit("net", json!({"suspend": true}));
    world.delete(&key(TERRAFORMS, "net"));
    until_message(world, "net", "Suspended", "destroy waits").await;
    require_resources(world, &["net_a = 1"]).await;
    world.edit("net", json!({"suspend": false}));
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn retries_stop_at_their_limit_until_a_run_is_requested(world: &Arc<World>) {
    world.cloud.lock().failing_calls = 2;
    let fields = json!({
        "remediation": {"retries": 1}, "retryInterval": "1ms", "interval": "1ms", "disableDriftDetection": true,
        "writeOutputsToSecret": null,
    });
    create_with(world, "net", fields);
    until_message(world, "net", "RetryLimitReached", "The cloud refused net_a").await;
    world.require(condition(world, "net", "Stalled")["status"] == "True", "the object is stalled");
    world.require(world.cloud.lock().failing_calls == 0, "there were two calls");
    require_resources(world, &[]).await;
    world.request_run("net");
    world.until_reason("net", "TerraformPlannedNoChanges").await;
    require_calls(world, &["create net_a"]);
}

async fn interval_runs_continue_with_drift_detection_disabled(world: &Arc<World>) {
    apply_new(
        world,
        "net",
        json!({"interval": "1m", "disableDriftDetection": true, "writeOutputsToSecret": null}),
    )
    .await;
    world.until_reason("net", "TerraformPlannedNoChanges").await;
    let has_run = runs(world, "net").iter().any(|run| run["spec"]["trigger"] == "Interval");
    world.require(has_run, "the interval has caused a run");
}

async fn a_journal_is_deleted_once_its_run_is_stored(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    let run = until_creating(world, 1).await.run().unwrap();
    let journal = || Vec::from_iter(chunks(world).into_iter().filter(|chunk| chunk.name.contains(&run.id)));
    let early = journal();
    world.require(!early.is_empty(), "the journal is stored");
    until_ready(world, "net").await;
    // Only a write that was in flight as the run ended is left to the collector.
    world.require(early.iter().all(|chunk| world.api.get(chunk).is_none()), "the chunks have gone at once");
    world.until("the whole journal has gone", || journal().is_empty()).await;
}

async fn without_destroy_on_deletion_resources_and_state_stay_for_the_next_object(world: &Arc<World>) {
    apply_new(world, "net", json!({"destroyResourcesOnDeletion": null})).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    create_with(world, "net", json!({"writeOutputsToSecret": null}));
    world.until_reason("net", "TerraformPlannedNoChanges").await;
    require_calls(world, &["create net_a"]);
}

async fn a_destroy_that_fails_says_why_and_can_be_abandoned_with_its_state(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.cloud.lock().failing_calls = u32::MAX;
    let finalizers = ["finalizers.tf.contrib.fluxcd.io", "tf.dependency.of.long-gone"];
    world.put(&key(TERRAFORMS, "net"), json!({"metadata": {"finalizers": finalizers}}));
    world.delete(&key(TERRAFORMS, "net"));
    let message = until_message(world, "net", "TFExecApplyFailed", "The cloud refused net_a").await;
    world.require(message.contains("belay.dev/abandon=true"), "status names the way out");
    world.annotate("net", ABANDON_ANNOTATION, "True");
    world.until_gone("net").await;
    world.require(world.state_at("tfstate-default-net").resources.keys().eq(["net_a"]), "the state stays");
    let event = until_event(world, "NotDestroyed").await;
    world.require(text(&event["note"]).contains("abandoned"), "an Event gives the cause");
}

async fn an_object_that_has_migrated_hands_its_old_state_over_and_destroys_nothing(world: &Arc<World>) {
    apply_new(world, "net", json!({"backendConfig": {"secretSuffix": "old"}})).await;
    let module = world.object("net").unwrap()["spec"]["module"].clone();
    world.edit("net", json!({"backendConfig": {"secretSuffix": "new"}}));
    world.until_reason("net", "StateMismatch").await;
    require_done(world, &world.ask("net", json!({"ask": "migrate"})).await);
    world.until_applied("net").await;
    apply_new(world, "other", json!({"backendConfig": {"secretSuffix": "old"}, "module": module})).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    require_calls(world, &["create net_a"]);
}
