//! The fake scheduler and kubelet. A pod without a node selector has a node of its own, which reports nothing while it
//! is cut off.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay_api::names::{RUNNER_CONTAINER, TERRAFORM_UID_LABEL};
use belay_fake_api::{Key, Object, is_deleting};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::runner::Runner;
use crate::signal::unless;
use crate::world::World;

const START_TIME: Duration = Duration::from_millis(300);
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// A kubelet gives a container at least this long between SIGTERM and SIGKILL.
const MIN_GRACE_SECONDS: u64 = 2;
/// A node with this label starts no pod, whatever its Ready condition says.
pub const POWERED_OFF_LABEL: &str = "powered-off";

/// Creates the node or adds the labels, and sets the status of its Ready condition.
pub fn set_node(world: &World, name: &str, labels: Value, ready: &str) {
    let key = Key::new("nodes", "", name);
    let _ = world.api.create(&key, json!({"apiVersion": "v1", "kind": "Node"}));
    let condition =
        json!({"type": "Ready", "status": ready, "lastTransitionTime": format!("{:.0}", world.clock.now())});
    world.put(&key, json!({"metadata": {"labels": labels}, "status": {"conditions": [condition]}}));
}

pub async fn run(world: Arc<World>) {
    let mut revision = 0;
    loop {
        world.api.changed_since(revision).await;
        for change in world.api.changes_since(revision) {
            revision = change.revision;
            if let (None, Some(pod), "pods") = (&change.old, &change.new, change.key.resource.as_str())
                && pod["metadata"]["labels"][TERRAFORM_UID_LABEL].is_string()
            {
                let address = Ipv4Addr::from_bits(0x0a00_0000 + revision as u32).into();
                let uid = pod["metadata"]["uid"].clone();
                tokio::spawn(
                    Node {
                        world: Arc::clone(&world),
                        key: change.key.clone(),
                        uid,
                        address,
                        image_id: OnceLock::new(),
                    }
                    .run(),
                );
            }
        }
    }
}

struct Node {
    world: Arc<World>,
    key: Key,
    uid: Value,
    address: IpAddr,
    image_id: OnceLock<String>,
}

impl Node {
    async fn run(self) {
        if self.pod().is_some_and(|pod| pod["status"]["phase"] == "Running") {
            // A restore of etcd has brought back a pod whose container has been removed.
            sleep(START_TIME).await;
            self.report(
                "Failed",
                json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}),
            );
        } else if let Some(runner) = self.start().await {
            unless(runner.exited(), self.stop_when_deleted(&runner)).await;
            sleep(REPORT_DELAY).await;
            runner.process.until(|process| !process.is_cut_off).await;
            let code = runner.exited().await;
            let phase = if code == 0 { "Succeeded" } else { "Failed" };
            self.report(phase, json!({"terminated": {"exitCode": code}}));
        }
        self.until_deleted().await;
        if self.pod().is_some() {
            self.world.api.delete(&self.key, Some(0)).unwrap();
        }
    }

    /// Returns nothing if the pod is deleted first.
    async fn start(&self) -> Option<Arc<Runner>> {
        let node = self.schedule().await?;
        self.merge(&json!({"spec": {"nodeName": node.name}, "status": {"conditions": null}}));
        loop {
            sleep(START_TIME).await;
            let pod = self.pod().filter(|pod| !is_deleting(pod))?;
            if self.world.api.get(&node)?["metadata"]["labels"][POWERED_OFF_LABEL].is_string() {
                continue;
            }
            if let Some(secret) = self.missing_secret(&pod) {
                let message = format!("secret {secret:?} not found");
                self.report(
                    "Pending",
                    json!({"waiting": {"reason": "CreateContainerConfigError", "message": message}}),
                );
                continue;
            }
            let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
            let Some((engine, image_id)) = self.world.registry.lock().pull(image) else {
                self.report("Pending", json!({"waiting": {"reason": "ImagePullBackOff", "message": image}}));
                continue;
            };
            self.image_id.get_or_init(|| image_id);
            let owner = pod["metadata"]["labels"][TERRAFORM_UID_LABEL].as_str().unwrap();
            let grace = Duration::from_secs(pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap());
            let runner = Runner::start(&self.world, self.key.clone(), owner, grace, engine);
            self.world.runners.lock().insert(self.address, Arc::clone(&runner));
            self.report("Running", json!({"running": {}}));
            return Some(runner);
        }
    }

    /// Waits for the first node that is Ready and has the label `pool` of the pod's selector.
    async fn schedule(&self) -> Option<Key> {
        loop {
            let pool = self.pod().filter(|pod| !is_deleting(pod))?["spec"]["nodeSelector"]["pool"].clone();
            if pool.is_null() {
                let name = format!("node-{}", self.address);
                set_node(&self.world, &name, json!({}), "True");
                return Some(Key::new("nodes", "", &name));
            }
            let fits = |(_, node): &(Key, Object)| {
                node["metadata"]["labels"]["pool"] == pool
                    && node["status"]["conditions"][0]["status"] == "True"
            };
            if let Some((node, _)) = self.world.api.list("nodes").into_iter().find(fits) {
                return Some(node);
            }
            let condition = json!({"type": "PodScheduled", "status": "False", "message": "no node fits"});
            self.merge(&json!({"status": {"phase": "Pending", "conditions": [condition]}}));
            self.world.api.changed_since(self.world.api.revision()).await;
        }
    }

    fn missing_secret(&self, pod: &Value) -> Option<String> {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
        let mounted = items(&pod["spec"]["volumes"]).map(|volume| volume["secret"]["secretName"].clone());
        let read =
            items(&pod["spec"]["containers"][0]["envFrom"]).map(|source| source["secretRef"]["name"].clone());
        let mut names = mounted.chain(read).filter_map(|name| name.as_str().map(str::to_owned));
        names.find(|name| self.world.api.get(&Key::new("secrets", &self.key.namespace, name)).is_none())
    }

    /// A later, shorter grace period does not shorten a wait that has begun.
    async fn stop_when_deleted(&self, runner: &Arc<Runner>) {
        self.until_deleted().await;
        sleep(REPORT_DELAY).await;
        runner.process.until(|process| !process.is_cut_off).await;
        let grace = self.pod().and_then(|pod| pod["metadata"]["deletionGracePeriodSeconds"].as_u64());
        runner.terminate();
        sleep(Duration::from_secs(grace.unwrap_or_default().max(MIN_GRACE_SECONDS))).await;
        runner.exit(137);
    }

    async fn until_deleted(&self) {
        while self.pod().is_some_and(|pod| !is_deleting(&pod)) {
            self.world.api.changed_since(self.world.api.revision()).await;
        }
    }

    fn pod(&self) -> Option<Object> {
        self.world.api.get(&self.key).filter(|pod| pod["metadata"]["uid"] == self.uid)
    }

    fn report(&self, phase: &str, state: Value) {
        let container = json!({
            "name": RUNNER_CONTAINER, "state": state, "ready": phase == "Running", "image": "", "restartCount": 0,
            "imageID": self.image_id.get().cloned().unwrap_or_default(),
        });
        self.merge(
            &json!({"status": {"phase": phase, "podIP": self.address, "containerStatuses": [container]}}),
        );
    }

    fn merge(&self, patch: &Value) {
        if self.pod().is_some() {
            self.world.api.merge(&self.key, patch).unwrap();
        }
    }
}
