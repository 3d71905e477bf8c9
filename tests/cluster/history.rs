use belay_tests::api::{self, name_of, text};
use belay_tests::cli::{Belay, has};
use belay_tests::{Engine, TestNamespace, until};
use serde_json::json;
use tokio::process::Command;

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
    let ns = TestNamespace::new().await;
    let belay = Belay::as_tenant(&ns).await;
    ns.api.create(api::SECRET, "vars", json!({"stringData": {"word": "canary-secret"}})).await;
    let ending = |outcome| json!({"vars": [{"name": "outcome", "value": outcome}]});
    let retrying = json!({
        "varsFrom": [{"kind": "Secret", "name": "vars"}],
        "retryStrategy": "StaticInterval", "retryInterval": "1s", "remediation": {"retries": 5},
    });
    ns.create("app", Engine::Tofu, CODE, api::merged(retrying, ending("true"))).await;
    let first = text(&ns.ready("app").await["lastRun"]);
    ns.edit("app", ending(":")).await;
    let second = text(&ns.ready("app").await["lastRun"]);
    ns.edit("app", ending("false")).await;
    ns.reason("app", "RetryLimitReached").await;
    until("every pod to be deleted", async || ns.api.list(api::POD, "").await.is_empty().then_some(())).await;

    // Six runs failed. The oldest of them has been deleted, with its log.
    let runs = ns.runs("app").await;
    let names: Vec<_> = runs.iter().map(name_of).collect();
    assert_eq!(names.len(), 7);
    assert_eq!(&names[..2], &[first, second.clone()][..]);
    assert_eq!(ns.api.list_names(api::CONFIG_MAP, "belay.dev/run").await.len(), 7);
    let applied = &runs[1]["status"];
    let failed = &runs[6]["status"];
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

    let table =
        Command::new("kubectl").args(["--namespace", &ns.name, "get", "tf,tfrun"]).output().await.unwrap();
    let columns = ["REASON", "PENDING", "RetryLimitReached", "CHANGES", "DURATION", "+1 ~0 -1"];
    has(&String::from_utf8(table.stdout).unwrap(), &columns);
}
