//! What waits across a restart of the controller.

use belay_tests::api::{self, merged};
use belay_tests::cloud::{Answer, Cloud};
use belay_tests::{Engine, Site, faults};
use serde_json::json;

use crate::dependencies::after;
use crate::metrics;

#[tokio::test]
async fn a_chain_is_destroyed_in_reverse_and_a_backoff_stands_though_the_controller_is_killed() {
    let (site, cloud) = (Site::alone().await, Cloud::start().await);
    for (name, order) in [("a", json!({})), ("b", after("a")), ("c", after("b"))] {
        site.create(
            name,
            Engine::Tofu,
            &cloud.resource(name, ""),
            merged(order, json!({"destroyResourcesOnDeletion": true})),
        )
        .await;
    }
    site.api.create(api::CONFIG_MAP, "input", json!({"data": {"n": "no number"}})).await;
    let reads = json!({"retryInterval": "1h", "varsFrom": [{"kind": "ConfigMap", "name": "input"}]});
    site.create("failing", Engine::Tofu, "variable \"n\" { type = number }", reads).await;
    let backoff = site.trouble("failing", "TFExecPlanFailed", "number").await;
    assert!(backoff["nextRetryAt"].is_string());
    site.ready("c").await;

    cloud.answer("destroy b", Answer::Hold);
    for name in ["a", "b", "c"] {
        site.api.delete(api::TERRAFORM, name).await;
    }
    let leader = faults::leader(&site).await;
    site.api.gone(api::TERRAFORM, "c").await;
    faults::kill_container(&leader).await;
    cloud.answer("destroy b", Answer::Accept);
    site.api.gone(api::TERRAFORM, "a").await;
    assert_eq!(cloud.calls(), ["create a", "create b", "create c", "destroy c", "destroy b", "destroy a"]);

    metrics::positive(&site, "belay_object_status", &metrics::labels_of(&site, "failing")).await;
    // The new leader has by now passed over every object.
    assert_eq!(site.api.get(api::TERRAFORM, "failing").await.unwrap()["status"], backoff);
    site.api.patch(api::CONFIG_MAP, "input", json!({"data": {"n": "1"}})).await;
    assert!(site.ready("failing").await["nextRetryAt"].is_null());
    assert_eq!(site.runs("failing").await.len(), 2);
}
