//! Deletion finishes, in order, and destroys only what nobody else uses.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::ABANDON_ANNOTATION;
use belay_fake_api::Key;
use belay_proto::Phase;
use serde_json::json;
use tokio::time::sleep;

use super::{apply_new, create_with, require_resources, until_creating, until_phase};
use crate::network::Fault;
use crate::objects::{NAMESPACE, TERRAFORMS, key};
use crate::outsiders::{PodFault, disturb, lock_holder};
use crate::user::{CREDENTIALS, SETTINGS, own_backend, pod_with_credentials, size_variable};
use crate::world::World;

scenarios!(
    a_deletion_destroys_after_its_inputs_have_gone,
    a_deleted_namespace_is_destroyed_from_a_rescue_namespace,
    a_deletion_waits_for_its_dependants,
    a_destroy_waits_until_its_dependants_are_empty,
    a_renamed_object_takes_the_state_over,
    a_rename_during_the_plan_of_a_destroy_destroys_nothing,
    an_abandoned_object_goes_after_one_attempt_at_recovery,
    an_object_whose_finalizer_is_removed_by_hand_leaves_no_pod_and_no_lock,
    a_deleted_cycle_waits_for_a_living_dependant,
    an_object_that_never_had_a_state_goes_once_another_owns_its_backend,
    a_killed_apply_is_recovered_before_its_namespace_goes,
    a_rename_that_the_watch_is_late_to_show_destroys_nothing,
);

async fn a_deletion_destroys_after_its_inputs_have_gone(world: &Arc<World>) {
    apply_new(
        world,
        "net",
        json!({"varsFrom": [size_variable()], "runnerPodTemplate": pod_with_credentials()}),
    )
    .await;
    world.delete(&key("configmaps", SETTINGS));
    world.delete(&key("secrets", CREDENTIALS));
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    require_resources(world, &[]).await;
}

async fn a_deleted_namespace_is_destroyed_from_a_rescue_namespace(world: &Arc<World>) {
    world.create_namespace();
    let policy =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": {"podSelector": {}}});
    world.put(&key("networkpolicies", "deny"), policy);
    apply_new(world, "net", json!({})).await;
    world.delete(&Key::namespace(NAMESPACE));
    let rescue = until_phase(world, Phase::Applying).await.pod.namespace.clone();
    let has_policy = world.api.get(&Key::new("networkpolicies", &rescue, "deny")).is_some();
    world.require(has_policy, "the rescue namespace has the NetworkPolicy");
    world.until("only Belay's namespace is left", || world.api.list("namespaces").len() == 1).await;
    require_resources(world, &[]).await;
}

async fn apply_chain(world: &World) {
    create_with(world, "net", json!({}));
    apply_new(world, "app", json!({"dependsOn": [{"name": "net"}]})).await;
}

async fn a_deletion_waits_for_its_dependants(world: &Arc<World>) {
    apply_chain(world).await;
    world.delete(&key(TERRAFORMS, "net"));
    require_resources(world, &["net_a = 1", "app_a = 1"]).await;
    world.until_reason("net", "DeletionBlockedByDependantsReason").await;
    world.delete(&key(TERRAFORMS, "app"));
    world.until_gone("net").await;
}

async fn a_destroy_waits_until_its_dependants_are_empty(world: &Arc<World>) {
    apply_chain(world).await;
    world.edit("net", json!({"destroy": true}));
    require_resources(world, &["net_a = 1", "app_a = 1"]).await;
    world.until_reason("net", "DestroyBlockedByDependants").await;
    world.edit("app", json!({"destroy": true}));
    world.until("the outputs have gone", || world.api.get(&key("secrets", "net-outputs")).is_none()).await;
    require_resources(world, &[]).await;
}

async fn a_renamed_object_takes_the_state_over(world: &Arc<World>) {
    apply_new(world, "net", json!({"backendConfig": {"secretSuffix": "net"}})).await;
    world.create("renamed", world.object("net").unwrap()["spec"].clone());
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    world.until_applied("renamed").await;
    world.require(world.cloud.lock().resources.len() == 1, "nothing was created again");
}

