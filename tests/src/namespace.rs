//! A new, empty namespace for one test, with helpers to create its objects and to wait for them.

use std::any::Any;
use std::io::Read;
use std::process::Command;

use serde_json::{Value, json};
use tokio::sync::RwLock;

use crate::api::{self, Api, merged, name_of, text};
use crate::fake_cloud::FakeCloud;
use crate::until;

pub const CONTROLLER_NAMESPACE: &str = "belay-system";

/// Tests that disturb the controller or the API server take the write lock. All others take a read lock.
static CLUSTER: RwLock<()> = RwLock::const_new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Tofu,
    Terraform,
}

impl Engine {
    pub const BOTH: [Engine; 2] = [Engine::Tofu, Engine::Terraform];

    pub fn name(self) -> &'static str {
        match self {
            Engine::Tofu => "tofu",
            Engine::Terraform => "terraform",
        }
    }
}

pub struct TestNamespace {
    pub name: String,
    pub api: Api,
    pub cluster: Api,
    pub fake_cloud: FakeCloud,
    _guard: Box<dyn Any>,
}

impl TestNamespace {
    pub async fn new() -> Self {
        Self::open(Box::new(CLUSTER.read().await)).await
    }

    /// Waits until no other test is using the cluster.
    pub async fn exclusive() -> Self {
        Self::open(Box::new(CLUSTER.write().await)).await
    }

    /// A second namespace for the same test, under the lock that the test already holds.
    pub async fn neighbour(&self) -> Self {
        Self::open(Box::new(())).await
    }

    async fn open(guard: Box<dyn Any>) -> Self {
        let cluster = Api::cluster().await;
        let namespace = format!("test-{:.8}", uuid::Uuid::new_v4().to_string());
        cluster.create(api::NAMESPACE, &namespace, json!({})).await;
        crate::faults::reserve_spare_node(&cluster).await;
        let api = cluster.within(&namespace);
        until("the default service account", async || api.get(api::SERVICE_ACCOUNT, "default").await).await;
        Self { name: namespace, api, cluster, fake_cloud: FakeCloud::new(), _guard: guard }
    }

    pub fn controller(&self) -> Api {
        self.cluster.within(CONTROLLER_NAMESPACE)
    }

    /// A spec for `code`, whose pods mount this namespace's fake cloud. Terraform's image has no runner in it.
    pub fn spec(&self, engine: Engine, code: &str) -> Value {
        let pod = json!({
            "image": (engine == Engine::Terraform).then_some("belay.test/terraform:test"),
            "volumes": [{"name": "fake-cloud", "hostPath": {"path": self.fake_cloud.path()}}],
            "volumeMounts": [{"name": "fake-cloud", "mountPath": "/fake-cloud"}],
        });
        let spec = json!({"interval": "1h", "approvePlan": "auto", "engine": engine.name(), "module": {"files": {"main.tf": code}}});
        merged(spec, json!({"runnerPodTemplate": {"spec": pod}}))
    }

    pub async fn create(&self, name: &str, engine: Engine, code: &str, more: Value) {
        self.api.create(api::TERRAFORM, name, json!({"spec": merged(self.spec(engine, code), more)})).await;
    }

    pub async fn edit(&self, name: &str, spec: Value) {
        self.api.patch(api::TERRAFORM, name, json!({ "spec": spec })).await;
    }

    pub async fn annotate(&self, name: &str, key: &str, value: &str) {
        self.api.patch(api::TERRAFORM, name, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    /// Asks for a run, and returns the status once the request is answered.
    pub async fn request_run(&self, name: &str) -> Value {
        let token = uuid::Uuid::new_v4().to_string();
        self.annotate(name, "reconcile.fluxcd.io/requestedAt", &token).await;
        self.status_when(name, "the request to be handled", |status| {
            status["lastHandledReconcileAt"] == token
        })
        .await
    }

    pub async fn delete(&self, name: &str) {
        self.api.delete(api::TERRAFORM, name).await;
        self.api.gone(api::TERRAFORM, name).await;
    }

    /// Waits for a status of the current generation for which `holds` is true.
    pub async fn status_when(&self, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{what} of {}/{name}", self.name), async || {
            let object = self.api.get(api::TERRAFORM, name).await?;
            let ready = condition(&object["status"], "Ready");
            // A suspended object reports its last run under the generation that ran.
            let is_current = ready["observedGeneration"] == object["metadata"]["generation"]
                || (object["spec"]["suspend"] == true && ready["status"] == "False");
            (is_current && holds(&object["status"])).then(|| object["status"].clone())
        })
        .await
    }

