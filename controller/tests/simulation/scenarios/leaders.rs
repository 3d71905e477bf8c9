//! What one leader has begun, the next one finishes or cleans up.

use std::sync::Arc;
use std::time::Duration;

use belay_api::request::{REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT};
use belay_proto::Phase;
use serde_json::json;
use tokio::time::sleep;

use super::dependencies::after;
use super::{
    applies, apply_new, chunks, condition, create_with, record, require_calls, run_on_request, runs, status,
    until_creating, until_message, until_phase,
};
use crate::controller::{leaders, restart_controller};
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key};
use crate::outsiders::lock_holder;
use crate::user::{SETTINGS, size_variable};
use crate::world::World;

const STATE: &str = "tfstate-default-net";
const DOWNTIME: Duration = Duration::from_secs(1);

scenarios!(
    a_chain_is_destroyed_in_reverse_across_a_restart,
    a_backoff_outlives_a_restart_and_ends_when_an_input_changes,
    a_run_that_a_new_leader_finds_counts_against_the_concurrency_limit,
    a_leader_that_has_not_seen_a_request_leaves_its_answer,
    a_half_stored_plan_is_never_applied_and_is_collected,
    a_lock_that_a_former_leader_takes_for_a_finished_run_is_freed,
);

async fn a_chain_is_destroyed_in_reverse_across_a_restart(world: &Arc<World>) {
    create_with(world, "a", json!({}));
    create_with(world, "b", after("a"));
    apply_new(world, "c", after("b")).await;
    for name in ["a", "b", "c"] {
        world.delete(&key(TERRAFORMS, name));
    }
    world.until_gone("c").await;
    until_phase(world, Phase::Applying).await;
    restart_controller(world, &leaders(world)[0], DOWNTIME);
    world.until_gone("a").await;
    require_calls(
        world,
        &["create a_a", "create b_a", "create c_a", "delete c_a", "delete b_a", "delete a_a"],
    );
}

async fn a_backoff_outlives_a_restart_and_ends_when_an_input_changes(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = var.size + 1"}});
    create_with(
        world,
        "net",
        json!({"module": module, "varsFrom": [size_variable()], "retryInterval": "1h", "maxRetryInterval": null}),
    );
    until_message(world, "net", "TFExecPlanFailed", "number").await;
    let backoff = status(world, "net");
    world.require(backoff["nextRetryAt"].is_string(), "status has the time of the retry");
    restart_controller(world, &leaders(world)[0], DOWNTIME);
    sleep(Duration::from_mins(2)).await;
    world.require(status(world, "net") == backoff, "the new leader leaves status as it was");

    world.set_config(SETTINGS, "size", "1");
    world.until_applied("net").await;
    world.require(status(world, "net")["nextRetryAt"].is_null(), "no retry is due");
    world.require(runs(world, "net").len() == 2, "there were two runs");
}

async fn a_run_that_a_new_leader_finds_counts_against_the_concurrency_limit(world: &Arc<World>) {
    const RESOURCES: usize = 12;
    let code: String = (0..RESOURCES).map(|index| format!("net_{index} = 1\n")).collect();
    create_with(world, "net", json!({"module": {"files": {"main.tf": code}}}));
    until_creating(world, 1).await;
    world.flags.lock().push("--concurrent=1");
    restart_controller(world, &leaders(world)[0], DOWNTIME);
    create_with(world, "app", json!({"retryInterval": "1h", "maxRetryInterval": null}));
    until_message(world, "app", "Queued", "Number 1 in the queue").await;
    world.require(runs(world, "app").is_empty(), "the queued object has no run");

    world.until_applied("app").await;
    world.until_applied("net").await;
    world.require(world.cloud.lock().resources.len() == RESOURCES + 1, "each resource was created once");
    world.require(status(world, "net")["uncertain"].is_null(), "nothing is uncertain");
    world.require(lock_holder(world, STATE).is_none(), "the lock is free");
}

async fn a_half_stored_plan_is_never_applied_and_is_collected(world: &Arc<World>) {
    world.create_namespace();
    // The plan has the value twice, and so needs two chunks.
    world.set_config(
        "code",
        "main.tf",
        &format!("net_a = {}", "x".repeat(belay_core::model::CHUNK_BYTES / 2)),
    );
    create_with(
        world,
        "net",
        json!({"module": {"configMapRef": {"name": "code"}}, "writeOutputsToSecret": null}),
    );
    until_phase(world, Phase::Planning).await;
    let earlier = chunks(world);
    world.inject("Create secrets belay/belay-blob", Fault::Delay(Duration::ZERO), 1);
    world.inject("Create secrets belay/belay-blob", Fault::Deny, usize::MAX);
    until_message(world, "net", "ReconciliationFailed", "a policy denied").await;
    let partial = chunks(world).into_iter().find(|chunk| !earlier.contains(chunk)).unwrap();
    require_calls(world, &[]);

    world.edit("net", json!({"suspend": true}));
    world.until_reason("net", "Suspended").await;
    restart_controller(world, &leaders(world)[0], DOWNTIME);
    world.stop_faults();
    world.until("the chunk has gone", || world.api.get(&partial).is_none()).await;
    world.edit("net", json!({"suspend": false}));
    world.until_applied("net").await;
    world.require(applies(world, "net") == 1, "there was one apply");
}

async fn a_lock_that_a_former_leader_takes_for_a_finished_run_is_freed(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    let holder = json!({"spec": {"holderIdentity": record(world, "net")["last"]["lockId"]}});
    world.put(&key("leases", &format!("lock-{STATE}")), holder);
    world.require(lock_holder(world, STATE).is_some(), "the lock is held");
    run_on_request(world, "net").await;
    world.require(condition(world, "net", "Ready")["status"] == "True", "the run has succeeded");
    world.require(lock_holder(world, STATE).is_none(), "the lock is free");
}

async fn a_leader_that_has_not_seen_a_request_leaves_its_answer(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    sleep(Duration::from_secs(10)).await;
    // The first leader reads the object before the request, and the record after the second leader has answered.
    world.inject("c1 Get secrets belay/belay-record", Fault::Delay(Duration::from_secs(10)), 1);
    world.annotate("net", "example.com/note", "hello");
    world.until_injected().await;
    crate::controller::start_controller(world);
    let uid = world.object("net").unwrap()["metadata"]["uid"].clone();
    let request = json!({"ask": "history", "format": REQUEST_FORMAT, "uid": uid});
    world.annotate("net", &format!("{REQUEST_ANNOTATION_PREFIX}request00000001"), request.to_string());
    sleep(Duration::from_secs(20)).await;
    world.require(status(world, "net")["answers"][0]["done"] == true, "the answer waits for its reader");
}
