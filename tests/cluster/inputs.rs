use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::{Engine, TestNamespace, api, condition, on_both_engines, until};
use serde_json::{Value, json};

on_both_engines!(variables_arrive_as_given_and_outputs_keep_their_types);

async fn variables_arrive_as_given_and_outputs_keep_their_types(engine: Engine) {
    const AWKWARD: &str = "a \"quote\", ${interpolation}, %{ directive }\nand a second line";
    let ns = TestNamespace::new().await;
    ns.api
        .create(
            api::SECRET,
            "secret",
            json!({"stringData": {"password": AWKWARD, "replaced": "from the secret"}}),
        )
        .await;
    ns.api.create(api::CONFIG_MAP, "map", json!({"data": {"number": "5", "picked": "by key"}})).await;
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
    ns.create("app", engine, code, more).await;
    ns.ready("app").await;

    let keys: Vec<_> = ns.api.secret("out").await.unwrap().into_keys().collect();
    assert_eq!(keys, ["list", "list__type", "token", "typed", "typed__type"]);
    let parsed = async |key| serde_json::from_str::<Value>(&ns.api.secret_text("out", key).await).unwrap();
    assert_eq!(parsed("typed").await, typed);
    assert_eq!(parsed("list").await, json!(["from the secret", "5", "by key", "staging"]));
    assert_eq!(parsed("list__type").await, json!(["tuple", ["string", "string", "string", "string"]]));
    assert_eq!(ns.api.secret_text("out", "token").await, AWKWARD);
    let labelled: Vec<_> = ns.api.list(api::SECRET, "team=blue").await.iter().map(api::name_of).collect();
    assert_eq!(labelled, ["out", "tfstate-staging-shared"]);
}

#[tokio::test]
async fn a_change_to_a_referenced_secret_or_config_map_starts_a_run() {
    let ns = TestNamespace::new().await;
    let as_saved_on_windows = format!("\u{feff}{}", ONE_FILE.replace('\n', "\r\n"));
    ns.api.create(api::CONFIG_MAP, "code", json!({"data": {"main.tf": as_saved_on_windows}})).await;
    let more = json!({
        "module": {"files": null, "configMapRef": {"name": "code"}},
        "varsFrom": [{"kind": "Secret", "name": "vars"}],
        "retryInterval": "1h",
    });
    ns.create("app", Engine::Tofu, "", more).await;
    assert!(
        ns.reason("app", "VarsGenerationFailed")
            .await
            .contains("Secret \"vars\" of spec.varsFrom does not exist")
    );
    let wait_for_texts = async |texts: &[&str]| {
        until("the change", async || (ns.fake_cloud.texts() == texts).then_some(())).await
    };

    ns.api.create(api::SECRET, "vars", json!({"stringData": {"text": "one"}})).await;
    wait_for_texts(&["one"]).await;
    ns.api.patch(api::SECRET, "vars", json!({"stringData": {"text": "two"}})).await;
    wait_for_texts(&["two"]).await;
    ns.api.patch(api::CONFIG_MAP, "code", json!({"data": {"main.tf": "variable \"text\" {}"}})).await;
    wait_for_texts(&[]).await;
}

#[tokio::test]
async fn no_secret_reaches_a_log_status_event_config_map_or_argument_though_it_is_in_an_id_or_an_error() {
    const CODE: &str = r#"
variable "token" {}
variable "from_pod" {}
variable "fails" { default = false }
resource "random_pet" "it" { prefix = "${var.token}-${var.from_pod}" }
resource "terraform_data" "look" {
  provisioner "local-exec" { command = "cat /proc/[0-9]*/cmdline > /fake-cloud/arguments || true" }
}
output "made" {
  value     = "${lower("CANARY")}-${terraform_data.look.id}"
  sensitive = true
}
output "number" { value = var.fails ? tonumber(random_pet.it.id) : 0 }"#;
    let ns = TestNamespace::new().await;
    ns.api.create(api::SECRET, "vars", json!({"stringData": {"token": "canary-7f3a91"}})).await;
    ns.api.create(api::SECRET, "env", json!({"stringData": {"TF_VAR_from_pod": "canary-0c55e2"}})).await;
    let more = json!({
        "varsFrom": [{"kind": "Secret", "name": "vars"}],
        "runnerPodTemplate": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}], "env": [{"name": "TF_LOG", "value": "debug"}]}},
        "alwaysCleanupRunnerPod": false, "retryInterval": "1h", "enableInventory": true, "storeReadablePlan": "human",
    });
    ns.create("app", Engine::Tofu, CODE, more).await;
    let first = ns.ready("app").await;
    assert!(first["inventory"].to_string().contains("(redacted)-(redacted)-"));
    let mut public = ns.log_with(&ns.pod("app").await, "Finished").await + &ns.fake_cloud.texts().concat();
    assert!(public.contains("apply\0-json"), "{public}");

    // The old value is still part of the resource's id.
    ns.api.patch(api::SECRET, "vars", json!({"stringData": {"token": "canary-rotated"}})).await;
    ns.status_when("app", "a second apply", |status| {
        status["plan"] != first["plan"] && condition(status, "Ready")["status"] == "True"
    })
    .await;
    public += &ns.log_with(&ns.pod("app").await, "Finished").await;
    ns.edit("app", json!({"vars": [{"name": "fails", "value": true}]})).await;
    ns.reason_with("app", "TFExecPlanFailed", "cannot convert \"(redacted)-(redacted)-").await;
    ns.event("TFExecPlanFailed").await;
    public += &ns.log_with(&ns.pod("app").await, "Failed").await;
    public += &ns.controller().log(&api::name_of(&belay_tests::faults::leader(&ns).await)).await;
    for kind in [api::TERRAFORM, api::RUN, api::EVENT, api::POD, api::CONFIG_MAP] {
        public += &json!(ns.api.list(kind, "").await).to_string();
    }
    let leaks: Vec<_> = public.lines().filter(|line| line.contains("canary-")).collect();
    assert!(leaks.is_empty(), "{leaks:?}");
}
