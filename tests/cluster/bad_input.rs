use belay_tests::api::{self, merged};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::{Engine, TestNamespace};
use serde_json::json;

#[tokio::test]
async fn the_api_server_rejects_an_invalid_spec_and_names_the_cause() {
    let ns = TestNamespace::new().await;
    let duration = "must be a duration above zero";
    for (change, cause) in [
        (json!({"interval": "1d"}), duration),
        (json!({"interval": "0s"}), duration),
        (json!({"interval": "-5m"}), duration),
        (json!({"retryInterval": ""}), duration),
        (json!({"module": null}), "exactly one of sourceRef and module"),
        (json!({"module": {"configMapRef": {"name": "code"}}}), "exactly one of files and configMapRef"),
        (json!({"engine": "pulumi"}), "supported values"),
    ] {
        let spec = merged(ns.spec(Engine::Tofu, ONE_FILE), change);
        let error = ns.api.try_create(api::TERRAFORM, "app", json!({ "spec": spec })).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn each_bad_object_names_its_cause_and_does_not_block_other_objects() {
    let ns = TestNamespace::new().await;
    ns.api.create(api::SECRET, "theirs", json!({"stringData": {"key": "value"}})).await;
    let pod = |spec| json!({"runnerPodTemplate": {"spec": spec}});
    let cases = [
        (json!({"path": "nowhere"}), "ArtifactFailed", "no folder \"nowhere\""),
        (json!({"module": {"files": {"../main.tf": ""}}}), "InvalidSpec", "\"../main.tf\""),
        (json!({"interval": "999999999999999999999h"}), "InvalidSpec", "spec.interval"),
        (json!({"workspace": "Not Legal"}), "InvalidSpec", "spec.workspace"),
        (json!({"varsFrom": [{"kind": "Secret", "name": "../x"}]}), "InvalidSpec", "not a legal name"),
        (
            json!({"backendConfigsFrom": [{"kind": "Secret", "name": "absent"}]}),
            "BackendConfigFailed",
            "\"absent\"",
        ),
        (json!({"backendConfig": {"disable": true}}), "InvalidSpec", "lost with the pod"),
        (json!({"engine": "terraform"}), "TFExecNewFailed", "no `terraform`"),
        (json!({"serviceAccountName": "absent"}), "RunnerNotStarted", "\"absent\" not found"),
        (
            pod(json!({"envFrom": [{"secretRef": {"name": "absent"}}]})),
            "RunnerNotStarted",
            "\"absent\" not found",
        ),
        (pod(json!({"nodeSelector": {"disk": "none"}})), "RunnerStarting", "cannot be scheduled"),
        (
            pod(json!({"resources": {"limits": {"memory": "1Mi"}, "requests": {"memory": "1Gi"}}})),
            "RunnerNotStarted",
            "refused",
        ),
    ];
    for (index, (change, _, _)) in cases.iter().enumerate() {
        ns.create(
            &format!("bad-{index}"),
            Engine::Tofu,
            ONE_FILE,
            merged(change.clone(), json!({"retryInterval": "1h"})),
        )
        .await;
    }
    let outputs = json!({"retryInterval": "1h", "writeOutputsToSecret": {"name": "theirs"}});
    ns.create("taker", Engine::Tofu, "output \"key\" { value = \"ours\" }", outputs).await;
    ns.create("good", Engine::Tofu, ONE_FILE, json!({})).await;

    for (index, (change, reason, cause)) in cases.iter().enumerate() {
        let message = ns.reason(&format!("bad-{index}"), reason).await;
        assert!(message.contains(cause), "{change}: {message}");
    }
    assert!(ns.reason("taker", "OutputsWritingFailed").await.contains("is not this object's"));
    assert_eq!(ns.api.secret_text("theirs", "key").await, "value");
    ns.ready("good").await;
    assert_eq!(ns.fake_cloud.texts(), ["first"]);
}

#[tokio::test]
async fn invalid_code_leaves_the_state_as_it_was_and_a_revert_plans_nothing() {
    let ns = TestNamespace::new().await;
    ns.create("app", Engine::Tofu, ONE_FILE, json!({"retryInterval": "1h"})).await;
    ns.ready("app").await;
    let state = ns.state("app").await;
    let code = |files| json!({"module": {"files": files}});

    ns.edit("app", code(json!({"main.tf": format!("{ONE_FILE}\nresource \"oops\" {{")}))).await;
    let message = ns.reason("app", "TFExecInitFailed").await;
    assert!(
        message.contains("Unclosed configuration block") && message.contains("main.tf line 10"),
        "{message}"
    );
    ns.edit("app", code(json!({"main.tf": "output \"x\" { value = var.undeclared }"}))).await;
    assert!(ns.reason("app", "TFExecPlanFailed").await.contains("\"undeclared\" has not been declared"));
    // With only Belay's generated files, this would be a valid module whose plan destroys everything.
    ns.edit("app", code(json!({"main.tf": null, "README.md": "moved"}))).await;
    assert!(ns.reason("app", "ArtifactFailed").await.contains("no .tf or .tofu files"));
    assert_eq!(ns.state("app").await, state.clone());
    assert_eq!(ns.lock_holder("app").await, None);

    ns.edit("app", code(json!({"main.tf": ONE_FILE}))).await;
    ns.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(ns.state("app").await, state);
    assert_eq!(ns.fake_cloud.texts(), vec!["first".to_owned()]);
}
