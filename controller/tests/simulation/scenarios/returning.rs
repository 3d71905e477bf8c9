//! An object that comes back with a new UID carries on from what the earlier one left.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::SKIP_RECOVERY_ANNOTATION;
use belay_fake_api::Key;
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{apply_new, create_with, require_resources, status, until_creating, until_message, until_phase};
use crate::controller::{leaders, restart_controller, start_controller};
use crate::network::Fault;
use crate::objects::{NAMESPACE, TERRAFORMS, key, place_of, text};
use crate::outsiders::{PodFault, disturb, lock_holder, remove_finalizer, set_lock};
use crate::user::own_backend;
use crate::world::World;

const PLAN: &str = "tfplan-default-net";
const RESOURCES: [&str; 3] = ["net_a = 1", "net_b = 1", "net_c = 1"];

scenarios!(
    a_readable_plan_of_an_earlier_object_of_this_name_is_taken_over,
    a_config_map_that_only_has_the_name_of_a_readable_plan_is_left_alone,
    the_journal_of_a_removed_object_is_used_after_its_lock_was_forced,
    the_journal_of_a_removed_object_is_used_on_the_users_backend,
    the_lock_of_a_removed_object_is_freed_by_the_next_object,
    the_runs_of_a_removed_object_go_once_its_apply_is_recovered,
    only_one_of_two_new_objects_recovers_the_run_of_a_removed_one,
    a_pending_recovery_of_a_removed_object_is_carried_on,
    the_run_of_an_earlier_namespace_is_named_and_not_recovered,
    a_skipped_recovery_is_named_to_the_next_object,
    a_lock_that_an_old_leader_takes_for_a_deleted_object_does_not_hold_up_the_next,
);

fn put_plan(world: &World, metadata: Value) {
    world.create_namespace();
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"tfplan": "old"}});
    world.put(&key("configmaps", PLAN), map);
}

fn plan_text(world: &World) -> String {
    text(&world.api.get(&key("configmaps", PLAN)).unwrap()["data"]["tfplan"]).to_owned()
}

fn owned_by(world: &World, name: &str) -> Value {
    let uid = &world.object(name).unwrap()["metadata"]["uid"];
    let owner = json!({"apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform", "name": name, "uid": uid});
    json!({"annotations": {"savedPlan": "plan-main-1"}, "ownerReferences": [owner]})
}

async fn a_readable_plan_of_an_earlier_object_of_this_name_is_taken_over(world: &Arc<World>) {
    // A restore from a backup, or a deletion with --cascade=orphan, leaves no owner.
    put_plan(world, json!({"annotations": {"savedPlan": "plan-main-1"}}));
    apply_new(world, "net", json!({"storeReadablePlan": "human"})).await;
    world.require(plan_text(world).contains("net_a"), "the ConfigMap has the new plan");

    world.delete(&key("configmaps", PLAN));
    put_plan(world, owned_by(world, "net"));
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.require(plan_text(world).contains("net_a"), "the ConfigMap has the new plan");
}

async fn a_config_map_that_only_has_the_name_of_a_readable_plan_is_left_alone(world: &Arc<World>) {
    apply_new(world, "other", json!({})).await;
    for metadata in [json!({}), owned_by(world, "other")] {
        put_plan(world, metadata);
        create_with(world, "net", json!({"storeReadablePlan": "human"}));
        until_message(world, "net", "TFExecPlanFailed", "already exists").await;
        world.require(plan_text(world) == "old", "the ConfigMap is as it was");
        world.delete(&key(TERRAFORMS, "net"));
        world.until_gone("net").await;
    }
}

fn fields(backend: &Value) -> Value {
    json!({
        "module": {"files": {"main.tf": RESOURCES.join("\n")}},
        "backendConfig": backend,
        "writeOutputsToSecret": null,
    })
}

fn managed() -> Value {
    json!({"secretSuffix": "net"})
}

/// Removes the object and kills its runner, between two of its changes. Returns the place of the state.
async fn remove_in_mid_apply(world: &Arc<World>, backend: &Value) -> String {
    create_with(world, "net", fields(backend));
    let runner = until_creating(world, 2).await;
    let place = place_of(&world.object("net").unwrap());
    runner.run().unwrap().state.until(|run| run.acknowledged >= 5).await;
    disturb(world, &runner, PodFault::KillContainer);
    remove_finalizer(world, "net");
    world.until("the pod has gone", || world.api.list("pods").is_empty()).await;
    world.require(world.state_at(&place).resources.is_empty(), "the state lacks the run's changes");
    place
}

async fn return_after_a_forced_unlock(world: &Arc<World>, backend: Value) {
    let place = remove_in_mid_apply(world, &backend).await;
    set_lock(world, &place, None);
    apply_new(world, "net", fields(&backend)).await;
    require_resources(world, &RESOURCES).await;
}

