//! Two objects on one state: one owns it, and a rename transfers the ownership.

use belay_tests::api::{self, merged, text};
use belay_tests::cli::Belay;
use belay_tests::http_cloud::HttpCloud;
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, condition, until};
use serde_json::json;

#[tokio::test]
async fn an_object_with_another_path_does_not_apply_to_an_owned_s3_key_and_blocks_its_destroy() {
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let cloud = HttpCloud::start().await;
    let s3 = moto.backend_for(&ns, "shared", Locking::LockFile).await;
    let in_directory = |name: &str| {
        let files = json!({"main.tf": null, format!("{name}/main.tf"): cloud.resource(name, "")});
        let more = json!({"path": name, "module": {"files": files}, "destroyResourcesOnDeletion": true, "retryInterval": "1h"});
        merged(s3.clone(), more)
    };
    let create = async |name: &str| {
        let spec = merged(ns.spec(Engine::Tofu, ""), in_directory(name));
        ns.api.create(api::TERRAFORM, name, json!({ "spec": spec })).await;
    };
    create("first").await;
    ns.ready("first").await;
    create("second").await;
    let status =
        ns.status_when("second", "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
    assert_eq!(cloud.calls(), ["create first"]);
    assert_eq!(condition(&status, "Ready")["reason"], "StateNotOwned");

    ns.api.delete(api::TERRAFORM, "first").await;
    ns.reason_with("first", "StateInUse", "/second.").await;
    assert_eq!(cloud.calls(), ["create first"]);
    Belay::as_tenant(&ns).await.ok("delete first --destroy-anyway --yes --wait").await;
    ns.ready("second").await;
    assert_eq!(cloud.calls(), ["create first", "destroy first", "create second"]);
}

#[tokio::test]
async fn a_rename_hands_over_the_state_and_the_outputs_and_destroys_nothing() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let code = cloud.resource("it", "") + "output \"id\" { value = terraform_data.it.id }";
    let more = json!({
        "destroyResourcesOnDeletion": true, "backendConfig": {"secretSuffix": "old"},
        "writeOutputsToSecret": {"name": "outputs"}, "retryInterval": "1h",
    });
    ns.create("old", Engine::Tofu, &code, more.clone()).await;
    ns.ready("old").await;
    let outputs = ns.api.get(api::SECRET, "outputs").await.unwrap();

    // Neither of these can take the state over, so the deletion does not wait for them.
    ns.create("unrelated", Engine::Tofu, "", json!({"suspend": true})).await;
    ns.create("preview", Engine::Tofu, "", merged(more.clone(), json!({"planOnly": true, "suspend": true})))
        .await;
    ns.create("new", Engine::Tofu, &code, merged(more, json!({"suspend": true}))).await;
    ns.api.delete(api::TERRAFORM, "old").await;
    let message = until("the deletion to wait", async || {
        assert_eq!(cloud.calls(), ["create it"]);
        let ready = condition(&ns.api.get(api::TERRAFORM, "old").await?["status"], "Ready").clone();
        (ready["reason"] == "WaitingForNewObjects").then(|| text(&ready["message"]))
    })
    .await;
    assert!(message.contains(&format!(": {}/new.", ns.name)), "{message}");

    ns.edit("new", json!({"suspend": null})).await;
    ns.api.gone(api::TERRAFORM, "old").await;
    assert!(condition(&ns.ready("new").await, "StateShared").is_null());
    let handed_over = ns.api.get(api::SECRET, "outputs").await.unwrap();
    assert_eq!(handed_over["metadata"]["uid"], outputs["metadata"]["uid"]);
    assert_eq!(handed_over["metadata"]["labels"]["belay.dev/terraform"], "new");
    assert_eq!(cloud.calls(), ["create it"]);
    ns.delete("new").await;
    assert_eq!(cloud.calls(), ["create it", "destroy it"]);
}
