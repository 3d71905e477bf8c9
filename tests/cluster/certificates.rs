//! For the unusual cluster, whose authority is replaced every minute, and whose idle runners go after 90 s.

use belay_tests::api::{self, name_of};
use belay_tests::{Engine, Site, faults, until};
use serde_json::json;

use crate::pod_faults::{assert_mended, mid_apply};

async fn authority_after(site: &Site, earlier: &str) -> String {
    until("a rotation", async || {
        Some(site.controller().secret_text("belay-ca", "tls.crt").await).filter(|now| now != earlier)
    })
    .await
}

#[tokio::test]
async fn an_apply_and_a_warm_runner_outlast_three_rotations_and_a_restart_and_then_their_authority_goes() {
    let site = Site::alone().await;
    let (gate, pod) = mid_apply(&site, Engine::Tofu, json!({})).await;
    for (name, interval) in [("in-use", "30s"), ("idle", "1h")] {
        site.create(name, Engine::Tofu, "", json!({"alwaysCleanupRunnerPod": false, "interval": interval}))
            .await;
        site.ready(name).await;
    }
    let (in_use, idle) = (name_of(&site.pod("in-use").await), name_of(&site.pod("idle").await));
    let own = site.api.secret_text(&name_of(&pod), "ca.crt").await;
    let is_kept = async || {
        let quoted = json!(own).to_string();
        site.controller().secret_text("belay-ca", "rotation").await.contains(&quoted)
    };

    let second = authority_after(&site, &authority_after(&site, &own).await).await;
    let leader = name_of(&faults::leader(&site).await);
    site.controller().delete(api::POD, &leader).await;
    site.controller().gone(api::POD, &leader).await;
    site.create("newer", Engine::Tofu, "output \"x\" { value = 1 }", json!({})).await;
    site.ready("newer").await;
    authority_after(&site, &second).await;
    assert!(is_kept().await);

    gate.open().await;
    assert_mended(&site, &pod, &[]).await;
    assert_eq!(site.runs("app").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);

    site.api.gone(api::POD, &idle).await;
    site.request_run("in-use").await;
    assert_eq!(name_of(&site.pod("in-use").await), in_use);
    site.delete("in-use").await;
    until("the run's authority to be dropped", async || (!is_kept().await).then_some(())).await;
}
