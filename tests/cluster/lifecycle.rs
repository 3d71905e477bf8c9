use belay_tests::api::{self, name_of, text};
use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, condition, on_both_engines, until};
use serde_json::json;

on_both_engines!(an_object_is_created_changed_corrected_and_destroyed);

async fn an_object_is_created_changed_corrected_and_destroyed(engine: Engine) {
    let site = Site::new().await;
    let more = json!({"destroyResourcesOnDeletion": true, "writeOutputsToSecret": {"name": "out"}, "alwaysCleanupRunnerPod": false});
    site.create("app", engine, ONE_FILE, more).await;
    let status = site.ready("app").await;
    assert_eq!(
        condition(&status, "Ready")["message"],
        format!("Outputs written: {}", text(&status["lastAppliedRevision"]))
    );
    assert_eq!(condition(&status, "Apply")["reason"], "TerraformAppliedSucceed");
    assert_eq!((&status["availableOutputs"], &status["observedGeneration"]), (&json!(["text"]), &json!(1)));
    assert!(condition(&status, "Reconciling").is_null() && condition(&status, "Unprotected").is_null());
    assert_eq!(site.world.texts(), ["first"]);
    assert_eq!(site.api.secret_text("out", "text").await, "first");
    let log = site.log_with(&site.pod("app").await, "==> Finished: applied").await;
    let banner = if engine == Engine::Tofu { "OpenTofu 1." } else { "Terraform 1." };
    for words in [banner, "==> Planning", "==> Applying", "local_file.it: Creation complete"] {
        assert!(log.contains(words), "{words:?} is not in:\n{log}");
    }

    site.edit("app", json!({"vars": [{"name": "text", "value": "second"}], "interval": "1s", "alwaysCleanupRunnerPod": true})).await;
    site.reason("app", "NoDrift").await;
    assert_eq!(site.world.texts(), ["second"]);
    assert_eq!(site.api.secret_text("out", "text").await, "second");

    let file = site.world.files().remove(0);
    std::fs::remove_file(&file).unwrap();
    site.status_when("app", "the drift's correction", |status| {
        status["lastAppliedByDriftDetectionAt"].is_string()
    })
    .await;
    assert_eq!((site.world.files(), site.world.texts()), (vec![file], vec!["second".to_owned()]));
    assert_eq!(site.event("DriftDetected").await["type"], "Warning");
    assert_eq!(site.applies("app").await, 3);

    site.delete("app").await;
    assert!(site.world.files().is_empty());
    assert_eq!(site.state("app").await.unwrap()["resources"], json!([]));
    assert_eq!(site.lock_holder("app").await, None);
    until("all but the state to go", async || {
        let secrets: Vec<_> = site.api.list(api::SECRET, "").await.iter().map(name_of).collect();
        let others = site.api.list(api::POD, "").await.len() + site.runs("app").await.len();
        (secrets == ["tfstate-default-app"] && others == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn every_legal_name_works() {
    let site = Site::new().await;
    let long = |end: char| format!("{}{end}", "a23456789.".repeat(26).split_at(252).0);
    let names = [long('x'), long('y'), "zone.example".to_owned(), "env-390".to_owned()];
    for name in &names {
        site.create(name, Engine::Tofu, ONE_FILE, json!({"destroyResourcesOnDeletion": true})).await;
    }
    for name in &names {
        site.ready(name).await;
    }
    assert_eq!((site.world.files().len(), site.api.list(api::SECRET, "tfstate=true").await.len()), (4, 4));
    assert!(site.state("zone.example").await.is_some() && site.state("env-390").await.is_some());
    futures::future::join_all(names.iter().map(|name| site.delete(name))).await;
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn a_suspended_object_runs_nothing_until_it_is_resumed() {
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({"suspend": true, "destroyResourcesOnDeletion": true}))
        .await;
    site.reason("app", "Suspended").await;
    assert!(site.runs("app").await.is_empty());
    site.edit("app", json!({"suspend": false})).await;
    site.ready("app").await;

    site.edit("app", json!({"suspend": true})).await;
    site.api.delete(api::TERRAFORM, "app").await;
    assert!(site.reason("app", "Suspended").await.contains("destroy waits"));
    assert_eq!(site.world.texts(), ["first"]);
    site.edit("app", json!({"suspend": false})).await;
    site.api.gone(api::TERRAFORM, "app").await;
    assert!(site.world.files().is_empty());
}
