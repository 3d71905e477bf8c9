//! Objects as tofu-controller leaves them, with a state that a local engine wrote.

use belay_tests::api::{self, Kind, merged, text};
use belay_tests::local_engine::LocalEngine;
use belay_tests::{CONTROLLER_NAMESPACE, Engine, TestNamespace, condition, on_both_engines, until};
use serde_json::{Value, json};

const FINALIZER: &str = "finalizers.tf.contrib.fluxcd.io";
const REVISION: &str = "main@sha1:b8e362c206e3d0cbb7ed22ced771a0056455a2fb";
const PET: &str = "resource \"random_pet\" \"it\" {}\noutput \"name\" { value = random_pet.it.id }";
const ROLE: Kind = Kind("rbac.authorization.k8s.io", "v1", "Role");
const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding");

on_both_engines!(an_object_is_taken_over_with_nothing_planned_and_can_be_handed_back);

/// Creates the object suspended, so that Belay does not act before the status is set. Returns an owner reference.
async fn create_as_tofu_controller(ns: &TestNamespace, name: &str, spec: Value) -> Value {
    let defaults = json!({
        "alwaysCleanupRunnerPod": true, "disableDriftDetection": false, "force": false, "parallelism": 0,
        "refreshBeforeApply": false, "retryStrategy": "StaticInterval", "runnerTerminationGracePeriodSeconds": 30,
        "serviceAccountName": "tf-runner", "storeReadablePlan": "none", "upgradeOnInit": true, "workspace": "default",
    });
    let metadata = json!({"finalizers": [FINALIZER, "tf.dependency.of.long-gone"]});
    let spec = merged(merged(defaults, spec), json!({"suspend": true, "retryInterval": "1h"}));
    ns.api.create(api::TERRAFORM, name, json!({"metadata": metadata, "spec": spec})).await;
    ns.reason(name, "Suspended").await;
    let ready = json!({"type": "Ready", "status": "True", "reason": "NoDrift", "message": format!("No drift: {REVISION}"),
                       "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({
        "conditions": [ready], "observedGeneration": 1, "availableOutputs": ["name"], "lock": {},
        "lastAppliedRevision": REVISION, "lastAttemptedRevision": REVISION, "lastPlannedRevision": REVISION,
        "lastPlanAt": "2026-01-01T00:00:00Z", "plan": {"lastApplied": "plan-main-b8e362c206"},
    });
    ns.api.patch_status(api::TERRAFORM, name, status).await;
    let uid = ns.api.get(api::TERRAFORM, name).await.unwrap()["metadata"]["uid"].clone();
    json!({"apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform", "name": name, "uid": uid, "controller": true})
}

/// Lets `tf-runner` use the Secrets and Leases of `namespace`, and returns the binding's name.
async fn bind(ns: &TestNamespace, namespace: &str) -> String {
    let api = ns.cluster.within(namespace);
    let name = ns.name.clone();
    let rule =
        json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]});
    api.create(ROLE, &name, json!({"rules": [rule]})).await;
    let subject = json!({"kind": "ServiceAccount", "name": "tf-runner", "namespace": ns.name});
    api.create(
        ROLE_BINDING,
        &name,
        json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [subject]}),
    )
    .await;
    name
}

