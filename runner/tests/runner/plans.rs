//! What a plan does is read from the plan: its actions, its warnings, and whether it is still the same later.

use belay_plan::{Action, CheckStatus, Plan, Value};
use belay_proto::failure::Kind;
use belay_proto::{Blob, DeclineRequest, Engine, Phase, PlanReport, PlanSummary, RunResult, RunStatus};
use bytes::Bytes;

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, RUN, Runner};
use crate::support::{assert_failed, on_both_engines};

async fn state_after(job: &Job) -> Bytes {
    let (runner, result) = Runner::completed(job).await;
    assert_eq!(result.failure, None);
    runner.download(Blob::State).await
}

/// Makes a plan for approval, as the controller asks for one.
async fn pending(job: &Job) -> (Runner, RunStatus) {
    let job = job.clone().with(|spec| (spec.portable_plan, spec.text_plan) = (true, true));
    let runner = Runner::started(&job).await;
    let status = runner.reaches(Phase::AwaitingApply).await;
    runner.client().decline(DeclineRequest { run_id: RUN.into() }).await.unwrap();
    assert_eq!(runner.result().await.failure, None);
    (runner, status)
}

async fn model(runner: &Runner) -> Plan {
    serde_json::from_slice(&runner.download(Blob::PlanModel).await).unwrap()
}

async fn check(job: &Job, plan: &Bytes) -> (Runner, RunResult) {
    let job =
        job.clone().with(|spec| (spec.apply_saved, spec.confirm_saved, spec.plan_only) = (true, true, true));
    Runner::completed(&job.with_blob(Blob::Plan, plan.clone())).await
}

async fn report(runner: &Runner) -> PlanReport {
    runner.status().await.plan_report.unwrap()
}

fn check_block(condition: &str) -> String {
    format!(
        r#"check "health" {{
          data "local_file" "probe" {{ filename = "${{path.module}}/main.tf" }}
          assert {{
            condition     = data.local_file.probe.content {condition}
            error_message = "unhealthy"
          }}
        }}
        "#
    )
}

#[tokio::test]
async fn imports_moves_and_what_is_forgotten_are_counted_and_in_the_model() {
    on_both_engines(async |engine| {
        let before = r#"
            resource "terraform_data" "db" {}
            resource "terraform_data" "old" {}
            resource "terraform_data" "sized" { triggers_replace = "small" }"#;
        let after = r#"
            removed {
              from = terraform_data.db
              lifecycle { destroy = false }
            }
            import {
              to = terraform_data.adopted
              id = "i-1"
            }
            moved {
              from = terraform_data.old
              to   = terraform_data.new
            }
            resource "terraform_data" "adopted" {}
            resource "terraform_data" "new" {}
            resource "terraform_data" "sized" {
              triggers_replace = "large"
              input            = { password = sensitive("pw1"), url = "db://given-secret@host" }
            }
            output "id" { value = terraform_data.sized.id }"#;
        let job = Job::new(engine, after).with_state(state_after(&Job::new(engine, before)).await);
        let (runner, status) = pending(&job.with(|spec| spec.secrets = vec!["given-secret".into()])).await;
        let counts = PlanSummary {
            has_changes: true,
            add: 1,
            change: 0,
            destroy: 1,
            forget: 1,
            imports: 1,
            moves: 1,
            outputs: 1,
            is_from_model: true,
        };
        assert_eq!(status.plan, Some(counts));

        let plan = model(&runner).await;
        let [adopted, db, new, sized] = plan.resources.as_slice() else { panic!("{plan:?}") };
        assert_eq!(adopted.import.as_ref().unwrap().id.as_deref(), Some("i-1"));
        assert_eq!(
            (db.change.action, new.moved_from.as_deref()),
            (Action::Forget, Some("terraform_data.old"))
        );
        assert_eq!(sized.reason.as_deref(), Some("replace_because_cannot_update"));
        let forcing = &sized.change.forces_replacement[0];
        assert_eq!(sized.change.before.at(forcing), &Value::String("small".into()));
        assert_eq!(plan.outputs[0].change.after, Value::Unknown);
        let shown = format!("{plan:?}");
        assert!(shown.contains("db://(redacted)@host") && !shown.contains("pw1"), "{shown}");
    })
    .await;
}

#[tokio::test]
async fn a_passing_check_with_a_data_source_is_no_change() {
    on_both_engines(async |engine| {
        let module = format!("{ONE_RESOURCE}output \"o\" {{ value = 1 }}\n{}", check_block("!= \"\""));
        let job = Job::new(engine, &module);
        let (runner, result) = Runner::completed(&job.clone().with_state(state_after(&job).await)).await;
        assert_eq!((result.failure, result.applied), (None, false));
        assert_eq!(runner.status().await.plan, Some(PlanSummary::default()));
        assert_eq!(report(&runner).await.warnings, [""; 0]);
        assert!(String::from_utf8_lossy(&runner.download(Blob::Outputs).await).contains("\"o\""));
    })
    .await;
}

