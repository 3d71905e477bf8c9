//! The effect of the fields that shape a run, and of those that choose its kind.

use belay_tests::api::{self, Kind, merged, text};
use belay_tests::cloud::{Answer, Cloud};
use belay_tests::plain::Plain;
use belay_tests::{Engine, Site, condition, faults, on_both_engines, until};
use serde_json::json;

on_both_engines!(a_run_has_its_files_variables_targets_and_options);

async fn a_run_has_its_files_variables_targets_and_options(engine: Engine) {
    const CODE: &str = r#"
variable "word" {}
variable "list" {}
resource "terraform_data" "wanted" {
  provisioner "local-exec" {
    command = "(echo ${var.word} ${var.list[1]}; cat ~/.cloud/key key; stat -c %a ~/.cloud ~/.cloud/key; cat /proc/$PPID/cmdline) > /world/seen"
  }
}
resource "local_file" "unwanted" {
  filename = "/world/unwanted"
  content  = ""
}"#;
    let site = Site::new().await;
    site.api.create(api::SECRET, "keys", json!({"stringData": {"a": "at home\n", "b": "at work\n"}})).await;
    let outputs = json!({"list": "[1, 2]", "list__type": r#"["list","number"]"#});
    site.api.create(api::SECRET, "outputs", json!({ "stringData": outputs })).await;
    let mapping = |key, location, path| json!({"secretRef": {"name": "keys", "key": key}, "location": location, "path": path});
    let more = json!({
        "module": {"files": {"main.tf": null, "root/main.tf": CODE, "env/prod.tfvars": "word = \"from-file\"\r\n"}},
        "path": "root", "tfVarsFiles": ["env/prod.tfvars"], "vars": [{"name": "word", "value": "from-spec"}],
        "varsFrom": [{"kind": "Secret", "name": "outputs", "typed": true}],
        "fileMappings": [mapping("a", "home", ".cloud/key"), mapping("b", "workspace", "key")],
        "targets": ["terraform_data.wanted"], "parallelism": 3, "tfstate": {"lockTimeout": "2s"},
        "refreshBeforeApply": true, "enterprise": {"any": 1}, "branchPlanner": {"enablePathScope": true},
    });
    site.create("app", engine, "", more).await;
    site.ready("app").await;
    let [seen] = site.world.texts().try_into().unwrap();
    assert!(seen.starts_with("from-file 2\nat home\nat work\n700\n600\n"), "{seen}");
    assert!(seen.contains("-parallelism=3\0-lock-timeout=2000ms"), "{seen}");
}

#[tokio::test]
async fn a_cli_configuration_reaches_the_engine_and_a_wrong_file_is_named() {
    let site = Site::new().await;
    let config = "\u{feff}provider_installation {\r\n  filesystem_mirror { path = \"/home/runner\" }\r\n}";
    site.api.create(api::SECRET, "cli", json!({"stringData": {"team.tfrc": config}})).await;
    site.api.create(api::SECRET, "two", json!({"stringData": {"a.tfrc": "", "b.tfrc": ""}})).await;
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
        site.create(
            name,
            Engine::Tofu,
            "resource \"random_pet\" \"it\" {}",
            merged(more.clone(), json!({"retryInterval": "1h"})),
        )
        .await;
    }
    for (name, _, reason, words) in cases {
        site.trouble(name, reason, words).await;
    }
}

#[tokio::test]
async fn an_object_reports_drift_is_forced_and_then_destroys() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let code = cloud.resource("it", "") + "output \"word\" { value = \"out\" }";
    site.create(
        "app",
        Engine::Tofu,
        &code,
        json!({"approvePlan": "disable", "force": true, "writeOutputsToSecret": {"name": "out"}}),
    )
    .await;
    assert!(site.trouble("app", "DriftDetected", "1 to add").await["lastDriftDetectedAt"].is_string());
    assert!(cloud.calls().is_empty());

    site.edit("app", json!({"approvePlan": null, "planOnly": true})).await;
    site.ready("app").await;
    site.api.delete(api::SECRET, "out").await;
    assert_eq!(until("the outputs to return", async || site.api.secret("out").await).await["word"], b"out");
    site.edit("app", json!({"approvePlan": "disable", "force": null, "planOnly": null})).await;
    site.reason("app", "NoDrift").await;

    site.edit("app", json!({"approvePlan": "auto", "destroy": true})).await;
    site.trouble("app", "TerraformAppliedSucceed", "Destroy applied successfully").await;
    assert_eq!(cloud.calls(), ["create it", "destroy it"]);
}

