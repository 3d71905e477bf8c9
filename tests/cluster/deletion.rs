//! A deletion finishes, destroys only what the object owns, and leaves nothing but the state.

use belay_tests::api::{self, Kind, merged, name_of, text};
use belay_tests::cloud::{Answer, Cloud};
use belay_tests::world::{GATED, ONE_FILE};
use belay_tests::{Engine, Site, condition, kept, until};
use kube::api::DeleteParams;
use serde_json::{Value, json};

const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding");

fn destroying(more: Value) -> Value {
    merged(json!({"destroyResourcesOnDeletion": true, "retryInterval": "1h"}), more)
}

#[tokio::test]
async fn without_destroy_on_deletion_resources_and_state_stay_for_the_next_object() {
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({})).await;
    site.ready("app").await;
    let files = site.world.files();
    site.delete("app").await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({})).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!((site.world.files(), files.len()), (files.clone(), 1));
}

#[tokio::test]
async fn a_destroy_works_when_all_that_it_needs_goes_in_the_same_instant_and_leaves_only_the_state() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let code = cloud.resource("it", "") + "variable \"required\" {}";
    let binding = json!({
        "roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": "ServiceAccount", "name": "runner"}],
    });
    let release = [
        (api::CONFIG_MAP, "code", json!({"data": {"main.tf": code}})),
        (api::SECRET, "variables", json!({"stringData": {"required": site.namespace}})),
        (api::SECRET, "env", json!({"stringData": {"TOKEN": "from-env"}})),
        (api::CONFIG_MAP, "file", json!({"data": {"file": "+from-file"}})),
        (api::SERVICE_ACCOUNT, "runner", json!({})),
        (ROLE_BINDING, "runner", binding),
    ];
    for (kind, name, body) in &release {
        site.api.create(*kind, name, body.clone()).await;
    }
    let pod = json!({
        "envFrom": [{"secretRef": {"name": "env", "optional": true}}],
        "volumes": [{"name": "file", "configMap": {"name": "file"}}],
        "volumeMounts": [{"name": "file", "mountPath": "/token"}],
    });
    let more = json!({
        "module": {"files": null, "configMapRef": {"name": "code"}}, "varsFrom": [{"kind": "Secret", "name": "variables"}],
        "serviceAccountName": "runner", "runnerPodTemplate": {"spec": pod},
    });
    site.create("app", Engine::Tofu, "", destroying(more)).await;
    site.ready("app").await;
    // A run without changes keeps the copy current too.
    site.api.patch(api::SECRET, "env", json!({"stringData": {"TOKEN": "renewed"}})).await;
    site.request_run("app").await;
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = kept::document(&site, &format!("belay-record-{uid}")).await.unwrap();

    let the_rest =
        futures::future::join_all(release.iter().map(|(kind, name, _)| site.api.delete(*kind, name)));
    tokio::join!(the_rest, site.api.delete_with(api::TERRAFORM, "app", DeleteParams::foreground()));
    site.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create it from-env+from-file", "destroy it renewed+from-file"]);

    until("all but the state to go", async || {
        let mut left = site.api.list_names(api::SECRET, "").await;
        for kind in [api::POD, api::LEASE, api::RUN] {
            left.extend(site.api.list_names(kind, "").await);
        }
        for blob in [&record["kept"]["source"], &record["kept"]["bundle"], &record["kept"]["pod"]["blob"]] {
            left.extend(kept::chunks(&site, blob).await);
        }
        for name in [format!("belay-record-{uid}"), format!("belay-owner-{}", text(&record["claim"]))] {
            left.extend(site.controller().get(api::SECRET, &name).await.as_ref().map(name_of));
        }
        (left == ["tfstate-default-app"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_apply_that_hangs_is_ended_within_its_grace_period_before_the_destroy_begins() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    cloud.answer("create hung", Answer::Hold);
    cloud.answer("destroy", Answer::Hold);
    let code = cloud.resource("done", "") + &cloud.resource("hung", "done");
    site.create(
        "app",
        Engine::Terraform,
        &code,
        destroying(json!({"runnerTerminationGracePeriodSeconds": 6})),
    )
    .await;
    cloud.called("create hung").await;
    let apply = name_of(&site.pod("app").await);
    site.api.delete(api::TERRAFORM, "app").await;
    cloud.called("destroy done").await;
    let run = site.api.get(api::RUN, &apply).await.unwrap();
    assert!(text(&run["status"]["message"]).contains("the object is being deleted"), "{run}");
    cloud.answer("destroy", Answer::Accept);
    site.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create done", "create hung", "destroy done"]);
}

#[tokio::test]
async fn only_the_owner_destroys_and_only_the_state_that_it_applied() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let code = cloud.resource("it", "");
    let shared = |more| merged(destroying(json!({"backendConfig": {"secretSuffix": "app"}})), more);
    site.create("app", Engine::Tofu, &code, shared(json!({}))).await;
    site.ready("app").await;
    let state = site.state("app").await;

    let proposal = code.clone() + &cloud.resource("proposed", "");
    site.create("plan", Engine::Tofu, &proposal, shared(json!({"planOnly": true, "approvePlan": null})))
        .await;
    let status = site.trouble("plan", "TerraformPlannedWithChanges", "plan only mode").await;
    assert!(condition(&status, "Reconciling").is_null() && condition(&status, "Plan")["status"] == "True");
    site.create("copy", Engine::Tofu, &code, shared(json!({}))).await;
    assert!(text(&condition(&site.ready("copy").await, "StateShared")["message"]).contains("/app"));
    site.edit("copy", json!({"destroy": true})).await;
    site.trouble("copy", "StateNotOwned", "/app, so nothing was applied").await;
    site.delete("plan").await;
    site.delete("copy").await;
    assert!(text(&site.event("NotDestroyed").await["note"]).contains("belongs to"));
    assert_eq!((cloud.calls(), site.state("app").await), (vec!["create it".to_owned()], state));

    site.create(
        "other",
        Engine::Tofu,
        &cloud.resource("other", ""),
        json!({"workspace": "other", "backendConfig": {"secretSuffix": "app"}}),
    )
    .await;
    site.ready("other").await;
    site.edit("app", json!({"workspace": "other", "suspend": true})).await;
    site.api.delete(api::TERRAFORM, "app").await;
    site.trouble("app", "Suspended", "The destroy waits").await;
    site.edit("app", json!({"suspend": null})).await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create it", "create other", "destroy it"]);
}

#[tokio::test]
async fn a_destroy_waits_for_a_cloud_identity_that_is_gone() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let identity =
        json!({"metadata": {"annotations": {"iam.gke.io/gcp-service-account": "runner@example.test"}}});
    site.api.create(api::SERVICE_ACCOUNT, "tf-runner", identity.clone()).await;
    site.create("app", Engine::Tofu, &cloud.resource("it", ""), destroying(json!({}))).await;
    site.ready("app").await;
    site.api.delete(api::SERVICE_ACCOUNT, "tf-runner").await;
    site.api.delete(api::TERRAFORM, "app").await;
    site.trouble("app", "IdentityLost", "The service account tf-runner is gone").await;
    assert_eq!(site.runs("app").await.len(), 1);
    site.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    site.trouble("app", "IdentityLost", "no longer gets the cloud identity").await;
    site.api.patch(api::SERVICE_ACCOUNT, "tf-runner", identity).await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create it", "destroy it"]);
}

#[tokio::test]
async fn a_destroy_that_fails_says_why_and_can_be_abandoned_with_its_state() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    cloud.answer("destroy", Answer::Refuse);
    site.create("app", Engine::Tofu, &cloud.resource("it", ""), destroying(json!({}))).await;
    site.ready("app").await;
    let finalizers = ["finalizers.tf.contrib.fluxcd.io", "tf.dependency.of.long-gone"];
    site.api.patch(api::TERRAFORM, "app", json!({"metadata": {"finalizers": finalizers}})).await;
    site.api.delete(api::TERRAFORM, "app").await;
    let message = site.reason("app", "TFExecApplyFailed").await;
    assert!(message.contains("403 Forbidden") && message.contains("belay.dev/abandon=true"), "{message}");
    site.annotate("app", "belay.dev/abandon", "True").await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(kept::resources(&site.state("app").await.unwrap()), ["it"]);
    assert!(text(&site.event("NotDestroyed").await["note"]).contains("abandoned"));
}

