//! A deletion finishes, destroys only what the object owns, and leaves nothing but the state.

use belay_tests::api::{self, Kind, merged, name_of, text};
use belay_tests::cli::Belay;
use belay_tests::fake_cloud::{GATED, ONE_FILE};
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::{Engine, TestNamespace, condition, stored, until};
use kube::api::DeleteParams;
use serde_json::{Value, json};

const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding");

fn destroying(more: Value) -> Value {
    merged(json!({"destroyResourcesOnDeletion": true, "retryInterval": "1h"}), more)
}

#[tokio::test]
async fn a_destroy_works_when_its_inputs_are_deleted_with_the_object_and_leaves_only_the_state() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let code = cloud.resource("it", "") + "variable \"required\" {}";
    let binding = json!({
        "roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": "ServiceAccount", "name": "runner"}],
    });
    let release = [
        (api::CONFIG_MAP, "code", json!({"data": {"main.tf": code}})),
        (api::SECRET, "variables", json!({"stringData": {"required": ns.name}})),
        (api::SECRET, "env", json!({"stringData": {"TOKEN": "from-env"}})),
        (api::CONFIG_MAP, "file", json!({"data": {"file": "+from-file"}})),
        (api::SERVICE_ACCOUNT, "runner", json!({})),
        (ROLE_BINDING, "runner", binding),
    ];
    for (kind, name, body) in &release {
        ns.api.create(*kind, name, body.clone()).await;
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
    ns.create("app", Engine::Tofu, "", destroying(more)).await;
    ns.ready("app").await;
    // Even a run without changes updates the stored copy of the pod's Secrets.
    ns.api.patch(api::SECRET, "env", json!({"stringData": {"TOKEN": "renewed"}})).await;
    ns.request_run("app").await;
    let uid = text(&ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = stored::document(&ns, &format!("belay-record-{uid}")).await.unwrap();

    let the_rest =
        futures::future::join_all(release.iter().map(|(kind, name, _)| ns.api.delete(*kind, name)));
    tokio::join!(the_rest, ns.api.delete_with(api::TERRAFORM, "app", DeleteParams::foreground()));
    ns.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create it from-env+from-file", "destroy it renewed+from-file"]);

    until("all but the state to be deleted", async || {
        let mut left = ns.api.list_names(api::SECRET, "").await;
        for kind in [api::POD, api::LEASE, api::RUN] {
            left.extend(ns.api.list_names(kind, "").await);
        }
        for blob in [&record["kept"]["source"], &record["kept"]["bundle"], &record["kept"]["pod"]["blob"]] {
            left.extend(stored::chunks(&ns, blob).await);
        }
        for name in [format!("belay-record-{uid}"), format!("belay-owner-{}", text(&record["claim"]))] {
            left.extend(ns.controller().get(api::SECRET, &name).await.as_ref().map(name_of));
        }
        (left == ["tfstate-default-app"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_apply_that_hangs_is_ended_within_its_grace_period_before_the_destroy_begins() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    cloud.set_reply("create hung", Reply::Hold);
    cloud.set_reply("destroy", Reply::Hold);
    let code = cloud.resource("done", "") + &cloud.resource("hung", "done");
    ns.create("app", Engine::Terraform, &code, destroying(json!({"runnerTerminationGracePeriodSeconds": 6})))
        .await;
    cloud.called("create hung").await;
    let apply = name_of(&ns.pod("app").await);
    ns.api.delete(api::TERRAFORM, "app").await;
    cloud.called("destroy done").await;
    let run = ns.api.get(api::RUN, &apply).await.unwrap();
    assert!(text(&run["status"]["message"]).contains("the object is being deleted"), "{run}");
    cloud.set_reply("destroy", Reply::Accept);
    ns.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create done", "create hung", "destroy done"]);
}

#[tokio::test]
async fn only_the_owner_destroys_and_only_the_state_that_it_applied() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let code = cloud.resource("it", "");
    let shared = |more| merged(destroying(json!({"backendConfig": {"secretSuffix": "app"}})), more);
    ns.create("app", Engine::Tofu, &code, shared(json!({}))).await;
    ns.ready("app").await;
    let state = ns.state("app").await;

    let proposal = code.clone() + &cloud.resource("proposed", "");
    ns.create("plan", Engine::Tofu, &proposal, shared(json!({"planOnly": true, "approvePlan": null}))).await;
    let status = ns.reason_with("plan", "TerraformPlannedWithChanges", "plan only mode").await;
    assert!(condition(&status, "Reconciling").is_null() && condition(&status, "Plan")["status"] == "True");
    ns.create("copy", Engine::Tofu, &code, shared(json!({}))).await;
    assert!(text(&condition(&ns.ready("copy").await, "StateShared")["message"]).contains("/app"));
    ns.edit("copy", json!({"destroy": true})).await;
    ns.reason_with("copy", "StateNotOwned", "/app, so nothing was applied").await;
    ns.delete("plan").await;
    ns.delete("copy").await;
    assert!(text(&ns.event("NotDestroyed").await["note"]).contains("belongs to"));
    assert_eq!(cloud.calls(), vec!["create it".to_owned()]);
    assert_eq!(ns.state("app").await, state);

    ns.create(
        "other",
        Engine::Tofu,
        &cloud.resource("other", ""),
        json!({"workspace": "other", "backendConfig": {"secretSuffix": "app"}}),
    )
    .await;
    ns.ready("other").await;
    ns.edit("app", json!({"workspace": "other", "suspend": true})).await;
    ns.api.delete(api::TERRAFORM, "app").await;
    ns.reason_with("app", "Suspended", "The destroy waits").await;
    ns.edit("app", json!({"suspend": null})).await;
    ns.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create it", "create other", "destroy it"]);
}

#[tokio::test]
async fn a_destroy_waits_for_a_cloud_identity_that_is_gone() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let identity =
        json!({"metadata": {"annotations": {"iam.gke.io/gcp-service-account": "runner@example.test"}}});
    ns.api.create(api::SERVICE_ACCOUNT, "tf-runner", identity.clone()).await;
    ns.create("app", Engine::Tofu, &cloud.resource("it", ""), destroying(json!({}))).await;
    ns.ready("app").await;
    ns.api.delete(api::SERVICE_ACCOUNT, "tf-runner").await;
    ns.api.delete(api::TERRAFORM, "app").await;
    ns.reason_with("app", "IdentityLost", "The service account tf-runner is gone").await;
    assert_eq!(ns.runs("app").await.len(), 1);
    ns.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    ns.reason_with("app", "IdentityLost", "no longer gets the cloud identity").await;
    ns.api.patch(api::SERVICE_ACCOUNT, "tf-runner", identity).await;
    ns.api.gone(api::TERRAFORM, "app").await;
    assert_eq!(cloud.calls(), ["create it", "destroy it"]);
}

#[tokio::test]
async fn deleting_an_object_mid_apply_stops_the_apply_and_then_destroys() {
    let ns = TestNamespace::new().await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", Engine::Tofu, GATED, json!({"destroyResourcesOnDeletion": true})).await;
    gate.reached().await;
    let pod = ns.pod("app").await;
    ns.api.delete(api::TERRAFORM, "app").await;
    ns.log_with(&pod, "the object is being deleted").await;
    assert_eq!(ns.api.list(api::POD, "").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    gate.open().await;
    ns.api.gone(api::TERRAFORM, "app").await;
    assert!(ns.fake_cloud.files().is_empty());
    assert_eq!(ns.lock_holder("app").await, None);
}

#[tokio::test]
async fn an_object_with_nothing_to_destroy_is_deleted_without_a_pod() {
    let ns = TestNamespace::new().await;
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
        ns.create(name, Engine::Tofu, ONE_FILE, destroying(more.clone())).await;
    }
    for (name, _, reason) in cases {
        ns.reason(name, reason).await;
    }
    // From here on, an object that needs a pod would hang.
    ns.api.create(Kind("", "v1", "ResourceQuota"), "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    for name in ["account", "backend", "empty"] {
        ns.delete(name).await;
    }
}

#[tokio::test]
async fn a_deletion_after_a_broken_edit_destroys_with_the_last_applied_code_on_request() {
    let ns = TestNamespace::new().await;
    ns.create("app", Engine::Tofu, ONE_FILE, destroying(json!({}))).await;
    ns.ready("app").await;
    ns.edit("app", json!({"module": {"files": {"main.tf": "resource {"}}})).await;
    let belay = Belay::as_tenant(&ns).await;
    belay.exits(1, "delete app --yes --wait").await;
    let status =
        ns.status_when("app", "a failed destroy", |it| condition(it, "Ready")["status"] == "False").await;
    assert!(text(&condition(&status, "Ready")["message"]).contains("--last-applied"), "{status}");
    assert!(!ns.fake_cloud.files().is_empty());
    belay.ok("delete app --last-applied --yes --wait").await;
    assert!(ns.fake_cloud.files().is_empty());
}
