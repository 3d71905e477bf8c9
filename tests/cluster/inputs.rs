use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, api, condition, on_both_engines, until};
use serde_json::{Value, json};

on_both_engines!(variables_arrive_as_given_and_outputs_keep_their_types);

async fn variables_arrive_as_given_and_outputs_keep_their_types(engine: Engine) {
    const AWKWARD: &str = "a \"quote\", ${interpolation}, %{ directive }\nand a second line";
    let site = Site::new().await;
    site.api
        .create(
            api::SECRET,
            "secret",
            json!({"stringData": {"password": AWKWARD, "replaced": "from the secret"}}),
        )
        .await;
    site.api.create(api::CONFIG_MAP, "map", json!({"data": {"number": "5", "picked": "by key"}})).await;
    let code = r#"
        variable "typed" {}
        variable "token" { sensitive = true }
        variable "replaced" {}
        variable "number" {}
        variable "one" {}
        output "typed" { value = var.typed }
        output "strings" { value = [var.replaced, var.number, var.one, terraform.workspace] }
        output "unlisted" { value = 1 }
        output "token" {
          value     = var.token
          sensitive = true
        }"#;
    let typed = json!({"count": 3, "on": true, "zones": ["a", "${b}"]});
    let more = json!({
        "workspace": "staging",
        "backendConfig": {"secretSuffix": "shared", "inClusterConfig": true, "labels": {"team": "blue"}},
        "vars": [
            {"name": "typed", "value": typed},
            {"name": "replaced", "value": "from vars"},
            {"name": "one", "valueFrom": {"configMapKeyRef": {"name": "map", "key": "picked"}}},
        ],
        "varsFrom": [
            {"kind": "Secret", "name": "secret", "varsKeys": ["password:token", "replaced"]},
            {"kind": "ConfigMap", "name": "map", "varsKeys": ["number"]},
            {"kind": "Secret", "name": "absent", "optional": true},
        ],
        "writeOutputsToSecret": {"name": "out", "outputs": ["typed", "strings:list", "token"], "labels": {"team": "blue"}},
    });
    site.create("app", engine, code, more).await;
    site.ready("app").await;

    let keys: Vec<_> = site.api.secret("out").await.unwrap().into_keys().collect();
    assert_eq!(keys, ["list", "list__type", "token", "typed", "typed__type"]);
    let parsed = async |key| serde_json::from_str::<Value>(&site.api.secret_text("out", key).await).unwrap();
    assert_eq!(parsed("typed").await, typed);
    assert_eq!(parsed("list").await, json!(["from the secret", "5", "by key", "staging"]));
    assert_eq!(parsed("list__type").await, json!(["tuple", ["string", "string", "string", "string"]]));
    assert_eq!(site.api.secret_text("out", "token").await, AWKWARD);
    let labelled: Vec<_> = site.api.list(api::SECRET, "team=blue").await.iter().map(api::name_of).collect();
    assert_eq!(labelled, ["out", "tfstate-staging-shared"]);
}

#[tokio::test]
async fn a_change_to_a_referenced_secret_or_config_map_starts_a_run() {
    let site = Site::new().await;
    let as_saved_on_windows = format!("\u{feff}{}", ONE_FILE.replace('\n', "\r\n"));
    site.api.create(api::CONFIG_MAP, "code", json!({"data": {"main.tf": as_saved_on_windows}})).await;
    let more = json!({
        "module": {"files": null, "configMapRef": {"name": "code"}},
        "varsFrom": [{"kind": "Secret", "name": "vars"}],
        "retryInterval": "1h",
    });
    site.create("app", Engine::Tofu, "", more).await;
    assert!(
        site.reason("app", "VarsGenerationFailed")
            .await
            .contains("Secret \"vars\" of spec.varsFrom does not exist")
    );
    let world_has = async |texts: &[&str]| {
        until("the change", async || (site.world.texts() == texts).then_some(())).await
    };

    site.api.create(api::SECRET, "vars", json!({"stringData": {"text": "one"}})).await;
    world_has(&["one"]).await;
    site.api.patch(api::SECRET, "vars", json!({"stringData": {"text": "two"}})).await;
    world_has(&["two"]).await;
    site.api.patch(api::CONFIG_MAP, "code", json!({"data": {"main.tf": "variable \"text\" {}"}})).await;
    world_has(&[]).await;
}

