//! What one leader has begun, the next one finishes or cleans up.

use std::sync::Arc;
use std::time::Duration;

use belay_proto::Phase;
use serde_json::json;
use tokio::time::sleep;

use super::dependencies::after;
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key};
use crate::user::{SETTINGS, size_variable};
use crate::world::World;

const STATE: &str = "tfstate-default-net";
const DOWNTIME: Duration = Duration::from_secs(1);

scenarios!(
    a_chain_is_destroyed_in_reverse_across_a_restart,
    a_backoff_outlives_a_restart_and_ends_when_an_input_changes,
    a_run_that_a_new_leader_finds_counts_against_the_concurrency_limit,
    a_half_stored_plan_is_never_applied_and_is_collected,
    a_lock_that_a_former_leader_takes_for_a_finished_run_is_freed,
);

async fn a_chain_is_destroyed_in_reverse_across_a_restart(world: &Arc<World>) {
    world.create_with("a", json!({}));
    world.create_with("b", after("a"));
    world.apply_new("c", after("b")).await;
    for name in ["a", "b", "c"] {
        world.delete(&key(TERRAFORMS, name));
    }
    world.until_gone("c").await;
    world.until_phase(Phase::Applying).await;
    world.restart_controller(&world.leaders()[0], DOWNTIME);
    world.until_gone("a").await;
    world.require_calls(&[
        "create a_a",
        "create b_a",
        "create c_a",
        "delete c_a",
        "delete b_a",
        "delete a_a",
    ]);
}

async fn a_backoff_outlives_a_restart_and_ends_when_an_input_changes(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = var.size + 1"}});
    world.create_with(
        "net",
        json!({"module": module, "varsFrom": [size_variable()], "retryInterval": "1h", "maxRetryInterval": null}),
    );
    world.until_message("net", "TFExecPlanFailed", "number").await;
    let backoff = world.status("net");
    world.require(backoff["nextRetryAt"].is_string(), "status has the time of the retry");
    world.restart_controller(&world.leaders()[0], DOWNTIME);
    sleep(Duration::from_mins(2)).await;
    world.require(world.status("net") == backoff, "the new leader leaves status as it was");

    world.set_config(SETTINGS, "size", "1");
    world.until_applied("net").await;
    world.require(world.status("net")["nextRetryAt"].is_null(), "no retry is due");
    world.require(world.runs("net").len() == 2, "there were two runs");
}

async fn a_run_that_a_new_leader_finds_counts_against_the_concurrency_limit(world: &Arc<World>) {
    const RESOURCES: usize = 12;
    let code: String = (0..RESOURCES).map(|index| format!("net_{index} = 1\n")).collect();
    world.create_with("net", json!({"module": {"files": {"main.tf": code}}}));
    world.until_creating(1).await;
    world.flags.lock().push("--concurrent=1");
    world.restart_controller(&world.leaders()[0], DOWNTIME);
    world.create_with("app", json!({"retryInterval": "1h", "maxRetryInterval": null}));
    world.until_message("app", "Queued", "Number 1 in the queue").await;
    world.require(world.runs("app").is_empty(), "the queued object has no run");

    world.until_applied("app").await;
    world.until_applied("net").await;
    world.require(world.cloud.lock().resources.len() == RESOURCES + 1, "each resource was created once");
    world.require(world.status("net")["uncertain"].is_null(), "nothing is uncertain");
    world.require(world.lock_holder(STATE).is_none(), "the lock is free");
}

async fn a_half_stored_plan_is_never_applied_and_is_collected(world: &Arc<World>) {
    world.create_namespace();
    // The plan has the value twice, and so needs two chunks.
    world.set_config(
        "code",
        "main.tf",
        &format!("net_a = {}", "x".repeat(belay_core::model::CHUNK_BYTES / 2)),
    );
    world.create_with(
        "net",
        json!({"module": {"configMapRef": {"name": "code"}}, "writeOutputsToSecret": null}),
    );
    world.until_phase(Phase::Planning).await;
    let earlier = world.chunks();
    world.inject("Create secrets belay/belay-blob", Fault::Delay(Duration::ZERO), 1);
    world.inject("Create secrets belay/belay-blob", Fault::Deny, usize::MAX);
    world.until_message("net", "ReconciliationFailed", "a policy denied").await;
    let partial = world.chunks().into_iter().find(|chunk| !earlier.contains(chunk)).unwrap();
    world.require_calls(&[]);

    world.edit("net", json!({"suspend": true}));
    world.until_reason("net", "Suspended").await;
    world.restart_controller(&world.leaders()[0], DOWNTIME);
    world.stop_faults();
    world.until("the chunk has gone", || world.api.get(&partial).is_none()).await;
    world.edit("net", json!({"suspend": false}));
    world.until_applied("net").await;
    world.require(world.applies("net") == 1, "there was one apply");
}

async fn a_lock_that_a_former_leader_takes_for_a_finished_run_is_freed(world: &Arc<World>) {
    world.apply_new("net", json!({})).await;
    let holder = json!({"spec": {"holderIdentity": world.record("net")["last"]["lockId"]}});
    world.put(&key("leases", &format!("lock-{STATE}")), holder);
    world.require(world.lock_holder(STATE).is_some(), "the lock is held");
    world.run_on_request("net").await;
    world.require(world.condition("net", "Ready")["status"] == "True", "the run has succeeded");
    world.require(world.lock_holder(STATE).is_none(), "the lock is free");
}
