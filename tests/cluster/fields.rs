//! The effect of the fields that shape a run, and of those that choose its kind.

use belay_tests::api::{self, Kind, merged};
use belay_tests::http_cloud::HttpCloud;
use belay_tests::local_engine::LocalEngine;
use belay_tests::{Engine, TestNamespace, faults, on_both_engines, until};
use serde_json::json;

on_both_engines!(a_run_has_its_files_variables_targets_and_options);

async fn a_run_has_its_files_variables_targets_and_options(engine: Engine) {
    const CODE: &str = r#"
variable "word" {}
variable "list" {}
resource "terraform_data" "wanted" {
  provisioner "local-exec" {
    command = "(echo ${var.word} ${var.list[1]}; cat ~/.cloud/key key; stat -c %a ~/.cloud ~/.cloud/key; cat /proc/$PPID/cmdline) > /fake-cloud/seen"
  }
}
resource "local_file" "unwanted" {
  filename = "/fake-cloud/unwanted"
  content  = ""
}"#;
    let ns = TestNamespace::new().await;
    ns.api.create(api::SECRET, "keys", json!({"stringData": {"a": "at home\n", "b": "at work\n"}})).await;
    let outputs = json!({"list": "[1, 2]", "list__type": r#"["list","number"]"#});
    ns.api.create(api::SECRET, "outputs", json!({ "stringData": outputs })).await;
    let mapping = |key, location, path| json!({"secretRef": {"name": "keys", "key": key}, "location": location, "path": path});
    let more = json!({
        "module": {"files": {"main.tf": null, "root/main.tf": CODE, "env/prod.tfvars": "word = \"from-file\"\r\n"}},
        "path": "root", "tfVarsFiles": ["env/prod.tfvars"], "vars": [{"name": "word", "value": "from-spec"}],
        "varsFrom": [{"kind": "Secret", "name": "outputs", "typed": true}],
        "fileMappings": [mapping("a", "home", ".cloud/key"), mapping("b", "workspace", "key")],
        "targets": ["terraform_data.wanted"], "parallelism": 3, "tfstate": {"lockTimeout": "2s"},
        "refreshBeforeApply": true, "enterprise": {"any": 1}, "branchPlanner": {"enablePathScope": true},
    });
    ns.create("app", engine, "", more).await;
    ns.ready("app").await;
    let [seen] = ns.fake_cloud.texts().try_into().unwrap();
    assert!(seen.starts_with("from-file 2\nat home\nat work\n700\n600\n"), "{seen}");
    assert!(seen.contains("-parallelism=3\0-lock-timeout=2000ms"), "{seen}");
}

#[tokio::test]
async fn a_cli_configuration_reaches_the_engine_and_a_wrong_file_is_named() {
    let ns = TestNamespace::new().await;
    let config = "\u{feff}provider_installation {\r\n  filesystem_mirror { path = \"/home/runner\" }\r\n}";
    ns.api.create(api::SECRET, "cli", json!({"stringData": {"team.tfrc": config}})).await;
    ns.api.create(api::SECRET, "two", json!({"stringData": {"a.tfrc": "", "b.tfrc": ""}})).await;
    let cases = [
        ("mirror", json!({"cliConfigSecretRef": {"name": "cli"}}), "TFExecInitFailed", "/home/runner"),
        ("keys", json!({"cliConfigSecretRef": {"name": "two"}}), "TFExecNewFailed", "exactly one key"),
        (
            "far",
            json!({"cliConfigSecretRef": {"name": "cli", "namespace": "default"}}),
            "AccessDenied",
            "another namespace",
        ),
        ("vars", json!({"tfVarsFiles": ["../../etc/passwd"]}), "ArtifactFailed", "has no file"),
    ];
    for (name, more, ..) in &cases {
        ns.create(
            name,
            Engine::Tofu,
            "resource \"random_pet\" \"it\" {}",
            merged(more.clone(), json!({"retryInterval": "1h"})),
        )
        .await;
    }
    for (name, _, reason, words) in cases {
        ns.reason_with(name, reason, words).await;
    }
}

#[tokio::test]
async fn an_object_reports_drift_is_forced_and_then_destroys() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let code = cloud.resource("it", "") + "output \"word\" { value = \"out\" }";
    ns.create(
        "app",
        Engine::Tofu,
        &code,
        json!({"approvePlan": "disable", "force": true, "writeOutputsToSecret": {"name": "out"}}),
    )
    .await;
    assert!(ns.reason_with("app", "DriftDetected", "1 to add").await["lastDriftDetectedAt"].is_string());
    assert!(cloud.calls().is_empty());

    ns.edit("app", json!({"approvePlan": null, "planOnly": true})).await;
    ns.ready("app").await;
    ns.api.delete(api::SECRET, "out").await;
    assert_eq!(until("the outputs to return", async || ns.api.secret("out").await).await["word"], b"out");
    ns.edit("app", json!({"approvePlan": "disable", "force": null, "planOnly": null})).await;
    ns.reason("app", "NoDrift").await;

    ns.edit("app", json!({"approvePlan": "auto", "destroy": true})).await;
    ns.reason_with("app", "TerraformAppliedSucceed", "Destroy applied successfully").await;
    assert_eq!(cloud.calls(), ["create it", "destroy it"]);
}

#[tokio::test]
async fn a_v1alpha1_object_takes_over_a_state_that_terraform_has_split() {
    const CODE: &str = "variable \"n\" { default = 3 }\nresource \"random_bytes\" \"it\" {\n  count = var.n\n  length = 250000\n}";
    let ns = TestNamespace::new().await;
    let local = LocalEngine::new(&ns, Engine::Terraform, "app", CODE);
    local.run(&["init"]).await;
    local.run(&["apply", "-auto-approve"]).await;
    assert!(ns.api.list_names(api::SECRET, "tfstate=true").await.len() > 1);

    let first_version = Kind("infra.contrib.fluxcd.io", "v1alpha1", "Terraform");
    ns.api.create(first_version, "app", json!({"spec": ns.spec(Engine::Terraform, CODE)})).await;
    ns.reason("app", "TerraformPlannedNoChanges").await;
    ns.edit("app", json!({"vars": [{"name": "n", "value": 1}]})).await;
    ns.reason("app", "TerraformAppliedSucceed").await;
    assert_eq!(ns.api.list_names(api::SECRET, "tfstate=true").await, ["tfstate-default-app"]);
    assert_eq!(local.run(&["state", "list"]).await.trim(), "random_bytes.it[0]");
}

#[tokio::test]
async fn a_state_change_in_a_break_glass_shell_is_made_under_the_lock_and_is_saved() {
    let ns = TestNamespace::new().await;
    let code = "resource \"random_integer\" \"it\" {\n  min = 1\n  max = 1000000\n}";
    ns.create("app", Engine::Tofu, code, json!({"breakTheGlass": true, "workspace": "blue"})).await;
    ns.reason_with("app", "Progressing", "Breaking the glass ...").await;
    let lease = ns.api.get(api::LEASE, "lock-tfstate-blue-app").await.unwrap();
    assert!(lease["spec"]["holderIdentity"].is_string());
    let work = ". /tmp/.break-glass && tofu import random_integer.it 7,1,1000000 && rm /tmp/.break-glass";
    faults::exec(&ns, &ns.pod("app").await, work).await;
    ns.reason_with("app", "GlassBroken", "Nothing runs while spec.breakTheGlass is set").await;
    ns.edit("app", json!({"breakTheGlass": false})).await;
    ns.reason("app", "TerraformPlannedNoChanges").await;
}

#[tokio::test]
async fn the_lock_file_pins_provider_versions_only_without_upgrade_on_init() {
    let ns = TestNamespace::new().await;
    let code = "resource \"random_pet\" \"it\" {}";
    let local = LocalEngine::new(&ns, Engine::Tofu, "unused", code);
    local.run(&["init", "-backend=false"]).await;
    let locked = local.file(".terraform.lock.hcl");
    let pin = locked.replace(
        locked.lines().find(|line| line.trim().starts_with("version")).unwrap(),
        "version = \"0.0.1\"",
    );
    let more = json!({"module": {"files": {".terraform.lock.hcl": pin}}, "retryInterval": "1h"});
    ns.create("app", Engine::Tofu, code, more).await;
    ns.reason_with("app", "TFExecInitFailed", "0.0.1").await;
    ns.edit("app", json!({"upgradeOnInit": true})).await;
    let status = ns.ready("app").await;
    assert_eq!(belay_tests::condition(&status, "LockFileIgnored")["status"], "True");
}
