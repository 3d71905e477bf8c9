//! Runs outlive the controller, and their changes outlive their pod.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::SKIP_RECOVERY_ANNOTATION;
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{apply_new, create_with, require_resources, status, until_creating, until_phase};
use crate::controller::{leaders, restart_controller, start_controller};
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key};
use crate::outsiders::{PodFault, disturb, lock_holder};
use crate::user::{own_backend, padding};
use crate::world::World;

scenarios!(
    a_killed_apply_of_managed_state_is_recovered,
    a_killed_apply_on_the_users_backend_is_recovered,
    a_state_that_the_backend_refuses_is_recovered,
    a_change_is_not_acknowledged_before_it_is_stored,
    an_evicted_apply_finishes_its_call_and_leaves_nothing_uncertain,
    a_runner_that_is_cut_off_is_taken_over_after_its_lease,
    a_runner_that_returns_in_time_goes_on,
    a_controller_restart_does_not_disturb_an_apply,
    a_skipped_recovery_names_every_change_as_uncertain,
    a_request_that_is_never_answered_delays_an_object_and_does_not_hang_it,
    the_collector_of_one_leader_skips_what_another_is_about_to_refer_to,
    a_runner_that_hangs_is_killed_after_its_timeout_and_recovered,
    a_recovery_that_is_killed_is_repeated,
    an_apply_is_permitted_only_once_its_record_says_so,
    a_lock_that_an_old_leader_takes_for_an_ended_run_is_freed,
    a_lease_whose_create_arrives_after_the_deletion_is_not_held,
);

fn two_resources(backend: Value) -> Value {
    json!({"module": {"files": {"main.tf": "net_a = 1\nnet_b = 1"}}, "backendConfig": backend})
}

/// The first resource is recovered. The second is in flight, and so is named and created again.
async fn fail_during_second_call(world: &Arc<World>, backend: Value, fault: PodFault) {
    create_with(world, "net", two_resources(backend));
    disturb(world, &until_creating(world, 2).await, fault);
    world.until_applied("net").await;
    require_resources(world, &["net_a = 1", "net_b = 1", "net_b = 1"]).await;
    let uncertain = status(world, "net")["uncertain"].clone();
    world.require(uncertain[0]["address"] == "net_b" && uncertain[1].is_null(), "only net_b is uncertain");
    world.oracle().check_nothing_is_forgotten(world);
}

async fn a_killed_apply_of_managed_state_is_recovered(world: &Arc<World>) {
    fail_during_second_call(world, Value::Null, PodFault::KillEngine).await;
    world.acknowledge(&world.object("net").unwrap());
    world.until("nothing is uncertain", || status(world, "net")["uncertain"].is_null()).await;
}

async fn a_killed_apply_on_the_users_backend_is_recovered(world: &Arc<World>) {
    fail_during_second_call(world, own_backend("net"), PodFault::KillContainer).await;
}

async fn a_runner_that_is_cut_off_is_taken_over_after_its_lease(world: &Arc<World>) {
    fail_during_second_call(world, Value::Null, PodFault::CutOff(Duration::from_mins(10))).await;
}

async fn a_state_that_the_backend_refuses_is_recovered(world: &Arc<World>) {
    world.cloud.lock().failing_state_writes = 1;
    apply_new(world, "net", two_resources(own_backend("net"))).await;
    require_resources(world, &["net_a = 1", "net_b = 1"]).await;
}

async fn a_change_is_not_acknowledged_before_it_is_stored(world: &Arc<World>) {
    create_with(world, "net", two_resources(Value::Null));
    let runner = until_creating(world, 1).await;
    world.inject("Create secrets belay/belay-blob", Fault::Error, 3);
    sleep(Duration::from_millis(700)).await;
    disturb(world, &runner, PodFault::KillContainer);
    world.until_applied("net").await;
    world.oracle().check_nothing_is_forgotten(world);
}

async fn an_evicted_apply_finishes_its_call_and_leaves_nothing_uncertain(world: &Arc<World>) {
    create_with(world, "net", two_resources(Value::Null));
    disturb(world, &until_creating(world, 1).await, PodFault::Evict);
    world.until_applied("net").await;
    require_resources(world, &["net_a = 1", "net_b = 1"]).await;
    world.require(status(world, "net")["uncertain"].is_null(), "nothing is uncertain");
}

async fn a_runner_that_returns_in_time_goes_on(world: &Arc<World>) {
    create_with(world, "net", two_resources(Value::Null));
    disturb(world, &until_creating(world, 1).await, PodFault::CutOff(Duration::from_secs(50)));
    world.until_applied("net").await;
    world.require(world.runners.lock().len() == 1, "the same pod has finished");
}

