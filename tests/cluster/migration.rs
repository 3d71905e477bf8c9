//! Objects as tofu-controller leaves them, with a state that a plain engine wrote.

use belay_tests::api::{self, Kind, merged, text};
use belay_tests::plain::Plain;
use belay_tests::{CONTROLLER_NAMESPACE, Engine, Site, condition, on_both_engines, until};
use serde_json::{Value, json};

const FINALIZER: &str = "finalizers.tf.contrib.fluxcd.io";
const REVISION: &str = "main@sha1:b8e362c206e3d0cbb7ed22ced771a0056455a2fb";
const PET: &str = "resource \"random_pet\" \"it\" {}\noutput \"name\" { value = random_pet.it.id }";
const ROLE: Kind = Kind("rbac.authorization.k8s.io", "v1", "Role");
const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding");

on_both_engines!(an_object_is_taken_over_with_nothing_planned_and_can_be_handed_back);

/// Makes the object, suspended so that Belay does not act before it has its old status. Returns its owner reference.
async fn left_behind(site: &Site, name: &str, spec: Value) -> Value {
    let defaults = json!({
        "alwaysCleanupRunnerPod": true, "disableDriftDetection": false, "force": false, "parallelism": 0,
        "refreshBeforeApply": false, "retryStrategy": "StaticInterval", "runnerTerminationGracePeriodSeconds": 30,
        "serviceAccountName": "tf-runner", "storeReadablePlan": "none", "upgradeOnInit": true, "workspace": "default",
    });
    let metadata = json!({"finalizers": [FINALIZER, "tf.dependency.of.long-gone"]});
    let spec = merged(merged(defaults, spec), json!({"suspend": true, "retryInterval": "1h"}));
    site.api.create(api::TERRAFORM, name, json!({"metadata": metadata, "spec": spec})).await;
    site.reason(name, "Suspended").await;
    let ready = json!({"type": "Ready", "status": "True", "reason": "NoDrift", "message": format!("No drift: {REVISION}"),
                       "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({
        "conditions": [ready], "observedGeneration": 1, "availableOutputs": ["name"], "lock": {},
        "lastAppliedRevision": REVISION, "lastAttemptedRevision": REVISION, "lastPlannedRevision": REVISION,
        "lastPlanAt": "2026-01-01T00:00:00Z", "plan": {"lastApplied": "plan-main-b8e362c206"},
    });
    site.api.patch_status(api::TERRAFORM, name, status).await;
    let uid = site.api.get(api::TERRAFORM, name).await.unwrap()["metadata"]["uid"].clone();
    json!({"apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform", "name": name, "uid": uid, "controller": true})
}

/// Lets `tf-runner` use the Secrets and Leases of `namespace`, and returns the binding's name.
async fn bind(site: &Site, namespace: &str) -> String {
    let (api, name) = (site.cluster.within(namespace), site.namespace.clone());
    let rule =
        json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]});
    api.create(ROLE, &name, json!({"rules": [rule]})).await;
    let subject = json!({"kind": "ServiceAccount", "name": "tf-runner", "namespace": site.namespace});
    api.create(
        ROLE_BINDING,
        &name,
        json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [subject]}),
    )
    .await;
    name
}

