//! The baseline: the engine alone in a pod, with S3 and its lock file. It is killed, its lock is removed by
//! hand, and it is run again.

use belay_tests::api::{self, text};
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, faults, until};
use serde_json::{Value, json};

use crate::trial::{self, Trial, TrialResult};

/// Returns `None` if the engine had finished before the kill.
pub async fn kill(trial: &Trial, moto: &Moto) -> Option<TrialResult> {
    let ns = TestNamespace::new().await;
    let key = &ns.name;
    let settings = moto.settings(key, Locking::LockFile);
    let arguments: Vec<_> = settings
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| format!("'-backend-config={name}={}'", text(value)))
        .collect();

    start(&ns, "first", trial.engine, &arguments).await;
    until("the lock to be taken", async || moto.lock(key).await).await;
    let is_running = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].is_string();
    let pod = until("the pod", async || ns.api.get(api::POD, "first").await.filter(is_running)).await;
    trial.wait_for_kill_point(&ns).await;
    let _ = faults::try_kill_container(&pod).await;
    if end_of(&ns, "first").await == "Succeeded" {
        return None;
    }
    let stale_lock = moto.lock(key).await.is_some();
    moto.put_object(&format!("{key}.tflock"), None).await;
    start(&ns, "second", trial.engine, &arguments).await;
    assert_eq!(end_of(&ns, "second").await, "Succeeded");
    Some(TrialResult { stale_lock, ..trial::count(&ns, &[]) })
}

async fn start(ns: &TestNamespace, name: &str, engine: Engine, backend_arguments: &[String]) {
    let template = ns.spec(engine, "")["runnerPodTemplate"]["spec"].clone();
    let controller = ns.controller().get(api::DEPLOYMENT, "belay-controller").await.unwrap();
    let flags = controller["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let default_image = flags.iter().find_map(|flag| flag.as_str()?.strip_prefix("--runner-image="));
    let script = format!(
        "cd /tmp && printf %s \"$CODE\" > main.tf && {0} init {1} && {0} apply -auto-approve",
        engine.name(),
        backend_arguments.join(" ")
    );
    let container = json!({
        "name": "engine", "image": template["image"].as_str().or(default_image), "command": ["sh", "-c", script],
        "env": [{"name": "CODE", "value": format!("terraform {{\n  backend \"s3\" {{}}\n}}\n{}", trial::module())}],
        "volumeMounts": template["volumeMounts"],
    });
    ns.api.create(api::POD, name, json!({"spec": {"restartPolicy": "Never", "containers": [container], "volumes": template["volumes"]}})).await;
}

async fn end_of(ns: &TestNamespace, name: &str) -> String {
    until("the pod's end", async || {
        Some(text(&ns.api.get(api::POD, name).await?["status"]["phase"]))
            .filter(|phase| phase == "Succeeded" || phase == "Failed")
    })
    .await
}
