//! Objects in which nothing goes wrong.

use belay_tests::api::{self, Kind, merged, text};
use belay_tests::cli::Belay;
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, Site, kept, until};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

pub type Scene<'a> = LocalBoxFuture<'a, Site>;

const ROLE: Kind = Kind("rbac.authorization.k8s.io", "v1", "Role");
const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding");

pub const ONE_RESOURCE: &str = r#"
variable "text" { default = "first" }
resource "terraform_data" "it" { input = var.text }
output "text" { value = var.text }
"#;

/// With a variable, a local module, a provider, and a value that only the saved plan has.
const WAITING: &str = r#"
variable "text" {}
module "inner" { source = "./inner" }
resource "terraform_data" "planned_at" { input = plantimestamp() }
resource "random_pet" "it" { prefix = var.text }
"#;

pub fn all(moto: &Moto) -> Vec<Scene<'_>> {
    vec![
        settled().boxed_local(),
        waiting().boxed_local(),
        requests().boxed_local(),
        moving(moto).boxed_local(),
        compared().boxed_local(),
        other_purposes().boxed_local(),
        deleted().boxed_local(),
    ]
}

pub async fn create(site: &Site, name: &str, engine: Engine, code: &str, more: Value) {
    let no_world = json!({"retryInterval": "1h", "runnerPodTemplate": {"spec": {"volumes": null, "volumeMounts": null}}});
    let spec = merged(merged(site.spec(engine, code), no_world), more);
    site.api.create(api::TERRAFORM, name, json!({ "spec": spec })).await;
}

pub async fn record_when(site: &Site, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let uid = text(&site.api.get(api::TERRAFORM, name).await.unwrap()["metadata"]["uid"]);
    let record = async || kept::document(site, &format!("belay-record-{uid}")).await.filter(&holds);
    until(&format!("the record of {name}"), record).await
}

/// Leaves an object as tofu-controller would. No controller may be running, or it would write the status first.
pub async fn inherited(site: &Site) {
    create(site, "inherited", Engine::Tofu, ONE_RESOURCE, json!({})).await;
    site.api.patch_status(api::TERRAFORM, "inherited", json!({"lastAppliedRevision": "main@sha1:1"})).await;
}

/// With all that a run can be given, and that a copy of its pod can hold.
async fn settled() -> Site {
    let site = Site::new().await;
    let identity = json!({"iam.gke.io/gcp-service-account": "runner@example.test"});
    let account = json!({"metadata": {"annotations": identity}, "imagePullSecrets": [{"name": "pull"}]});
    let pull = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{\"auths\": {}}"}});
    let policy =
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 443}]}]});
    site.api.create(api::SERVICE_ACCOUNT, "runner", account).await;
    site.api.create(api::SECRET, "pull", pull).await;
    site.api.create(api::SECRET, "values", json!({"stringData": {"text": "throwaway-value"}})).await;
    site.api.create(api::CONFIG_MAP, "env", json!({"data": {"REGION": "north"}})).await;
    site.api.create(api::NETWORK_POLICY, "egress", json!({ "spec": policy })).await;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
    let subject = json!({"kind": "ServiceAccount", "name": "runner", "namespace": site.namespace});
    let binding = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [subject]});
    site.controller().create(ROLE, "reader", rules).await;
    site.controller().create(ROLE_BINDING, "reader", binding).await;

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
    create(&site, "settled", Engine::Tofu, ONE_RESOURCE, spec).await;
    record_when(&site, "settled", |it| it["health"]["failure"].is_string() && it["warm"].is_object()).await;
    site.request_run("settled").await;
    site
}

async fn waiting() -> Site {
    let site = Site::new().await;
    for engine in Engine::BOTH {
        let name = format!("waiting-{}", engine.name());
        let spec = json!({
            "approvePlan": "", "storeReadablePlan": "human", "vars": [{"name": "text", "value": "approved"}],
            "module": {"files": {"inner/main.tf": "resource \"terraform_data\" \"inner\" {}"}},
        });
        create(&site, &name, engine, WAITING, spec).await;
        record_when(&site, &name, |record| record["pending"].is_object()).await;
    }
    site
}

