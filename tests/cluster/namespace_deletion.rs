//! A namespace that is deleted always goes, and takes with it only what asked to be destroyed.

use belay_tests::api::{self, merged, name_of, text};
use belay_tests::cloud::{Answer, Cloud};
use belay_tests::moto::{Locking, Moto};
use belay_tests::plain::Plain;
use belay_tests::world::{GATED, ONE_FILE};
use belay_tests::{Engine, Site, kept, until};
use serde_json::{Value, json};

async fn rescue_namespaces(site: &Site) -> Vec<Value> {
    let mut all = site.cluster.list(api::NAMESPACE, "belay.dev/run").await;
    all.retain(|it| {
        it["metadata"]["annotations"]["belay.dev/rescue-of"] == format!("{}/app", site.namespace)
    });
    all
}

async fn both_namespaces_go(site: &Site) {
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    until("the rescue namespace to go", async || rescue_namespaces(site).await.is_empty().then_some(()))
        .await;
}

async fn record(site: &Site) -> Value {
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    kept::document(site, &format!("belay-record-{uid}")).await.unwrap()
}

#[tokio::test]
async fn a_destroy_runs_in_a_rescue_namespace_with_no_more_than_it_had() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    site.cluster
        .patch(api::NAMESPACE, &site.namespace, json!({"metadata": {"labels": {"egress": "limited"}}}))
        .await;
    site.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    for name in ["env", "unrelated"] {
        site.api.create(api::SECRET, name, json!({"stringData": {"KEY": "key"}})).await;
    }
    let pod = json!({
        "envFrom": [{"secretRef": {"name": "env"}}], "env": [{"name": "TOKEN", "value": "$(KEY)@$(POD_NAMESPACE)"}],
        "securityContext": {"runAsUser": 0}, "volumes": null, "volumeMounts": null,
    });
    let more = json!({"destroyResourcesOnDeletion": true, "runnerPodTemplate": {"spec": pod}});
    site.create("app", Engine::Terraform, &cloud.resource("it", ""), more).await;
    site.ready("app").await;
    let policy =
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"protocol": "TCP"}]}]});
    site.api.create(api::NETWORK_POLICY, "since-the-last-run", json!({ "spec": policy })).await;
    until("the policy to be noted", async || {
        record(&site).await["networkPolicies"].is_object().then_some(())
    })
    .await;

    cloud.answer("destroy", Answer::Hold);
    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    cloud.called("destroy").await;
    let namespace = rescue_namespaces(&site).await.remove(0);
    let labels = &namespace["metadata"]["labels"];
    assert_eq!([&labels["pod-security.kubernetes.io/enforce"], &labels["egress"]], ["restricted", "limited"]);
    let rescue = site.cluster.within(&name_of(&namespace));
    assert_eq!(rescue.get(api::NETWORK_POLICY, "since-the-last-run").await.unwrap()["spec"], policy);
    let pod = rescue.list(api::POD, "").await.remove(0);
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    assert!(volumes.iter().all(|it| it["emptyDir"].is_object() || it["secret"].is_object()), "{volumes:?}");
    // Its certificate, and the copy of "env".
    assert_eq!(rescue.list_names(api::SECRET, "").await.len(), 2);

    cloud.answer("destroy", Answer::Accept);
    both_namespaces_go(&site).await;
    assert_eq!(cloud.calls(), ["create", "destroy"].map(|verb| format!("{verb} it key@{}", site.namespace)));
    assert!(kept::resources(&kept::state(&site, "app").await.unwrap()).is_empty());
}

#[tokio::test]
async fn a_run_that_dies_with_its_namespace_is_recovered_elsewhere_and_its_lock_freed() {
    let (site, moto) = (Site::new().await, Moto::start().await);
    let (managed, own) = (site.neighbour().await, site);
    let brief = json!({"runnerTerminationGracePeriodSeconds": 0});
    let mut gates = [managed.world.gate(), own.world.gate()];
    managed.create("app", Engine::Tofu, GATED, brief.clone()).await;
    own.create(
        "app",
        Engine::Tofu,
        GATED,
        merged(moto.backend_for(&own, "app", Locking::LockFile).await, brief),
    )
    .await;
    for (site, gate) in [&managed, &own].into_iter().zip(&mut gates) {
        gate.reached().await;
        site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    }
    both_namespaces_go(&managed).await;
    both_namespaces_go(&own).await;
    for state in [kept::state(&managed, "app").await, moto.object("app").await] {
        assert_eq!(kept::resources(&state.unwrap()), ["early", "early"]);
    }
    assert!(moto.lock("app").await.is_none() && gates.iter().all(|gate| gate.is_abandoned()));
    assert_eq!([managed.world.files().len(), own.world.files().len()], [3, 3]);
}

#[tokio::test]
async fn without_a_destroy_the_last_state_outlives_the_namespace_whoever_wrote_it() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let code = cloud.resource("it", "");
    site.create("app", Engine::Tofu, &code, json!({})).await;
    site.ready("app").await;
    let plain =
        Plain::new(&site, Engine::Tofu, "app", &format!("{code}resource \"terraform_data\" \"theirs\" {{}}"));
    plain.run(&["init"]).await;
    plain.run(&["apply", "-auto-approve"]).await;
    let state = site.state("app").await;
    until("their state to be kept", async || (kept::state(&site, "app").await == state).then_some(())).await;

    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    assert_eq!(kept::resources(&kept::state(&site, "app").await.unwrap()), ["it", "theirs"]);
    assert_eq!(cloud.calls(), ["create it"]);
}

#[tokio::test]
async fn a_cloud_identity_is_not_done_without_and_abandoning_lets_the_namespace_go() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let role = json!({"metadata": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::000000000000:role/it"}}});
    site.api.create(api::SERVICE_ACCOUNT, "tf-runner", role).await;
    site.create("app", Engine::Tofu, &cloud.resource("it", ""), json!({"destroyResourcesOnDeletion": true}))
        .await;
    site.ready("app").await;
    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    let status = site.trouble("app", "IdentityLost", "eks.amazonaws.com/role-arn").await;
    assert_eq!(belay_tests::condition(&status, "Stalled")["status"], "True");
    assert!(rescue_namespaces(&site).await.is_empty());

    site.annotate("app", "belay.dev/abandon", "true").await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    assert_eq!(
        (cloud.calls(), kept::resources(&kept::state(&site, "app").await.unwrap())),
        (vec!["create it".into()], vec!["it".into()])
    );
}

#[tokio::test]
async fn a_destroy_does_not_run_without_the_volume_that_has_its_resources() {
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({"destroyResourcesOnDeletion": true})).await;
    site.ready("app").await;
    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    let stalled = until("the deletion to stall", async || {
        let object = site.api.get(api::TERRAFORM, "app").await.expect("it went, and left its file");
        Some(belay_tests::condition(&object["status"], "Stalled").clone()).filter(Value::is_object)
    })
    .await;
    assert!(text(&stalled["message"]).contains("volumes of its pods: world."), "{stalled}");

    site.annotate("app", "belay.dev/abandon", "true").await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    assert_eq!(kept::resources(&kept::state(&site, "app").await.unwrap()), ["it", "name"]);
}
