use belay_tests::api::{self, name_of, text};
use belay_tests::fake_cloud::{GATED_FILES, Gate};
use belay_tests::faults::{SPARE_NODE, SpareNode};
use belay_tests::{Engine, TestNamespace, until};
use serde_json::Value;

use crate::pod_faults::{assert_recovered, mid_apply};

/// Starts an apply with each engine on the spare node. They run together because a takeover is slow.
async fn on_the_spare_node(ns: TestNamespace, node: &SpareNode) -> Vec<(TestNamespace, Gate, Value)> {
    let mut applies = Vec::new();
    for (ns, engine) in [(ns.neighbour().await, Engine::Tofu), (ns, Engine::Terraform)] {
        let (gate, pod) = mid_apply(&ns, engine, node.preference()).await;
        assert_eq!(pod["spec"]["nodeName"], SPARE_NODE);
        applies.push((ns, gate, pod));
    }
    applies
}

#[tokio::test]
async fn a_run_whose_node_dies_is_recovered_on_another_node() {
    let ns = TestNamespace::new().await;
    let node = SpareNode::take(&ns).await;
    let applies = on_the_spare_node(ns, &node).await;
    node.inject("power-off").await;
    for (ns, _, pod) in &applies {
        assert!(ns.reason("app", "RunnerUnreachable").await.contains(&text(&pod["status"]["podIP"])));
    }
    for (ns, _, pod) in &applies {
        assert_recovered(ns, pod, &["local_file.gated"]).await;
        let cause = text(&ns.event("RunnerLost").await["note"]);
        assert!(cause.contains("lost with its node, node-3"), "{cause}");
    }
    node.inject("power-on").await;
    for (ns, _, pod) in &applies {
        ns.api.gone(api::POD, &name_of(pod)).await;
    }
}

#[tokio::test]
async fn a_runner_that_was_cut_off_changes_nothing_after_the_takeover() {
    let ns = TestNamespace::new().await;
    let node = SpareNode::take(&ns).await;
    let applies = on_the_spare_node(ns, &node).await;
    node.inject("cut").await;
    let mut states = Vec::new();
    for (ns, gate, pod) in &applies {
        assert_recovered(ns, pod, &["local_file.gated"]).await;
        // Only a writer that is alive and frozen leaves the pipe open after it has been emptied.
        assert!((0..1000).all(|_| !gate.is_abandoned()));
        states.push(ns.state("app").await);
    }
    node.inject("heal").await;
    for ((ns, gate, _), state) in applies.iter().zip(states) {
        until("the old runner's end", async || gate.is_abandoned().then_some(())).await;
        assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
        assert_eq!(ns.state("app").await, state);
    }
}
