//! An approval applies exactly the plan that was approved, and applies it once.

use std::io::Read;

use belay_tests::api::{self, merged, text};
use belay_tests::fake_cloud::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, condition, faults, on_both_engines};
use serde_json::{Value, json};

on_both_engines!(an_approval_applies_that_saved_plan_and_no_later_one);

fn manual(more: Value) -> Value {
    merged(more, json!({"retryInterval": "1h", "approvePlan": ""}))
}

fn with_text(text: &str) -> Value {
    json!({"vars": [{"name": "text", "value": text}]})
}

/// Waits for a pending plan other than `earlier`, and returns its id.
async fn pending(ns: &TestNamespace, earlier: &str) -> String {
    let is_new = |status: &Value| {
        let id = text(&status["plan"]["pending"]);
        let prompt = format!("Plan generated: set approvePlan: \"{id}\" to approve this plan.");
        id != earlier && text(&condition(status, "Ready")["message"]).starts_with(&prompt)
    };
    text(&ns.status_when("app", "a new plan", is_new).await["plan"]["pending"])
}

async fn approve(ns: &TestNamespace, id: &str) -> Value {
    ns.edit("app", json!({ "approvePlan": id })).await;
    ns.ready("app").await
}

async fn an_approval_applies_that_saved_plan_and_no_later_one(engine: Engine) {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    let module = server.publish("", flux::archive(&[("main.tf", ONE_FILE.as_bytes())]));
    let code = format!(
        "variable \"text\" {{ default = \"\" }}\ndata \"local_file\" \"input\" {{ filename = \"/fake-cloud/a-input\" }}\n\
         module \"it\" {{\n  source = {}\n  text = \"${{data.local_file.input.content}}${{var.text}}\"\n}}",
        module["artifact"]["url"]
    );
    let input = ns.fake_cloud.path().join("a-input");
    std::fs::write(&input, "planned").unwrap();
    ns.create("app", engine, &code, manual(json!({"alwaysCleanupRunnerPod": false}))).await;
    let first = pending(&ns, "").await;
    assert_eq!(ns.fake_cloud.files().len(), 1);
    assert_eq!(ns.lock_holder("app").await, None);

    // The first plan is therefore applied in a new pod. The second is applied in the pod that made it.
    let planner = api::name_of(&ns.pod("app").await);
    ns.api.delete(api::POD, &planner).await;
    ns.api.gone(api::POD, &planner).await;
    std::fs::write(&input, "since").unwrap();
    assert_eq!(approve(&ns, &first).await["plan"], json!({ "lastApplied": first }));
    assert_eq!(ns.fake_cloud.texts(), ["since", "planned"]);
    let log = ns.log_with(&ns.pod("app").await, "Finished: applied").await;
    assert!(log.contains("Taking up the approved plan") && !log.contains("Downloading"), "{log}");

    ns.edit("app", with_text("!")).await;
    let second = pending(&ns, &first).await;
    assert_eq!(ns.fake_cloud.texts(), ["since", "planned"]);
    approve(&ns, &second[..12]).await;
    assert_eq!(ns.fake_cloud.texts(), ["since", "since!"]);
}

#[tokio::test]
async fn a_commit_supersedes_a_plan_only_if_it_touches_the_module() {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    let kind = flux::source("GitRepository");
    flux::install_crd(&ns, kind).await;
    ns.api.create(kind, "repo", json!({})).await;
    let commit = async |digit: &str, text: &str, approval: &str| {
        let manifest =
            format!("apiVersion: infra.contrib.fluxcd.io/v1alpha2\nspec: {{approvePlan: {approval}}}");
        let root = "module \"it\" { source = \"../shared\" }";
        let module = ONE_FILE.replace("first", text);
        let files = [
            ("root/main.tf", root),
            ("root/tf.yaml", &manifest),
            ("shared/main.tf", &module),
            ("other/main.tf", digit),
        ];
        let archive = flux::archive(&files.map(|(name, text)| (name, text.as_bytes())));
        ns.api
            .patch_status(kind, "repo", server.publish(&format!("main@sha1:{}", digit.repeat(40)), archive))
            .await;
    };
    commit("1", "one", "").await;
    let source =
        json!({"module": null, "sourceRef": {"kind": "GitRepository", "name": "repo"}, "path": "./root"});
    ns.create("app", Engine::Tofu, "", manual(source)).await;
    let first = pending(&ns, "").await;
    commit("2", "two", "").await;
    let second = pending(&ns, &first).await;

    ns.edit("app", json!({ "approvePlan": first })).await;
    ns.reason_with("app", "TerraformPlannedWithChanges", "superseded").await;
    assert!(text(&ns.event("ApprovalRefused").await["note"]).contains(&first));
    assert!(ns.fake_cloud.files().is_empty());

    commit("3", "two", &second).await;
    assert_eq!(approve(&ns, &second).await["plan"]["lastApplied"], second);
    assert_eq!(ns.fake_cloud.texts(), ["two"]);

    commit("4", "four", "").await;
    pending(&ns, &second).await;
    assert_eq!(approve(&ns, "plan-main-44444444").await["plan"]["lastApplied"], "plan-main-4444444444");
    std::fs::remove_file(ns.fake_cloud.files().remove(0)).unwrap();
    assert!(ns.request_run("app").await["plan"]["pending"].is_string());
    ns.edit("app", json!({"approvePlan": "plan-main-4444444444"})).await;
    ns.reason_with("app", "TerraformPlannedWithChanges", "has been used").await;
    assert!(ns.fake_cloud.files().is_empty());
}

