use belay_tests::api::{self, name_of};
use belay_tests::world::{GATED, ONE_FILE};
use belay_tests::{Engine, Site};
use kube::api::DeleteParams;
use serde_json::json;

#[tokio::test]
async fn without_destroy_on_deletion_resources_and_state_stay_for_the_next_object() {
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({})).await;
    site.ready("app").await;
    let files = site.world.files();
    site.delete("app").await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({})).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!((site.world.files(), files.len()), (files.clone(), 1));
}

#[tokio::test]
async fn a_destroy_uses_the_kept_inputs_when_the_live_ones_went_first() {
    let site = Site::new().await;
    site.api.create(api::CONFIG_MAP, "code", json!({"data": {"main.tf": ONE_FILE}})).await;
    let more = json!({"module": {"files": null, "configMapRef": {"name": "code"}}, "destroyResourcesOnDeletion": true});
    site.create("app", Engine::Tofu, "", more).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["first"]);
    site.api.delete(api::CONFIG_MAP, "code").await;
    site.api.delete_with(api::TERRAFORM, "app", DeleteParams::foreground()).await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn deleting_an_object_mid_apply_stops_the_apply_and_then_destroys() {
    let site = Site::new().await;
    let mut gate = site.world.gate();
    site.create("app", Engine::Tofu, GATED, json!({"destroyResourcesOnDeletion": true})).await;
    gate.reached().await;
    let pod = site.pod("app").await;
    site.api.delete(api::TERRAFORM, "app").await;
    site.log_with(&pod, "the object is being deleted").await;
    assert_eq!(site.api.list(api::POD, "").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    gate.open().await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert!(site.world.files().is_empty());
    assert_eq!(site.lock_holder("app").await, None);
}

#[tokio::test]
async fn an_object_that_never_ran_goes_without_a_destroy() {
    let site = Site::new().await;
    site.create(
        "app",
        Engine::Tofu,
        ONE_FILE,
        json!({"destroyResourcesOnDeletion": true, "serviceAccountName": "absent"}),
    )
    .await;
    site.reason("app", "RunnerNotStarted").await;
    site.delete("app").await;
    assert!(site.api.list(api::POD, "").await.is_empty() && site.state("app").await.is_none());
}

#[tokio::test]
async fn a_namespace_that_is_deleted_mid_apply_goes() {
    let site = Site::new().await;
    let mut gate = site.world.gate();
    site.create("app", Engine::Tofu, GATED, json!({"runnerTerminationGracePeriodSeconds": 5})).await;
    gate.reached().await;
    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    assert!(gate.is_abandoned());
}
