use belay_tests::api::{self, name_of, text};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::{Engine, TestNamespace, condition, on_both_engines, until};
use serde_json::json;

on_both_engines!(an_object_is_created_changed_corrected_and_destroyed);

async fn an_object_is_created_changed_corrected_and_destroyed(engine: Engine) {
    let ns = TestNamespace::new().await;
    let more = json!({"destroyResourcesOnDeletion": true, "writeOutputsToSecret": {"name": "out"}, "alwaysCleanupRunnerPod": false});
    ns.create("app", engine, ONE_FILE, more).await;
    let status = ns.ready("app").await;
    assert_eq!(
        condition(&status, "Ready")["message"],
        format!("Outputs written: {}", text(&status["lastAppliedRevision"]))
    );
    assert_eq!(condition(&status, "Apply")["reason"], "TerraformAppliedSucceed");
    assert_eq!(&status["availableOutputs"], &json!(["text"]));
    assert_eq!(&status["observedGeneration"], &json!(1));
    assert!(condition(&status, "Reconciling").is_null() && condition(&status, "Unprotected").is_null());
    assert_eq!(ns.fake_cloud.texts(), ["first"]);
    assert_eq!(ns.api.secret_text("out", "text").await, "first");
    let log = ns.log_with(&ns.pod("app").await, "==> Finished: applied").await;
    let banner = if engine == Engine::Tofu { "OpenTofu 1." } else { "Terraform 1." };
    for words in [banner, "==> Planning", "==> Applying", "local_file.it: Creation complete"] {
        assert!(log.contains(words), "{words:?} is not in:\n{log}");
    }

    ns.edit("app", json!({"vars": [{"name": "text", "value": "second"}], "interval": "1s", "alwaysCleanupRunnerPod": true})).await;
    ns.reason("app", "NoDrift").await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);
    assert_eq!(ns.api.secret_text("out", "text").await, "second");

    let file = ns.fake_cloud.files().remove(0);
    std::fs::remove_file(&file).unwrap();
    ns.status_when("app", "the drift's correction", |status| {
        status["lastAppliedByDriftDetectionAt"].is_string()
    })
    .await;
    assert_eq!(ns.fake_cloud.files(), vec![file]);
    assert_eq!(ns.fake_cloud.texts(), vec!["second".to_owned()]);
    assert_eq!(ns.event("DriftDetected").await["type"], "Warning");
    assert_eq!(ns.applies("app").await, 3);

    ns.delete("app").await;
    assert!(ns.fake_cloud.files().is_empty());
    assert_eq!(ns.state("app").await.unwrap()["resources"], json!([]));
    assert_eq!(ns.lock_holder("app").await, None);
    until("all but the state to be deleted", async || {
        let secrets: Vec<_> = ns.api.list(api::SECRET, "").await.iter().map(name_of).collect();
        let others = ns.api.list(api::POD, "").await.len() + ns.runs("app").await.len();
        (secrets == ["tfstate-default-app"] && others == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn every_legal_name_works() {
    let ns = TestNamespace::new().await;
    let long = |end: char| format!("{}{end}", "a23456789.".repeat(26).split_at(252).0);
    let names = [long('x'), long('y'), "zone.example".to_owned(), "env-390".to_owned()];
    for name in &names {
        ns.create(name, Engine::Tofu, ONE_FILE, json!({"destroyResourcesOnDeletion": true})).await;
    }
    for name in &names {
        ns.ready(name).await;
    }
    assert_eq!(ns.fake_cloud.files().len(), 4);
    assert_eq!(ns.api.list(api::SECRET, "tfstate=true").await.len(), 4);
    assert!(ns.state("zone.example").await.is_some() && ns.state("env-390").await.is_some());
    futures::future::join_all(names.iter().map(|name| ns.delete(name))).await;
    assert!(ns.fake_cloud.files().is_empty());
}
