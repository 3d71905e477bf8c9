//! State and locks, through the built `belay`, as a user with rights in one namespace.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{Method, StatusCode};
use belay_tests::api::{self, text};
use belay_tests::cli::{Belay, has};
use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, until};
use serde_json::{Value, json};

const SECRET: &str = "tfstate-default-app";
const LEASE: &str = "lock-tfstate-default-app";

async fn push(belay: &Belay, code: i32, state: &Value, flags: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, state.to_string()).unwrap();
    belay.exits(code, &format!("state push app {} {flags}", file.path().display())).await
}

async fn all_is_tidy(site: &Site) {
    until("every request to be cleared away", async || {
        let object = site.api.get(api::TERRAFORM, "app").await.unwrap();
        let mut parcels = site.api.list_names(api::SECRET, "belay.dev/request").await;
        parcels.extend(site.api.list_names(api::CONFIG_MAP, "belay.dev/request").await);
        let is_asked = object["metadata"]["annotations"].to_string().contains("request.belay.dev");
        (parcels.is_empty() && !is_asked && object["status"]["answers"].is_null()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn managed_state_is_pulled_pushed_and_restored_under_its_lock() {
    let site = Site::new().await;
    let belay = Belay::as_tenant(&site).await;
    site.create("app", Engine::Terraform, ONE_FILE, json!({})).await;
    site.ready("app").await;
    assert_eq!(belay.ok("state list app").await, "local_file.it\nrandom_id.name\n");
    let original = belay.json("state pull app").await;
    assert_eq!(Some(&original), site.state("app").await.as_ref());
    let history = belay.json("state history app -o json").await;
    let first = text(&history["versions"][0]["id"]);

    // Too large for one Secret, on the way in and where it is kept.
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
    site.api.create(api::POD, "job", json!({ "spec": pod })).await;
    site.api.patch(api::LEASE, LEASE, lock("ci@job")).await;
    has(&push(&belay, 1, &foreign, "--yes --force").await, &["Nothing was written", "held by ci@job"]);
    has(&belay.exits(1, "force-unlock app --yes").await, &["ci@job", "Alive", "--force"]);
    site.api.patch(api::LEASE, LEASE, lock("someone@laptop")).await;
    has(&belay.exits(1, "force-unlock app --lock-id another").await, &["Not known", "Nothing was freed"]);
    assert!(site.lock_holder("app").await.is_some() && site.state("app").await == Some(original.clone()));
    has(
        &belay.ok("force-unlock app --lock-id theirs").await,
        &["Freed the state lock held by someone@laptop"],
    );

    has(&push(&belay, 0, &edited, "--yes").await, &["What it replaced is version", &first]);
    assert!(belay.json("state pull app").await == edited);
    has(&belay.ok("state history app").await, &["command", "yes", &first, "run"]);
    assert_eq!(belay.json(&format!("state pull app --version {first}")).await, original);

    site.create(
        "copy",
        Engine::Tofu,
        ONE_FILE,
        json!({"suspend": true, "backendConfig": {"secretSuffix": "app"}}),
    )
    .await;
    has(&belay.exits(1, "state pull copy").await, &["belongs to", "/app"]);

    site.api.patch(api::SECRET, SECRET, json!({"stringData": {"tfstate": "ruined"}})).await;
    has(&belay.exits(1, "reconcile app --wait").await, &["StateUnreadable", "belay state history app"]);
    let restored = belay.ok(&format!("state restore app {first} --yes")).await;
    let aside = restored.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap();
    assert_eq!(site.api.secret_text(aside, "tfstate").await, "ruined");
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!((site.world.texts(), site.lock_holder("app").await), (vec!["first".to_owned()], None));
    all_is_tidy(&site).await;
    a_write_that_was_cut_short_is_settled_and_not_repeated(&site, &belay).await;
}

/// Puts the Lease and the record as a controller leaves them that dies with the lock in hand.
async fn a_write_that_was_cut_short_is_settled_and_not_repeated(site: &Site, belay: &Belay) {
    const ID: &str = "cutshort";
    let (before, history) = (site.state("app").await, belay.json("state history app -o json").await);
    all_is_tidy(site).await;
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    site.api
        .patch(api::LEASE, LEASE, json!({"spec": {"holderIdentity": format!("belay-request-{ID}")}}))
        .await;
    let (controller, name) = (site.controller(), format!("belay-record-{uid}"));
    let mut record: Value = serde_json::from_str(&controller.secret_text(&name, "document").await).unwrap();
    let location = &record["last"]["inputs"]["location"];
    let writing = json!({"id": ID, "location": location, "sha256": "unwritten", "version": {"lineage": "l", "serial": 9}});
    record["desk"]["writing"] = writing;
    controller.patch(api::SECRET, &name, json!({"stringData": {"document": record.to_string()}})).await;

    let source = json!({"version": history["versions"][1]["id"]});
    let again = json!({"format": 1, "uid": uid, "ask": "write", "source": source, "basis": history["basis"], "force": true});
    site.annotate("app", &format!("request.belay.dev/{ID}"), &again.to_string()).await;
    until("the lock to be freed", async || site.lock_holder("app").await.is_none().then_some(())).await;
    assert_eq!(belay.json("state history app -o json").await, history);
    assert_eq!(site.state("app").await, before);
}

#[derive(Default)]
struct Backend {
    state: Vec<u8>,
    lock: Option<Vec<u8>>,
    ignores_unlocks: bool,
}

#[tokio::test]
async fn an_own_backend_is_read_and_unlocked_through_a_runner_and_never_written() {
    let site = Site::new().await;
    let belay = Belay::as_tenant(&site).await;
    let backend = Arc::new(Mutex::new(Backend::default()));
    let shared = Arc::clone(&backend);
    let serve = async move |method: Method, body: Bytes| {
        let mut backend = shared.lock().unwrap();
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
    *backend.lock().unwrap() =
        Backend { lock: Some(theirs.to_string().into()), ignores_unlocks: true, state: Vec::new() };
    let block =
        format!("backend \"http\" {{\naddress = {url}\nlock_address = {url}\nunlock_address = {url}\n}}");
    site.create(
        "app",
        Engine::Tofu,
        ONE_FILE,
        json!({"backendConfig": {"customConfiguration": block}, "retryInterval": "1h"}),
    )
    .await;
    site.reason("app", "LockHeld").await;
    has(&belay.exits(1, "status app").await, &["Locked", "someone@laptop", "belay force-unlock app"]);
    has(
        &belay.exits(1, "force-unlock app --yes").await,
        &["someone@laptop", "reported success, but the lock is held"],
    );
    backend.lock().unwrap().ignores_unlocks = false;
    has(&belay.ok("force-unlock app --yes").await, &["Freed the state lock"]);
    let before = site.ready("app").await;

    let stored: Value = serde_json::from_slice(&backend.lock().unwrap().state).unwrap();
    assert_eq!(belay.json("state pull app").await["resources"], stored["resources"]);
    assert_eq!(site.ready("app").await["lastRun"], before["lastRun"]);
    has(&belay.exits(1, "state history app").await, &["backend of your own"]);
    has(&push(&belay, 1, &stored, "--yes --force").await, &["break-glass"]);
    all_is_tidy(&site).await;
}
