use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{Method, StatusCode};
use belay_tests::api::{self, merged, text};
use belay_tests::fake_cloud::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::moto::{Locking, Moto, SECRET_KEY};
use belay_tests::{Engine, TestNamespace, faults, on_both_engines, until};
use parking_lot::Mutex;
use serde_json::json;

on_both_engines!(
    a_modules_s3_backend_holds_its_state_from_creation_to_destroy,
    a_killed_runs_s3_lock_is_freed_and_no_change_is_lost
);

async fn a_modules_s3_backend_holds_its_state_from_creation_to_destroy(engine: Engine) {
    const KEY: &str = "env:/staging/app";
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let code = format!("terraform {{\n  backend \"s3\" {{}}\n}}\n{ONE_FILE}");
    ns.create(
        "app",
        engine,
        &code,
        json!({"workspace": "staging", "destroyResourcesOnDeletion": true, "retryInterval": "1h"}),
    )
    .await;
    assert!(ns.reason("app", "InvalidSpec").await.contains("declares a backend in main.tf"));
    assert!(ns.fake_cloud.files().is_empty());

    let backend = moto.backend_for(&ns, "app", Locking::LockFile).await;
    ns.edit("app", merged(backend, json!({"backendConfig": {"customConfiguration": null, "disable": true}})))
        .await;
    ns.ready("app").await;
    assert_eq!(moto.object(KEY).await.unwrap()["outputs"]["text"]["value"], "first");
    assert!(ns.api.list(api::SECRET, "tfstate=true").await.is_empty());

    let theirs = json!({"ID": "theirs", "Who": "someone@laptop", "Operation": "OperationTypeApply", "Created": "2026-01-02T03:04:05Z"});
    moto.put_object(&format!("{KEY}.tflock"), Some(&theirs)).await;
    ns.edit("app", json!({"vars": [{"name": "text", "value": "second"}]})).await;
    let message = ns.reason("app", "LockHeld").await;
    assert!(
        message.contains("someone@laptop")
            && message.contains("2026-01-02")
            && message.contains("lock id theirs"),
        "{message}"
    );
    assert!(moto.lock(KEY).await.is_some());
    ns.edit("app", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": "theirs"}})).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);

    let state = moto.object(KEY).await;
    moto.put_object(KEY, None).await;
    ns.request_run("app").await;
    assert!(ns.reason("app", "StateMismatch").await.contains("but this object last saw"));
    assert_eq!(ns.fake_cloud.texts(), ["second"]);
    moto.put_object(KEY, state.as_ref()).await;

    ns.delete("app").await;
    assert!(ns.fake_cloud.files().is_empty() && moto.lock(KEY).await.is_none());
    assert_eq!(moto.object(KEY).await.unwrap()["resources"], json!([]));
}

async fn a_killed_runs_s3_lock_is_freed_and_no_change_is_lost(engine: Engine) {
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let locking = if engine == Engine::Tofu { Locking::DynamoDb } else { Locking::LockFile };
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", engine, GATED, moto.backend_for(&ns, "app", locking).await).await;
    gate.reached().await;
    let pod = ns.pod("app").await;
    let arguments = faults::exec(&ns, &pod, "cat /proc/[0-9]*/cmdline").await;
    assert!(arguments.contains("apply") && !arguments.contains(SECRET_KEY));
    assert!(moto.lock("app").await.is_some());

    faults::kill_container(&pod).await;
    let status = ns.ready("app").await;
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
    assert_eq!(status["uncertain"][0]["address"], "local_file.gated");
    assert!(moto.lock("app").await.is_none());
    assert!(text(&ns.event("ForceUnlock").await["note"]).contains(&api::name_of(&pod)));
}

#[tokio::test]
async fn a_state_that_the_backend_refused_is_saved_from_the_pod_and_pushed_before_the_next_run() {
    let ns = TestNamespace::new().await;
    let backend = Arc::new(Mutex::new((Vec::new(), StatusCode::FORBIDDEN)));
    let shared = Arc::clone(&backend);
    let serve = async move |method: Method, body: Bytes| {
        let (state, answer_to_writes) = &mut *shared.lock();
        if method == Method::POST && answer_to_writes.is_success() {
            *state = body.into();
        }
        if method == Method::POST { (*answer_to_writes, Vec::new()) } else { (StatusCode::OK, state.clone()) }
    };
    let listener = tokio::net::TcpListener::bind((belay_tests::host(), 0)).await.unwrap();
    let configuration =
        format!("backend \"http\" {{ address = \"http://{}\" }}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

    let more = json!({"backendConfig": {"customConfiguration": configuration}, "retryInterval": "1h"});
    ns.create("app", Engine::Tofu, ONE_FILE, more).await;
    assert!(ns.reason("app", "RecoveryFailed").await.contains("Nothing else runs"));
    until("every pod to be deleted", async || ns.api.list(api::POD, "").await.is_empty().then_some(())).await;
    backend.lock().1 = StatusCode::OK;
    ns.request_run("app").await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["first"]);
    assert!(String::from_utf8_lossy(&backend.lock().0).contains("local_file"));
}