#[tokio::test]
async fn a_missing_key_changes_nothing_and_a_destroy_then_has_the_kept_value() {
    let site = Site::new().await;
    // With no default, a destroy fails unless it has the variable.
    let code = format!("{ONE_FILE}\nvariable \"needed\" {{}}");
    let set = async |data: Value| site.api.patch(api::SECRET, "vars", json!({ "stringData": data })).await;
    let remove = async || site.api.patch(api::SECRET, "vars", json!({"data": {"needed": null}})).await;
    site.api.create(api::SECRET, "vars", json!({"stringData": {"renamed": "value-1"}})).await;
    for (name, optional) in [("required", false), ("optional", true)] {
        let from = json!({"kind": "Secret", "name": "vars", "varsKeys": ["needed"], "optional": optional});
        let more = json!({"varsFrom": [from], "destroyResourcesOnDeletion": true, "retryInterval": "1h"});
        site.create(name, Engine::Tofu, &code, more).await;
    }
    assert!(site.reason("required", "VarsGenerationFailed").await.contains("has no key \"needed\""));
    set(json!({"needed": "value-1"})).await;
    until("both applies", async || (site.world.files().len() == 2).then_some(())).await;
    for name in ["required", "optional"] {
        site.reason(name, "TerraformAppliedSucceed").await;
    }

    remove().await;
    site.reason("required", "VarsGenerationFailed").await;
    assert!(site.reason("optional", "TFExecPlanFailed").await.contains("needed"));
    assert_eq!(site.world.files().len(), 2);
    tokio::join!(site.delete("required"), site.delete("optional"));
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn no_secret_reaches_a_log_status_event_config_map_or_argument_though_it_is_in_an_id_or_an_error() {
    const CODE: &str = r#"
variable "token" {}
variable "from_pod" {}
variable "fails" { default = false }
resource "random_pet" "it" { prefix = "${var.token}-${var.from_pod}" }
resource "terraform_data" "look" {
  provisioner "local-exec" { command = "cat /proc/[0-9]*/cmdline > /world/arguments || true" }
}
output "made" {
  value     = "${lower("CANARY")}-${terraform_data.look.id}"
  sensitive = true
}
output "number" { value = var.fails ? tonumber(random_pet.it.id) : 0 }"#;
    let site = Site::new().await;
    site.api.create(api::SECRET, "vars", json!({"stringData": {"token": "canary-7f3a91"}})).await;
    site.api.create(api::SECRET, "env", json!({"stringData": {"TF_VAR_from_pod": "canary-0c55e2"}})).await;
    let more = json!({
        "varsFrom": [{"kind": "Secret", "name": "vars"}],
        "runnerPodTemplate": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}], "env": [{"name": "TF_LOG", "value": "debug"}]}},
        "alwaysCleanupRunnerPod": false, "retryInterval": "1h", "enableInventory": true, "storeReadablePlan": "human",
    });
    site.create("app", Engine::Tofu, CODE, more).await;
    let first = site.ready("app").await;
    assert!(first["inventory"].to_string().contains("(redacted)-(redacted)-"));
    let mut public = site.log_with(&site.pod("app").await, "Finished").await + &site.world.texts().concat();
    assert!(public.contains("apply\0-json"), "{public}");

    // The old value lives on in the id.
    site.api.patch(api::SECRET, "vars", json!({"stringData": {"token": "canary-rotated"}})).await;
    site.status_when("app", "a second apply", |status| {
        status["plan"] != first["plan"] && condition(status, "Ready")["status"] == "True"
    })
    .await;
    public += &site.log_with(&site.pod("app").await, "Finished").await;
    site.edit("app", json!({"vars": [{"name": "fails", "value": true}]})).await;
    site.trouble("app", "TFExecPlanFailed", "cannot convert \"(redacted)-(redacted)-").await;
    site.event("TFExecPlanFailed").await;
    public += &site.log_with(&site.pod("app").await, "Failed").await;
    public += &site.controller().log(&api::name_of(&belay_tests::faults::leader(&site).await)).await;
    for kind in [api::TERRAFORM, api::RUN, api::EVENT, api::POD, api::CONFIG_MAP] {
        public += &json!(site.api.list(kind, "").await).to_string();
    }
    let leaks: Vec<_> = public.lines().filter(|line| line.contains("canary-")).collect();
    assert!(leaks.is_empty(), "{leaks:?}");
}