#[tokio::test]
async fn a_failing_check_and_an_undeclared_variable_are_in_the_plan_and_in_the_report() {
    on_both_engines(async |engine| {
        let job = Job::new(engine, &format!("{ONE_RESOURCE}{}", check_block("== \"\"")))
            .with_blob(Blob::Variables, r#"{"misspelt": 1}"#);
        let (planner, status) = pending(&job).await;
        let warnings = status.plan_report.unwrap().warnings;
        assert_eq!(warnings[0], "Check block assertion failed (main.tf line 5): unhealthy");
        assert!(
            warnings[1].contains("undeclared variable") && warnings[1].contains("misspelt"),
            "{warnings:?}"
        );
        let text = String::from_utf8_lossy(&planner.download(Blob::TextPlan).await).into_owned();
        assert!(text.contains("will be created") && text.contains("Warning: Value for undeclared"), "{text}");
        let plan = model(&planner).await;
        assert_eq!((plan.checks[0].status, plan.warnings.len()), (CheckStatus::Fail, 2));

        // Neither the approval nor a plan without changes loses them.
        let saved = planner.download(Blob::Plan).await;
        let approved = job.clone().with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, saved);
        let (applier, _) = Runner::completed(&approved).await;
        assert_eq!(report(&applier).await.warnings, warnings);
        let (later, _) = Runner::completed(&job.clone().with_state(state_after(&job).await)).await;
        assert!(!later.status().await.plan.unwrap().has_changes);
        assert_eq!(report(&later).await.warnings, warnings);
    })
    .await;
}

#[tokio::test]
async fn a_check_that_fails_only_in_the_apply_is_reported() {
    on_both_engines(async |engine| {
        let assertion = "condition = terraform_data.one.id == \"\"\nerror_message = \"has an id\"";
        let module = format!("{ONE_RESOURCE}check \"c\" {{\nassert {{\n{assertion}\n}}\n}}");
        let (runner, _) = Runner::completed(&Job::new(engine, &module)).await;
        assert_eq!(
            report(&runner).await.warnings,
            ["Check block assertion failed (main.tf line 4): has an id"]
        );
    })
    .await;
}

#[tokio::test]
async fn a_plan_is_targeted_also_by_an_option_from_the_environment() {
    on_both_engines(async |engine| {
        let env = [("TF_CLI_ARGS_plan", "-target=terraform_data.one")];
        let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        runner.start(&Job::new(engine, ONE_RESOURCE)).await;
        assert!(runner.complete().await.applied);
        let report = report(&runner).await;
        assert!(report.is_targeted && report.warnings[0].contains("targeting"), "{:?}", report.warnings);
    })
    .await;
}

/// A resource that takes its value from a data source, which reads `file`.
fn reading(engine: Engine, file: &std::path::Path, more: &str) -> Job {
    std::fs::write(file, "image-one").unwrap();
    let module = format!(
        r#"data "local_sensitive_file" "image" {{ filename = {file:?} }}
        resource "terraform_data" "server" {{
          input = {{ image = data.local_sensitive_file.image.content, {more} }}
        }}"#
    );
    Job::new(engine, &module)
}

#[tokio::test]
async fn a_saved_plan_stands_until_a_value_in_it_changes() {
    on_both_engines(async |engine| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let job = reading(engine, file.path(), "");
        let (planner, status) = pending(&job).await;
        let plan = planner.download(Blob::Plan).await;
        let (runner, result) = check(&job, &plan).await;
        assert_eq!((result.failure, result.applied), (None, false));
        assert_eq!(runner.status().await.plan_report, status.plan_report);

        std::fs::write(&file, "image-two").unwrap();
        let approved = job.with(|spec| (spec.apply_saved, spec.confirm_saved) = (true, true));
        let (runner, result) = Runner::completed(&approved.with_blob(Blob::Plan, plan)).await;
        assert_failed(&result, Kind::Superseded, "differs in terraform_data.server.input.image.");
        assert!(!result.applied && !runner.log().contains("image-"), "{}", runner.log());
    })
    .await;
}

#[tokio::test]
async fn a_value_that_differs_in_every_plan_is_named_and_hides_no_other() {
    on_both_engines(async |engine| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let job = reading(engine, file.path(), "at = plantimestamp()");
        let (planner, _) = pending(&job).await;
        let second = || jiff::Timestamp::now().as_second();
        let planned_at = second();
        crate::support::until("the next second", || second() > planned_at).await;
        let plan = planner.download(Blob::Plan).await;
        let (runner, result) = check(&job, &plan).await;
        assert_eq!(result.failure, None);
        let warnings = report(&runner).await.warnings;
        assert!(warnings[0].ends_with(": terraform_data.server.input.at."), "{warnings:?}");

        std::fs::write(&file, "image-two").unwrap();
        assert_failed(&check(&job, &plan).await.1, Kind::Superseded, "in terraform_data.server.input.image.");
    })
    .await;
}

#[tokio::test]
async fn the_values_of_an_encrypted_plan_are_compared_too() {
    let settings = r#"
        key_provider "pbkdf2" "it" {
          passphrase = "at least sixteen characters"
          iterations = 200000
        }
        method "aes_gcm" "it" { keys = key_provider.pbkdf2.it }
        plan {
          method   = method.aes_gcm.it
          enforced = true
        }"#;
    let completed = async |job: &Job| {
        let runner =
            Runner::spawn_with(Options { env: &[("TF_ENCRYPTION", settings)], ..Options::default() }).await;
        runner.start(job).await;
        let result = runner.complete().await;
        (runner, result)
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let job = reading(Engine::Tofu, file.path(), "").with(|spec| (spec.tap, spec.plan_only) = (true, true));
    let (planner, _) = completed(&job.clone().with(|spec| spec.portable_plan = true)).await;
    let check = job
        .with(|spec| (spec.apply_saved, spec.confirm_saved) = (true, true))
        .with_blob(Blob::Plan, planner.download(Blob::Plan).await);
    assert_eq!(completed(&check).await.1.failure, None);
    std::fs::write(&file, "image-two").unwrap();
    assert_failed(&completed(&check).await.1, Kind::Superseded, "in terraform_data.server.input.image.");
}
