use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, api, on_both_engines, until};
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
async fn a_secret_that_the_engine_quotes_reaches_no_log_status_or_event() {
    const CANARY: &str = "canary-7f3a91";
    let site = Site::new().await;
    site.api.create(api::SECRET, "vars", json!({"stringData": {"token": CANARY}})).await;
    let code = "variable \"token\" {}\noutput \"number\" { value = tonumber(var.token) }";
    site.create("app", Engine::Tofu, code, json!({"varsFrom": [{"kind": "Secret", "name": "vars"}], "alwaysCleanupRunnerPod": false, "retryInterval": "1h"})).await;
    let message = site.reason("app", "TFExecPlanFailed").await;
    assert!(message.contains("cannot convert \"(redacted)\" to number"), "{message}");

    let pod = site.pod("app").await;
    let leader = api::name_of(&belay_tests::faults::leader(&site).await);
    let objects = json!([pod, site.event("TFExecPlanFailed").await, site.runs("app").await]);
    for seen in
        [site.log_with(&pod, "(redacted)").await, site.controller().log(&leader).await, objects.to_string()]
    {
        assert!(!seen.is_empty() && !seen.contains(CANARY), "{seen}");
    }
}
