//! What is applied is the plan that was approved, once.

use std::io::Read;

use belay_tests::api::{self, merged, text};
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::moto::{Locking, Moto};
use belay_tests::world::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::{Engine, Site, condition, faults, on_both_engines};
use serde_json::{Value, json};

on_both_engines!(an_approval_applies_that_saved_plan_and_no_later_one);

fn manual(more: Value) -> Value {
    merged(more, json!({"retryInterval": "1h", "approvePlan": ""}))
}

fn saying(text: &str) -> Value {
    json!({"vars": [{"name": "text", "value": text}]})
}

/// Waits for a pending plan other than `earlier`, and returns its id.
async fn pending(site: &Site, earlier: &str) -> String {
    let is_new = |status: &Value| {
        let id = text(&status["plan"]["pending"]);
        let prompt = format!("Plan generated: set approvePlan: \"{id}\" to approve this plan.");
        id != earlier && text(&condition(status, "Ready")["message"]).starts_with(&prompt)
    };
    text(&site.status_when("app", "a new plan", is_new).await["plan"]["pending"])
}

async fn approve(site: &Site, id: &str) -> Value {
    site.edit("app", json!({ "approvePlan": id })).await;
    site.ready("app").await
}

async fn an_approval_applies_that_saved_plan_and_no_later_one(engine: Engine) {
    let (site, server) = (Site::new().await, ArtifactServer::start().await);
    let module = server.publish("", flux::archive(&[("main.tf", ONE_FILE.as_bytes())]));
    let code = format!(
        "variable \"text\" {{ default = \"\" }}\ndata \"local_file\" \"input\" {{ filename = \"/world/a-input\" }}\n\
         module \"it\" {{\n  source = {}\n  text = \"${{data.local_file.input.content}}${{var.text}}\"\n}}",
        module["artifact"]["url"]
    );
    let input = site.world.path().join("a-input");
    std::fs::write(&input, "planned").unwrap();
    site.create("app", engine, &code, manual(json!({"alwaysCleanupRunnerPod": false}))).await;
    let first = pending(&site, "").await;
    assert_eq!((site.world.files().len(), site.lock_holder("app").await), (1, None));

    // So the first plan is applied in another pod than the one that made it, and the second in the same.
    let planner = api::name_of(&site.pod("app").await);
    site.api.delete(api::POD, &planner).await;
    site.api.gone(api::POD, &planner).await;
    std::fs::write(&input, "since").unwrap();
    assert_eq!(approve(&site, &first).await["plan"], json!({ "lastApplied": first }));
    assert_eq!(site.world.texts(), ["since", "planned"]);
    let log = site.log_with(&site.pod("app").await, "Finished: applied").await;
    assert!(log.contains("Taking up the approved plan") && !log.contains("Downloading"), "{log}");

    site.edit("app", saying("!")).await;
    let second = pending(&site, &first).await;
    assert_eq!(site.world.texts(), ["since", "planned"]);
    approve(&site, &second[..12]).await;
    assert_eq!(site.world.texts(), ["since", "since!"]);
}

#[tokio::test]
async fn a_commit_supersedes_a_plan_only_if_it_touches_the_module() {
    let (site, server, kind) =
        (Site::new().await, ArtifactServer::start().await, flux::source("GitRepository"));
    flux::install_crd(&site, kind).await;
    site.api.create(kind, "repo", json!({})).await;
    let commit = async |digit: &str, text: &str, approval: &str| {
        let manifest =
            format!("apiVersion: infra.contrib.fluxcd.io/v1alpha2\nspec: {{approvePlan: {approval}}}");
        let (root, module) = ("module \"it\" { source = \"../shared\" }", ONE_FILE.replace("first", text));
        let files = [
            ("root/main.tf", root),
            ("root/tf.yaml", &manifest),
            ("shared/main.tf", &module),
            ("other/main.tf", digit),
        ];
        let archive = flux::archive(&files.map(|(name, text)| (name, text.as_bytes())));
        site.api
            .patch_status(kind, "repo", server.publish(&format!("main@sha1:{}", digit.repeat(40)), archive))
            .await;
    };
    commit("1", "one", "").await;
    let source =
        json!({"module": null, "sourceRef": {"kind": "GitRepository", "name": "repo"}, "path": "./root"});
    site.create("app", Engine::Tofu, "", manual(source)).await;
    let first = pending(&site, "").await;
    commit("2", "two", "").await;
    let second = pending(&site, &first).await;

    site.edit("app", json!({ "approvePlan": first })).await;
    site.trouble("app", "TerraformPlannedWithChanges", "superseded").await;
    assert!(text(&site.event("ApprovalRefused").await["note"]).contains(&first));
    assert!(site.world.files().is_empty());

    commit("3", "two", &second).await;
    assert_eq!(approve(&site, &second).await["plan"]["lastApplied"], second);
    assert_eq!(site.world.texts(), ["two"]);

    commit("4", "four", "").await;
    pending(&site, &second).await;
    assert_eq!(approve(&site, "plan-main-44444444").await["plan"]["lastApplied"], "plan-main-4444444444");
    std::fs::remove_file(site.world.files().remove(0)).unwrap();
    assert!(site.request_run("app").await["plan"]["pending"].is_string());
    site.edit("app", json!({"approvePlan": "plan-main-4444444444"})).await;
    site.trouble("app", "TerraformPlannedWithChanges", "has been used").await;
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn only_a_plan_that_destroys_waits_under_non_destructive_and_what_is_shown_of_it_has_no_secret() {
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
    let site = Site::new().await;
    site.api.create(api::SECRET, "input", json!({"stringData": {"secret": CANARY}})).await;
    let more = json!({
        "approvePlan": "non-destructive", "storeReadablePlan": "json", "alwaysCleanupRunnerPod": false,
        "varsFrom": [{"kind": "Secret", "name": "input"}],
    });
    site.create("app", Engine::Terraform, CODE, more).await;
    site.ready("app").await;
    let (packed, mut plan) = (site.api.secret("tfplan-default-app.json").await.unwrap(), String::new());
    flate2::read::GzDecoder::new(packed["tfplan"].as_slice()).read_to_string(&mut plan).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&plan).unwrap()["resource_changes"][0]["change"]["actions"],
        json!(["create"])
    );

    site.edit("app", merged(saying("second"), json!({"storeReadablePlan": "human"}))).await;
    let id = pending(&site, "").await;
    let shown = site.api.get(api::CONFIG_MAP, "tfplan-default-app").await.unwrap();
    assert!(text(&shown["data"]["tfplan"]).contains("terraform_data.it must be replaced"), "{shown}");
    assert_eq!((&shown["metadata"]["annotations"]["savedPlan"], site.applies("app").await), (&json!(id), 1));

    let mut public = site.log_with(&site.pod("app").await, "Finished: planned").await;
    for kind in [api::TERRAFORM, api::RUN, api::EVENT, api::POD, api::CONFIG_MAP] {
        public += &json!(site.api.list(kind, "").await).to_string();
    }
    assert!(public.contains("(redacted)") && !public.to_lowercase().contains(CANARY));
}

