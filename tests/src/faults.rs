//! Fault injection: kills containers, nodes, the controller and the API server.

use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::api::{self, name_of, text};
use crate::{TestNamespace, condition, until};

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

/// Sends SIGKILL to PID 1 of the pod's runner container, or of its first container if it has no runner.
pub async fn kill_container(pod: &Value) {
    try_kill_container(pod).await.unwrap();
}

pub async fn try_kill_container(pod: &Value) -> Result<(), String> {
    // The pod is read again, because the caller's copy may predate the start of its container.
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
pub async fn exec(ns: &TestNamespace, pod: &Value, script: &str) -> String {
    let arguments = ["exec", "--namespace", &ns.name, &name_of(pod), "--", "sh", "-c", script];
    String::from_utf8(Command::new("kubectl").args(arguments).output().await.unwrap().stdout).unwrap()
}

pub async fn restart_api_server(ns: &TestNamespace) {
    inject(&["kill-api-server"]).await.unwrap();
    until("the API server to return", async || ns.cluster.is_up().await.then_some(())).await;
}

pub async fn leader(ns: &TestNamespace) -> Value {
    until("a leader", async || {
        let holder = text(&ns.controller().get(api::LEASE, CONTROLLER).await?["spec"]["holderIdentity"]);
        let pod = ns.controller().get(api::POD, holder.split_once('_')?.0).await?;
        pod["status"]["containerStatuses"][0]["state"]["running"].is_object().then_some(pod)
    })
    .await
}

/// Returns once that many replicas, and no others, are ready.
pub async fn scale_controller(ns: &TestNamespace, replicas: usize) {
    ns.controller().patch(api::DEPLOYMENT, CONTROLLER, json!({"spec": {"replicas": replicas}})).await;
    until("the controller's replicas", async || {
        let pods = ns.controller().list(api::POD, "").await;
        (pods.len() == replicas
            && pods.iter().all(|pod| condition(&pod["status"], "Ready")["status"] == "True"))
        .then_some(())
    })
    .await;
}

/// The controller's Deployment, with `flags` added. Each replaces any flag of the same name.
pub async fn controller_with(ns: &TestNamespace, flags: &[&str]) -> Value {
    let mut deployment = ns.controller().get(api::DEPLOYMENT, CONTROLLER).await.unwrap();
    let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    let name = |flag: &str| flag.split('=').next().map(str::to_owned);
    arguments.retain(|old| flags.iter().all(|new| name(new) != name(&text(old))));
    arguments.extend(flags.iter().map(|flag| json!(flag)));
    json!({"spec": deployment["spec"]})
}

/// Stops the controller, and starts it with a Deployment from [`controller_with`].
pub async fn restart_controller_as(ns: &TestNamespace, deployment: &Value) {
    scale_controller(ns, 0).await;
    let template = json!({"spec": {"template": deployment["spec"]["template"]}});
    ns.controller().patch(api::DEPLOYMENT, CONTROLLER, template).await;
    scale_controller(ns, deployment["spec"]["replicas"].as_u64().unwrap() as usize).await;
}

pub(crate) async fn reserve_spare_node(cluster: &api::Api) {
    static RESERVED: OnceCell<()> = OnceCell::const_new();
    let taints = json!({"spec": {"taints": [{"key": SPARE_TAINT, "effect": "NoSchedule"}]}});
    RESERVED.get_or_init(|| cluster.patch(api::NODE, SPARE_NODE, taints)).await;
}

/// Exclusive use of the spare node. Dropping it ends any fault on the node.
pub struct SpareNode {
    _guard: MutexGuard<'static, ()>,
}

impl SpareNode {
    pub async fn take(ns: &TestNamespace) -> Self {
        let node = Self { _guard: SPARE.lock().await };
        until("the spare node", async || {
            let node = ns.cluster.get(api::NODE, SPARE_NODE).await?;
            (condition(&node["status"], "Ready")["status"] == "True"
                && node["spec"]["taints"].as_array()?.len() == 1)
                .then_some(())
        })
        .await;
        node
    }

    /// The part of a spec that schedules its pods on the spare node while that node is healthy.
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