async fn a_controller_restart_does_not_disturb_an_apply(world: &Arc<World>) {
    create_with(world, "net", two_resources(Value::Null));
    until_creating(world, 1).await;
    restart_controller(world, &leaders(world)[0], Duration::from_mins(1));
    world.until_applied("net").await;
    world.require(world.runners.lock().len() == 1, "the same pod has finished");
}

async fn a_skipped_recovery_names_every_change_as_uncertain(world: &Arc<World>) {
    create_with(world, "net", json!({"onUncertain": "Hold"}));
    let runner = until_creating(world, 1).await;
    world.annotate("net", SKIP_RECOVERY_ANNOTATION, runner.hostname.as_str());
    disturb(world, &runner, PodFault::KillContainer);
    world.until_reason("net", "UncertainChanges").await;
    world.require(status(world, "net")["uncertain"][0]["address"] == "*", "every change is uncertain");
    world.require(lock_holder(world, "tfstate-default-net").is_none(), "the lock is free");
}

async fn a_request_that_is_never_answered_delays_an_object_and_does_not_hang_it(world: &Arc<World>) {
    let began = Instant::now();
    for request in ["Patch terraforms", "Create pods", "Create leases", "Create secrets team/tfstate"] {
        world.inject(request, Fault::NeverAnswer, 1);
    }
    apply_new(world, "net", json!({"timeouts": null})).await;
    world.until_injected().await;
    world.require(began.elapsed() < Duration::from_mins(5), "each request cost about a minute at most");
}

async fn the_collector_of_one_leader_skips_what_another_is_about_to_refer_to(world: &Arc<World>) {
    world.inject("Create secrets belay/belay-record", Fault::Delay(Duration::from_secs(8)), 1);
    create_with(world, "net", json!({"module": {"files": {"main.tf": "net_a = 1", "padding": padding()}}}));
    world.until_injected().await;
    // The second leader collects as it starts, and cannot get to the object first.
    world.inject("c2 Get terraforms", Fault::Delay(Duration::from_secs(9)), 1);
    world.inject("c2 Get secrets belay/belay-record", Fault::Delay(Duration::from_secs(9)), 1);
    start_controller(world);
    world.until_applied("net").await;
}

async fn a_runner_that_hangs_is_killed_after_its_timeout_and_recovered(world: &Arc<World>) {
    create_with(world, "net", json!({"timeouts": {"apply": "10s"}}));
    disturb(world, &until_creating(world, 1).await, PodFault::Hang);
    world.until_applied("net").await;
    world.oracle().check_nothing_is_forgotten(world);
}

async fn a_recovery_that_is_killed_is_repeated(world: &Arc<World>) {
    create_with(world, "net", two_resources(own_backend("net")));
    disturb(world, &until_creating(world, 2).await, PodFault::KillContainer);
    disturb(world, &until_phase(world, Phase::Recovering).await, PodFault::KillContainer);
    world.until_applied("net").await;
    require_resources(world, &["net_a = 1", "net_b = 1", "net_b = 1"]).await;
}

async fn an_apply_is_permitted_only_once_its_record_says_so(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.set_code("net", "net_a = 1\nnet_b = 1\nnet_c = 1\nnet_d = 1\nnet_e = 1");
    let runner = until_phase(world, Phase::Planning).await;
    world.inject("Replace secrets belay/belay-record", Fault::Error, usize::MAX);
    // An apply that had begun would be half done by now.
    sleep(Duration::from_millis(1300)).await;
    disturb(world, &runner, PodFault::KillContainer);
    sleep(Duration::from_secs(1)).await;
    world.stop_faults();
    world.until_applied("net").await;
}

async fn a_lock_that_an_old_leader_takes_for_an_ended_run_is_freed(world: &Arc<World>) {
    world.inject("c1 Get secrets belay/belay-owner", Fault::Delay(Duration::from_secs(7)), 1);
    create_with(world, "net", json!({}));
    world.until_injected().await;
    start_controller(world);
    world.until_applied("net").await;
    sleep(Duration::from_secs(15)).await;
    world.require(lock_holder(world, "tfstate-default-net").is_none(), "the lock is free");
}

async fn a_lease_whose_create_arrives_after_the_deletion_is_not_held(world: &Arc<World>) {
    let delay = Duration::from_secs(20);
    world.inject("Create leases team/", Fault::ArriveAfterError(delay), 1);
    apply_new(world, "net", json!({})).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    sleep(delay).await;
    world.require(lock_holder(world, "tfstate-default-net").is_none(), "the lock is free");
}
