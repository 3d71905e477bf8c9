//! Quotas, autoscalers, dead nodes and late requests delay a run, and status says so.

use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::Key;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    apply_new, condition, create_with, require_calls, run_on_request, status, until_creating, until_event,
    until_message,
};
use crate::controller::{crash_controller, leaders, start_controller};
use crate::kubelet::{POWERED_OFF_LABEL, set_node};
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key, text};
use crate::outsiders::{PodFault, disturb, lock_holder};
use crate::world::World;

const SPOT: &str = "spot";
/// How long the control plane waits for a kubelet before it marks the node.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(55);

scenarios!(
    an_apply_whose_journal_is_refused_says_why_and_goes_on_afterwards,
    a_drift_check_that_waits_for_a_node_keeps_the_last_outcome,
    a_pod_that_gets_no_node_fails_only_at_its_timeout,
    a_recovery_whose_node_dies_under_its_starting_pod_starts_elsewhere,
    a_stream_that_a_runner_never_opens_delays_a_run_and_does_not_hang_it,
    a_pod_that_an_old_leader_creates_for_an_ended_run_is_removed,
    a_status_that_an_old_leader_writes_late_is_corrected,
    status_says_where_a_large_state_is,
);

fn on_spot_nodes(mut more: Value) -> Value {
    more["runnerPodTemplate"] = json!({"spec": {"nodeSelector": {"pool": SPOT}}});
    more
}

fn add_spot_node(world: &World, name: &str) {
    set_node(world, name, json!({"pool": SPOT}), "True");
}

fn warnings(world: &World) -> usize {
    world.api.list("events").iter().filter(|(_, event)| event["type"] == "Warning").count()
}

async fn an_apply_whose_journal_is_refused_says_why_and_goes_on_afterwards(world: &Arc<World>) {
    create_with(world, "net", json!({"module": {"files": {"main.tf": "net_a = 1\nnet_b = 1"}}}));
    until_creating(world, 1).await;
    world.inject("Create secrets belay/belay-blob", Fault::Deny, usize::MAX);
    until_message(world, "net", "JournalNotStored", "a policy denied the request").await;
    require_calls(world, &["create net_a"]);
    world.stop_faults();
    world.until_applied("net").await;
    world.require(world.runners.lock().len() == 1, "the same pod has finished");
}

async fn a_drift_check_that_waits_for_a_node_keeps_the_last_outcome(world: &Arc<World>) {
    add_spot_node(world, "first");
    apply_new(world, "net", on_spot_nodes(json!({"interval": "1m"}))).await;
    world.delete(&Key::new("nodes", "", "first"));
    let is_waiting = || text(&condition(world, "net", "RunnerPending")["message"]).contains("no node fits");
    world.until("status says that the pod waits", is_waiting).await;
    sleep(Duration::from_mins(1)).await;
    world.require(condition(world, "net", "Ready")["status"] == "True", "Ready keeps its outcome");

    add_spot_node(world, "second");
    world.until_reason("net", "NoDrift").await;
    world.require(condition(world, "net", "RunnerPending").is_null(), "nothing waits any more");
    world.require(warnings(world) == 0, "nobody was alarmed");
}

async fn a_pod_that_gets_no_node_fails_only_at_its_timeout(world: &Arc<World>) {
    let began = Instant::now();
    create_with(world, "net", on_spot_nodes(json!({})));
    until_message(world, "net", "RunnerStarting", "no node fits").await;
    until_message(world, "net", "RunnerNotStarted", "no node fits").await;
    world.require(began.elapsed() >= Duration::from_secs(90), "the pod had all of spec.timeouts.start");
}

async fn a_recovery_whose_node_dies_under_its_starting_pod_starts_elsewhere(world: &Arc<World>) {
    add_spot_node(world, "first");
    add_spot_node(world, "second");
    create_with(world, "net", on_spot_nodes(json!({"timeouts": null})));
    let runner = until_creating(world, 1).await;
    let began = Instant::now();
    set_node(world, "first", json!({POWERED_OFF_LABEL: "true"}), "True");
    disturb(world, &runner, PodFault::KillContainer);
    sleep(NODE_MONITOR_GRACE).await;
    set_node(world, "first", json!({}), "Unknown");

    world.until_applied("net").await;
    world.require(began.elapsed() < Duration::from_secs(90), "the run has not waited for its timeout");
    world.require(lock_holder(world, "tfstate-default-net").is_none(), "the lock is free");
    let event = until_event(world, "RunnerNotStarted").await;
    world.require(text(&event["note"]).contains("node first"), "an Event names the node");
}

async fn a_stream_that_a_runner_never_opens_delays_a_run_and_does_not_hang_it(world: &Arc<World>) {
    let began = Instant::now();
    world.inject("c1 Events", Fault::NeverAnswer, 1);
    // Only an event would report the end of an apply that takes this long.
    let code: String = (0..8).map(|index| format!("net_{index} = 1\n")).collect();
    apply_new(world, "net", json!({"module": {"files": {"main.tf": code}}})).await;
    world.require(began.elapsed() < Duration::from_secs(30), "the request cost its deadline at most");
}

async fn a_pod_that_an_old_leader_creates_for_an_ended_run_is_removed(world: &Arc<World>) {
    let delay = Duration::from_secs(20);
    world.inject("c1 Create pods", Fault::Delay(delay), 1);
    create_with(world, "net", json!({}));
    world.until_injected().await;
    crash_controller(world, &leaders(world)[0]);
    start_controller(world);
    world.until_applied("net").await;
    world
        .until("the late pod exists", || world.api.list("pods").len() == 1 && world.runners.lock().len() == 1)
        .await;
    sleep(delay).await;
    world.until("no pod is left", || world.api.list("pods").is_empty()).await;
    world.require(status(world, "net")["uncertain"].is_null(), "nothing is uncertain");
}

async fn a_status_that_an_old_leader_writes_late_is_corrected(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    until_creating(world, 1).await;
    let outdated = status(world, "net")["conditions"].clone();
    world.until_applied("net").await;
    sleep(Duration::from_secs(10)).await;
    world.put(&key(TERRAFORMS, "net"), json!({"status": {"conditions": outdated}}));
    world.require(condition(world, "net", "Ready")["status"] != "True", "the status is outdated");
    world.until_applied("net").await;
    world.require(world.runners.lock().len() == 1, "that took no run");
}

async fn status_says_where_a_large_state_is(world: &Arc<World>) {
    let mut random = fastrand::Rng::with_seed(0);
    let large: String = (0..1_500_000).map(|_| random.alphanumeric()).collect();
    world.create_namespace();
    world
        .put(&key("configmaps", "code"), json!({"data": {"main.tf": format!("net_a = 1\nnet_b = {large}")}}));
    apply_new(
        world,
        "net",
        json!({"module": {"configMapRef": {"name": "code"}}, "writeOutputsToSecret": null}),
    )
    .await;
    let says_where = || {
        text(&condition(world, "net", "StateOutsideSecret")["message"])
            .contains("only in Belay's own namespace")
    };
    world.require(says_where(), "status says where the state is");
    run_on_request(world, "net").await;
    world.require(says_where(), "a run that writes no state leaves the condition");

    world.set_code("net", "net_a = 1");
    world.until_applied("net").await;
    world.require(!says_where(), "a state that fits into its Secret has no such condition");
}
