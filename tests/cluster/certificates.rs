//! Runs on the `--unusual` cluster, where the CA rotates every minute and idle runners are deleted after 90 s.

use belay_tests::api::{self, name_of};
use belay_tests::{Engine, TestNamespace, faults, until};
use serde_json::json;

use crate::pod_faults::{assert_recovered, mid_apply};

async fn ca_after(ns: &TestNamespace, earlier: &str) -> String {
    until("a rotation", async || {
        Some(ns.controller().secret_text("belay-ca", "tls.crt").await).filter(|now| now != earlier)
    })
    .await
}

#[tokio::test]
async fn an_apply_and_a_warm_runner_outlast_three_rotations_and_a_restart_and_then_their_ca_is_removed() {
    let ns = TestNamespace::exclusive().await;
    let (gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    for (name, interval) in [("in-use", "30s"), ("idle", "1h")] {
        ns.create(name, Engine::Tofu, "", json!({"alwaysCleanupRunnerPod": false, "interval": interval}))
            .await;
        ns.ready(name).await;
    }
    let in_use = name_of(&ns.pod("in-use").await);
    let idle = name_of(&ns.pod("idle").await);
    let own = ns.api.secret_text(&name_of(&pod), "ca.crt").await;
    let is_retained = async || {
        let quoted = json!(own).to_string();
        ns.controller().secret_text("belay-ca", "rotation").await.contains(&quoted)
    };

    let second = ca_after(&ns, &ca_after(&ns, &own).await).await;
    let leader = name_of(&faults::leader(&ns).await);
    ns.controller().delete(api::POD, &leader).await;
    ns.controller().gone(api::POD, &leader).await;
    ns.create("newer", Engine::Tofu, "output \"x\" { value = 1 }", json!({})).await;
    ns.ready("newer").await;
    ca_after(&ns, &second).await;
    assert!(is_retained().await);

    gate.open().await;
    assert_recovered(&ns, &pod, &[]).await;
    assert_eq!(ns.runs("app").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);

    ns.api.gone(api::POD, &idle).await;
    ns.request_run("in-use").await;
    assert_eq!(name_of(&ns.pod("in-use").await), in_use);
    ns.delete("in-use").await;
    until("the run's CA to be dropped", async || (!is_retained().await).then_some(())).await;
}
