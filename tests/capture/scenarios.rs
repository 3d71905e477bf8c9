//! Objects in which nothing goes wrong.

use belay_tests::api::{self, Kind, merged, text};
use belay_tests::cli::Belay;
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, stored, until};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

pub type Scenario<'a> = LocalBoxFuture<'a, TestNamespace>;

const ROLE: Kind = Kind("rbac.authorization.k8s.io", "v1", "Role");
const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding");

pub const ONE_RESOURCE: &str = r#"
variable "text" { default = "first" }
resource "terraform_data" "it" { input = var.text }
output "text" { value = var.text }
"#;

/// A module with a variable, a local module, a provider, and a value that only the saved plan has.
const WAITING: &str = r#"
variable "text" {}
module "inner" { source = "./inner" }
resource "terraform_data" "planned_at" { input = plantimestamp() }
resource "random_pet" "it" { prefix = var.text }
"#;

pub fn all(moto: &Moto) -> Vec<Scenario<'_>> {
    vec![
        settled().boxed_local(),
        waiting().boxed_local(),
        requests().boxed_local(),
        moving(moto).boxed_local(),
        compared().boxed_local(),
        other_run_kinds().boxed_local(),
        deleted().boxed_local(),
    ]
}

pub async fn create(ns: &TestNamespace, name: &str, engine: Engine, code: &str, more: Value) {
    let no_volumes = json!({"retryInterval": "1h", "runnerPodTemplate": {"spec": {"volumes": null, "volumeMounts": null}}});
    let spec = merged(merged(ns.spec(engine, code), no_volumes), more);
    ns.api.create(api::TERRAFORM, name, json!({ "spec": spec })).await;
}

pub async fn record_when(ns: &TestNamespace, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let uid = text(&ns.api.get(api::TERRAFORM, name).await.unwrap()["metadata"]["uid"]);
    let record = async || stored::document(ns, &format!("belay-record-{uid}")).await.filter(&holds);
    until(&format!("the record of {name}"), record).await
}

/// Leaves an object as tofu-controller would. No controller may be running, or it would write the status first.
pub async fn inherited(ns: &TestNamespace) {
    create(ns, "inherited", Engine::Tofu, ONE_RESOURCE, json!({})).await;
    ns.api.patch_status(api::TERRAFORM, "inherited", json!({"lastAppliedRevision": "main@sha1:1"})).await;
}

/// A Ready object that uses every kind of input, and everything that a pod snapshot can hold.
async fn settled() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let identity = json!({"iam.gke.io/gcp-service-account": "runner@example.test"});
    let account = json!({"metadata": {"annotations": identity}, "imagePullSecrets": [{"name": "pull"}]});
    let pull = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{\"auths\": {}}"}});
    let policy =
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 443}]}]});
    ns.api.create(api::SERVICE_ACCOUNT, "runner", account).await;
    ns.api.create(api::SECRET, "pull", pull).await;
    ns.api.create(api::SECRET, "values", json!({"stringData": {"text": "throwaway-value"}})).await;
    ns.api.create(api::CONFIG_MAP, "env", json!({"data": {"REGION": "north"}})).await;
    ns.api.create(api::NETWORK_POLICY, "egress", json!({ "spec": policy })).await;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
    let subject = json!({"kind": "ServiceAccount", "name": "runner", "namespace": ns.name});
    let binding = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [subject]});
    ns.controller().create(ROLE, "reader", rules).await;
    ns.controller().create(ROLE_BINDING, "reader", binding).await;

    let spec = json!({
        "serviceAccountName": "runner", "alwaysCleanupRunnerPod": false, "destroyResourcesOnDeletion": true,
        "workspace": "blue", "parallelism": 3, "targets": ["terraform_data.it"], "tfstate": {"lockTimeout": "5s"},
        "varsFrom": [{"kind": "Secret", "name": "values"}], "writeOutputsToSecret": {"name": "outputs"},
        "fileMappings": [{"secretRef": {"name": "values", "key": "text"}, "location": "home", "path": "token"}],
        "healthChecks": [{"name": "closed", "type": "tcp", "address": format!("{}:1", belay_tests::host())}],
        "runnerPodTemplate": {
            "metadata": {"labels": {"team": "network"}},
            "spec": {"envFrom": [{"configMapRef": {"name": "env"}}, {"secretRef": {"name": "values"}}]},
        },
    });
    create(&ns, "settled", Engine::Tofu, ONE_RESOURCE, spec).await;
    record_when(&ns, "settled", |it| it["health"]["failure"].is_string() && it["warm"].is_object()).await;
    ns.request_run("settled").await;
    ns
}

