use belay_tests::api::{self, merged};
use belay_tests::world::GATED;
use belay_tests::{Engine, Site, faults};
use serde_json::{Value, json};

use crate::pod_faults::assert_mended;

const SHARD: &str = "belay-controller-one";

fn labelled(shard: Value) -> Value {
    json!({"metadata": {"labels": {"sharding.fluxcd.io/key": shard}}})
}

#[tokio::test]
async fn each_shard_has_its_own_objects_and_one_can_move_in_the_middle_of_an_apply() {
    let site = Site::alone().await;
    let usual = faults::controller_with(&site, &[]).await;
    let default = faults::controller_with(&site, &["--watch-label-selector=!sharding.fluxcd.io/key"]).await;
    faults::restart_controller_as(&site, &default).await;

    let mut gate = site.world.gate();
    let app = merged(labelled(json!("one")), json!({"spec": site.spec(Engine::Tofu, GATED)}));
    site.api.create(api::TERRAFORM, "app", app).await;
    site.create("dependant", Engine::Tofu, "", json!({"dependsOn": [{"name": "app"}]})).await;
    site.reason("dependant", "DependencyNotReady").await;
    assert!(site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["finalizers"].is_null());

    let one = faults::controller_with(&site, &["--watch-label-selector=sharding.fluxcd.io/key=one"]).await;
    let own = json!({"belay.dev/shard": "one"});
    let apart =
        json!({"replicas": 1, "selector": {"matchLabels": own}, "template": {"metadata": {"labels": own}}});
    site.controller().create(api::DEPLOYMENT, SHARD, merged(one, json!({ "spec": apart }))).await;
    gate.reached().await;
    let pod = site.pod("app").await;

    site.api.patch(api::TERRAFORM, "app", labelled(Value::Null)).await;
    site.controller().delete(api::DEPLOYMENT, SHARD).await;
    gate.open().await;
    assert_mended(&site, &pod, &[]).await;
    assert_eq!(site.runs("app").await.len(), 1);
    site.ready("dependant").await;
    faults::restart_controller_as(&site, &usual).await;
}
