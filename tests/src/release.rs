//! Inspects and upgrades the Helm release of Belay in the cluster.

use tokio::process::Command;

use crate::api::{self, Api, text};
use crate::{CONTROLLER_NAMESPACE, until};

/// The chart's `runner.image`.
pub async fn runner_image() -> String {
    let controller = Api::cluster().await.within(CONTROLLER_NAMESPACE);
    let deployment = controller.get(api::DEPLOYMENT, "belay-controller").await.unwrap();
    let flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    flags.iter().find_map(|flag| text(flag).strip_prefix("--runner-image=").map(str::to_owned)).unwrap()
}

/// Upgrades to this checkout's CRDs, chart and binaries, and returns once no earlier controller is left.
pub async fn upgrade() {
    let controller = Api::cluster().await.within(CONTROLLER_NAMESPACE);
    let old_pods = controller.list_names(api::POD, "").await;
    let old_image = runner_image().await;

    let test_binary = std::env::current_exe().unwrap();
    let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/harness/cluster"));
    install.args(["--name", &std::env::var("BELAY_TEST_CLUSTER").unwrap(), "install", "--bin-dir"]);
    install.arg(test_binary.ancestors().nth(2).unwrap());
    assert!(install.status().await.unwrap().success(), "the upgrade failed");
    assert_ne!(runner_image().await, old_image, "the cluster already had this checkout's runner");

    until("the earlier controllers to be deleted", async || {
        let pods = controller.list_names(api::POD, "").await;
        pods.iter().all(|pod| !old_pods.contains(pod)).then_some(())
    })
    .await;
}
