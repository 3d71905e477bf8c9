//! Ways for things to die.

use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::api::{self, name_of, text};
use crate::{Site, condition, until};

/// The node that tests may kill. Only pods that ask for it run there.
pub const SPARE_NODE: &str = "node-3";
const SPARE_TAINT: &str = "belay.test/spare";
static SPARE: Mutex<()> = Mutex::const_new(());

const CONTROLLER: &str = "belay-controller";

fn harness(arguments: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/harness/cluster"));
    command.args(["--name", &std::env::var("BELAY_TEST_CLUSTER").unwrap(), "fault"]).args(arguments);
    command
}

async fn inject(arguments: &[&str]) -> Result<(), String> {
    let output = Command::from(harness(arguments)).output().await.unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

/// SIGKILL to the first process of a pod's runner, or of its only container, as from the kernel.
pub async fn kill_container(pod: &Value) {
    try_kill_container(pod).await.unwrap();
}

pub async fn try_kill_container(pod: &Value) -> Result<(), String> {
    // The pod as given may be from before its container started.
    let api = api::Api::cluster().await.within(&text(&pod["metadata"]["namespace"]));
    let id = until("the container's id", async || match api.get(api::POD, &name_of(pod)).await {
        Some(pod) => {
            let all = pod["status"]["containerStatuses"].as_array()?;
            let container = all.iter().find(|it| it["name"] == "tf-runner").or(all.first())?;
            container["containerID"].as_str().map(|id| Ok(id.to_owned()))
        }
        None => Some(Err("the pod is gone".to_owned())),
    });
    inject(&[
        "kill-container",
        &text(&pod["spec"]["nodeName"]),
        id.await?.trim_start_matches("containerd://"),
    ])
    .await
}

/// Runs a shell command in a runner's container, and returns what it printed.
pub async fn exec(site: &Site, pod: &Value, script: &str) -> String {
    let arguments = ["exec", "--namespace", &site.namespace, &name_of(pod), "--", "sh", "-c", script];
    String::from_utf8(Command::new("kubectl").args(arguments).output().await.unwrap().stdout).unwrap()
}

pub async fn restart_api_server(site: &Site) {
    inject(&["kill-api-server"]).await.unwrap();
    until("the API server to return", async || site.cluster.is_up().await.then_some(())).await;
}

pub async fn leader(site: &Site) -> Value {
    until("a leader", async || {
        let holder = text(&site.controller().get(api::LEASE, CONTROLLER).await?["spec"]["holderIdentity"]);
        let pod = site.controller().get(api::POD, holder.split_once('_')?.0).await?;
        pod["status"]["containerStatuses"][0]["state"]["running"].is_object().then_some(pod)
    })
    .await
}

/// Returns once that many replicas, and no others, are ready.
pub async fn scale_controller(site: &Site, replicas: usize) {
    site.controller().patch(api::DEPLOYMENT, CONTROLLER, json!({"spec": {"replicas": replicas}})).await;
    until("the controller's replicas", async || {
        let pods = site.controller().list(api::POD, "").await;
        (pods.len() == replicas
            && pods.iter().all(|pod| condition(&pod["status"], "Ready")["status"] == "True"))
        .then_some(())
    })
    .await;
}

/// The controller's Deployment, with each of `flags` in the place of any with the same name.
pub async fn controller_with(site: &Site, flags: &[&str]) -> Value {
    let mut deployment = site.controller().get(api::DEPLOYMENT, CONTROLLER).await.unwrap();
    let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    let name = |flag: &str| flag.split('=').next().map(str::to_owned);
    arguments.retain(|old| flags.iter().all(|new| name(new) != name(&text(old))));
    arguments.extend(flags.iter().map(|flag| json!(flag)));
    json!({"spec": deployment["spec"]})
}

/// Stops the controller, and starts it as [`controller_with`] has given it.
pub async fn restart_controller_as(site: &Site, deployment: &Value) {
    scale_controller(site, 0).await;
    let template = json!({"spec": {"template": deployment["spec"]["template"]}});
    site.controller().patch(api::DEPLOYMENT, CONTROLLER, template).await;
    scale_controller(site, deployment["spec"]["replicas"].as_u64().unwrap() as usize).await;
}

pub(crate) async fn reserve_spare_node(cluster: &api::Api) {
    static RESERVED: OnceCell<()> = OnceCell::const_new();
    let taints = json!({"spec": {"taints": [{"key": SPARE_TAINT, "effect": "NoSchedule"}]}});
    RESERVED.get_or_init(|| cluster.patch(api::NODE, SPARE_NODE, taints)).await;
}

/// One test's use of the spare node, which is mended when that ends.
pub struct SpareNode {
    _turn: MutexGuard<'static, ()>,
}

impl SpareNode {
    pub async fn take(site: &Site) -> Self {
        let node = Self { _turn: SPARE.lock().await };
        until("the spare node", async || {
            let node = site.cluster.get(api::NODE, SPARE_NODE).await?;
            (condition(&node["status"], "Ready")["status"] == "True"
                && node["spec"]["taints"].as_array()?.len() == 1)
                .then_some(())
        })
        .await;
        node
    }

    /// For a spec whose pods run on the spare node while it is healthy.
    pub fn preference(&self) -> Value {
        let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [SPARE_NODE]}]});
        json!({"runnerPodTemplate": {"spec": {"tolerations": [{"key": SPARE_TAINT, "operator": "Exists"}], "affinity": {"nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": here}],
        }}}}})
    }

    /// `fault` is power-off, power-on, cut, heal, deny or allow.
    pub async fn inject(&self, fault: &str) {
        inject(&[fault, SPARE_NODE]).await.unwrap();
    }
}

impl Drop for SpareNode {
    fn drop(&mut self) {
        for remedy in ["heal", "allow", "power-on"] {
            let _ = harness(&[remedy, SPARE_NODE]).status();
        }
    }
}
