//! Applies that the release began.

use belay_tests::api::{self, Kind, name_of};
use belay_tests::world::{GATED, GATED_FILES, Gate};
use belay_tests::{faults, until};
use serde_json::{Value, json};

use crate::story::Story;

const QUOTA: Kind = Kind("", "v1", "ResourceQuota");

/// Returns once three files are made and the provider hangs on the fourth, with the runner's pod.
async fn begin_apply(story: &Story) -> (Gate, Value) {
    let mut gate = story.site.world.gate();
    story.create("app", GATED, json!({})).await;
    gate.reached().await;
    (gate, story.site.pod("app").await)
}

/// Requires that each resource exists once and is in the state, and returns the uncertain changes.
async fn assert_completes(story: &Story) -> Value {
    let status = story.site.ready("app").await;
    assert_eq!(story.site.world.resources(), GATED_FILES);
    assert!(!story.is_locked().await);
    let files = story.files();
    story.assert_plans_no_changes("app").await;
    assert_eq!(story.files(), files);
    status["uncertain"].clone()
}

pub async fn an_apply_under_way_ends_in_its_pod(story: Story) {
    let (gate, pod) = begin_apply(&story).await;
    let early_files = story.files();

    story.upgrade().await;

    assert_eq!(name_of(&story.site.pod("app").await), name_of(&pod));
    gate.open().await;
    assert_eq!(assert_completes(&story).await, Value::Null);
    assert_eq!(story.files()[..3], early_files);
    assert_eq!(story.site.applies("app").await, 1);
}

pub async fn a_run_that_was_killed_before_the_upgrade_is_recovered(story: Story) {
    let site = &story.site;
    let (_gate, pod) = begin_apply(&story).await;
    let early_files = story.files();
    // With no pod to do it in, the release cannot recover the run.
    site.api.create(QUOTA, "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    until("the quota to count", async || {
        site.api.get(QUOTA, "none").await?["status"]["used"].as_object().map(drop)
    })
    .await;
    faults::kill_container(&pod).await;
    site.trouble("app", "RunnerNotStarted", "quota: none").await;
    assert!(story.is_locked().await);

    story.upgrade().await;

    site.api.delete(QUOTA, "none").await;
    // The API server learns of the deletion from a watch of its own.
    let probe = json!({"spec": {"nodeSelector": {"belay.test/no": "node"}, "containers": [{"name": "it", "image": "none"}]}});
    until("pods to be admitted", async || site.api.try_create(api::POD, "probe", probe.clone()).await.ok())
        .await;
    site.request_run("app").await;
    assert_eq!(assert_completes(&story).await[0]["address"], "local_file.gated");
    assert_eq!(story.files()[..3], early_files);
}

pub async fn a_runner_of_the_release_that_is_killed_afterwards_is_recovered(story: Story) {
    let (_gate, pod) = begin_apply(&story).await;
    let early_files = story.files();

    story.upgrade().await;

    faults::kill_container(&pod).await;
    story.site.status_when("app", "the recovery", |status| status["uncertain"].is_array()).await;
    story.site.request_run("app").await;
    assert_eq!(assert_completes(&story).await[0]["address"], "local_file.gated");
    assert_eq!(story.files()[..3], early_files);
}
