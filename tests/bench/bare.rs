//! The baseline: the engine alone in a pod of the same image, with a local state and no lock.
//!
//! The pod's script writes marks to the log, and the container runtime timestamps them with this machine's clock.

use belay_tests::api::{self, name_of, text};
use belay_tests::{Engine, TestNamespace, usage};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub const ONE_RUN: &str =
    "$ENGINE init; $ENGINE plan -out=plan; mark applying; $ENGINE apply -json plan; mark applied";
const PRELUDE: &str = "set -e; cd /tmp; mark() { echo \"MARK $1\" >/proc/1/fd/1; }";

pub struct Bare<'a> {
    ns: &'a TestNamespace,
    engine: Engine,
    image: String,
}

impl<'a> Bare<'a> {
    pub async fn new(ns: &'a TestNamespace, engine: Engine) -> Self {
        let controller = ns.controller().get(api::DEPLOYMENT, "belay-controller").await.unwrap();
        let flags = controller["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let ours = flags.iter().find_map(|flag| flag.as_str()?.strip_prefix("--runner-image="));
        let spec = ns.spec(engine, "");
        let image = spec["runnerPodTemplate"]["spec"]["image"].as_str().or(ours).unwrap().to_owned();
        Self { ns, engine, image }
    }

    /// `template` may have `env`, `volumes` and `volumeMounts`, like a runner's pod template.
    pub async fn start(&self, name: &str, code: &str, script: &str, template: &Value) {
        let with = |field: &str, ours: Value| {
            [ours.as_array(), template[field].as_array()]
                .into_iter()
                .flatten()
                .flatten()
                .cloned()
                .collect::<Value>()
        };
        let container = json!({
            "name": "engine", "image": self.image,
            "command": ["sh", "-c", format!("{PRELUDE}; printf %s \"$CODE\" >main.tf; {script}")],
            "env": with("env", json!([{"name": "CODE", "value": code}, {"name": "ENGINE", "value": self.engine.name()}])),
            "volumeMounts": with("volumeMounts", json!([{"name": "temp", "mountPath": "/tmp"}])),
        });
        let spec = json!({
            "restartPolicy": "Never", "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
            "containers": [container], "volumes": with("volumes", json!([{"name": "temp", "emptyDir": {}}])),
        });
        self.ns.api.create(api::POD, name, json!({ "spec": spec })).await;
    }

    /// The timestamp of the latest `mark` in the pod's log.
    pub async fn moment(&self, pod: &Value, mark: &str) -> Timestamp {
        let arguments = ["logs", "--timestamps", "--tail=20000", "--namespace", &self.ns.name, &name_of(pod)];
        let log = usage::kubectl(&arguments).await;
        let stamp = log.lines().rev().find_map(|line| line.strip_suffix(&format!(" MARK {mark}")));
        stamp.unwrap_or_else(|| panic!("no mark {mark:?} in:\n{log}")).parse().unwrap()
    }

    pub async fn between(&self, pod: &Value, from: &str, to: &str) -> f64 {
        self.moment(pod, to).await.duration_since(self.moment(pod, from).await).as_secs_f64()
    }

    /// Seconds that `script` takes in a pod that is running.
    pub async fn time(&self, pod: &Value, script: &str) -> f64 {
        usage::shell(pod, &format!("{PRELUDE}; mark before; {script}; mark after")).await;
        self.between(pod, "before", "after").await
    }
}

pub fn has_succeeded(pod: &Value) -> bool {
    let phase = text(&pod["status"]["phase"]);
    assert_ne!(phase, "Failed", "{pod}");
    phase == "Succeeded"
}
