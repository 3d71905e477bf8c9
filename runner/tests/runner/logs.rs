use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine};
use serde_json::{Value, json};

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

#[track_caller]
pub fn assert_in_order(log: &str, phrases: &[&str]) {
    phrases.iter().fold(log, |rest, phrase| {
        rest.split_once(phrase)
            .unwrap_or_else(|| panic!("{phrase:?} is missing or out of order in:\n{log}"))
            .1
    });
}

#[tokio::test]
async fn the_text_log_reads_like_the_engine_on_a_terminal() {
    on_both_engines(async |engine| {
        let (mut runner, _) = Runner::completed(&Job::new(engine, ONE_RESOURCE)).await;
        runner.release().await;
        let log = runner.log();
        assert_in_order(
            &log,
            &[
                "==> Initializing",
                "==> Planning",
                "terraform_data.one: Plan to create",
                "Plan: 1 to add",
                "==> Applying",
                "terraform_data.one: Creating...",
                "terraform_data.one: Creation complete",
                "==> Finished: applied",
            ],
        );
        assert!(!log.contains("@message") && !log.contains('\u{1b}'), "{log}");
    })
    .await;
}

#[tokio::test]
async fn an_error_is_logged_in_full() {
    on_both_engines(async |engine| {
        let (runner, _) = Runner::completed(&Job::new(engine, "output \"x\" { value = [1][4] }")).await;
        assert_in_order(
            &runner.logged("==> Failed").await,
            &["Error: Invalid index", "on main.tf line 1", "value = [1][4]", "does not identify an element"],
        );
    })
    .await;
}

#[tokio::test]
async fn the_log_is_json_lines_on_request() {
    let options = Options { env: &[("BELAY_LOG_FORMAT", "json")], ..Options::default() };
    let mut runner = Runner::spawn_with(options).await;
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    runner.complete().await;
    runner.release().await;
    let lines: Vec<Value> = runner.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().enumerate().all(|(number, line)| line["number"] == number && line["time"].is_string())
    );
    let created = json!({ "address": "terraform_data.one", "action": "create", "step": "completed" });
    for detail in [created, json!({ "phase": "finished" })] {
        assert!(lines.iter().any(|line| line["detail"] == detail), "{detail}");
    }
}

#[tokio::test]
async fn secrets_are_redacted_from_the_log_the_events_and_the_failure() {
    on_both_engines(async |engine| {
        let module = r#"
            variable "token" {}
            resource "terraform_data" "leak" {
              for_each = toset([var.token])
              provisioner "local-exec" { command = "echo ${var.token}; exit 1" }
            }"#;
        let job = Job::new(engine, module)
            .with(|spec| spec.secrets = vec!["hunter2".into()])
            .with_blob(Blob::Variables, r#"{"token": "hunter2"}"#);
        let (runner, result) = Runner::completed(&job).await;
        assert_failed(&result, Kind::Apply, "echo (redacted)");
        let shown = format!("{result:?} {:?} {}", runner.events(0).await, runner.logged("==> Failed").await);
        assert!(!shown.contains("hunter2"), "{shown}");
    })
    .await;
}

#[tokio::test]
async fn a_secret_is_redacted_in_each_form_that_the_engines_functions_give_it() {
    // Each expression, with the text that is left after redaction.
    let forms = [
        ("jsonencode(var.s)", r#""(redacted)""#),
        ("jsonencode(jsonencode({ k = var.s }))", r#""{\"k\":\"(redacted)\"}""#),
        (r#"format("%q", var.s)"#, r#""(redacted)""#),
        ("urlencode(var.s)", "(redacted)"),
        ("urlencode(jsonencode(var.s))", "%22(redacted)%22"),
        ("trimspace(yamlencode(var.s))", r#""(redacted)""#),
        (r#"trimspace(yamlencode({ (format("%075d", 0)) = var.s }))"#, r#"0": "(redacted)""#),
        (r#"base64encode("${var.s}")"#, "(redacted)"),
        (r#"base64encode("a${var.s}")"#, "Y(redacted)"),
        (r#"base64encode("ab${var.s}")"#, "YW(redacted)"),
        ("base64encode(jsonencode(var.s))", "I(redacted)"),
        (r#"textencodebase64(var.s, "UTF-16LE")"#, "(redacted)"),
        ("base64gzip(var.s)", "(redacted)"),
    ];
    let secret = "a&b<c> \"d\" \\e+f/${g} 100%41";
    on_both_engines(async |engine| {
        let lines: String = forms.iter().enumerate().map(|(n, (form, _))| format!("${{{form}}} is {n}\n")).collect();
        let module = format!(
            "variable \"s\" {{}}\noutput \"o\" {{\n value = 1\n precondition {{\n condition = var.s == \"\"\n \
             error_message = local.forms\n }}\n}}\nlocals {{\n forms = <<EOT\n{lines}EOT\n}}\n"
        );
        let job = Job::new(engine, &module)
            .with(|spec| spec.secrets = vec![secret.into()])
            .with_blob(Blob::Variables, json!({ "s": secret }).to_string());
        let (runner, result) = Runner::completed(&job).await;
        assert_failed(&result, Kind::Plan, r#"var.s is "(redacted)""#);
        for shown in [result.failure.unwrap().message, runner.logged("==> Failed").await] {
            for (number, (form, left)) in forms.iter().enumerate() {
                let line = shown.lines().find(|line| line.ends_with(&format!(" is {number}"))).unwrap();
                let (_, rest) = line.split_once(left).unwrap_or_else(|| panic!("{form}: {line}"));
                // Padding and the last digits of base64 may follow.
                assert!(rest.len() <= "AA== is 10".len(), "{form}: {line}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn the_engine_is_drained_though_nobody_reads_the_log() {
    for reader_leaves in [false, true] {
        let mut runner = Runner::spawn_with(Options { unread_stdout: true, ..Options::default() }).await;
        if reader_leaves {
            runner.process.stdout = None;
        }
        let module = r#"resource "terraform_data" "loud" {
          provisioner "local-exec" { command = "seq -f %01000g 500" }
        }"#;
        runner.start(&Job::new(Engine::Tofu, module)).await;
        assert_eq!(runner.complete().await.failure, None);
        assert!(runner.events(0).await.len() > 500);
        assert_eq!(runner.release().await, 0);
    }
}