#[tokio::test]
async fn deleting_an_object_mid_apply_stops_the_apply_and_then_destroys() {
    let site = Site::new().await;
    let mut gate = site.world.gate();
    site.create("app", Engine::Tofu, GATED, json!({"destroyResourcesOnDeletion": true})).await;
    gate.reached().await;
    let pod = site.pod("app").await;
    site.api.delete(api::TERRAFORM, "app").await;
    site.log_with(&pod, "the object is being deleted").await;
    assert_eq!(site.api.list(api::POD, "").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    gate.open().await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert!(site.world.files().is_empty());
    assert_eq!(site.lock_holder("app").await, None);
}

#[tokio::test]
async fn an_object_with_nothing_to_destroy_goes_without_a_pod() {
    let site = Site::new().await;
    let cases = [
        ("account", json!({"serviceAccountName": "absent"}), "RunnerNotStarted"),
        (
            "backend",
            json!({"backendConfig": {"customConfiguration": "backend \"nonsense\" {}"}}),
            "TFExecInitFailed",
        ),
        (
            "empty",
            json!({"module": {"files": {"main.tf": "output \"a\" { value = 1 }"}}}),
            "TerraformAppliedSucceed",
        ),
    ];
    for (name, more, _) in &cases {
        site.create(name, Engine::Tofu, ONE_FILE, destroying(more.clone())).await;
    }
    for (name, _, reason) in cases {
        site.reason(name, reason).await;
    }
    // From here on, an object that needs a pod would hang.
    site.api.create(Kind("", "v1", "ResourceQuota"), "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    for name in ["account", "backend", "empty"] {
        site.delete(name).await;
    }
}
