//! An object that is led away from its state creates nothing twice, and its state can follow.

use belay_tests::api::{self, merged, text};
use belay_tests::cli::{Belay, has};
use belay_tests::moto::{Locking, Moto};
use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, condition, until};
use serde_json::json;

/// Waits for an outcome of the present generation, which must be a stall, and returns its message.
async fn stall(site: &Site, name: &str) -> String {
    let status =
        site.status_when(name, "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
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
async fn an_edit_of_the_workspace_or_the_backend_stalls_until_the_state_is_migrated_or_given_up() {
    let (site, moto) = (Site::new().await, Moto::start().await);
    let belay = Belay::as_tenant(&site).await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({"retryInterval": "1h"})).await;
    site.ready("app").await;
    let files = site.world.files();

    let s3 = moto.backend_for(&site, "app", Locking::LockFile).await;
    let edits = [
        (json!({"workspace": "staging"}), ["tfstate-default-app", "tfstate-staging-app"]),
        (s3, ["tfstate-staging-app", "backend s3"]),
        (json!({"workspace": "prod"}), ["staging", "prod"]),
        (json!({"backendConfig": null, "backendConfigsFrom": null}), ["backend s3", "tfstate-prod-app"]),
    ];
    for (edit, places) in edits {
        site.edit("app", edit).await;
        has(&stall(&site, "app").await, &places);
        belay.ok("state migrate app").await;
        site.ready("app").await;
        assert_eq!(site.world.files(), files);
    }
    let at_the_old_place = json!({"backendConfig": {"secretSuffix": "app"}});
    site.create("other", Engine::Tofu, "locals {}", at_the_old_place).await;
    let status =
        site.status_when("other", "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
    assert_eq!(site.world.files(), files);
    assert_eq!(condition(&status, "Ready")["reason"], "StateNotOwned");
    has(&belay.exits(1, "state migrate app").await, &["still leads to the state that it applied"]);

    site.edit("app", json!({"workspace": "afresh"})).await;
    kubectl(command_in(&stall(&site, "app").await, "kubectl annotate")).await;
    site.ready("app").await;
    assert_eq!(site.world.resources(), ["it", "it"]);
}

/// Deletes the site's namespace, and makes another of that name.
async fn recreate_namespace(site: &Site) {
    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    site.cluster.create(api::NAMESPACE, &site.namespace, json!({})).await;
    until("the default account", async || site.api.get(api::SERVICE_ACCOUNT, "default").await).await;
}

#[tokio::test]
async fn a_namespace_that_comes_back_is_offered_its_state_and_gets_it_with_an_administrators_consent() {
    let site = Site::new().await;
    let more = json!({"vars": [{"name": "text", "value": "old-password"}]});
    site.create("app", Engine::Tofu, ONE_FILE, more.clone()).await;
    site.ready("app").await;
    let files = site.world.files();
    let id = text(&Belay::as_admin(&site).json("state history app -o json").await["versions"][0]["id"]);

    recreate_namespace(&site).await;
    let tenant = Belay::as_tenant(&site).await;
    site.create("app", Engine::Tofu, ONE_FILE, merged(more, json!({"retryInterval": "1h"}))).await;
    let refusal = tenant.exits(1, &format!("state pull app --version {id}")).await;
    assert!(refusal.contains("cluster administrator") && !refusal.contains("old-password"), "{refusal}");
    assert_eq!(tenant.json("state history app -o json").await["versions"], json!([]));
    let message = stall(&site, "app").await;
    has(&tenant.exits(1, &format!("state restore app {id} --yes")).await, &["cluster administrator"]);

    kubectl(command_in(&message, "kubectl create configmap")).await;
    assert_eq!(command_in(&message, "belay state restore")[4], id);
    tenant.ok(&format!("state restore app {id} --yes")).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(site.world.files(), files);
}