#[tokio::test]
async fn retries_end_at_their_limit_and_an_interval_need_not_be_a_drift_check() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    cloud.answer("create", Answer::Refuse);
    let more = json!({"remediation": {"retries": 1}, "retryInterval": "1ms", "interval": "1ms", "disableDriftDetection": true});
    site.create("app", Engine::Tofu, &cloud.resource("it", ""), more).await;
    let status = site.trouble("app", "RetryLimitReached", "403 Forbidden").await;
    assert_eq!((text(&condition(&status, "Stalled")["status"]).as_str(), cloud.calls().len()), ("True", 2));

    cloud.answer("create", Answer::Accept);
    site.annotate("app", "reconcile.fluxcd.io/requestedAt", "now").await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert!(site.runs("app").await.iter().any(|run| run["spec"]["trigger"] == "Interval"));
}

#[tokio::test]
async fn a_v1alpha1_object_takes_over_a_state_that_terraform_has_split() {
    const CODE: &str = "variable \"n\" { default = 3 }\nresource \"random_bytes\" \"it\" {\n  count = var.n\n  length = 250000\n}";
    let site = Site::new().await;
    let plain = Plain::new(&site, Engine::Terraform, "app", CODE);
    plain.run(&["init"]).await;
    plain.run(&["apply", "-auto-approve"]).await;
    assert!(site.api.list_names(api::SECRET, "tfstate=true").await.len() > 1);

    let first_version = Kind("infra.contrib.fluxcd.io", "v1alpha1", "Terraform");
    site.api.create(first_version, "app", json!({"spec": site.spec(Engine::Terraform, CODE)})).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    site.edit("app", json!({"vars": [{"name": "n", "value": 1}]})).await;
    site.reason("app", "TerraformAppliedSucceed").await;
    assert_eq!(site.api.list_names(api::SECRET, "tfstate=true").await, ["tfstate-default-app"]);
    assert_eq!(plain.run(&["state", "list"]).await.trim(), "random_bytes.it[0]");
}

#[tokio::test]
async fn with_the_glass_broken_a_person_works_on_the_state_under_the_lock_and_it_is_kept() {
    let site = Site::new().await;
    let code = "resource \"random_integer\" \"it\" {\n  min = 1\n  max = 1000000\n}";
    site.create("app", Engine::Tofu, code, json!({"breakTheGlass": true, "workspace": "blue"})).await;
    site.trouble("app", "Progressing", "Breaking the glass ...").await;
    let lease = site.api.get(api::LEASE, "lock-tfstate-blue-app").await.unwrap();
    assert!(lease["spec"]["holderIdentity"].is_string());
    let work = ". /tmp/.break-glass && tofu import random_integer.it 7,1,1000000 && rm /tmp/.break-glass";
    faults::exec(&site, &site.pod("app").await, work).await;
    site.trouble("app", "GlassBroken", "Nothing runs while spec.breakTheGlass is set").await;
    site.edit("app", json!({"breakTheGlass": false})).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
}

#[tokio::test]
async fn the_lock_files_versions_hold_only_without_upgrade_on_init() {
    let site = Site::new().await;
    let code = "resource \"random_pet\" \"it\" {}";
    let plain = Plain::new(&site, Engine::Tofu, "unused", code);
    plain.run(&["init", "-backend=false"]).await;
    let locked = plain.file(".terraform.lock.hcl");
    let pin = locked.replace(
        locked.lines().find(|line| line.trim().starts_with("version")).unwrap(),
        "version = \"0.0.1\"",
    );
    let more = json!({"module": {"files": {".terraform.lock.hcl": pin}}, "upgradeOnInit": false, "retryInterval": "1h"});
    site.create("app", Engine::Tofu, code, more).await;
    site.trouble("app", "TFExecInitFailed", "0.0.1").await;
    site.edit("app", json!({"upgradeOnInit": null})).await;
    site.ready("app").await;
}
