//! Runners that stay between runs.

use belay_tests::api::{self, name_of, text};
use belay_tests::cli::Belay;
use belay_tests::world::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::{Engine, Site, condition, faults, usage};
use serde_json::{Value, json};

fn warm() -> Value {
    json!({"alwaysCleanupRunnerPod": false, "retryInterval": "1s"})
}

/// Asks for a run that must succeed at once, and returns its pod.
async fn check(site: &Site) -> Value {
    let status = site.request_run("app").await;
    assert_eq!(condition(&status, "Ready")["status"], "True", "{status}");
    site.pod("app").await
}

#[tokio::test]
async fn a_pod_serves_run_after_run_until_it_dies_or_would_be_made_otherwise() {
    let site = Site::new().await;
    site.api.create(api::SECRET, "env", json!({"stringData": {"TF_VAR_text": "first"}})).await;
    let from_secret = json!({"runnerPodTemplate": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}]}}});
    site.create("app", Engine::Tofu, ONE_FILE, api::merged(warm(), from_secret)).await;
    site.ready("app").await;
    let first = site.pod("app").await;

    std::fs::remove_file(site.world.files().remove(0)).unwrap();
    let idle = check(&site).await;
    assert_eq!((name_of(&idle), site.world.texts()), (name_of(&first), vec!["first".to_owned()]));
    assert!(idle["metadata"]["finalizers"].is_null());
    assert_eq!(idle["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");
    assert_eq!(usage::shell(&idle, "find /tmp -name '*.tf' -o -name '*.tfstate' -size +1").await, "");
    let belay = Belay::as_admin(&site);
    let of_the_second = belay.ok("logs app").await;
    assert!(of_the_second.contains("the last run's folder is used"), "{of_the_second}");
    let of_the_first = belay.ok(&format!("logs app --run {}", name_of(&first))).await;
    for log in [of_the_first, of_the_second] {
        assert_eq!(["Starting run", "Finished"].map(|words| log.matches(words).count()), [1, 1], "{log}");
    }

    faults::kill_container(&first).await;
    let second = check(&site).await;
    site.api.gone(api::POD, &name_of(&first)).await;

    // A container reads its environment only once.
    site.api.patch(api::SECRET, "env", json!({"stringData": {"TF_VAR_text": "second"}})).await;
    site.api.gone(api::POD, &name_of(&second)).await;
    let third = check(&site).await;
    assert_eq!(site.world.texts(), ["second"]);

    site.edit("app", json!({"runnerPodTemplate": {"metadata": {"labels": {"team": "blue"}}}})).await;
    site.api.gone(api::POD, &name_of(&third)).await;
    let fourth = check(&site).await;
    assert_eq!(fourth["metadata"]["labels"]["team"], "blue");
    assert!(site.runs("app").await.iter().all(|run| run["status"]["phase"] == "Succeeded"));

    site.edit("app", json!({"alwaysCleanupRunnerPod": true, "suspend": true})).await;
    site.api.gone(api::POD, &name_of(&fourth)).await;
}

#[tokio::test]
async fn a_kill_in_a_later_run_forgets_nothing() {
    let site = Site::new().await;
    site.create("app", Engine::Terraform, "locals {}", warm()).await;
    site.ready("app").await;
    let (first, mut gate) = (site.pod("app").await, site.world.gate());
    site.edit("app", json!({"module": {"files": {"main.tf": GATED}}})).await;
    gate.reached().await;
    let busy = site.pod("app").await;
    assert_eq!((name_of(&busy), busy["metadata"]["finalizers"].is_array()), (name_of(&first), true));
    let dead = text(&site.status_when("app", "a status", |_| true).await["lastRun"]);

    faults::kill_container(&busy).await;
    let status = site.ready("app").await;
    assert_eq!(site.world.resources(), GATED_FILES);
    assert_eq!(site.lock_holder("app").await, None);
    let named = ["address", "run"].map(|field| text(&status["uncertain"][0][field]));
    assert_eq!(named, ["local_file.gated".to_owned(), dead]);
    assert_eq!(site.api.list_names(api::POD, "").await.len(), 1);
}
