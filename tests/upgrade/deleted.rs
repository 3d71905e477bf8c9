//! Deletions that depend on what the earlier release stored.

use belay_tests::api::{self, text};
use belay_tests::cli::Belay;
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::http_cloud::HttpCloud;
use belay_tests::{TestNamespace, stored, until};
use serde_json::json;

use crate::scenario::{Backend, Scenario};

/// Applies an object whose code, variables and credentials are all in other objects, and whose pod has no host path.
async fn apply_from_references(scenario: &Scenario, cloud: &HttpCloud) {
    let ns = &scenario.ns;
    let code = cloud.resource("it", "") + "variable \"required\" {}";
    ns.api.create(api::CONFIG_MAP, "code", json!({"data": {"main.tf": code}})).await;
    ns.api.create(api::SECRET, "variables", json!({"stringData": {"required": "given"}})).await;
    ns.api.create(api::SECRET, "env", json!({"stringData": {"TOKEN": "token"}})).await;
    let pod = json!({"envFrom": [{"secretRef": {"name": "env"}}], "volumes": null, "volumeMounts": null});
    let spec = json!({
        "module": {"files": null, "configMapRef": {"name": "code"}},
        "varsFrom": [{"kind": "Secret", "name": "variables"}],
        "runnerPodTemplate": {"spec": pod},
        "destroyResourcesOnDeletion": true,
    });
    scenario.create("app", "", spec).await;
    ns.ready("app").await;
}

/// Without its code the object cannot run again, so its stored inputs remain those that the release wrote.
async fn delete_code(ns: &TestNamespace) {
    ns.api.delete(api::CONFIG_MAP, "code").await;
}

pub async fn a_deletion_destroys_from_the_inputs_that_the_release_stored(scenario: Scenario) {
    let ns = &scenario.ns;
    let cloud = HttpCloud::start().await;
    apply_from_references(&scenario, &cloud).await;
    delete_code(ns).await;
    ns.api.delete(api::SECRET, "variables").await;
    ns.api.delete(api::SECRET, "env").await;
    if scenario.backend == Backend::S3 {
        ns.api.delete(api::SECRET, "s3").await;
    }

    scenario.upgrade().await;

    ns.delete("app").await;
    assert_eq!(cloud.calls(), ["create it token", "destroy it token"]);
    assert_eq!(scenario.state().await.unwrap()["resources"], json!([]));
}

pub async fn a_deleted_namespace_is_destroyed_from_the_copies_that_the_release_stored(scenario: Scenario) {
    let ns = &scenario.ns;
    let cloud = HttpCloud::start().await;
    let policy = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]});
    ns.api.create(api::NETWORK_POLICY, "egress", json!({ "spec": policy })).await;
    apply_from_references(&scenario, &cloud).await;
    let uid = text(&ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    until("the policy to be copied", async || {
        stored::document(ns, &format!("belay-record-{uid}")).await?["networkPolicies"].as_object().map(drop)
    })
    .await;
    delete_code(ns).await;

    scenario.upgrade().await;

    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    assert_eq!(cloud.calls(), ["create it token", "destroy it token"]);
}

pub async fn the_state_of_a_deleted_object_can_be_restored(scenario: Scenario) {
    let ns = &scenario.ns;
    scenario.create("app", ONE_FILE, json!({})).await;
    ns.ready("app").await;
    let files = scenario.files();
    let state = scenario.state().await.unwrap();
    ns.delete("app").await;
    ns.api.delete(api::SECRET, "tfstate-default-app").await;

    scenario.upgrade().await;

    scenario.create("app", ONE_FILE, json!({"suspend": true})).await;
    let belay = Belay::as_admin(ns);
    let id = text(&belay.json("state history app -o json").await["versions"][0]["id"]);
    belay.ok(&format!("state restore app {id} --yes")).await;
    assert_eq!(scenario.state().await.unwrap(), state);
    ns.edit("app", json!({"suspend": null})).await;
    ns.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(scenario.files(), files);
}
