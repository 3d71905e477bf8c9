//! The records are lost, or go back in time, while the runners and the cloud do not.

use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::{Key, Object};
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    apply_new, chunks, create_with, require_calls, status, until_creating, until_event, until_message,
    until_phase,
};
use crate::controller::{SYSTEM_NAMESPACE, leaders, restart_controller};
use crate::network::Fault;
use crate::objects::{NAMESPACE, TERRAFORMS, items, key, text};
use crate::outsiders::{PodFault, disturb, lock_holder};
use crate::user::own_backend;
use crate::world::World;

const DOWNTIME: Duration = Duration::from_secs(2);
const PLANNED: &str = "TerraformPlannedWithChanges";
const FOUR_RESOURCES: &str = "net_a = 1\nnet_b = 1\nnet_c = 1\nnet_d = 1";
const FOUR_CREATES: [&str; 4] = ["create net_a", "create net_b", "create net_c", "create net_d"];

scenarios!(
    an_apply_that_ended_after_the_snapshot_is_named_as_uncertain,
    a_plan_that_was_applied_after_the_snapshot_is_not_applied_again,
    an_apply_that_began_after_the_snapshot_is_stopped_and_loses_nothing,
    a_run_that_began_after_the_snapshot_is_stopped_and_loses_nothing,
    a_warm_runner_that_has_run_since_the_snapshot_is_replaced_at_once,
    a_warm_runner_with_a_run_that_the_snapshot_lacks_is_replaced_and_its_lock_freed,
    a_container_that_is_lost_in_a_reboot_is_no_sign_of_a_restore,
    a_lost_journal_whose_loss_cannot_be_marked_is_named_as_uncertain,
    an_apply_goes_on_once_its_lost_record_is_restored,
    a_pod_whose_record_is_lost_does_not_hold_its_namespace,
    a_pod_whose_record_is_lost_can_be_deleted,
    a_pod_whose_record_never_returns_is_removed_and_named_as_uncertain,
);

fn four_resources(mut more: Value) -> Value {
    more["module"] = json!({"files": {"main.tf": FOUR_RESOURCES}});
    more
}

/// The control plane is down meanwhile, so the leader is another one afterwards.
fn restore_etcd(world: &Arc<World>, revision: usize) {
    restart_controller(world, &leaders(world)[0], DOWNTIME);
    world.trace(format_args!("etcd is restored to revision {revision}"));
    world.oracle().has_lost_records = true;
    world.api.restore(revision);
}

/// Returns a backup of what Belay's namespace had.
fn lose_records(world: &World) -> Vec<(Key, Object)> {
    world.trace("Belay's namespace is emptied");
    world.oracle().has_lost_records = true;
    let mut secrets = world.api.list("secrets");
    secrets.retain(|(key, _)| key.namespace == SYSTEM_NAMESPACE);
    secrets.iter().for_each(|(key, _)| drop(world.api.delete(key, None)));
    secrets
}

async fn until_everything_is_uncertain(world: &World) {
    let is_named = || items(&status(world, "net")["uncertain"]).iter().any(|it| it["address"] == "*");
    world.until("every change is uncertain", is_named).await;
}

/// Returns the revision at which the run of the approved plan had not been permitted to apply yet.
async fn approve_and_take_snapshot(world: &World) -> usize {
    world.until_reason("net", PLANNED).await;
    world.approve("net");
    until_phase(world, Phase::Planning).await;
    world.api.revision()
}

async fn until_another_plan_waits(world: &World, approved: &Value) {
    let is_new = || {
        let pending = &status(world, "net")["plan"]["pending"];
        pending.is_string() && pending != approved
    };
    world.until("another plan waits for approval", is_new).await;
}

