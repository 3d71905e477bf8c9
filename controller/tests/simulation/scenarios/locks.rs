//! What the spec may do about someone else's lock.

use std::sync::Arc;

use serde_json::json;

use super::{
    apply_new, condition, create_with, require_resources, run_on_request, status, until_event, until_message,
};
use crate::objects::{TERRAFORMS, key, text};
use crate::outsiders::{lock_holder, release_foreign_lock, take_lock};
use crate::world::World;

const STATE: &str = "tfstate-default-net";

scenarios!(
    force_unlock_frees_only_the_lock_that_it_names,
    a_drift_check_can_skip_the_lock_but_its_apply_cannot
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
