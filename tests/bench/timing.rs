//! Times Belay's runs, both through a watch and from the phases that each run reports.

use std::time::Instant;

use belay_tests::api::{self, merged, text};
use belay_tests::watch::Watch;
use belay_tests::{Engine, TestNamespace, condition, until};
use serde_json::{Value, json};

pub const ONE_RESOURCE: &str = "resource \"null_resource\" \"it\" {}\n";

pub fn is_ready(object: &Value) -> bool {
    let ready = condition(&object["status"], "Ready");
    assert!(ready["status"] != "False" || ready["reason"] == "DependencyNotReady", "{ready}");
    ready["status"] == "True"
}

/// An object without the fake cloud's volume, which the baseline does not have either.
pub fn spec(ns: &TestNamespace, engine: Engine, code: &str, more: Value) -> Value {
    let no_volumes = json!({"runnerPodTemplate": {"spec": {"volumes": null, "volumeMounts": null}}});
    json!({ "spec": merged(merged(ns.spec(engine, code), no_volumes), more) })
}

/// Seconds from the request that creates the object until a watch sees it Ready.
pub async fn to_ready(ns: &TestNamespace, name: &str, object: Value) -> f64 {
    let mut watch = Watch::open(&ns.api, api::TERRAFORM).await;
    let began = Instant::now();
    ns.api.create(api::TERRAFORM, name, object).await;
    watch.until(name, is_ready).await;
    began.elapsed().as_secs_f64()
}

/// Seconds from the request for a run until a watch sees it answered.
pub async fn to_answer(ns: &TestNamespace, name: &str) -> f64 {
    let mut watch = Watch::open(&ns.api, api::TERRAFORM).await;
    let token = uuid::Uuid::new_v4().to_string();
    let began = Instant::now();
    ns.annotate(name, "reconcile.fluxcd.io/requestedAt", &token).await;
    watch.until(name, |object| object["status"]["lastHandledReconcileAt"] == token && is_ready(object)).await;
    began.elapsed().as_secs_f64()
}

/// The phases of an object's latest run.
pub struct Phases(Vec<Value>);

impl Phases {
    pub async fn of(ns: &TestNamespace, name: &str) -> Self {
        let run = text(&ns.api.get(api::TERRAFORM, name).await.unwrap()["status"]["lastRun"]);
        let status = ns.api.get(api::RUN, &run).await.unwrap()["status"].take();
        Self(status["phases"].as_array().unwrap().clone())
    }

    pub fn seconds(&self, names: &[&str]) -> f64 {
        let chosen = self.0.iter().filter(|phase| names.iter().any(|name| phase["name"] == *name));
        chosen.map(|phase| phase["millis"].as_f64().unwrap() / 1000.0).sum()
    }
}

/// Waits for all pods to be deleted, so that one round's cleanup does not slow the next.
pub async fn no_pods_left(ns: &TestNamespace) {
    until("the pods to be deleted", async || ns.api.list_names(api::POD, "").await.is_empty().then_some(()))
        .await;
}

/// Spreads the rounds over one second. A kubelet polls its containers once a second, and back-to-back rounds would
/// all start at the same point of that cycle.
pub async fn stagger(round: usize, rounds: usize) {
    tokio::time::sleep(std::time::Duration::from_secs_f64(round as f64 / rounds as f64)).await;
}
