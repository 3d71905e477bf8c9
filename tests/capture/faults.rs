//! Objects whose runs are killed, stopped or refused.

use axum::http::{Method, StatusCode};
use belay_tests::api::{self, Kind, name_of};
use belay_tests::faults::{SpareNode, kill_container};
use belay_tests::{Engine, Site, until};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::scenes::{ONE_RESOURCE, Scene, create, record_when};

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

pub fn all() -> Vec<Scene<'static>> {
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
async fn in_slow_step(site: &Site, name: &str) -> Value {
    record_when(site, name, |record| record["current"]["stage"] == "Applying").await;
    let pod = site.pod(name).await;
    site.log_with(&pod, "time_sleep.slow: Still creating").await;
    pod
}

/// Returns once a recovery has failed for want of a pod.
async fn kill_without_recovery(site: &Site, name: &str) {
    let pod = in_slow_step(site, name).await;
    site.api.create(QUOTA, "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    until("the quota", async || site.api.get(QUOTA, "none").await?["status"]["used"].as_object().map(drop))
        .await;
    kill_container(&pod).await;
    record_when(site, name, |record| record["wreck"]["lastAttempt"].is_object()).await;
}

async fn killed(engine: Engine) -> Site {
    let site = Site::new().await;
    let name = &format!("killed-{}", engine.name());
    create(&site, name, engine, BEFORE, json!({})).await;
    site.ready(name).await;
    site.edit(name, json!({"module": {"files": {"main.tf": AFTER}}})).await;
    kill_without_recovery(&site, name).await;
    site.api.delete(QUOTA, "none").await;
    site.edit(name, json!({"suspend": true, "retryInterval": "1s"})).await;
    record_when(&site, name, |record| record["wreck"].is_null()).await;
    site
}

/// Its recovery is given up, and then someone removes its finalizer.
async fn skipped() -> Site {
    let site = Site::new().await;
    create(&site, "skipped", Engine::Tofu, ONE_RESOURCE, json!({"tap": false})).await;
    site.ready("skipped").await;
    site.edit("skipped", json!({"module": {"files": {"main.tf": SLOW}}})).await;
    kill_without_recovery(&site, "skipped").await;
    let record = record_when(&site, "skipped", |_| true).await;
    site.annotate("skipped", "belay.dev/skip-recovery", &api::text(&record["wreck"]["dead"]["name"])).await;
    record_when(&site, "skipped", |record| record["skipped"].is_object()).await;
    site.edit("skipped", json!({"suspend": true, "destroyResourcesOnDeletion": true})).await;
    site.api.delete(api::TERRAFORM, "skipped").await;
    site.api.patch(api::TERRAFORM, "skipped", json!({"metadata": {"finalizers": null}})).await;
    site
}

/// Its apply lasts through a rotation of the CA too.
async fn cut_off() -> Site {
    let site = Site::new().await;
    let node = SpareNode::take(&site).await;
    create(&site, "cut-off", Engine::Tofu, SLOW, node.preference()).await;
    in_slow_step(&site, "cut-off").await;
    node.inject("power-off").await;
    record_when(&site, "cut-off", |record| record["current"]["takeoverMark"].is_string()).await;
    site
}

/// One run is cancelled, and one that has not started is overtaken by an edit.
async fn stopped() -> Site {
    let site = Site::new().await;
    let nowhere = json!({"runnerPodTemplate": {"spec": {"nodeSelector": {"belay.test/no": "node"}}}});
    create(&site, "withdrawn", Engine::Tofu, ONE_RESOURCE, nowhere).await;
    record_when(&site, "withdrawn", |record| record["current"].is_object()).await;
    site.edit("withdrawn", json!({"runnerPodTemplate": {"spec": {"nodeSelector": null}}})).await;

    create(&site, "cancelled", Engine::Tofu, SLOW, json!({"runnerTerminationGracePeriodSeconds": 5})).await;
    let pod = in_slow_step(&site, "cancelled").await;
    site.annotate("cancelled", "belay.dev/cancel", &name_of(&pod)).await;
    record_when(&site, "cancelled", |record| record["last"].is_object()).await;
    site
}

/// One backend is locked by someone else, and one refuses each write.
async fn refused_by_backends() -> Site {
    let site = Site::new().await;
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
            &site,
            name,
            Engine::Tofu,
            ONE_RESOURCE,
            json!({"backendConfig": {"customConfiguration": backend}}),
        )
        .await;
    }
    site.reason("locked", "LockHeld").await;
    site.reason("read-only", "RecoveryFailed").await;
    site
}
