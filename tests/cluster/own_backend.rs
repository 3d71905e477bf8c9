use belay_tests::api::{self, merged, text};
use belay_tests::moto::{Locking, Moto, SECRET_KEY};
use belay_tests::world::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::{Engine, Site, faults, on_both_engines};
use serde_json::json;

on_both_engines!(
    a_modules_s3_backend_holds_its_state_from_creation_to_destroy,
    a_killed_runs_s3_lock_is_freed_and_nothing_is_forgotten
);

async fn a_modules_s3_backend_holds_its_state_from_creation_to_destroy(engine: Engine) {
    const KEY: &str = "env:/staging/app";
    let site = Site::new().await;
    let moto = Moto::start().await;
    let code = format!("terraform {{\n  backend \"s3\" {{}}\n}}\n{ONE_FILE}");
    site.create(
        "app",
        engine,
        &code,
        json!({"workspace": "staging", "destroyResourcesOnDeletion": true, "retryInterval": "1h"}),
    )
    .await;
    assert!(site.reason("app", "InvalidSpec").await.contains("declares a backend in main.tf"));
    assert!(site.world.files().is_empty());

    let backend = moto.backend_for(&site, "app", Locking::LockFile).await;
    site.edit(
        "app",
        merged(backend, json!({"backendConfig": {"customConfiguration": null, "disable": true}})),
    )
    .await;
    site.ready("app").await;
    assert_eq!(moto.object(KEY).await.unwrap()["outputs"]["text"]["value"], "first");
    assert!(site.api.list(api::SECRET, "tfstate=true").await.is_empty());

    let theirs = json!({"ID": "theirs", "Who": "someone@laptop", "Operation": "OperationTypeApply", "Created": "2026-01-02T03:04:05Z"});
    moto.put_object(&format!("{KEY}.tflock"), Some(&theirs)).await;
    site.edit("app", json!({"vars": [{"name": "text", "value": "second"}]})).await;
    let message = site.reason("app", "LockHeld").await;
    assert!(
        message.contains("someone@laptop")
            && message.contains("2026-01-02")
            && message.contains("lock id theirs"),
        "{message}"
    );
    assert!(moto.is_locked(KEY).await);
    site.edit("app", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": "theirs"}})).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["second"]);

    site.delete("app").await;
    assert!(site.world.files().is_empty() && !moto.is_locked(KEY).await);
    assert_eq!(moto.object(KEY).await.unwrap()["resources"], json!([]));
}

async fn a_killed_runs_s3_lock_is_freed_and_nothing_is_forgotten(engine: Engine) {
    let site = Site::new().await;
    let moto = Moto::start().await;
    let locking = if engine == Engine::Tofu { Locking::DynamoDb } else { Locking::LockFile };
    let mut gate = site.world.gate();
    site.create("app", engine, GATED, moto.backend_for(&site, "app", locking).await).await;
    gate.reached().await;
    let pod = site.pod("app").await;
    let arguments = faults::exec(&site, &pod, "cat /proc/[0-9]*/cmdline").await;
    assert!(arguments.contains("apply") && !arguments.contains(SECRET_KEY));
    assert!(moto.is_locked("app").await);

    faults::kill_container(&pod).await;
    let status = site.ready("app").await;
    assert_eq!(site.world.resources(), GATED_FILES);
    assert_eq!(status["uncertain"][0]["address"], "local_file.gated");
    assert!(!moto.is_locked("app").await);
    assert!(text(&site.event("ForceUnlock").await["note"]).contains(&api::name_of(&pod)));
}