async fn an_object_is_taken_over_with_nothing_planned_and_can_be_handed_back(engine: Engine) {
    let ns = TestNamespace::new().await;
    let local = LocalEngine::new(&ns, engine, "app", PET);
    local.run(&["init"]).await;
    local.run(&["apply", "-auto-approve"]).await;
    let state = ns.state("app").await.unwrap();
    let name = text(&state["outputs"]["name"]["value"]);
    ns.api.patch(api::SECRET, "tfstate-default-app", json!({"metadata": {"labels": {"team": "blue"}}})).await;
    ns.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    let binding = bind(&ns, CONTROLLER_NAMESPACE).await;

    let more = json!({"approvePlan": "plan-main-b8e362c206", "writeOutputsToSecret": {"name": "out"}});
    let owner = create_as_tofu_controller(&ns, "app", merged(ns.spec(engine, PET), more)).await;
    ns.api
        .create(
            api::SECRET,
            "out",
            json!({"metadata": {"ownerReferences": [owner]}, "stringData": {"name": name}}),
        )
        .await;
    let outputs = ns.api.get(api::SECRET, "out").await;
    let labels = json!({"app.kubernetes.io/name": "tf-runner", "infra.contrib.fluxcd.io/terraform": ns.name});
    let container =
        json!({"name": "tf-runner", "image": "belay.test/terraform:test", "command": ["sleep", "3600"]});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    ns.api.create(api::POD, "app-tf-runner", json!({"metadata": {"labels": labels}, "spec": pod})).await;
    let info = json!({"ID": "old-lock", "Operation": "OperationTypePlan", "Who": "runner@app-tf-runner"})
        .to_string();
    let lock = json!({"metadata": {"annotations": {"app.terraform.io/lock-info": info}}, "spec": {"holderIdentity": "old-lock"}});
    ns.api.patch(api::LEASE, "lock-tfstate-default-app", lock).await;

    ns.edit("app", json!({"suspend": null})).await;
    ns.reason_with("app", "LockHeld", "Once the pod app-tf-runner is gone").await;
    assert!(ns.api.get(api::POD, "app-tf-runner").await.unwrap()["metadata"]["deletionTimestamp"].is_null());
    ns.edit("app", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": "old-lock"}})).await;
    let status = ns.ready("app").await;
    assert_eq!(ns.applies("app").await, 0);
    assert_eq!(ns.state("app").await.unwrap(), state);
    let (before, after) = (outputs.unwrap(), ns.api.get(api::SECRET, "out").await.unwrap());
    assert_eq!((&after["metadata"]["uid"], &after["data"]), (&before["metadata"]["uid"], &before["data"]));
    ns.api.gone(api::POD, "app-tf-runner").await;

    let object = ns.api.get(api::TERRAFORM, "app").await.unwrap();
    assert_eq!(object["metadata"]["finalizers"], json!([FINALIZER]));
    let expected = json!({
        "lastAppliedRevision": REVISION, "plan": {"lastApplied": "plan-main-b8e362c206"}, "lock": {"lastApplied": "old-lock"},
        "lastPlannedRevision": status["lastAttemptedRevision"], "lastPlannedGeneration": object["metadata"]["generation"],
    });
    assert_eq!(merged(status.clone(), expected), status);
    assert!(
        status["lastPlannedRevision"] != REVISION
            && status["lastPlanAt"] == status["lastSuccessfulReconcileAt"]
    );
    assert_eq!(condition(&status, "RunnerOverprivileged")["status"], "True");
    assert!(
        text(&ns.event("RunnerOverprivileged").await["note"]).contains("\"tf-runner\" can read the Secrets")
    );

    ns.controller().delete(ROLE_BINDING, &binding).await;
    ns.controller().delete(ROLE, &binding).await;
    ns.edit("app", json!({"approvePlan": "auto", "destroy": true})).await;
    let status = ns.ready("app").await;
    assert!(
        condition(&status, "RunnerOverprivileged").is_null() && status["plan"]["isDestroyPlan"] == true,
        "{status}"
    );
    assert_eq!(local.run(&["state", "list"]).await, "");
}

#[tokio::test]
async fn an_object_whose_state_is_not_found_creates_nothing_and_one_with_its_own_backend_asks_before_it_destroys()
 {
    let ns = TestNamespace::new().await;
    ns.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    bind(&ns, &ns.name).await;
    let local = LocalEngine::new(&ns, Engine::Tofu, "own", PET);
    local.run(&["init"]).await;
    local.run(&["apply", "-auto-approve"]).await;
    let backend = format!(
        "terraform {{\n  backend \"kubernetes\" {{\n    secret_suffix = \"own\"\n    namespace = \"{}\"\n    in_cluster_config = true\n  }}\n}}\n",
        ns.name
    );
    let more = json!({"backendConfig": {"disable": true}, "destroyResourcesOnDeletion": true});
    create_as_tofu_controller(&ns, "own", merged(ns.spec(Engine::Tofu, &(backend + PET)), more)).await;
    create_as_tofu_controller(&ns, "lost", ns.spec(Engine::Tofu, PET)).await;
    for name in ["own", "lost"] {
        ns.edit(name, json!({"suspend": null})).await;
    }
    ns.reason_with("lost", "StateMismatch", "belay.dev/accept-state=none").await;
    assert!(ns.runs("lost").await.is_empty());

    ns.reason("own", "TerraformPlannedNoChanges").await;
    ns.api.delete(api::TERRAFORM, "own").await;
    ns.reason_with("own", "DestroyNotConfirmed", "belay.dev/confirm-destroy=true").await;
    assert_eq!(ns.runs("own").await.len(), 1);
    ns.annotate("own", "belay.dev/confirm-destroy", "true").await;
    ns.api.gone(api::TERRAFORM, "own").await;
    assert_eq!(ns.state("own").await.unwrap()["resources"], json!([]));

    // From here on the engine itself keeps the state, with a kubeconfig of the user's.
    let service = ns.cluster.within("default").get(Kind("", "v1", "Service"), "kubernetes").await.unwrap();
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let kubeconfig = json!({
        "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": format!("https://{}", text(&service["spec"]["clusterIP"])), "certificate-authority": format!("{account}/ca.crt")}}],
        "users": [{"name": "it", "user": {"tokenFile": format!("{account}/token")}}],
    });
    ns.api.create(api::SECRET, "kubeconfig", json!({"stringData": {"it": kubeconfig.to_string()}})).await;
    let file =
        json!({"secretRef": {"name": "kubeconfig", "key": "it"}, "location": "home", "path": "kubeconfig"});
    let backend =
        json!({"configPath": "/home/runner/kubeconfig", "secretSuffix": "far", "labels": {"team": "blue"}});
    ns.edit("lost", json!({"backendConfig": backend, "fileMappings": [file]})).await;
    ns.reason_with("lost", "StateMismatch", "The backend has no state").await;
    ns.annotate("lost", "belay.dev/accept-state", "none").await;
    ns.reason("lost", "TerraformAppliedSucceed").await;
    let secret = until("the state", async || ns.api.get(api::SECRET, "tfstate-default-far").await).await;
    assert_eq!(secret["metadata"]["labels"]["team"], "blue");
}