#[tokio::test]
async fn an_encrypted_plan_on_an_own_backend_is_applied_unless_the_state_has_moved() {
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
    let (site, moto) = (Site::new().await, Moto::start().await);
    let backend = moto.backend_for(&site, "app", Locking::LockFile).await;
    site.create("app", Engine::Tofu, &format!("{ENCRYPTION}\n{ONE_FILE}"), manual(backend)).await;
    let first = pending(&site, "").await;
    moto.put_object("app.tflock", Some(&json!({"ID": "theirs", "Who": "someone@laptop"}))).await;
    site.edit("app", json!({ "approvePlan": first })).await;
    assert_eq!(site.trouble("app", "LockHeld", "someone@laptop").await["plan"]["pending"], first);
    moto.put_object("app.tflock", None).await;
    site.edit("app", json!({"retryInterval": "2h"})).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["first"]);

    site.edit("app", saying("second")).await;
    let second = pending(&site, &first).await;
    let mut state = moto.object("app").await.unwrap();
    state["serial"] = (state["serial"].as_u64().unwrap() + 1).into();
    moto.put_object("app", Some(&state)).await;
    site.edit("app", json!({ "approvePlan": second })).await;
    pending(&site, &second).await;
    site.trouble("app", "TerraformPlannedWithChanges", "superseded").await;
    assert_eq!((site.world.texts(), site.applies("app").await), (vec!["first".to_owned()], 1));
}

#[tokio::test]
async fn an_approved_apply_that_is_killed_is_recovered_and_the_rest_needs_a_new_approval() {
    let site = Site::new().await;
    let mut gate = site.world.gate();
    site.create("app", Engine::Tofu, GATED, manual(json!({}))).await;
    let first = pending(&site, "").await;
    site.edit("app", json!({ "approvePlan": first })).await;
    gate.reached().await;
    faults::kill_container(&site.pod("app").await).await;
    let rest = pending(&site, &first).await;
    assert_eq!(site.world.resources(), GATED_FILES[..3]);
    approve(&site, &rest).await;
    assert_eq!(site.world.resources(), GATED_FILES);
}

#[tokio::test]
async fn with_refresh_before_apply_an_approved_plan_that_the_world_has_left_behind_is_dropped() {
    let site = Site::new().await;
    let code = "resource \"local_file\" \"it\" {\n  for_each = fileset(\"/world\", \"want-*\")\n  filename = \"/world/made-${each.key}\"\n  content = \"\"\n}";
    let want = |name: &str| site.world.path().join(format!("want-{name}"));
    std::fs::write(want("a"), "").unwrap();
    site.create("app", Engine::Tofu, code, manual(json!({"refreshBeforeApply": true}))).await;
    let first = pending(&site, "").await;
    std::fs::rename(want("a"), want("b")).unwrap();
    site.edit("app", json!({ "approvePlan": first })).await;
    let second = pending(&site, &first).await;
    assert_eq!(site.world.resources(), ["want"]);
    approve(&site, &second).await;
    assert!(site.world.path().join("made-want-b").exists());
}