async fn waiting() -> TestNamespace {
    let ns = TestNamespace::new().await;
    for engine in Engine::BOTH {
        let name = format!("waiting-{}", engine.name());
        let spec = json!({
            "approvePlan": "", "storeReadablePlan": "human", "vars": [{"name": "text", "value": "approved"}],
            "module": {"files": {"inner/main.tf": "resource \"terraform_data\" \"inner\" {}"}},
        });
        create(&ns, &name, engine, WAITING, spec).await;
        record_when(&ns, &name, |record| record["pending"].is_object()).await;
    }
    ns
}

/// An object that serves CLI requests, and a second object on the same state.
async fn requests() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let belay = Belay::as_admin(&ns);
    create(&ns, "app", Engine::Tofu, ONE_RESOURCE, json!({})).await;
    ns.ready("app").await;
    create(&ns, "copy", Engine::Tofu, ONE_RESOURCE, json!({"backendConfig": {"secretSuffix": "app"}})).await;
    ns.ready("copy").await;
    let plan = belay.ok("show plan app").await;
    assert!(plan.contains("terraform_data.it"));
    let first = text(&belay.json("state history app -o json").await["versions"][0]["id"]);
    ns.edit("app", json!({"vars": [{"name": "text", "value": "second"}]})).await;
    ns.ready("app").await;
    belay.ok(&format!("state restore app {first} --yes")).await;
    ns
}

/// An object that moves from managed state to an S3 backend, where its plan waits for approval.
async fn moving(moto: &Moto) -> TestNamespace {
    let ns = TestNamespace::new().await;
    let backend = moto.backend_for(&ns, "moving", Locking::LockFile).await;
    create(&ns, "moving", Engine::Tofu, ONE_RESOURCE, json!({})).await;
    ns.ready("moving").await;
    let mut state = ns.state("moving").await.unwrap();
    state["resources"] = json!([]);
    moto.put_object("moving", Some(&state)).await;
    ns.edit("moving", merged(backend, json!({"approvePlan": "plan-000000000000"}))).await;
    record_when(&ns, "moving", |record| record["pending"].is_object()).await;
    ns
}

/// An object whose source gets a commit that does not touch its module.
async fn compared() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    let kind = flux::source("GitRepository");
    flux::install_crd(&ns, kind).await;
    ns.api.create(kind, "repo", json!({})).await;
    let commit = async |digit: &str| {
        let archive =
            flux::archive(&[("root/main.tf", ONE_RESOURCE.as_bytes()), ("other/main.tf", digit.as_bytes())]);
        ns.api
            .patch_status(kind, "repo", server.publish(&format!("main@sha1:{}", digit.repeat(40)), archive))
            .await;
    };
    commit("1").await;
    let source =
        json!({"module": null, "sourceRef": {"kind": "GitRepository", "name": "repo"}, "path": "./root"});
    create(&ns, "compared", Engine::Tofu, "", source).await;
    ns.ready("compared").await;
    commit("2").await;
    record_when(&ns, "compared", |record| record["comparison"].is_object()).await;
    ns
}

async fn other_run_kinds() -> TestNamespace {
    let ns = TestNamespace::new().await;
    let plan_only = json!({"planOnly": true, "approvePlan": null, "destroy": true});
    create(&ns, "plan-only", Engine::Tofu, ONE_RESOURCE, plan_only).await;
    create(&ns, "drift-only", Engine::Tofu, ONE_RESOURCE, json!({"approvePlan": "disable"})).await;
    create(&ns, "held", Engine::Tofu, ONE_RESOURCE, json!({"breakTheGlass": true})).await;

    let never_settles = "resource \"terraform_data\" \"it\" { input = timestamp() }";
    create(&ns, "restless", Engine::Tofu, never_settles, json!({"interval": "5s"})).await;
    record_when(&ns, "restless", |record| record["restlessRuns"].as_u64() >= Some(2)).await;
    ns.edit("restless", json!({"suspend": true})).await;
    ns
}

/// One object is deleted after its Secret, and the other is deleted with its namespace.
async fn deleted() -> TestNamespace {
    let ns = TestNamespace::new().await;
    ns.api.create(api::SECRET, "env", json!({"stringData": {"TOKEN": "throwaway-token"}})).await;
    let destroying =
        json!({"destroyResourcesOnDeletion": true, "backendConfig": {"labels": {"team": "network"}}});
    let with_secret = json!({"runnerPodTemplate": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}]}}});
    create(&ns, "copied", Engine::Tofu, ONE_RESOURCE, merged(destroying.clone(), with_secret)).await;
    create(&ns, "rescued", Engine::Tofu, ONE_RESOURCE, destroying).await;
    ns.ready("copied").await;
    ns.ready("rescued").await;
    ns.api.delete(api::SECRET, "env").await;
    ns.delete("copied").await;
    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    ns
}
