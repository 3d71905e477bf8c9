//! Objects that have nothing to do when the upgrade comes.

use belay_tests::api::{self, text};
use belay_tests::cli::Belay;
use belay_tests::fake_cloud::ONE_FILE;
use serde_json::json;

use crate::scenario::{Backend, Scenario, with_text};

pub async fn a_settled_object_applies_nothing_until_it_is_edited(scenario: Scenario) {
    let ns = &scenario.ns;
    scenario.create("app", ONE_FILE, json!({"destroyResourcesOnDeletion": true})).await;
    ns.ready("app").await;
    let first_state = scenario.state().await.unwrap();
    ns.edit("app", with_text("second")).await;
    ns.ready("app").await;
    let second_state = scenario.state().await.unwrap();
    let files = scenario.files();

    scenario.upgrade().await;

    scenario.assert_plans_no_changes("app").await;
    assert_eq!(ns.applies("app").await, 2);
    assert_eq!(scenario.files(), files);
    assert_eq!(scenario.state().await.unwrap(), second_state);

    ns.edit("app", with_text("third")).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["third"]);
    assert_eq!(ns.fake_cloud.files(), [files[0].0.clone()]);

    if scenario.backend == Backend::Managed {
        let belay = Belay::as_admin(ns);
        let mut versions = Vec::new();
        for version in belay.json("state history app -o json").await["versions"].as_array().unwrap() {
            versions.push(belay.json(&format!("state pull app --version {}", text(&version["id"]))).await);
        }
        assert_eq!(versions, [scenario.state().await.unwrap(), second_state, first_state]);
    }

    ns.delete("app").await;
    assert!(ns.fake_cloud.files().is_empty());
    assert!(!scenario.is_locked().await);
}

pub async fn a_warm_runner_of_the_release_does_not_block_an_edit(scenario: Scenario) {
    let ns = &scenario.ns;
    scenario.create("app", ONE_FILE, json!({"alwaysCleanupRunnerPod": false})).await;
    ns.ready("app").await;
    let files = ns.fake_cloud.files();
    let warm_pod = api::name_of(&ns.pod("app").await);

    scenario.upgrade().await;

    ns.edit("app", with_text("second")).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);
    assert_eq!(ns.fake_cloud.files(), files);
    ns.api.gone(api::POD, &warm_pod).await;
}
