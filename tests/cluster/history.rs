use belay_tests::api::{self, name_of, text};
use belay_tests::cli::{Belay, has};
use belay_tests::{Engine, Site, kept, until};
use serde_json::json;
use tokio::process::Command;

use crate::pod_faults::mid_apply;

const CODE: &str = r#"
variable "word" {}
variable "outcome" {}
resource "terraform_data" "it" {
  triggers_replace = var.outcome
  provisioner "local-exec" { command = "printf '\\033[2J said ${var.word}\\n'; ${var.outcome}" }
}
"#;

#[tokio::test]
async fn applies_outlive_their_pods_with_redacted_logs_and_retries_do_not_push_them_out() {
    let site = Site::new().await;
    let belay = Belay::as_tenant(&site).await;
    site.api.create(api::SECRET, "vars", json!({"stringData": {"word": "canary-secret"}})).await;
    let ending = |outcome| json!({"vars": [{"name": "outcome", "value": outcome}]});
    let retrying = json!({
        "varsFrom": [{"kind": "Secret", "name": "vars"}],
        "retryStrategy": "StaticInterval", "retryInterval": "1s", "remediation": {"retries": 5},
    });
    site.create("app", Engine::Tofu, CODE, api::merged(retrying, ending("true"))).await;
    let first = text(&site.ready("app").await["lastRun"]);
    site.edit("app", ending(":")).await;
    let second = text(&site.ready("app").await["lastRun"]);
    site.edit("app", ending("false")).await;
    site.reason("app", "RetryLimitReached").await;
    until("every pod to go", async || site.api.list(api::POD, "").await.is_empty().then_some(())).await;

    // Of the six that failed, the first has gone, with its log.
    let runs = site.runs("app").await;
    let names: Vec<_> = runs.iter().map(name_of).collect();
    assert_eq!((names.len(), &names[..2]), (7, &[first, second.clone()][..]));
    assert_eq!(site.api.list_names(api::CONFIG_MAP, "belay.dev/run").await.len(), 7);
    let (applied, failed) = (&runs[1]["status"], &runs[6]["status"]);
    assert_eq!(
        [&applied["phase"], &applied["summary"], &applied["progress"]["done"]],
        [&json!("Succeeded"), &json!("+1 ~0 -1"), &json!(2)]
    );
    assert_eq!(
        [&failed["phase"], &failed["reason"], &runs[6]["spec"]["trigger"]],
        ["Failed", "TFExecApplyFailed", "Retry"]
    );
    assert!(!text(&runs[1]["spec"]["revision"]).is_empty());
    let phases = applied["phases"].as_array().unwrap();
    let timed: Vec<_> =
        phases.iter().filter(|it| it["millis"].is_u64()).map(|it| text(&it["name"])).collect();
    assert_eq!(timed, ["Starting", "Initializing", "Planning", "Applying", "ReadingOutputs"]);

    let logs = [belay.ok(&format!("logs app --run {second}")).await, belay.ok("logs app").await];
    has(&logs[0], &["==> Applying", "said (redacted)", "Finished: applied"]);
    has(&logs[1], &["said (redacted)", "Error: local-exec provisioner error"]);
    assert!(!logs.concat().contains("canary-secret"));
    assert_eq!(belay.ok("logs app --tail 2").await.lines().count(), 2);
    has(&belay.ok("show plan app").await, &["terraform_data.it is tainted"]);

    let table = Command::new("kubectl")
        .args(["--namespace", &site.namespace, "get", "tf,tfrun"])
        .output()
        .await
        .unwrap();
    let columns = ["REASON", "PENDING", "RetryLimitReached", "CHANGES", "DURATION", "+1 ~0 -1"];
    has(&String::from_utf8(table.stdout).unwrap(), &columns);
}

#[tokio::test]
async fn a_journal_goes_once_its_run_is_stored() {
    let site = Site::new().await;
    let (gate, _) = mid_apply(&site, Engine::Tofu, json!({})).await;
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = kept::document(&site, &format!("belay-record-{uid}")).await.unwrap();
    let journal = json!({"group": record["current"]["id"]});
    let early = kept::chunks(&site, &journal).await;
    assert!(!early.is_empty());
    gate.open().await;
    site.ready("app").await;
    // At once, or the sweep would do. Only a write that was in flight as the run ended is left to that.
    let left = kept::chunks(&site, &journal).await;
    assert!(early.iter().all(|name| !left.contains(name)), "{left:?} have outlived the run");
    until("the journal to go", async || kept::chunks(&site, &journal).await.is_empty().then_some(())).await;
}