async fn a_rename_during_the_plan_of_a_destroy_destroys_nothing(world: &Arc<World>) {
    apply_new(world, "net", json!({"backendConfig": {"secretSuffix": "net"}})).await;
    let spec = world.object("net").unwrap()["spec"].clone();
    world.delete(&key(TERRAFORMS, "net"));
    until_phase(world, Phase::Planning).await;
    world.create("renamed", spec);
    world.until_gone("net").await;
    world.until_applied("renamed").await;
    world.require(world.cloud.lock().resources.len() == 1, "nothing was created again");
}

async fn an_abandoned_object_goes_after_one_attempt_at_recovery(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    disturb(world, &until_creating(world, 1).await, PodFault::KillContainer);
    world.delete(&key(TERRAFORMS, "net"));
    world.annotate("net", ABANDON_ANNOTATION, "true");
    disturb(world, &until_phase(world, Phase::Recovering).await, PodFault::KillContainer);
    world.until_gone("net").await;
    require_resources(world, &["net_a = 1"]).await;
    world.require(lock_holder(world, "tfstate-default-net").is_none(), "the lock is free");
}

async fn an_object_whose_finalizer_is_removed_by_hand_leaves_no_pod_and_no_lock(world: &Arc<World>) {
    create_with(world, "net", json!({"destroyResourcesOnDeletion": false}));
    until_phase(world, Phase::Planning).await;
    world.api.merge(&key(TERRAFORMS, "net"), &json!({"metadata": {"finalizers": null}})).unwrap();
    world.delete(&key(TERRAFORMS, "net"));
    world.until("the pod has gone", || world.api.list("pods").is_empty()).await;
    world.until("the lock is free", || lock_holder(world, "tfstate-default-net").is_none()).await;
}

async fn a_deleted_cycle_waits_for_a_living_dependant(world: &Arc<World>) {
    apply_chain(world).await;
    apply_new(world, "top", json!({"dependsOn": [{"name": "app"}]})).await;
    world.edit("net", json!({"dependsOn": [{"name": "app"}]}));
    world.delete(&key(TERRAFORMS, "net"));
    world.delete(&key(TERRAFORMS, "app"));
    require_resources(world, &["net_a = 1", "app_a = 1", "top_a = 1"]).await;
}

async fn an_object_that_never_had_a_state_goes_once_another_owns_its_backend(world: &Arc<World>) {
    create_with(world, "net", json!({"backendConfig": own_backend("shared"), "destroy": true}));
    world.until_reason("net", "TerraformPlannedNoChanges").await;
    apply_new(world, "app", json!({"backendConfig": own_backend("shared")})).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    require_resources(world, &["app_a = 1"]).await;
}

async fn a_killed_apply_is_recovered_before_its_namespace_goes(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = 1\nnet_b = 1"}});
    create_with(world, "net", json!({"module": module, "destroyResourcesOnDeletion": false}));
    disturb(world, &until_creating(world, 2).await, PodFault::KillContainer);
    world.delete(&Key::namespace(NAMESPACE));
    until_phase(world, Phase::Recovering).await;
    world.until_gone("net").await;
    world.oracle().check_nothing_is_forgotten(world);
}

async fn a_rename_that_the_watch_is_late_to_show_destroys_nothing(world: &Arc<World>) {
    apply_new(world, "net", json!({"backendConfig": {"secretSuffix": "net"}})).await;
    // By then the controller has dropped its copy of the object.
    sleep(Duration::from_secs(10)).await;
    world.inject("event of terraforms", Fault::Delay(Duration::from_secs(10)), 1);
    world.create("renamed", world.object("net").unwrap()["spec"].clone());
    world.delete(&key(TERRAFORMS, "net"));
    // Another watch wakes the old object, which then reads that it is being deleted.
    world.delete(&key("secrets", "net-outputs"));
    world.until_gone("net").await;
    world.until_applied("renamed").await;
    world.require(world.cloud.lock().resources.len() == 1, "nothing was created again");
}
