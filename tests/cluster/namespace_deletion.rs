//! Deleting a namespace destroys only the resources of objects with `destroyResourcesOnDeletion`.

use belay_tests::api::{self, merged, name_of, text};
use belay_tests::fake_cloud::{GATED, ONE_FILE};
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::local_engine::LocalEngine;
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, stored, until};
use serde_json::{Value, json};

async fn rescue_namespaces(ns: &TestNamespace) -> Vec<Value> {
    let mut all = ns.cluster.list(api::NAMESPACE, "belay.dev/run").await;
    all.retain(|it| it["metadata"]["annotations"]["belay.dev/rescue-of"] == format!("{}/app", ns.name));
    all
}

async fn wait_for_both_namespaces_deleted(ns: &TestNamespace) {
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    until("the rescue namespace to be deleted", async || {
        rescue_namespaces(ns).await.is_empty().then_some(())
    })
    .await;
}

async fn record(ns: &TestNamespace) -> Value {
    let uid = text(&ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    stored::document(ns, &format!("belay-record-{uid}")).await.unwrap()
}

#[tokio::test]
async fn a_destroy_runs_in_a_rescue_namespace_with_no_more_access_than_before() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    ns.cluster.patch(api::NAMESPACE, &ns.name, json!({"metadata": {"labels": {"egress": "limited"}}})).await;
    ns.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    for name in ["env", "unrelated"] {
        ns.api.create(api::SECRET, name, json!({"stringData": {"KEY": "key"}})).await;
    }
    let pod = json!({
        "envFrom": [{"secretRef": {"name": "env"}}], "env": [{"name": "TOKEN", "value": "$(KEY)@$(POD_NAMESPACE)"}],
        "securityContext": {"runAsUser": 0}, "volumes": null, "volumeMounts": null,
    });
    let more = json!({"destroyResourcesOnDeletion": true, "runnerPodTemplate": {"spec": pod}});
    ns.create("app", Engine::Terraform, &cloud.resource("it", ""), more).await;
    ns.ready("app").await;
    let policy =
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"protocol": "TCP"}]}]});
    ns.api.create(api::NETWORK_POLICY, "since-the-last-run", json!({ "spec": policy })).await;
    until("the policy to be backed up", async || {
        record(&ns).await["networkPolicies"].is_object().then_some(())
    })
    .await;

    cloud.set_reply("destroy", Reply::Hold);
    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    cloud.called("destroy").await;
    let namespace = rescue_namespaces(&ns).await.remove(0);
    let labels = &namespace["metadata"]["labels"];
    assert_eq!([&labels["pod-security.kubernetes.io/enforce"], &labels["egress"]], ["restricted", "limited"]);
    let rescue = ns.cluster.within(&name_of(&namespace));
    assert_eq!(rescue.get(api::NETWORK_POLICY, "since-the-last-run").await.unwrap()["spec"], policy);
    let pod = rescue.list(api::POD, "").await.remove(0);
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    assert!(volumes.iter().all(|it| it["emptyDir"].is_object() || it["secret"].is_object()), "{volumes:?}");
    // Its certificate, and the copy of "env".
    assert_eq!(rescue.list_names(api::SECRET, "").await.len(), 2);

    cloud.set_reply("destroy", Reply::Accept);
    wait_for_both_namespaces_deleted(&ns).await;
    assert_eq!(cloud.calls(), ["create", "destroy"].map(|verb| format!("{verb} it key@{}", ns.name)));
    assert!(stored::resources(&stored::state(&ns, "app").await.unwrap()).is_empty());
}

#[tokio::test]
async fn a_run_that_dies_with_its_namespace_is_recovered_elsewhere_and_its_lock_freed() {
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let managed = ns.neighbour().await;
    let own = ns;
    let brief = json!({"runnerTerminationGracePeriodSeconds": 0});
    let mut gates = [managed.fake_cloud.gate(), own.fake_cloud.gate()];
    managed.create("app", Engine::Tofu, GATED, brief.clone()).await;
    own.create(
        "app",
        Engine::Tofu,
        GATED,
        merged(moto.backend_for(&own, "app", Locking::LockFile).await, brief),
    )
    .await;
    for (ns, gate) in [&managed, &own].into_iter().zip(&mut gates) {
        gate.reached().await;
        ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    }
    wait_for_both_namespaces_deleted(&managed).await;
    wait_for_both_namespaces_deleted(&own).await;
    for state in [stored::state(&managed, "app").await, moto.object("app").await] {
        assert_eq!(stored::resources(&state.unwrap()), ["early", "early"]);
    }
    assert!(moto.lock("app").await.is_none() && gates.iter().all(|gate| gate.is_abandoned()));
    assert_eq!([managed.fake_cloud.files().len(), own.fake_cloud.files().len()], [3, 3]);
}

#[tokio::test]
async fn without_a_destroy_the_last_state_outlives_the_namespace_whoever_wrote_it() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let code = cloud.resource("it", "");
    ns.create("app", Engine::Tofu, &code, json!({})).await;
    ns.ready("app").await;
    let local = LocalEngine::new(
        &ns,
        Engine::Tofu,
        "app",
        &format!("{code}resource \"terraform_data\" \"theirs\" {{}}"),
    );
    local.run(&["init"]).await;
    local.run(&["apply", "-auto-approve"]).await;
    let state = ns.state("app").await;
    until("their state to be backed up", async || (stored::state(&ns, "app").await == state).then_some(()))
        .await;

    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    assert_eq!(stored::resources(&stored::state(&ns, "app").await.unwrap()), ["it", "theirs"]);
    assert_eq!(cloud.calls(), ["create it"]);
}

#[tokio::test]
async fn a_destroy_stalls_without_its_cloud_identity_until_the_object_is_abandoned() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let role =
        json!({"metadata": {"annotations": {"iam.gke.io/gcp-service-account": "runner@example.test"}}});
    ns.api.create(api::SERVICE_ACCOUNT, "tf-runner", role).await;
    ns.create("app", Engine::Tofu, &cloud.resource("it", ""), json!({"destroyResourcesOnDeletion": true}))
        .await;
    ns.ready("app").await;
    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    let status = ns.reason_with("app", "IdentityLost", "iam.gke.io/gcp-service-account").await;
    assert_eq!(belay_tests::condition(&status, "Stalled")["status"], "True");
    assert!(rescue_namespaces(&ns).await.is_empty());

    ns.annotate("app", "belay.dev/abandon", "true").await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    assert_eq!(cloud.calls(), ["create it"]);
    assert_eq!(stored::resources(&stored::state(&ns, "app").await.unwrap()), ["it"]);
}

#[tokio::test]
async fn a_destroy_does_not_run_without_the_volume_that_has_its_resources() {
    let ns = TestNamespace::new().await;
    ns.create("app", Engine::Tofu, ONE_FILE, json!({"destroyResourcesOnDeletion": true})).await;
    ns.ready("app").await;
    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    let stalled = until("the deletion to stall", async || {
        let object =
            ns.api.get(api::TERRAFORM, "app").await.expect("the object was deleted without a destroy");
        Some(belay_tests::condition(&object["status"], "Stalled").clone()).filter(Value::is_object)
    })
    .await;
    assert!(text(&stalled["message"]).contains("volumes of its pods: fake-cloud."), "{stalled}");

    ns.annotate("app", "belay.dev/abandon", "true").await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    assert_eq!(stored::resources(&stored::state(&ns, "app").await.unwrap()), ["it", "name"]);
}