async fn an_object_is_taken_over_with_nothing_planned_and_can_be_handed_back(engine: Engine) {
    let site = Site::new().await;
    let plain = Plain::new(&site, engine, "app", PET);
    plain.run(&["init"]).await;
    plain.run(&["apply", "-auto-approve"]).await;
    let state = site.state("app").await.unwrap();
    let name = text(&state["outputs"]["name"]["value"]);
    site.api
        .patch(api::SECRET, "tfstate-default-app", json!({"metadata": {"labels": {"team": "blue"}}}))
        .await;
    site.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    let binding = bind(&site, CONTROLLER_NAMESPACE).await;

    let more = json!({"approvePlan": "plan-main-b8e362c206", "writeOutputsToSecret": {"name": "out"}});
    let owner = left_behind(&site, "app", merged(site.spec(engine, PET), more)).await;
    site.api
        .create(
            api::SECRET,
            "out",
            json!({"metadata": {"ownerReferences": [owner]}, "stringData": {"name": name}}),
        )
        .await;
    let outputs = site.api.get(api::SECRET, "out").await;
    let labels =
        json!({"app.kubernetes.io/name": "tf-runner", "infra.contrib.fluxcd.io/terraform": site.namespace});
    let container =
        json!({"name": "tf-runner", "image": "belay.test/terraform:test", "command": ["sleep", "3600"]});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    site.api.create(api::POD, "app-tf-runner", json!({"metadata": {"labels": labels}, "spec": pod})).await;
    let info = json!({"ID": "old-lock", "Operation": "OperationTypePlan", "Who": "runner@app-tf-runner"})
        .to_string();
    let lock = json!({"metadata": {"annotations": {"app.terraform.io/lock-info": info}}, "spec": {"holderIdentity": "old-lock"}});
    site.api.patch(api::LEASE, "lock-tfstate-default-app", lock).await;

    site.edit("app", json!({"suspend": null})).await;
    site.trouble("app", "LockHeld", "Once the pod app-tf-runner is gone").await;
    assert!(
        site.api.get(api::POD, "app-tf-runner").await.unwrap()["metadata"]["deletionTimestamp"].is_null()
    );
    site.edit("app", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": "old-lock"}})).await;
    let status = site.ready("app").await;
    assert_eq!((site.applies("app").await, site.state("app").await.unwrap()), (0, state));
    assert_eq!(site.api.get(api::SECRET, "out").await, outputs);
    site.api.gone(api::POD, "app-tf-runner").await;

    let object = site.api.get(api::TERRAFORM, "app").await.unwrap();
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
        text(&site.event("RunnerOverprivileged").await["note"])
            .contains("\"tf-runner\" can read the Secrets")
    );

    site.controller().delete(ROLE_BINDING, &binding).await;
    site.controller().delete(ROLE, &binding).await;
    site.edit("app", json!({"approvePlan": "auto", "destroy": true})).await;
    let status = site.ready("app").await;
    assert!(
        condition(&status, "RunnerOverprivileged").is_null() && status["plan"]["isDestroyPlan"] == true,
        "{status}"
    );
    assert_eq!(plain.run(&["state", "list"]).await, "");
}

#[tokio::test]
async fn an_object_whose_state_is_not_found_creates_nothing_and_one_with_its_own_backend_asks_before_it_destroys()
 {
    let site = Site::new().await;
    site.api.create(api::SERVICE_ACCOUNT, "tf-runner", json!({})).await;
    bind(&site, &site.namespace).await;
    let plain = Plain::new(&site, Engine::Tofu, "own", PET);
    plain.run(&["init"]).await;
    plain.run(&["apply", "-auto-approve"]).await;
    let backend = format!(
        "terraform {{\n  backend \"kubernetes\" {{\n    secret_suffix = \"own\"\n    namespace = \"{}\"\n    in_cluster_config = true\n  }}\n}}\n",
        site.namespace
    );
    let more = json!({"backendConfig": {"disable": true}, "destroyResourcesOnDeletion": true});
    left_behind(&site, "own", merged(site.spec(Engine::Tofu, &(backend + PET)), more)).await;
    left_behind(&site, "lost", site.spec(Engine::Tofu, PET)).await;
    for name in ["own", "lost"] {
        site.edit(name, json!({"suspend": null})).await;
    }
    site.trouble("lost", "StateMismatch", "belay.dev/accept-state=none").await;
    assert!(site.runs("lost").await.is_empty());

    site.reason("own", "TerraformPlannedNoChanges").await;
    site.api.delete(api::TERRAFORM, "own").await;
    site.trouble("own", "DestroyNotConfirmed", "belay.dev/confirm-destroy=true").await;
    assert_eq!(site.runs("own").await.len(), 1);
    site.annotate("own", "belay.dev/confirm-destroy", "true").await;
    site.api.gone(api::TERRAFORM, "own").await;
    assert_eq!(site.state("own").await.unwrap()["resources"], json!([]));

    // From here on the engine itself keeps the state, with a kubeconfig of the user's.
    let service = site.cluster.within("default").get(Kind("", "v1", "Service"), "kubernetes").await.unwrap();
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let kubeconfig = json!({
        "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": format!("https://{}", text(&service["spec"]["clusterIP"])), "certificate-authority": format!("{account}/ca.crt")}}],
        "users": [{"name": "it", "user": {"tokenFile": format!("{account}/token")}}],
    });
    site.api.create(api::SECRET, "kubeconfig", json!({"stringData": {"it": kubeconfig.to_string()}})).await;
    let file =
        json!({"secretRef": {"name": "kubeconfig", "key": "it"}, "location": "home", "path": "kubeconfig"});
    let backend =
        json!({"configPath": "/home/runner/kubeconfig", "secretSuffix": "far", "labels": {"team": "blue"}});
    site.edit("lost", json!({"backendConfig": backend, "fileMappings": [file]})).await;
    site.trouble("lost", "StateMismatch", "The backend has no state").await;
    site.annotate("lost", "belay.dev/accept-state", "none").await;
    site.reason("lost", "TerraformAppliedSucceed").await;
    let secret = until("the state", async || site.api.get(api::SECRET, "tfstate-default-far").await).await;
    assert_eq!(secret["metadata"]["labels"]["team"], "blue");
}
