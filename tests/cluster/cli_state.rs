//! State and locks, through the built `belay`, as a user with rights in one namespace.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{Method, StatusCode};
use belay_tests::api::{self, text};
use belay_tests::cli::{Belay, has};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::{Engine, TestNamespace, until};
use parking_lot::Mutex;
use serde_json::{Value, json};

const SECRET: &str = "tfstate-default-app";
const LEASE: &str = "lock-tfstate-default-app";

async fn push(belay: &Belay, code: i32, state: &Value, flags: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, state.to_string()).unwrap();
    belay.exits(code, &format!("state push app {} {flags}", file.path().display())).await
}

async fn wait_for_request_cleanup(ns: &TestNamespace) {
    until("every request to be cleared away", async || {
        let object = ns.api.get(api::TERRAFORM, "app").await.unwrap();
        let mut payloads = ns.api.list_names(api::SECRET, "belay.dev/request").await;
        payloads.extend(ns.api.list_names(api::CONFIG_MAP, "belay.dev/request").await);
        let has_request = object["metadata"]["annotations"].to_string().contains("request.belay.dev");
        (payloads.is_empty() && !has_request && object["status"]["answers"].is_null()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn managed_state_is_pulled_pushed_and_restored_under_its_lock() {
    let ns = TestNamespace::new().await;
    let belay = Belay::as_tenant(&ns).await;
    ns.create("app", Engine::Terraform, ONE_FILE, json!({})).await;
    ns.ready("app").await;
    assert_eq!(belay.ok("state list app").await, "local_file.it\nrandom_id.name\n");
    let original = belay.json("state pull app").await;
    assert_eq!(Some(&original), ns.state("app").await.as_ref());
    let history = belay.json("state history app -o json").await;
    let first = text(&history["versions"][0]["id"]);

    // Too large for one Secret, both in the upload and in storage.
    let mut edited = original.clone();
    let noise: String = (0..70_000).map(|_| uuid::Uuid::new_v4().simple().to_string()).collect();
    edited["outputs"]["noise"] = json!({"type": "string", "value": noise});
    has(&push(&belay, 1, &edited, "--yes").await, &["Nothing was written", "serial"]);
    edited["serial"] = json!(original["serial"].as_u64().unwrap() + 1);
    let foreign = api::merged(original.clone(), json!({"lineage": "another", "serial": 99}));
    has(&push(&belay, 1, &foreign, "--yes").await, &["Nothing was written", "lineage"]);
    push(&belay, 2, &foreign, "--force").await;

    let lock = |who: &str| {
        let info = json!({"ID": "theirs", "Who": who}).to_string();
        json!({"metadata": {"annotations": {"app.terraform.io/lock-info": info}}, "spec": {"holderIdentity": "theirs"}})
    };
    has(&belay.exits(1, "force-unlock app --yes").await, &["not locked"]);
    let pod =
        json!({"nodeSelector": {"belay.test/no": "node"}, "containers": [{"name": "job", "image": "none"}]});
    ns.api.create(api::POD, "job", json!({ "spec": pod })).await;
    ns.api.patch(api::LEASE, LEASE, lock("ci@job")).await;
    has(&push(&belay, 1, &foreign, "--yes --force").await, &["Nothing was written", "held by ci@job"]);
    has(&belay.exits(1, "force-unlock app --yes").await, &["ci@job", "Alive", "--force"]);
    ns.api.patch(api::LEASE, LEASE, lock("someone@laptop")).await;
    has(&belay.exits(1, "force-unlock app --lock-id another").await, &["Not known", "Nothing was freed"]);
    assert!(ns.lock_holder("app").await.is_some() && ns.state("app").await == Some(original.clone()));
    has(
        &belay.ok("force-unlock app --lock-id theirs").await,
        &["Freed the state lock held by someone@laptop"],
    );

    has(&push(&belay, 0, &edited, "--yes").await, &["What it replaced is version", &first]);
    assert!(belay.json("state pull app").await == edited);
    has(&belay.ok("state history app").await, &["command", "yes", &first, "run"]);
    assert_eq!(belay.json(&format!("state pull app --version {first}")).await, original);

    ns.create(
        "copy",
        Engine::Tofu,
        ONE_FILE,
        json!({"suspend": true, "backendConfig": {"secretSuffix": "app"}}),
    )
    .await;
    has(&belay.exits(1, "state pull copy").await, &["belongs to", "/app"]);

    ns.api.patch(api::SECRET, SECRET, json!({"stringData": {"tfstate": "ruined"}})).await;
    has(&belay.exits(1, "reconcile app --wait").await, &["StateUnreadable", "belay state history app"]);
    let restored = belay.ok(&format!("state restore app {first} --yes")).await;
    let aside = restored.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap();
    assert_eq!(ns.api.secret_text(aside, "tfstate").await, "ruined");
    ns.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(ns.fake_cloud.texts(), vec!["first".to_owned()]);
    assert_eq!(ns.lock_holder("app").await, None);
    wait_for_request_cleanup(&ns).await;
    an_interrupted_write_releases_its_lock_and_is_not_repeated(&ns, &belay).await;
}

/// Sets the Lease and the record to what a controller leaves if it crashes while it holds the lock.
async fn an_interrupted_write_releases_its_lock_and_is_not_repeated(ns: &TestNamespace, belay: &Belay) {
    const ID: &str = "cutshort";
    let before = ns.state("app").await;
    let history = belay.json("state history app -o json").await;
    wait_for_request_cleanup(ns).await;
    let uid = text(&ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    ns.api.patch(api::LEASE, LEASE, json!({"spec": {"holderIdentity": format!("belay-request-{ID}")}})).await;
    let controller = ns.controller();
    let name = format!("belay-record-{uid}");
    let mut record: Value = serde_json::from_str(&controller.secret_text(&name, "document").await).unwrap();
    let location = &record["last"]["inputs"]["location"];
    let writing = json!({"id": ID, "location": location, "sha256": "unwritten", "version": {"lineage": "l", "serial": 9}});
    record["desk"]["writing"] = writing;
    controller.patch(api::SECRET, &name, json!({"stringData": {"document": record.to_string()}})).await;

    let source = json!({"version": history["versions"][1]["id"]});
    let again = json!({"format": 1, "uid": uid, "ask": "write", "source": source, "basis": history["basis"], "force": true});
    ns.annotate("app", &format!("request.belay.dev/{ID}"), &again.to_string()).await;
    until("the lock to be freed", async || ns.lock_holder("app").await.is_none().then_some(())).await;
    assert_eq!(belay.json("state history app -o json").await, history);
    assert_eq!(ns.state("app").await, before);
}

#[derive(Default)]
struct Backend {
    state: Vec<u8>,
    lock: Option<Vec<u8>>,
    ignores_unlocks: bool,
}

#[tokio::test]
async fn a_user_backend_is_read_and_unlocked_through_a_runner_and_never_written() {
    let ns = TestNamespace::new().await;
    let belay = Belay::as_tenant(&ns).await;
    let backend = Arc::new(Mutex::new(Backend::default()));
    let shared = Arc::clone(&backend);
    let serve = async move |method: Method, body: Bytes| {
        let mut backend = shared.lock();
        match (method.as_str(), backend.lock.clone()) {
            ("GET", _) => return (StatusCode::OK, backend.state.clone()),
            ("LOCK", Some(holder)) => return (StatusCode::LOCKED, holder),
            ("LOCK", None) => backend.lock = Some(body.into()),
            ("POST", _) => backend.state = body.into(),
            _ if backend.ignores_unlocks => {}
            _ => backend.lock = None,
        }
        (StatusCode::OK, Vec::new())
    };
    let listener = tokio::net::TcpListener::bind((belay_tests::host(), 0)).await.unwrap();
    let url = format!("\"http://{}\"", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

    let theirs = json!({"ID": "theirs", "Who": "someone@laptop", "Created": "2026-01-02T03:04:05Z"});
    *backend.lock() =
        Backend { lock: Some(theirs.to_string().into()), ignores_unlocks: true, state: Vec::new() };
    let block =
        format!("backend \"http\" {{\naddress = {url}\nlock_address = {url}\nunlock_address = {url}\n}}");
    ns.create(
        "app",
        Engine::Tofu,
        ONE_FILE,
        json!({"backendConfig": {"customConfiguration": block}, "retryInterval": "1h"}),
    )
    .await;
    ns.reason("app", "LockHeld").await;
    has(&belay.exits(1, "status app").await, &["Locked", "someone@laptop", "belay force-unlock app"]);
    has(
        &belay.exits(1, "force-unlock app --yes").await,
        &["someone@laptop", "reported success, but the lock is held"],
    );
    backend.lock().ignores_unlocks = false;
    has(&belay.ok("force-unlock app --yes").await, &["Freed the state lock"]);
    let before = ns.ready("app").await;

    let stored: Value = serde_json::from_slice(&backend.lock().state).unwrap();
    assert_eq!(belay.json("state pull app").await["resources"], stored["resources"]);
    assert_eq!(ns.ready("app").await["lastRun"], before["lastRun"]);
    has(&belay.exits(1, "state history app").await, &["backend of your own"]);
    has(&push(&belay, 1, &stored, "--yes --force").await, &["break-glass"]);
    wait_for_request_cleanup(&ns).await;
}
