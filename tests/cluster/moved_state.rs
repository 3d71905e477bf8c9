//! An object whose workspace or backend changes creates no duplicates, and its state can be migrated.

use belay_tests::api::{self, merged, text};
use belay_tests::cli::{Belay, has};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, condition, until};
use serde_json::json;

/// Waits for an outcome of the present generation, which must be a stall, and returns its message.
async fn stall(ns: &TestNamespace, name: &str) -> String {
    let status = ns.status_when(name, "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
    assert_eq!(condition(&status, "Stalled")["reason"], "StateMismatch", "{status}");
    text(&condition(&status, "Ready")["message"])
}

/// The command in `message` that begins with `start`.
fn command_in<'a>(message: &'a str, start: &str) -> Vec<&'a str> {
    let from = message.find(start).unwrap_or_else(|| panic!("no {start:?} in {message}"));
    message.split_at(from).1.split('`').next().unwrap().split(' ').collect()
}

async fn kubectl(command: Vec<&str>) {
    assert!(tokio::process::Command::new("kubectl").args(&command[1..]).status().await.unwrap().success());
}

#[tokio::test]
async fn an_edit_of_the_workspace_or_the_backend_stalls_until_the_state_is_migrated_or_the_new_state_is_accepted()
 {
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let belay = Belay::as_tenant(&ns).await;
    ns.create("app", Engine::Tofu, ONE_FILE, json!({"retryInterval": "1h"})).await;
    ns.ready("app").await;
    let files = ns.fake_cloud.files();

    let s3 = moto.backend_for(&ns, "app", Locking::LockFile).await;
    let edits = [
        (json!({"workspace": "staging"}), ["tfstate-default-app", "tfstate-staging-app"]),
        (s3, ["tfstate-staging-app", "backend s3"]),
        (json!({"workspace": "prod"}), ["staging", "prod"]),
        (json!({"backendConfig": null, "backendConfigsFrom": null}), ["backend s3", "tfstate-prod-app"]),
    ];
    for (edit, places) in edits {
        ns.edit("app", edit).await;
        has(&stall(&ns, "app").await, &places);
        belay.ok("state migrate app").await;
        ns.ready("app").await;
        assert_eq!(ns.fake_cloud.files(), files);
    }
    let at_the_old_place = json!({"backendConfig": {"secretSuffix": "app"}});
    ns.create("other", Engine::Tofu, "locals {}", at_the_old_place).await;
    let status =
        ns.status_when("other", "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
    assert_eq!(ns.fake_cloud.files(), files);
    assert_eq!(condition(&status, "Ready")["reason"], "StateNotOwned");
    has(&belay.exits(1, "state migrate app").await, &["still leads to the state that it applied"]);

    ns.edit("app", json!({"workspace": "afresh"})).await;
    kubectl(command_in(&stall(&ns, "app").await, "kubectl annotate")).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.resources(), ["it", "it"]);
}

/// Deletes the namespace, and creates another of the same name.
async fn recreate_namespace(ns: &TestNamespace) {
    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    ns.cluster.create(api::NAMESPACE, &ns.name, json!({})).await;
    until("the default account", async || ns.api.get(api::SERVICE_ACCOUNT, "default").await).await;
}

#[tokio::test]
async fn a_recreated_namespace_can_restore_its_state_only_with_an_administrators_consent() {
    let ns = TestNamespace::new().await;
    let more = json!({"vars": [{"name": "text", "value": "old-password"}]});
    ns.create("app", Engine::Tofu, ONE_FILE, more.clone()).await;
    ns.ready("app").await;
    let files = ns.fake_cloud.files();
    let id = text(&Belay::as_admin(&ns).json("state history app -o json").await["versions"][0]["id"]);

    recreate_namespace(&ns).await;
    let tenant = Belay::as_tenant(&ns).await;
    ns.create("app", Engine::Tofu, ONE_FILE, merged(more, json!({"retryInterval": "1h"}))).await;
    let refusal = tenant.exits(1, &format!("state pull app --version {id}")).await;
    assert!(refusal.contains("cluster administrator") && !refusal.contains("old-password"), "{refusal}");
    assert_eq!(tenant.json("state history app -o json").await["versions"], json!([]));
    let message = stall(&ns, "app").await;
    has(&tenant.exits(1, &format!("state restore app {id} --yes")).await, &["cluster administrator"]);

    kubectl(command_in(&message, "kubectl create configmap")).await;
    assert_eq!(command_in(&message, "belay state restore")[4], id);
    tenant.ok(&format!("state restore app {id} --yes")).await;
    ns.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(ns.fake_cloud.files(), files);
}
