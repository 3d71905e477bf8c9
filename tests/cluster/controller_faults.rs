use belay_tests::api::{self, name_of};
use belay_tests::{Engine, Site, faults, until};
use serde_json::json;

use crate::pod_faults::{assert_mended, mid_apply};

#[tokio::test]
async fn an_apply_outlives_a_killed_a_rolled_and_an_absent_controller_and_an_api_server_restart() {
    let site = Site::alone().await;
    let other = site.neighbour().await;
    let (tofu, terraform) = (
        mid_apply(&site, Engine::Tofu, json!({})).await,
        mid_apply(&other, Engine::Terraform, json!({})).await,
    );
    let holder = async || {
        site.controller().get(api::LEASE, "belay-controller").await.unwrap()["spec"]["holderIdentity"].clone()
    };

    for is_killed in [true, false] {
        let (leader, before) = (faults::leader(&site).await, holder().await);
        if is_killed {
            faults::kill_container(&leader).await;
        } else {
            site.controller().delete(api::POD, &name_of(&leader)).await;
        }
        until("a new leader", async || Some(holder().await).filter(|now| now.is_string() && *now != before))
            .await;
    }
    faults::restart_api_server(&site).await;

    faults::scale_controller(&site, 0).await;
    site.log_with(&tofu.1, "froze the engine").await;
    other.log_with(&terraform.1, "froze the engine").await;
    faults::scale_controller(&site, 2).await;

    for (site, (gate, pod)) in [(&site, tofu), (&other, terraform)] {
        site.log_with(&pod, "thawed the engine").await;
        gate.open().await;
        assert_mended(site, &pod, &[]).await;
        assert_eq!(site.runs("app").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    }
}

#[tokio::test]
async fn a_controller_and_a_runner_killed_together_forget_nothing() {
    let site = Site::alone().await;
    let (_gate, pod) = mid_apply(&site, Engine::Tofu, json!({})).await;
    let leader = faults::leader(&site).await;
    tokio::join!(faults::kill_container(&leader), faults::kill_container(&pod));
    assert_mended(&site, &pod, &["local_file.gated"]).await;
}
