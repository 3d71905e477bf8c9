//! What the spec may do about someone else's lock.

use std::sync::Arc;

use serde_json::json;

use crate::objects::{TERRAFORMS, key, text};
use crate::world::World;

const STATE: &str = "tfstate-default-net";

scenarios!(
    force_unlock_frees_only_the_lock_that_it_names,
    a_drift_check_can_skip_the_lock_but_its_apply_cannot
);

async fn force_unlock_frees_only_the_lock_that_it_names(world: &Arc<World>) {
    const HOLDER: &str = "foreign-lock";
    world.create_with("net", json!({"tfstate": {"forceUnlock": "auto"}}));
    // This Lease has neither the label nor the annotation that an engine writes.
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": {"holderIdentity": HOLDER}});
    world.put(&key("leases", &format!("lock-{STATE}")), lease);
    world.until_message("net", "LockHeld", &format!("lock id {HOLDER}")).await;
    for (id, refusal) in [("", "lockIdentifier is empty"), ("other", "names another lock")] {
        world.edit("net", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": id}}));
        world.until_message("net", "LockHeld", refusal).await;
        world.require(world.lock_holder(STATE).as_deref() == Some(HOLDER), "the lock is kept");
    }
    world.oracle().unlock_requests.insert(HOLDER.to_owned());
    world.edit("net", json!({"tfstate": {"lockIdentifier": HOLDER}}));
    world.until_applied("net").await;
    world.require(
        text(&world.until_event("ForceUnlock").await["note"]).contains(HOLDER),
        "an Event names the lock",
    );
    world.run_on_request("net").await;
    world.require(
        world.condition("net", "Ready")["status"] == "True",
        "the field does no harm once its lock has gone",
    );
}

async fn a_drift_check_can_skip_the_lock_but_its_apply_cannot(world: &Arc<World>) {
    world.apply_new("net", json!({"interval": "30s", "plan": {"lock": false}})).await;
    world.take_lock(STATE).unwrap();
    world.create_with(
        "twin",
        json!({"backendConfig": {"secretSuffix": "net"}, "destroyResourcesOnDeletion": false}),
    );
    world.until_reason("twin", "LockHeld").await;
    let last_success = || world.status("net")["lastSuccessfulReconcileAt"].clone();
    for _ in 0..2 {
        let before = last_success();
        world.until("another drift check has succeeded", || last_success() != before).await;
    }
    world.delete(&key(TERRAFORMS, "twin"));
    world.until_gone("twin").await;

    world.cloud.lock().drift(0);
    world.until_reason("net", "LockHeld").await;
    world.require_resources(&["net_a = drifted"]).await;
    world.release_foreign_lock(STATE);
    world.until_applied("net").await;
}
