use belay_tests::api::{self, merged};
use belay_tests::fake_cloud::GATED;
use belay_tests::{Engine, TestNamespace, faults};
use serde_json::{Value, json};

use crate::pod_faults::assert_recovered;

const SHARD: &str = "belay-controller-one";

fn labelled(shard: Value) -> Value {
    json!({"metadata": {"labels": {"sharding.fluxcd.io/key": shard}}})
}

#[tokio::test]
async fn each_shard_has_its_own_objects_and_one_can_move_in_the_middle_of_an_apply() {
    let ns = TestNamespace::exclusive().await;
    let usual = faults::controller_with(&ns, &[]).await;
    let default = faults::controller_with(&ns, &["--watch-label-selector=!sharding.fluxcd.io/key"]).await;
    faults::restart_controller_as(&ns, &default).await;

    let mut gate = ns.fake_cloud.gate();
    let app = merged(labelled(json!("one")), json!({"spec": ns.spec(Engine::Tofu, GATED)}));
    ns.api.create(api::TERRAFORM, "app", app).await;
    ns.create("dependant", Engine::Tofu, "", json!({"dependsOn": [{"name": "app"}]})).await;
    ns.reason("dependant", "DependencyNotReady").await;
    assert!(ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["finalizers"].is_null());

    let one = faults::controller_with(&ns, &["--watch-label-selector=sharding.fluxcd.io/key=one"]).await;
    let own = json!({"belay.dev/shard": "one"});
    let apart =
        json!({"replicas": 1, "selector": {"matchLabels": own}, "template": {"metadata": {"labels": own}}});
    ns.controller().create(api::DEPLOYMENT, SHARD, merged(one, json!({ "spec": apart }))).await;
    gate.reached().await;
    let pod = ns.pod("app").await;

    ns.api.patch(api::TERRAFORM, "app", labelled(Value::Null)).await;
    ns.controller().delete(api::DEPLOYMENT, SHARD).await;
    gate.open().await;
    assert_recovered(&ns, &pod, &[]).await;
    assert_eq!(ns.runs("app").await.len(), 1);
    ns.ready("dependant").await;
    faults::restart_controller_as(&ns, &usual).await;
}
