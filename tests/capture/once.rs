//! Captures the files that a killed `belay-runner once` leaves.
//! It runs in a pod, so its paths and its hostname are not this machine's.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use belay_tests::api;
use belay_tests::faults::{exec, kill_container};
use belay_tests::{TestNamespace, release, until};
use serde_json::json;

const MODULE: &str = r#"variable "duration" { default = "1h" }
resource "random_pet" "pets" { count = 2 }
resource "time_sleep" "slow" {
  create_duration = var.duration
  depends_on      = [random_pet.pets]
}
"#;

pub async fn capture(dir: &Path) -> TestNamespace {
    let ns = TestNamespace::new().await;
    let image = release::runner_image().await;
    let container = |name: &str, script: &str| {
        json!({
            "name": name, "image": image, "command": ["sh", "-c", script],
            "env": [{"name": "MODULE", "value": MODULE}, {"name": "HOME", "value": "/home/runner"}],
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        })
    };
    let script = "mkdir /tmp/module; printf %s \"$MODULE\" >/tmp/module/main.tf; \
                  exec belay-runner once apply --engine tofu --dir /tmp/module --journal-dir /tmp/journal";
    // Commands go to the first container, and the kill to the one with the runner's name.
    let spec = json!({
        "containers": [container("reader", "sleep 3600"), container("tf-runner", script)],
        "volumes": [{"name": "tmp", "emptyDir": {}}], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0,
    });
    let pod = ns.api.create_and_get(api::POD, "once", json!({ "spec": spec })).await;
    let is_in_flight = "grep -q 'intent.*time_sleep' /tmp/journal/journal && echo yes";
    until("the slow call", async || exec(&ns, &pod, is_in_flight).await.contains("yes").then_some(())).await;
    kill_container(&ns.api.get(api::POD, "once").await.unwrap()).await;
    until("the runner's end", async || {
        let status = ns.api.get(api::POD, "once").await?["status"]["containerStatuses"].to_string();
        status.contains("terminated").then_some(())
    })
    .await;

    let list = "cd /tmp; find journal module -type f ! -path '*/.terraform/*' ! -path '*/belay-scratch/*'";
    for name in exec(&ns, &pod, list).await.lines() {
        let content = exec(&ns, &pod, &format!("base64 /tmp/{name}")).await.replace('\n', "");
        let file = dir.join("once").join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, BASE64_STANDARD.decode(content).unwrap()).unwrap();
    }
    ns
}