#[tokio::test]
async fn non_destructive_holds_only_a_plan_that_destroys_and_the_readable_plan_has_no_secret() {
    const CANARY: &str = "canary-3f9a1c";
    const CODE: &str = r#"
variable "secret" {}
variable "text" { default = "first" }
resource "terraform_data" "it" {
  triggers_replace = var.text
  input            = var.secret
}
output "derived" {
  value     = upper(var.secret)
  sensitive = true
}"#;
    let ns = TestNamespace::new().await;
    ns.api.create(api::SECRET, "input", json!({"stringData": {"secret": CANARY}})).await;
    let more = json!({
        "approvePlan": "non-destructive", "storeReadablePlan": "json", "alwaysCleanupRunnerPod": false,
        "varsFrom": [{"kind": "Secret", "name": "input"}],
    });
    ns.create("app", Engine::Terraform, CODE, more).await;
    ns.ready("app").await;
    let packed = ns.api.secret("tfplan-default-app.json").await.unwrap();
    let mut plan = String::new();
    flate2::read::GzDecoder::new(packed["tfplan"].as_slice()).read_to_string(&mut plan).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&plan).unwrap()["resource_changes"][0]["change"]["actions"],
        json!(["create"])
    );

    ns.edit("app", merged(with_text("second"), json!({"storeReadablePlan": "human"}))).await;
    let id = pending(&ns, "").await;
    let shown = ns.api.get(api::CONFIG_MAP, "tfplan-default-app").await.unwrap();
    assert!(text(&shown["data"]["tfplan"]).contains("terraform_data.it must be replaced"), "{shown}");
    assert_eq!(&shown["metadata"]["annotations"]["savedPlan"], &json!(id));
    assert_eq!(ns.applies("app").await, 1);

    let mut public = ns.log_with(&ns.pod("app").await, "Finished: planned").await;
    for kind in [api::TERRAFORM, api::RUN, api::EVENT, api::POD, api::CONFIG_MAP] {
        public += &json!(ns.api.list(kind, "").await).to_string();
    }
    assert!(public.contains("(redacted)") && !public.to_lowercase().contains(CANARY));
}

#[tokio::test]
async fn an_encrypted_plan_on_a_user_backend_is_applied_unless_the_state_has_changed() {
    const ENCRYPTION: &str = r#"
terraform {
  encryption {
    key_provider "pbkdf2" "it" {
      passphrase = "long enough to be a passphrase"
      iterations = 200000
    }
    method "aes_gcm" "it" { keys = key_provider.pbkdf2.it }
    plan { method = method.aes_gcm.it }
  }
}"#;
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let backend = moto.backend_for(&ns, "app", Locking::LockFile).await;
    ns.create("app", Engine::Tofu, &format!("{ENCRYPTION}\n{ONE_FILE}"), manual(backend)).await;
    let first = pending(&ns, "").await;
    moto.put_object("app.tflock", Some(&json!({"ID": "theirs", "Who": "someone@laptop"}))).await;
    ns.edit("app", json!({ "approvePlan": first })).await;
    assert_eq!(ns.reason_with("app", "LockHeld", "someone@laptop").await["plan"]["pending"], first);
    moto.put_object("app.tflock", None).await;
    ns.edit("app", json!({"retryInterval": "2h"})).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["first"]);

    ns.edit("app", with_text("second")).await;
    let second = pending(&ns, &first).await;
    let mut state = moto.object("app").await.unwrap();
    state["serial"] = (state["serial"].as_u64().unwrap() + 1).into();
    moto.put_object("app", Some(&state)).await;
    ns.edit("app", json!({ "approvePlan": second })).await;
    pending(&ns, &second).await;
    ns.reason_with("app", "TerraformPlannedWithChanges", "superseded").await;
    assert_eq!(ns.fake_cloud.texts(), vec!["first".to_owned()]);
    assert_eq!(ns.applies("app").await, 1);
}

#[tokio::test]
async fn an_approved_apply_that_is_killed_is_recovered_and_the_rest_needs_a_new_approval() {
    let ns = TestNamespace::new().await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", Engine::Tofu, GATED, manual(json!({}))).await;
    let first = pending(&ns, "").await;
    ns.edit("app", json!({ "approvePlan": first })).await;
    gate.reached().await;
    faults::kill_container(&ns.pod("app").await).await;
    let rest = pending(&ns, &first).await;
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES[..3]);
    approve(&ns, &rest).await;
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
}

#[tokio::test]
async fn with_refresh_before_apply_an_approved_plan_is_dropped_if_the_infrastructure_has_changed() {
    let ns = TestNamespace::new().await;
    let code = "resource \"local_file\" \"it\" {\n  for_each = fileset(\"/fake-cloud\", \"want-*\")\n  filename = \"/fake-cloud/made-${each.key}\"\n  content = \"\"\n}";
    let want = |name: &str| ns.fake_cloud.path().join(format!("want-{name}"));
    std::fs::write(want("a"), "").unwrap();
    ns.create("app", Engine::Tofu, code, manual(json!({"refreshBeforeApply": true}))).await;
    let first = pending(&ns, "").await;
    std::fs::rename(want("a"), want("b")).unwrap();
    ns.edit("app", json!({ "approvePlan": first })).await;
    let second = pending(&ns, &first).await;
    assert_eq!(ns.fake_cloud.resources(), ["want"]);
    approve(&ns, &second).await;
    assert!(ns.fake_cloud.path().join("made-want-b").exists());
}
