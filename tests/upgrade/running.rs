//! Applies that the release began.

use belay_tests::api::{self, Kind, name_of};
use belay_tests::fake_cloud::{GATED, GATED_FILES, Gate};
use belay_tests::{faults, until};
use serde_json::{Value, json};

use crate::scenario::Scenario;

const QUOTA: Kind = Kind("", "v1", "ResourceQuota");

/// Waits until three files exist and the provider is blocked on the fourth. Returns the gate and the runner's pod.
async fn begin_apply(scenario: &Scenario) -> (Gate, Value) {
    let mut gate = scenario.ns.fake_cloud.gate();
    scenario.create("app", GATED, json!({})).await;
    gate.reached().await;
    (gate, scenario.ns.pod("app").await)
}

/// Asserts that each resource exists once and is in the state, and returns the uncertain changes.
async fn assert_completes(scenario: &Scenario) -> Value {
    let status = scenario.ns.ready("app").await;
    assert_eq!(scenario.ns.fake_cloud.resources(), GATED_FILES);
    assert!(!scenario.is_locked().await);
    let files = scenario.files();
    scenario.assert_plans_no_changes("app").await;
    assert_eq!(scenario.files(), files);
    status["uncertain"].clone()
}

pub async fn an_apply_under_way_ends_in_its_pod(scenario: Scenario) {
    let (gate, pod) = begin_apply(&scenario).await;
    let early_files = scenario.files();

    scenario.upgrade().await;

    assert_eq!(name_of(&scenario.ns.pod("app").await), name_of(&pod));
    gate.open().await;
    assert_eq!(assert_completes(&scenario).await, Value::Null);
    assert_eq!(scenario.files()[..3], early_files);
    assert_eq!(scenario.ns.applies("app").await, 1);
}

pub async fn a_run_that_was_killed_before_the_upgrade_is_recovered(scenario: Scenario) {
    let ns = &scenario.ns;
    let (_gate, pod) = begin_apply(&scenario).await;
    let early_files = scenario.files();
    // The quota allows no pod, so the release cannot recover the run.
    ns.api.create(QUOTA, "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    until("the quota to count", async || {
        ns.api.get(QUOTA, "none").await?["status"]["used"].as_object().map(drop)
    })
    .await;
    faults::kill_container(&pod).await;
    ns.reason_with("app", "RunnerNotStarted", "quota: none").await;
    assert!(scenario.is_locked().await);

    scenario.upgrade().await;

    ns.api.delete(QUOTA, "none").await;
    // Quota admission reads from a cache, so it sees the deletion a little later.
    let probe = json!({"spec": {"nodeSelector": {"belay.test/no": "node"}, "containers": [{"name": "it", "image": "none"}]}});
    until("pods to be admitted", async || ns.api.try_create(api::POD, "probe", probe.clone()).await.ok())
        .await;
    ns.request_run("app").await;
    assert_eq!(assert_completes(&scenario).await[0]["address"], "local_file.gated");
    assert_eq!(scenario.files()[..3], early_files);
}

pub async fn a_runner_of_the_release_that_is_killed_afterwards_is_recovered(scenario: Scenario) {
    let (_gate, pod) = begin_apply(&scenario).await;
    let early_files = scenario.files();

    scenario.upgrade().await;

    faults::kill_container(&pod).await;
    scenario.ns.status_when("app", "the recovery", |status| status["uncertain"].is_array()).await;
    scenario.ns.request_run("app").await;
    assert_eq!(assert_completes(&scenario).await[0]["address"], "local_file.gated");
    assert_eq!(scenario.files()[..3], early_files);
}
