use belay_tests::api::{self, name_of, text};
use belay_tests::faults::{SPARE_NODE, SpareNode};
use belay_tests::world::{GATED_FILES, Gate};
use belay_tests::{Engine, Site, until};
use serde_json::Value;

use crate::pod_faults::{assert_mended, mid_apply};

/// Both engines at once, as a takeover takes over a minute.
async fn on_the_spare_node(site: Site, node: &SpareNode) -> Vec<(Site, Gate, Value)> {
    let mut applies = Vec::new();
    for (site, engine) in [(site.neighbour().await, Engine::Tofu), (site, Engine::Terraform)] {
        let (gate, pod) = mid_apply(&site, engine, node.preference()).await;
        assert_eq!(pod["spec"]["nodeName"], SPARE_NODE);
        applies.push((site, gate, pod));
    }
    applies
}

#[tokio::test]
async fn a_run_whose_node_dies_goes_on_on_another() {
    let site = Site::new().await;
    let node = SpareNode::take(&site).await;
    let applies = on_the_spare_node(site, &node).await;
    node.inject("power-off").await;
    for (site, _, pod) in &applies {
        assert!(site.reason("app", "RunnerUnreachable").await.contains(&text(&pod["status"]["podIP"])));
    }
    for (site, _, pod) in &applies {
        assert_mended(site, pod, &["local_file.gated"]).await;
        let cause = text(&site.event("RunnerLost").await["note"]);
        assert!(cause.contains("lost with its node, node-3"), "{cause}");
    }
    node.inject("power-on").await;
    for (site, _, pod) in &applies {
        site.api.gone(api::POD, &name_of(pod)).await;
    }
}

#[tokio::test]
async fn a_runner_that_was_cut_off_changes_nothing_after_the_takeover() {
    let site = Site::new().await;
    let node = SpareNode::take(&site).await;
    let applies = on_the_spare_node(site, &node).await;
    node.inject("cut").await;
    let mut states = Vec::new();
    for (site, gate, pod) in &applies {
        assert_mended(site, pod, &["local_file.gated"]).await;
        // Only a writer that is alive and frozen leaves the pipe open after it has been emptied.
        assert!((0..1000).all(|_| !gate.is_abandoned()));
        states.push(site.state("app").await);
    }
    node.inject("heal").await;
    for ((site, gate, _), state) in applies.iter().zip(states) {
        until("the old runner's end", async || gate.is_abandoned().then_some(())).await;
        assert_eq!(site.world.resources(), GATED_FILES);
        assert_eq!(site.state("app").await, state);
    }
}
