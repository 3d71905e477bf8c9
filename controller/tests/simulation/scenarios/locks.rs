//! Belay frees its own locks, and someone else's only when it is asked to.

use std::sync::Arc;

use belay_proto::Phase;
use serde_json::json;

use super::{
    apply_new, condition, create_with, require_done, require_resources, run_on_request, runs, status,
    until_creating, until_event, until_message, until_phase,
};
use crate::objects::{TERRAFORMS, key, place_of, text};
use crate::outsiders::{PodFault, disturb, lock_holder, release_foreign_lock, take_lock};
use crate::user::own_backend;
use crate::world::World;

const STATE: &str = "tfstate-default-net";

scenarios!(
    force_unlock_frees_only_the_lock_that_it_names,
    a_drift_check_can_skip_the_lock_but_its_apply_cannot,
    a_lock_that_names_no_host_is_freed_by_its_id,
    a_lock_that_names_no_host_stays_if_its_id_was_never_known,
    a_lock_that_the_probe_after_a_forced_unlock_left_is_freed,
    a_lock_whose_grant_was_lost_is_freed_when_a_later_run_meets_it,
    a_killed_plan_that_took_no_lock_needs_no_recovery,
);

async fn force_unlock_frees_only_the_lock_that_it_names(world: &Arc<World>) {
    const HOLDER: &str = "foreign-lock";
    create_with(world, "net", json!({"tfstate": {"forceUnlock": "auto"}}));
    // This Lease has neither the label nor the annotation that an engine writes.
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": {"holderIdentity": HOLDER}});
    world.put(&key("leases", &format!("lock-{STATE}")), lease);
    until_message(world, "net", "LockHeld", &format!("lock id {HOLDER}")).await;
    for (id, refusal) in [("", "lockIdentifier is empty"), ("other", "names another lock")] {
        world.edit("net", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": id}}));
        until_message(world, "net", "LockHeld", refusal).await;
        world.require(lock_holder(world, STATE).as_deref() == Some(HOLDER), "the lock is kept");
    }
    world.oracle().unlock_requests.insert(HOLDER.to_owned());
    world.edit("net", json!({"tfstate": {"lockIdentifier": HOLDER}}));
    world.until_applied("net").await;
    world.require(
        text(&until_event(world, "ForceUnlock").await["note"]).contains(HOLDER),
        "an Event names the lock",
    );
    run_on_request(world, "net").await;
    world.require(
        condition(world, "net", "Ready")["status"] == "True",
        "the field does no harm once its lock has gone",
    );
}

async fn a_drift_check_can_skip_the_lock_but_its_apply_cannot(world: &Arc<World>) {
    apply_new(world, "net", json!({"interval": "30s", "plan": {"lock": false}})).await;
    take_lock(world, STATE).unwrap();
    create_with(
        world,
        "twin",
        json!({"backendConfig": {"secretSuffix": "net"}, "destroyResourcesOnDeletion": false}),
    );
    world.until_reason("twin", "LockHeld").await;
    let last_success = || status(world, "net")["lastSuccessfulReconcileAt"].clone();
    for _ in 0..2 {
        let before = last_success();
        world.until("another drift check has succeeded", || last_success() != before).await;
    }
    world.delete(&key(TERRAFORMS, "twin"));
    world.until_gone("twin").await;

    world.cloud.lock().drift(0);
    world.until_reason("net", "LockHeld").await;
    require_resources(world, &["net_a = drifted"]).await;
    release_foreign_lock(world, STATE);
    world.until_applied("net").await;
}

/// Creates an object with a backend of its own, and returns the place of its state.
fn create_on_own_backend(world: &World) -> String {
    create_with(world, "net", json!({"backendConfig": own_backend("net")}));
    place_of(&world.object("net").unwrap())
}

async fn a_lock_that_names_no_host_is_freed_by_its_id(world: &Arc<World>) {
    let place = create_on_own_backend(world);
    world.cloud.lock().backend(&place).hides_hosts = true;
    disturb(world, &until_creating(world, 1).await, PodFault::KillContainer);
    world.until_applied("net").await;
}

async fn a_lock_that_names_no_host_stays_if_its_id_was_never_known(world: &Arc<World>) {
    let place = create_on_own_backend(world);
    world.cloud.lock().backend(&place).hides_hosts = true;
    disturb(world, &until_phase(world, Phase::Planning).await, PodFault::KillContainer);
    until_message(world, "net", "LockHeld", "cannot tell whether it is that of the crashed run").await;
    world.require(lock_holder(world, &place).is_some(), "the lock is kept");
    world.cloud.lock().backend(&place).lock = None;
    world.until_applied("net").await;
}

async fn a_lock_that_the_probe_after_a_forced_unlock_left_is_freed(world: &Arc<World>) {
    let place = create_on_own_backend(world);
    let id = take_lock(world, &place).unwrap();
    world.until_reason("net", "LockHeld").await;
    world.oracle().unlock_requests.insert(id.clone());
    world.cloud.lock().backend(&place).lost_grants = 1;
    require_done(world, &world.ask("net", json!({"ask": "unlock", "id": id, "force": false})).await);
    world.until_applied("net").await;
    world.require(world.cloud.lock().backend(&place).lost_grants == 0, "a grant was lost");
}

async fn a_lock_whose_grant_was_lost_is_freed_when_a_later_run_meets_it(world: &Arc<World>) {
    let place = create_on_own_backend(world);
    world.cloud.lock().backend(&place).lost_grants = 1;
    until_message(world, "net", "TFExecPlanFailed", "no answer").await;
    world.until_applied("net").await;
}

async fn a_killed_plan_that_took_no_lock_needs_no_recovery(world: &Arc<World>) {
    let fields = json!({"backendConfig": own_backend("net"), "planOnly": true, "plan": {"lock": false}});
    create_with(world, "net", fields);
    let place = place_of(&world.object("net").unwrap());
    world.cloud.lock().backend(&place).forbids_locking = true;
    disturb(world, &until_phase(world, Phase::Planning).await, PodFault::KillContainer);
    world.until_reason("net", "RunnerLost").await;
    world.until_reason("net", "TerraformPlannedWithChanges").await;
    world.require(runs(world, "net").len() == 2, "only a second plan has followed");
}