async fn an_apply_that_ended_after_the_snapshot_is_named_as_uncertain(world: &Arc<World>) {
    create_with(world, "net", four_resources(json!({"onUncertain": "Hold"})));
    until_creating(world, 1).await;
    let snapshot = world.api.revision();
    world.until_applied("net").await;
    sleep(DOWNTIME).await;
    restore_etcd(world, snapshot);

    until_message(world, "net", "UncertainChanges", "* (unknown)").await;
    let recovered = until_event(world, "Recovered").await;
    world.require(text(&recovered["note"]).contains("but for those in"), "the Event promises no whole state");
    require_calls(world, &FOUR_CREATES);
}

async fn a_plan_that_was_applied_after_the_snapshot_is_not_applied_again(world: &Arc<World>) {
    create_with(world, "net", json!({"approvePlan": ""}));
    let snapshot = approve_and_take_snapshot(world).await;
    let approved = world.object("net").unwrap()["spec"]["approvePlan"].clone();
    world.until_applied("net").await;
    sleep(DOWNTIME).await;
    restore_etcd(world, snapshot);

    until_another_plan_waits(world, &approved).await;
    until_everything_is_uncertain(world).await;
    require_calls(world, &["create net_a"]);
}

async fn an_apply_that_began_after_the_snapshot_is_stopped_and_loses_nothing(world: &Arc<World>) {
    create_with(
        world,
        "net",
        four_resources(json!({"approvePlan": "", "backendConfig": own_backend("net")})),
    );
    let snapshot = approve_and_take_snapshot(world).await;
    let approved = world.object("net").unwrap()["spec"]["approvePlan"].clone();
    until_creating(world, 2).await;
    restore_etcd(world, snapshot);

    until_everything_is_uncertain(world).await;
    until_another_plan_waits(world, &approved).await;
    world.approve("net");
    world.until_applied("net").await;
    require_calls(world, &FOUR_CREATES);
}

async fn a_run_that_began_after_the_snapshot_is_stopped_and_loses_nothing(world: &Arc<World>) {
    create_with(world, "net", four_resources(json!({"alwaysCleanupRunnerPod": false})));
    let runner = until_creating(world, 2).await;
    let changes = world.api.changes_since(0);
    let is_running = |pod: &Object| pod["status"]["phase"] == "Running";
    let pod_runs = changes.iter().find(|change| change.new.as_ref().is_some_and(is_running)).unwrap();
    let began = Instant::now();
    restore_etcd(world, pod_runs.revision);

    until_everything_is_uncertain(world).await;
    world.until_applied("net").await;
    world.require(began.elapsed() < Duration::from_secs(20), "nothing waited for a timeout");
    world.require(runner.has_exited(), "the runner is replaced");
    require_calls(world, &FOUR_CREATES);
}

async fn a_warm_runner_that_has_run_since_the_snapshot_is_replaced_at_once(world: &Arc<World>) {
    apply_new(world, "net", json!({"alwaysCleanupRunnerPod": false})).await;
    sleep(DOWNTIME).await;
    let snapshot = world.api.revision();
    world.set_code("net", "net_a = 1\nnet_b = 1");
    world.until_applied("net").await;
    sleep(DOWNTIME).await;
    restore_etcd(world, snapshot);

    let began = Instant::now();
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.require(began.elapsed() < Duration::from_secs(10), "nothing waited for a timeout");
    until_everything_is_uncertain(world).await;
}

async fn a_warm_runner_with_a_run_that_the_snapshot_lacks_is_replaced_and_its_lock_freed(world: &Arc<World>) {
    apply_new(world, "net", json!({"alwaysCleanupRunnerPod": false, "backendConfig": own_backend("net")}))
        .await;
    sleep(DOWNTIME).await;
    let snapshot = world.api.revision();
    world.set_code("net", FOUR_RESOURCES);
    let runner = until_creating(world, 3).await;
    restore_etcd(world, snapshot);

    let began = Instant::now();
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.require(began.elapsed() < Duration::from_secs(20), "nothing waited for a timeout");
    world.require(runner.has_exited(), "the runner is replaced");
    until_everything_is_uncertain(world).await;
}

