//! Runners that stay between runs.

use belay_tests::api::{self, name_of, text};
use belay_tests::cli::Belay;
use belay_tests::fake_cloud::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::{Engine, TestNamespace, condition, faults, usage};
use serde_json::{Value, json};

fn warm() -> Value {
    json!({"alwaysCleanupRunnerPod": false, "retryInterval": "1s"})
}

/// Asks for a run that must succeed at once, and returns its pod.
async fn check(ns: &TestNamespace) -> Value {
    let status = ns.request_run("app").await;
    assert_eq!(condition(&status, "Ready")["status"], "True", "{status}");
    ns.pod("app").await
}

#[tokio::test]
async fn a_pod_serves_run_after_run_until_it_dies_or_its_pod_spec_changes() {
    let ns = TestNamespace::new().await;
    ns.api.create(api::SECRET, "env", json!({"stringData": {"TF_VAR_text": "first"}})).await;
    let from_secret = json!({"runnerPodTemplate": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}]}}});
    ns.create("app", Engine::Tofu, ONE_FILE, api::merged(warm(), from_secret)).await;
    ns.ready("app").await;
    let first = ns.pod("app").await;

    std::fs::remove_file(ns.fake_cloud.files().remove(0)).unwrap();
    let idle = check(&ns).await;
    assert_eq!(name_of(&idle), name_of(&first));
    assert_eq!(ns.fake_cloud.texts(), vec!["first".to_owned()]);
    assert!(idle["metadata"]["finalizers"].is_null());
    assert_eq!(idle["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");
    assert_eq!(usage::shell(&idle, "find /tmp -name '*.tf' -o -name '*.tfstate' -size +1").await, "");
    let belay = Belay::as_admin(&ns);
    let of_the_second = belay.ok("logs app").await;
    assert!(of_the_second.contains("successfully initialized"), "{of_the_second}");
    let of_the_first = belay.ok(&format!("logs app --run {}", name_of(&first))).await;
    for log in [of_the_first, of_the_second] {
        assert_eq!(["Starting run", "Finished"].map(|words| log.matches(words).count()), [1, 1], "{log}");
    }

    faults::kill_container(&first).await;
    let second = check(&ns).await;
    ns.api.gone(api::POD, &name_of(&first)).await;

    // A container reads its environment only once.
    ns.api.patch(api::SECRET, "env", json!({"stringData": {"TF_VAR_text": "second"}})).await;
    ns.api.gone(api::POD, &name_of(&second)).await;
    let third = check(&ns).await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);

    ns.edit("app", json!({"runnerPodTemplate": {"metadata": {"labels": {"team": "blue"}}}})).await;
    ns.api.gone(api::POD, &name_of(&third)).await;
    let fourth = check(&ns).await;
    assert_eq!(fourth["metadata"]["labels"]["team"], "blue");
    assert!(ns.runs("app").await.iter().all(|run| run["status"]["phase"] == "Succeeded"));

    ns.edit("app", json!({"alwaysCleanupRunnerPod": true, "suspend": true})).await;
    ns.api.gone(api::POD, &name_of(&fourth)).await;
}

#[tokio::test]
async fn a_kill_in_a_later_run_loses_no_change() {
    let ns = TestNamespace::new().await;
    ns.create("app", Engine::Terraform, "locals {}", warm()).await;
    ns.ready("app").await;
    let first = ns.pod("app").await;
    let mut gate = ns.fake_cloud.gate();
    ns.edit("app", json!({"module": {"files": {"main.tf": GATED}}})).await;
    gate.reached().await;
    let busy = ns.pod("app").await;
    assert_eq!(name_of(&busy), name_of(&first));
    assert!(busy["metadata"]["finalizers"].is_array());
    let crashed_run = text(&ns.status_when("app", "a status", |_| true).await["lastRun"]);

    faults::kill_container(&busy).await;
    let status = ns.ready("app").await;
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
    assert_eq!(ns.lock_holder("app").await, None);
    let named = ["address", "run"].map(|field| text(&status["uncertain"][0][field]));
    assert_eq!(named, ["local_file.gated".to_owned(), crashed_run]);
    assert_eq!(ns.api.list_names(api::POD, "").await.len(), 1);
}