/// Also a second object on the same state.
async fn requests() -> Site {
    let site = Site::new().await;
    let belay = Belay::as_admin(&site);
    create(&site, "app", Engine::Tofu, ONE_RESOURCE, json!({})).await;
    site.ready("app").await;
    create(&site, "copy", Engine::Tofu, ONE_RESOURCE, json!({"backendConfig": {"secretSuffix": "app"}}))
        .await;
    site.ready("copy").await;
    let plan = belay.ok("show plan app").await;
    assert!(plan.contains("terraform_data.it"));
    let first = text(&belay.json("state history app -o json").await["versions"][0]["id"]);
    site.edit("app", json!({"vars": [{"name": "text", "value": "second"}]})).await;
    site.ready("app").await;
    belay.ok(&format!("state restore app {first} --yes")).await;
    site
}

/// From managed state to a backend of its own, where the plan waits.
async fn moving(moto: &Moto) -> Site {
    let site = Site::new().await;
    let backend = moto.backend_for(&site, "moving", Locking::LockFile).await;
    create(&site, "moving", Engine::Tofu, ONE_RESOURCE, json!({})).await;
    site.ready("moving").await;
    let mut state = site.state("moving").await.unwrap();
    state["resources"] = json!([]);
    moto.put_object("moving", Some(&state)).await;
    site.edit("moving", merged(backend, json!({"approvePlan": "plan-000000000000"}))).await;
    record_when(&site, "moving", |record| record["pending"].is_object()).await;
    site
}

/// A commit that leaves the module's folder alone.
async fn compared() -> Site {
    let site = Site::new().await;
    let server = ArtifactServer::start().await;
    let kind = flux::source("GitRepository");
    flux::install_crd(&site, kind).await;
    site.api.create(kind, "repo", json!({})).await;
    let commit = async |digit: &str| {
        let archive =
            flux::archive(&[("root/main.tf", ONE_RESOURCE.as_bytes()), ("other/main.tf", digit.as_bytes())]);
        site.api
            .patch_status(kind, "repo", server.publish(&format!("main@sha1:{}", digit.repeat(40)), archive))
            .await;
    };
    commit("1").await;
    let source =
        json!({"module": null, "sourceRef": {"kind": "GitRepository", "name": "repo"}, "path": "./root"});
    create(&site, "compared", Engine::Tofu, "", source).await;
    site.ready("compared").await;
    commit("2").await;
    record_when(&site, "compared", |record| record["comparison"].is_object()).await;
    site
}

async fn other_purposes() -> Site {
    let site = Site::new().await;
    let plan_only = json!({"planOnly": true, "approvePlan": null, "destroy": true});
    create(&site, "plan-only", Engine::Tofu, ONE_RESOURCE, plan_only).await;
    create(&site, "drift-only", Engine::Tofu, ONE_RESOURCE, json!({"approvePlan": "disable"})).await;
    create(&site, "held", Engine::Tofu, ONE_RESOURCE, json!({"breakTheGlass": true})).await;

    let never_settles = "resource \"terraform_data\" \"it\" { input = timestamp() }";
    create(&site, "restless", Engine::Tofu, never_settles, json!({"interval": "5s"})).await;
    record_when(&site, "restless", |record| record["restlessRuns"].as_u64() >= Some(2)).await;
    site.edit("restless", json!({"suspend": true})).await;
    site
}

/// One object goes after its Secret, and the other with its namespace.
async fn deleted() -> Site {
    let site = Site::new().await;
    site.api.create(api::SECRET, "env", json!({"stringData": {"TOKEN": "throwaway-token"}})).await;
    let destroying =
        json!({"destroyResourcesOnDeletion": true, "backendConfig": {"labels": {"team": "network"}}});
    let with_secret = json!({"runnerPodTemplate": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}]}}});
    create(&site, "copied", Engine::Tofu, ONE_RESOURCE, merged(destroying.clone(), with_secret)).await;
    create(&site, "rescued", Engine::Tofu, ONE_RESOURCE, destroying).await;
    site.ready("copied").await;
    site.ready("rescued").await;
    site.api.delete(api::SECRET, "env").await;
    site.delete("copied").await;
    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    site
}