async fn a_container_that_is_lost_in_a_reboot_is_no_sign_of_a_restore(world: &Arc<World>) {
    create_with(world, "net", four_resources(json!({})));
    let runner = until_creating(world, 2).await;
    disturb(world, &runner, PodFault::KillNode(Duration::from_mins(1)));
    let mut containers = world.api.get(&runner.pod).unwrap()["status"]["containerStatuses"].clone();
    containers[0]["state"] = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    world.put(&runner.pod, json!({"status": {"phase": "Failed", "containerStatuses": containers}}));

    world.until_applied("net").await;
    let uncertain = status(world, "net")["uncertain"].clone();
    world.require(uncertain[0]["address"] == "net_b" && uncertain[1].is_null(), "only net_b is uncertain");
}

async fn a_lost_journal_whose_loss_cannot_be_marked_is_named_as_uncertain(world: &Arc<World>) {
    create_with(world, "net", four_resources(json!({"onUncertain": "Hold"})));
    let runner = until_creating(world, 2).await;
    world.oracle().has_lost_records = true;
    chunks(world).iter().for_each(|chunk| drop(world.api.delete(chunk, None)));
    world.inject("Create secrets belay/belay-blob", Fault::Deny, usize::MAX);
    disturb(world, &runner, PodFault::KillContainer);
    until_everything_is_uncertain(world).await;
}

async fn an_apply_goes_on_once_its_lost_record_is_restored(world: &Arc<World>) {
    let code: String = (0..12).map(|index| format!("net_{index} = 1\n")).collect();
    create_with(world, "net", json!({"module": {"files": {"main.tf": code}}}));
    let runner = until_creating(world, 1).await;
    let backup = lose_records(world);
    until_message(world, "net", "RecordMissing", &runner.hostname).await;
    sleep(Duration::from_mins(2)).await;
    // A restore skips what exists.
    backup.into_iter().for_each(|(key, secret)| drop(world.api.create(&key, Value::clone(&secret))));

    world.until_applied("net").await;
    world.require(world.runners.lock().len() == 1, "the same pod has finished");
    world.require(status(world, "net")["uncertain"].is_null(), "nothing is uncertain");
}

/// Returns the pod, once a new controller has started in an empty namespace.
async fn reinstall_during_apply(world: &Arc<World>) -> Key {
    create_with(world, "net", four_resources(json!({"destroyResourcesOnDeletion": false})));
    let runner = until_creating(world, 1).await;
    restart_controller(world, &leaders(world)[0], DOWNTIME);
    lose_records(world);
    sleep(DOWNTIME * 3).await;
    runner.pod.clone()
}

async fn a_pod_whose_record_is_lost_does_not_hold_its_namespace(world: &Arc<World>) {
    reinstall_during_apply(world).await;
    // Something else holds the object, so that its pod is not collected with it.
    let mut finalizers = items(&world.object("net").unwrap()["metadata"]["finalizers"]).to_vec();
    finalizers.push("example.com/hold".into());
    world.put(&key(TERRAFORMS, "net"), json!({"metadata": {"finalizers": finalizers}}));
    world.delete(&Key::namespace(NAMESPACE));
    world.until("the pod has gone", || world.api.list("pods").is_empty()).await;
}

async fn a_pod_whose_record_is_lost_can_be_deleted(world: &Arc<World>) {
    let pod = reinstall_during_apply(world).await;
    world.delete(&pod);
    world.until("the pod has gone", || world.api.get(&pod).is_none()).await;
    until_everything_is_uncertain(world).await;
}

async fn a_pod_whose_record_never_returns_is_removed_and_named_as_uncertain(world: &Arc<World>) {
    let pod = reinstall_during_apply(world).await;
    world.edit("net", json!({"retryInterval": "1h", "maxRetryInterval": null}));
    sleep(Duration::from_mins(55)).await;
    world.require(world.api.get(&pod).is_some(), "the pod waits for its record");
    world.until("the pod has gone", || world.api.get(&pod).is_none()).await;
    until_everything_is_uncertain(world).await;
    world.require(lock_holder(world, "tfstate-default-net").is_some(), "the lock guards the outdated state");
}
