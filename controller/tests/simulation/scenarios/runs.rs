//! When runs begin and end, and in which pod.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::{BREAK_GLASS_ANNOTATION, CANCEL_ANNOTATION, REQUESTED_AT_ANNOTATION};
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{apply_new, create_with, require_resources, status, until_creating, until_phase};
use crate::controller::SHARD_LABEL;
use crate::objects::{TERRAFORMS, items, key};
use crate::outsiders::{PodFault, disturb, live_runners, lock_holder};
use crate::user::upstream_variable;
use crate::world::World;

scenarios!(
    a_dependant_follows_the_outputs_of_its_dependency,
    drift_is_corrected_at_the_next_interval,
    a_deleted_outputs_secret_is_written_again,
    a_warm_runner_takes_the_next_run,
    a_warm_runner_initializes_again_only_on_request,
    a_warm_runner_that_has_died_is_replaced,
    a_warm_runner_is_removed_when_its_pod_would_differ,
    a_cancelled_apply_keeps_what_it_has_made,
    a_run_is_held_to_break_the_glass,
    a_health_check_that_fails_shows_in_status,
    a_readable_plan_and_an_inventory_are_written,
    a_dependant_waits_until_its_dependency_has_run_the_same_revision,
    the_first_run_removes_the_pod_of_tofu_controller,
);

async fn a_dependant_follows_the_outputs_of_its_dependency(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "app_a = var.upstream"}});
    create_with(
        world,
        "app",
        json!({"dependsOn": [{"name": "net"}], "varsFrom": [upstream_variable("net")], "module": module}),
    );
    world.until_reason("app", "DependencyNotReady").await;
    create_with(world, "net", json!({}));
    world.until_applied("app").await;
    world.set_code("net", "net_a = 2");
    sleep(Duration::from_secs(2)).await;
    require_resources(world, &["net_a = 2", "app_a = 2"]).await;
}

async fn drift_is_corrected_at_the_next_interval(world: &Arc<World>) {
    apply_new(world, "net", json!({"interval": "1m"})).await;
    world.cloud.lock().drift(0);
    require_resources(world, &["net_a = drifted"]).await;
    world.until_applied("net").await;
}

async fn a_deleted_outputs_secret_is_written_again(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.delete(&key("secrets", "net-outputs"));
    world.until_applied("net").await;
}

async fn a_warm_runner_takes_the_next_run(world: &Arc<World>) {
    apply_new(world, "net", json!({"alwaysCleanupRunnerPod": false})).await;
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.require(world.runners.lock().len() == 1, "one pod has had both runs");
}

async fn a_warm_runner_initializes_again_only_on_request(world: &Arc<World>) {
    apply_new(world, "net", json!({"alwaysCleanupRunnerPod": false, "interval": "1m"})).await;
    for is_requested in [false, true, false] {
        if is_requested {
            world.annotate("net", REQUESTED_AT_ANNOTATION, "now");
        }
        let runner = until_phase(world, Phase::Planning).await;
        let spec = runner.run().unwrap().spec.clone();
        world.require(
            spec.keep_folder && spec.init_again == is_requested,
            "only a requested run repeats init",
        );
        world.until("the run has ended", || runner.run().is_none()).await;
    }
    world.require(world.runners.lock().len() == 1, "one pod has had all runs");
}

async fn a_warm_runner_that_has_died_is_replaced(world: &Arc<World>) {
    apply_new(world, "net", json!({"alwaysCleanupRunnerPod": false})).await;
    disturb(world, &live_runners(world)[0], PodFault::KillNode(Duration::from_mins(10)));
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.require(status(world, "net")["reconciliationFailures"].is_null(), "no run has failed");
}

async fn a_warm_runner_is_removed_when_its_pod_would_differ(world: &Arc<World>) {
    apply_new(world, "net", json!({"alwaysCleanupRunnerPod": false})).await;
    let first = Arc::clone(&live_runners(world)[0]);
    world.edit("net", json!({"runnerPodTemplate": {"spec": {"env": [{"name": "A", "value": "1"}]}}}));
    world.until("the first pod has gone", || world.api.get(&first.pod).is_none()).await;
}

async fn a_cancelled_apply_keeps_what_it_has_made(world: &Arc<World>) {
    create_with(world, "net", json!({"module": {"files": {"main.tf": "net_a = 1\nnet_b = 1"}}}));
    let runner = until_creating(world, 1).await;
    world.annotate("net", CANCEL_ANNOTATION, runner.hostname.as_str());
    world.until_reason("net", "Cancelled").await;
    require_resources(world, &["net_a = 1"]).await;
    world.oracle().check_nothing_is_forgotten(world);
}

async fn a_run_is_held_to_break_the_glass(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.annotate("net", BREAK_GLASS_ANNOTATION, "now");
    until_phase(world, Phase::Held).await;
    world.require(lock_holder(world, "tfstate-default-net").is_some(), "the held run has the lock");
    world.until_applied("net").await;
}

async fn a_health_check_that_fails_shows_in_status(world: &Arc<World>) {
    // The controller refuses this address without a connection.
    create_with(
        world,
        "net",
        json!({"healthChecks": [{"name": "web", "type": "http", "url": "no address"}]}),
    );
    let has_failed = |condition: &Value| condition["type"] == "HealthCheck" && condition["status"] == "False";
    world
        .until("the check has failed", || items(&status(world, "net")["conditions"]).iter().any(has_failed))
        .await;
}

async fn a_readable_plan_and_an_inventory_are_written(world: &Arc<World>) {
    apply_new(world, "net", json!({"storeReadablePlan": "human", "enableInventory": true})).await;
    world.require(
        world.api.get(&key("configmaps", "tfplan-default-net")).is_some(),
        "the plan is in a ConfigMap",
    );
    world.require(status(world, "net")["inventory"].is_object(), "status has an inventory");
}

async fn a_dependant_waits_until_its_dependency_has_run_the_same_revision(world: &Arc<World>) {
    let artifact = json!({"url": "no address", "revision": "main@sha1:2", "digest": "sha256:2"});
    let source = json!({"kind": "GitRepository", "name": "code"});
    create_with(world, "net", json!({"module": null, "sourceRef": source}));
    world.put(
        &key("gitrepositories", "code"),
        json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository"}),
    );
    world.put(&key("gitrepositories", "code"), json!({"status": {"artifact": artifact}}));
    // Another shard's controller has applied the commit before.
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "NoDrift", "message": "", "lastTransitionTime": world.clock.now(),
    });
    let status =
        json!({"observedGeneration": 1, "lastAppliedRevision": "main@sha1:1", "conditions": [ready]});
    world.put(
        &key(TERRAFORMS, "net"),
        json!({"metadata": {"labels": {SHARD_LABEL: "other"}}, "status": status}),
    );
    create_with(world, "app", json!({"module": null, "sourceRef": source, "dependsOn": [{"name": "net"}]}));
    let message = world.until_reason("app", "DependencyNotReady").await;
    world.require(message.contains("main@sha1:2"), "status names the revision");
}

async fn the_first_run_removes_the_pod_of_tofu_controller(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    world.put(&key(TERRAFORMS, "net"), json!({"status": {"lastAttemptedRevision": "main@sha1:1"}}));
    let pod = key("pods", "net-tf-runner");
    let labels = json!({"infra.contrib.fluxcd.io/terraform": "team"});
    world.put(&pod, json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": labels}}));
    world.until_applied("net").await;
    world.require(world.api.get(&pod).is_none(), "the old pod has gone");
}
