use belay_tests::api::{self, merged, text};
use belay_tests::world::GATED;
use belay_tests::{Engine, Site, condition, faults};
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

#[tokio::test]
async fn a_lock_that_a_losing_controller_takes_for_an_ended_run_is_freed() {
    let site = Site::new().await;
    site.create("app", Engine::Tofu, "", json!({})).await;
    site.ready("app").await;
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = site.controller().secret_text(&format!("belay-record-{uid}"), "document").await;
    let id = serde_json::from_str::<Value>(&record).unwrap()["last"]["lockId"].take();
    site.api.patch(api::LEASE, "lock-tfstate-default-app", json!({"spec": {"holderIdentity": id}})).await;
    assert!(site.lock_holder("app").await.is_some());

    assert_eq!(condition(&site.request_run("app").await, "Ready")["status"], "True");
    assert_eq!(site.lock_holder("app").await, None);
}
