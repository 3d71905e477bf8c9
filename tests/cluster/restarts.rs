//! Dependency order and retry backoff survive a restart of the controller.

use belay_tests::api::{self, merged};
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::{Engine, TestNamespace, faults};
use serde_json::json;

use crate::dependencies::after;
use crate::metrics;

#[tokio::test]
async fn a_chain_is_destroyed_in_reverse_and_a_backoff_is_preserved_when_the_controller_is_killed() {
    let ns = TestNamespace::exclusive().await;
    let cloud = HttpCloud::start().await;
    for (name, order) in [("a", json!({})), ("b", after("a")), ("c", after("b"))] {
        ns.create(
            name,
            Engine::Tofu,
            &cloud.resource(name, ""),
            merged(order, json!({"destroyResourcesOnDeletion": true})),
        )
        .await;
    }
    ns.api.create(api::CONFIG_MAP, "input", json!({"data": {"n": "no number"}})).await;
    let reads = json!({"retryInterval": "1h", "varsFrom": [{"kind": "ConfigMap", "name": "input"}]});
    ns.create("failing", Engine::Tofu, "variable \"n\" { type = number }", reads).await;
    let backoff = ns.reason_with("failing", "TFExecPlanFailed", "number").await;
    assert!(backoff["nextRetryAt"].is_string());
    ns.ready("c").await;

    cloud.set_reply("destroy b", Reply::Hold);
    for name in ["a", "b", "c"] {
        ns.api.delete(api::TERRAFORM, name).await;
    }
    let leader = faults::leader(&ns).await;
    ns.api.gone(api::TERRAFORM, "c").await;
    faults::kill_container(&leader).await;
    cloud.set_reply("destroy b", Reply::Accept);
    ns.api.gone(api::TERRAFORM, "a").await;
    assert_eq!(cloud.calls(), ["create a", "create b", "create c", "destroy c", "destroy b", "destroy a"]);

    metrics::positive(&ns, "belay_object_status", &metrics::labels_of(&ns, "failing")).await;
    // The new leader has by now reconciled every object.
    assert_eq!(ns.api.get(api::TERRAFORM, "failing").await.unwrap()["status"], backoff);
    ns.api.patch(api::CONFIG_MAP, "input", json!({"data": {"n": "1"}})).await;
    assert!(ns.ready("failing").await["nextRetryAt"].is_null());
    assert_eq!(ns.runs("failing").await.len(), 2);
}
