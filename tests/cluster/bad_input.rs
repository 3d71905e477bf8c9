use belay_tests::api::{self, merged};
use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, condition};
use serde_json::json;

#[tokio::test]
async fn admission_names_what_is_wrong() {
    let site = Site::new().await;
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
        let spec = merged(site.spec(Engine::Tofu, ONE_FILE), change);
        let error = site.api.try_create(api::TERRAFORM, "app", json!({ "spec": spec })).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn each_bad_object_names_its_cause_and_the_others_go_on() {
    let site = Site::new().await;
    site.api.create(api::SECRET, "theirs", json!({"stringData": {"key": "value"}})).await;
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
        (pod(json!({"nodeSelector": {"disk": "none"}})), "RunnerNotStarted", "cannot be scheduled"),
        (
            pod(json!({"resources": {"limits": {"memory": "1Mi"}, "requests": {"memory": "1Gi"}}})),
            "RunnerNotStarted",
            "refused",
        ),
    ];
    for (index, (change, _, _)) in cases.iter().enumerate() {
        site.create(
            &format!("bad-{index}"),
            Engine::Tofu,
            ONE_FILE,
            merged(change.clone(), json!({"retryInterval": "1h"})),
        )
        .await;
    }
    let outputs = json!({"retryInterval": "1h", "writeOutputsToSecret": {"name": "theirs"}});
    site.create("taker", Engine::Tofu, "output \"key\" { value = \"ours\" }", outputs).await;
    site.create("good", Engine::Tofu, ONE_FILE, json!({})).await;

    for (index, (change, reason, cause)) in cases.iter().enumerate() {
        let message = site.reason(&format!("bad-{index}"), reason).await;
        assert!(message.contains(cause), "{change}: {message}");
    }
    assert!(site.reason("taker", "OutputsWritingFailed").await.contains("is not this object's"));
    assert_eq!(site.api.secret_text("theirs", "key").await, "value");
    site.ready("good").await;
    assert_eq!(site.world.texts(), ["first"]);
}

#[tokio::test]
async fn invalid_code_leaves_the_state_as_it_was_and_a_revert_plans_nothing() {
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({"retryInterval": "1h"})).await;
    site.ready("app").await;
    let state = site.state("app").await;
    let code = |files| json!({"module": {"files": files}});

    site.edit("app", code(json!({"main.tf": format!("{ONE_FILE}\nresource \"oops\" {{")}))).await;
    let message = site.reason("app", "TFExecInitFailed").await;
    assert!(
        message.contains("Unclosed configuration block") && message.contains("main.tf line 10"),
        "{message}"
    );
    site.edit("app", code(json!({"main.tf": "output \"x\" { value = var.undeclared }"}))).await;
    assert!(site.reason("app", "TFExecPlanFailed").await.contains("\"undeclared\" has not been declared"));
    // With only Belay's generated files, this would be a valid module whose plan destroys everything.
    site.edit("app", code(json!({"main.tf": null, "README.md": "moved"}))).await;
    assert!(site.reason("app", "ArtifactFailed").await.contains("no .tf or .tofu files"));
    assert_eq!((site.state("app").await, site.lock_holder("app").await), (state.clone(), None));

    site.edit("app", code(json!({"main.tf": ONE_FILE}))).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!((site.state("app").await, site.world.texts()), (state, vec!["first".to_owned()]));
}

#[tokio::test]
async fn an_object_in_the_controllers_namespace_is_refused() {
    let site = Site::new().await;
    let (controller, name) = (site.controller(), &site.namespace);
    controller.create(api::TERRAFORM, name, json!({"spec": site.spec(Engine::Tofu, ONE_FILE)})).await;
    let stalled = belay_tests::until("the refusal", async || {
        Some(condition(&controller.get(api::TERRAFORM, name).await?["status"], "Stalled").clone())
            .filter(|it| it.is_object())
    });
    assert_eq!(stalled.await["reason"], "AccessDenied");
    assert!(controller.list(api::POD, "belay.dev/terraform").await.is_empty());
    controller.delete(api::TERRAFORM, name).await;
    controller.gone(api::TERRAFORM, name).await;
}
