//! Times Belay's runs, from outside and by their own account.

use std::time::Instant;

use belay_tests::api::{self, merged, text};
use belay_tests::watch::Watch;
use belay_tests::{Engine, Site, condition, until};
use serde_json::{Value, json};

pub const ONE_RESOURCE: &str = "resource \"null_resource\" \"it\" {}\n";

pub fn is_ready(object: &Value) -> bool {
    let ready = condition(&object["status"], "Ready");
    assert!(ready["status"] != "False" || ready["reason"] == "DependencyNotReady", "{ready}");
    ready["status"] == "True"
}

/// Without the tests' volume, which the baseline lacks too.
pub fn spec(site: &Site, engine: Engine, code: &str, more: Value) -> Value {
    let plain = json!({"runnerPodTemplate": {"spec": {"volumes": null, "volumeMounts": null}}});
    json!({ "spec": merged(merged(site.spec(engine, code), plain), more) })
}

/// Seconds from the request that creates the object until a watch sees it Ready.
pub async fn to_ready(site: &Site, name: &str, object: Value) -> f64 {
    let (mut watch, began) = (Watch::open(&site.api, api::TERRAFORM).await, Instant::now());
    site.api.create(api::TERRAFORM, name, object).await;
    watch.until(name, is_ready).await;
    began.elapsed().as_secs_f64()
}

/// Seconds from the request for a run until a watch sees it answered.
pub async fn to_answer(site: &Site, name: &str) -> f64 {
    let (mut watch, token) = (Watch::open(&site.api, api::TERRAFORM).await, uuid::Uuid::new_v4().to_string());
    let began = Instant::now();
    site.annotate(name, "reconcile.fluxcd.io/requestedAt", &token).await;
    watch.until(name, |object| object["status"]["lastHandledReconcileAt"] == token && is_ready(object)).await;
    began.elapsed().as_secs_f64()
}

/// Of an object's latest run.
pub struct Phases(Vec<Value>);

impl Phases {
    pub async fn of(site: &Site, name: &str) -> Self {
        let run = text(&site.api.get(api::TERRAFORM, name).await.unwrap()["status"]["lastRun"]);
        let status = site.api.get(api::RUN, &run).await.unwrap()["status"].take();
        Self(status["phases"].as_array().unwrap().clone())
    }

    pub fn seconds(&self, names: &[&str]) -> f64 {
        let chosen = self.0.iter().filter(|phase| names.iter().any(|name| phase["name"] == *name));
        chosen.map(|phase| phase["millis"].as_f64().unwrap() / 1000.0).sum()
    }
}

/// So that the clean-up after one round is no load on the next.
pub async fn no_pods_left(site: &Site) {
    until("the pods to go", async || site.api.list_names(api::POD, "").await.is_empty().then_some(())).await;
}

/// A kubelet looks at its containers once a second, and rounds that follow each other would all meet it alike.
pub async fn stagger(round: usize, rounds: usize) {
    tokio::time::sleep(std::time::Duration::from_secs_f64(round as f64 / rounds as f64)).await;
}