    pub async fn ready(&self, name: &str) -> Value {
        self.status_when(name, "Ready", |status| condition(status, "Ready")["status"] == "True").await
    }

    /// Waits for Ready to have `reason`, and returns its message.
    pub async fn reason(&self, name: &str, reason: &str) -> String {
        let status =
            self.status_when(name, reason, |status| condition(status, "Ready")["reason"] == reason).await;
        text(&condition(&status, "Ready")["message"])
    }

    /// Waits for Ready to have `reason` and a message with `words`, and returns the status.
    pub async fn reason_with(&self, name: &str, reason: &str, words: &str) -> Value {
        self.status_when(name, &format!("{reason} with {words:?}"), |status| {
            let ready = condition(status, "Ready");
            ready["reason"] == reason && text(&ready["message"]).contains(words)
        })
        .await
    }

    pub async fn runs(&self, name: &str) -> Vec<Value> {
        let mut runs = self.api.list(api::RUN, "").await;
        runs.retain(|run| run["spec"]["terraformRef"]["name"] == name);
        runs.sort_by_key(|run| text(&run["metadata"]["creationTimestamp"]));
        runs
    }

    pub async fn applies(&self, name: &str) -> usize {
        self.runs(name).await.iter().filter(|run| run["status"]["applyStarted"] == true).count()
    }

    /// The pod of the latest run.
    pub async fn pod(&self, name: &str) -> Value {
        until("a runner pod", async || {
            let run = text(&self.api.get(api::TERRAFORM, name).await?["status"]["lastRun"]);
            let run = self.api.list(api::RUN, "").await.into_iter().find(|it| name_of(it) == run)?;
            self.api.get(api::POD, run["status"]["pod"].as_str()?).await
        })
        .await
    }

    pub async fn log_with(&self, pod: &Value, words: &str) -> String {
        until(&format!("{words:?} in the log"), async || {
            Some(self.api.log(&name_of(pod)).await).filter(|log| log.contains(words))
        })
        .await
    }

    pub async fn log_of_leader_with(&self, words: &str) {
        until(&format!("{words:?} in the controller's log"), async || {
            let leader = name_of(&crate::faults::leader(self).await);
            self.controller().log(&leader).await.contains(words).then_some(())
        })
        .await;
    }

    /// Waits for an Event with `reason`, and returns it.
    pub async fn event(&self, reason: &str) -> Value {
        until(&format!("the Event {reason}"), async || {
            self.api.list(api::EVENT, "").await.into_iter().find(|event| event["reason"] == reason)
        })
        .await
    }

    /// The state in the default workspace's Secret.
    pub async fn state(&self, suffix: &str) -> Option<Value> {
        let packed = self.api.secret(&format!("tfstate-default-{suffix}")).await?.remove("tfstate")?;
        let mut state = String::new();
        flate2::read::GzDecoder::new(packed.as_slice()).read_to_string(&mut state).unwrap();
        Some(serde_json::from_str(&state).unwrap())
    }

    pub async fn lock_holder(&self, suffix: &str) -> Option<String> {
        let lease = self.api.get(api::LEASE, &format!("lock-tfstate-default-{suffix}")).await?;
        lease["spec"]["holderIdentity"].as_str().map(str::to_owned)
    }
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

impl Drop for TestNamespace {
    fn drop(&mut self) {
        let kubectl = |arguments: &[&str]| {
            let output =
                Command::new("kubectl").args(["--namespace", &self.name]).args(arguments).output().unwrap();
            String::from_utf8_lossy(&output.stdout).into_owned()
        };
        if std::thread::panicking() {
            println!("{}", kubectl(&["get", "terraforms,terraformruns,pods", "--output=wide"]));
            println!("{}", kubectl(&["events"]));
            println!("{}", kubectl(&["logs", "--selector=belay.dev/terraform", "--tail=40", "--prefix"]));
        }
        // The objects are abandoned, because a destroy that needs the host path would block the namespace's deletion.
        kubectl(&["annotate", "terraforms", "--all", "--overwrite", "belay.dev/abandon=true"]);
        kubectl(&["delete", "namespace", &self.name, "--wait=false"]);
    }
}
