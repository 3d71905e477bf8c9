//! Deletions that rest on what the release kept.

use belay_tests::api::{self, text};
use belay_tests::cli::Belay;
use belay_tests::cloud::Cloud;
use belay_tests::world::ONE_FILE;
use belay_tests::{Site, kept, until};
use serde_json::json;

use crate::story::{Backend, Story};

/// Applies an object whose code, variables and credentials are all in other objects, and whose pod has no host path.
async fn apply_from_references(story: &Story, cloud: &Cloud) {
    let site = &story.site;
    let code = cloud.resource("it", "") + "variable \"required\" {}";
    site.api.create(api::CONFIG_MAP, "code", json!({"data": {"main.tf": code}})).await;
    site.api.create(api::SECRET, "variables", json!({"stringData": {"required": "given"}})).await;
    site.api.create(api::SECRET, "env", json!({"stringData": {"TOKEN": "token"}})).await;
    let pod = json!({"envFrom": [{"secretRef": {"name": "env"}}], "volumes": null, "volumeMounts": null});
    let spec = json!({
        "module": {"files": null, "configMapRef": {"name": "code"}},
        "varsFrom": [{"kind": "Secret", "name": "variables"}],
        "runnerPodTemplate": {"spec": pod},
        "destroyResourcesOnDeletion": true,
    });
    story.create("app", "", spec).await;
    site.ready("app").await;
}

/// Without its code the object cannot run again, so the copies that it has stay the release's.
async fn delete_code(site: &Site) {
    site.api.delete(api::CONFIG_MAP, "code").await;
}

pub async fn a_deletion_destroys_from_the_inputs_that_the_release_kept(story: Story) {
    let site = &story.site;
    let cloud = Cloud::start().await;
    apply_from_references(&story, &cloud).await;
    delete_code(site).await;
    site.api.delete(api::SECRET, "variables").await;
    site.api.delete(api::SECRET, "env").await;
    if story.backend == Backend::S3 {
        site.api.delete(api::SECRET, "s3").await;
    }

    story.upgrade().await;

    site.delete("app").await;
    assert_eq!(cloud.calls(), ["create it token", "destroy it token"]);
    assert_eq!(story.state().await.unwrap()["resources"], json!([]));
}

pub async fn a_deleted_namespace_is_destroyed_from_the_copies_that_the_release_kept(story: Story) {
    let site = &story.site;
    let cloud = Cloud::start().await;
    let policy = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]});
    site.api.create(api::NETWORK_POLICY, "egress", json!({ "spec": policy })).await;
    apply_from_references(&story, &cloud).await;
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    until("the policy to be copied", async || {
        kept::document(site, &format!("belay-record-{uid}")).await?["networkPolicies"].as_object().map(drop)
    })
    .await;
    delete_code(site).await;

    story.upgrade().await;

    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    assert_eq!(cloud.calls(), ["create it token", "destroy it token"]);
}

pub async fn the_state_of_a_deleted_object_can_be_restored(story: Story) {
    let site = &story.site;
    story.create("app", ONE_FILE, json!({})).await;
    site.ready("app").await;
    let files = story.files();
    let state = story.state().await.unwrap();
    site.delete("app").await;
    site.api.delete(api::SECRET, "tfstate-default-app").await;

    story.upgrade().await;

    story.create("app", ONE_FILE, json!({"suspend": true})).await;
    let belay = Belay::as_admin(site);
    let id = text(&belay.json("state history app -o json").await["versions"][0]["id"]);
    belay.ok(&format!("state restore app {id} --yes")).await;
    assert_eq!(story.state().await.unwrap(), state);
    site.edit("app", json!({"suspend": null})).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(story.files(), files);
}
