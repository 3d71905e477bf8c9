//! Objects whose runs are killed, stopped or refused.

use axum::http::{Method, StatusCode};
use belay_tests::api::{self, Kind, name_of};
use belay_tests::faults::{SpareNode, kill_container};
use belay_tests::{Engine, TestNamespace, until};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::scenarios::{ONE_RESOURCE, Scenario, create, record_when};

const QUOTA: Kind = Kind("", "v1", "ResourceQuota");

const BEFORE: &str = r#"
resource "random_pet" "kept" {}
resource "random_pet" "deleted" {}
resource "random_pet" "replaced" { prefix = "old" }
resource "time_sleep" "updated" { destroy_duration = "1ms" }
"#;

/// After [`BEFORE`], this has a step of each kind, and then one that takes an hour.
const AFTER: &str = r#"
resource "random_pet" "kept" {}
resource "random_pet" "replaced" {
  prefix = "new"
  lifecycle { create_before_destroy = true }
}
resource "time_sleep" "updated" { destroy_duration = "2ms" }
resource "random_password" "created" {
  count  = 2
  length = 8
}
resource "time_sleep" "slow" {
  create_duration = "1h"
  depends_on      = [random_password.created, time_sleep.updated]
}
"#;

const SLOW: &str = "resource \"time_sleep\" \"slow\" { create_duration = \"1h\" }";

pub fn all() -> Vec<Scenario<'static>> {
    vec![
        killed(Engine::Tofu).boxed_local(),
        killed(Engine::Terraform).boxed_local(),
        skipped().boxed_local(),
        cut_off().boxed_local(),
        stopped().boxed_local(),
        refused_by_backends().boxed_local(),
    ]
}

/// Returns the pod once its engine has been in the slow step for 10 s, by when all other steps have ended.
async fn in_slow_step(ns: &TestNamespace, name: &str) -> Value {
    record_when(ns, name, |record| record["current"]["stage"] == "Applying").await;
    let pod = ns.pod(name).await;
    ns.log_with(&pod, "time_sleep.slow: Still creating").await;
    pod
}

/// Returns once a recovery has failed because a quota allows no pod.
async fn kill_without_recovery(ns: &TestNamespace, name: &str) {
    let pod = in_slow_step(ns, name).await;
    ns.api.create(QUOTA, "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    until("the quota", async || ns.api.get(QUOTA, "none").await?["status"]["used"].as_object().map(drop))
        .await;
    kill_container(&pod).await;
    record_when(ns, name, |record| record["wreck"]["lastAttempt"].is_object()).await;
}

async fn killed(engine: Engine) -> TestNamespace {
    let ns = TestNamespace::new().await;
    let name = &format!("killed-{}", engine.name());
    create(&ns, name, engine, BEFORE, json!({})).await;
    ns.ready(name).await;
    ns.edit(name, json!({"module": {"files": {"main.tf": AFTER}}})).await;
    kill_without_recovery(&ns, name).await;
    ns.api.delete(QUOTA, "none").await;
    ns.edit(name, json!({"suspend": true, "retryInterval": "1s"})).await;
    record_when(&ns, name, |record| record["wreck"].is_null()).await;
    ns
}

/// An object whose recovery is skipped, and whose finalizer is then removed by hand.
async fn skipped() -> TestNamespace {
    let ns = TestNamespace::new().await;
    create(&ns, "skipped", Engine::Tofu, ONE_RESOURCE, json!({"tap": false})).await;
    ns.ready("skipped").await;
    ns.edit("skipped", json!({"module": {"files": {"main.tf": SLOW}}})).await;
    kill_without_recovery(&ns, "skipped").await;
    let record = record_when(&ns, "skipped", |_| true).await;
    ns.annotate("skipped", "belay.dev/skip-recovery", &api::text(&record["wreck"]["dead"]["name"])).await;
    record_when(&ns, "skipped", |record| record["skipped"].is_object()).await;
    ns.edit("skipped", json!({"suspend": true, "destroyResourcesOnDeletion": true})).await;
    ns.api.delete(api::TERRAFORM, "skipped").await;
    ns.api.patch(api::TERRAFORM, "skipped", json!({"metadata": {"finalizers": null}})).await;
    ns
}

/// An apply whose node is powered off. The apply also spans a rotation of the CA.
async fn cut_off() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let node = SpareNode::take(&ns).await;
    create(&ns, "cut-off", Engine::Tofu, SLOW, node.preference()).await;
    in_slow_step(&ns, "cut-off").await;
    node.inject("power-off").await;
    record_when(&ns, "cut-off", |record| record["current"]["takeoverMark"].is_string()).await;
    ns
}

/// One run is cancelled, and one that has not started is superseded by an edit.
async fn stopped() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let nowhere = json!({"runnerPodTemplate": {"spec": {"nodeSelector": {"belay.test/no": "node"}}}});
    create(&ns, "withdrawn", Engine::Tofu, ONE_RESOURCE, nowhere).await;
    record_when(&ns, "withdrawn", |record| record["current"].is_object()).await;
    ns.edit("withdrawn", json!({"runnerPodTemplate": {"spec": {"nodeSelector": null}}})).await;

    create(&ns, "cancelled", Engine::Tofu, SLOW, json!({"runnerTerminationGracePeriodSeconds": 5})).await;
    let pod = in_slow_step(&ns, "cancelled").await;
    ns.annotate("cancelled", "belay.dev/cancel", &name_of(&pod)).await;
    record_when(&ns, "cancelled", |record| record["last"].is_object()).await;
    ns
}

/// One backend is locked by someone else, and one refuses each write.
async fn refused_by_backends() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let lock = r#"{"ID": "theirs", "Who": "someone@laptop", "Operation": "OperationTypeApply", "Info": "by hand", "Created": "2026-01-02T03:04:05Z"}"#;
    let serve = async move |method: Method| match method.as_str() {
        "GET" => (StatusCode::OK, ""),
        "LOCK" => (StatusCode::LOCKED, lock),
        _ => (StatusCode::FORBIDDEN, ""),
    };
    let listener = tokio::net::TcpListener::bind((belay_tests::host(), 0)).await.unwrap();
    let url = format!("\"http://{}\"", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    for (name, more) in [("locked", format!("lock_address = {url}")), ("read-only", String::new())] {
        let backend = format!("backend \"http\" {{\naddress = {url}\n{more}\n}}");
        create(
            &ns,
            name,
            Engine::Tofu,
            ONE_RESOURCE,
            json!({"backendConfig": {"customConfiguration": backend}}),
        )
        .await;
    }
    ns.reason("locked", "LockHeld").await;
    ns.reason("read-only", "RecoveryFailed").await;
    ns
}