async fn the_journal_of_a_removed_object_is_used_after_its_lock_was_forced(world: &Arc<World>) {
    return_after_a_forced_unlock(world, managed()).await;
}

async fn the_journal_of_a_removed_object_is_used_on_the_users_backend(world: &Arc<World>) {
    return_after_a_forced_unlock(world, own_backend("net")).await;
}

async fn the_lock_of_a_removed_object_is_freed_by_the_next_object(world: &Arc<World>) {
    for backend in [managed(), own_backend("net")] {
        let place = remove_in_mid_apply(world, &backend).await;
        world.require(lock_holder(world, &place).is_some(), "the lock is held");
        apply_new(world, "renamed", fields(&backend)).await;
        require_resources(world, &RESOURCES).await;
        world.delete(&key(TERRAFORMS, "renamed"));
        world.until_gone("renamed").await;
    }
}

async fn the_runs_of_a_removed_object_go_once_its_apply_is_recovered(world: &Arc<World>) {
    remove_in_mid_apply(world, &managed()).await;
    let has_runs = || world.api.list("terraformruns").iter().any(|(key, _)| key.name.starts_with("net-"));
    restart_controller(world, &leaders(world)[0], Duration::ZERO);
    sleep(Duration::from_secs(60)).await;
    world.require(has_runs(), "the run that applied is kept with its journal");
    apply_new(world, "renamed", fields(&managed())).await;
    world.delete(&key(TERRAFORMS, "renamed"));
    world.until("the runs of the removed object have gone", || !has_runs()).await;
}

async fn only_one_of_two_new_objects_recovers_the_run_of_a_removed_one(world: &Arc<World>) {
    remove_in_mid_apply(world, &managed()).await;
    create_with(world, "first", fields(&managed()));
    create_with(world, "second", fields(&managed()));
    world.until_applied("first").await;
    world.until_applied("second").await;
    require_resources(world, &RESOURCES).await;
    let recoveries = world.api.list("events").into_iter().filter(|(_, event)| event["reason"] == "Recovered");
    world.require(recoveries.count() == 1, "the run is recovered once");
}

async fn a_pending_recovery_of_a_removed_object_is_carried_on(world: &Arc<World>) {
    create_with(world, "net", fields(&managed()));
    disturb(world, &until_creating(world, 2).await, PodFault::KillContainer);
    world.until_reason("net", "Recovering").await;
    remove_finalizer(world, "net");
    world.until_gone("net").await;
    apply_new(world, "net", fields(&managed())).await;
    world.require(status(world, "net")["uncertain"][0]["address"] == "net_b", "the call in flight is named");
    require_resources(world, &["net_a = 1", "net_b = 1", "net_b = 1", "net_c = 1"]).await;
}

async fn the_run_of_an_earlier_namespace_is_named_and_not_recovered(world: &Arc<World>) {
    remove_in_mid_apply(world, &managed()).await;
    world.delete(&Key::namespace(NAMESPACE));
    world.until("the namespace has gone", || world.api.get(&Key::namespace(NAMESPACE)).is_none()).await;
    create_with(world, "net", fields(&managed()));
    let message = until_message(world, "net", "StateMismatch", "3 to add").await;
    require_resources(world, &RESOURCES[..2]).await;
    world.annotate("net", SKIP_RECOVERY_ANNOTATION, message.rsplit('=').next().unwrap());
    world.until_applied("net").await;
    world.require(status(world, "net")["uncertain"][0]["address"] == "*", "the run's changes are uncertain");
}

async fn a_skipped_recovery_is_named_to_the_next_object(world: &Arc<World>) {
    let mut fields = fields(&managed());
    fields["onUncertain"] = "Hold".into();
    fields["destroyResourcesOnDeletion"] = false.into();
    create_with(world, "net", fields.clone());
    let runner = until_creating(world, 2).await;
    world.annotate("net", SKIP_RECOVERY_ANNOTATION, runner.hostname.as_str());
    disturb(world, &runner, PodFault::KillContainer);
    world.until_reason("net", "UncertainChanges").await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    create_with(world, "net", fields);
    until_message(world, "net", "UncertainChanges", &runner.hostname).await;
    require_resources(world, &RESOURCES[..2]).await;
}

async fn a_lock_that_an_old_leader_takes_for_a_deleted_object_does_not_hold_up_the_next(world: &Arc<World>) {
    world.inject("c1 Get secrets belay/belay-owner", Fault::DelayAnswer(Duration::from_secs(15)), 1);
    create_with(world, "net", json!({}));
    until_phase(world, Phase::AwaitingApply).await;
    sleep(Duration::from_secs(1)).await;
    world.delete(&key(TERRAFORMS, "net"));
    start_controller(world);
    world.until_gone("net").await;
    // The first leader is still at the gate before the apply, and then takes the lock.
    sleep(Duration::from_secs(20)).await;
    apply_new(world, "net", json!({})).await;
}
