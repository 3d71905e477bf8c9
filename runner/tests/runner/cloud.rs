//! `cloud` and `backend "remote"` blocks, against a mock of the server.

use belay_proto::failure::Kind;
use belay_proto::file::Place;
use belay_proto::run_spec::Readable;
use belay_proto::{Blob, DeclineRequest, Engine, File, OwnBackend, Phase, RunResult};

use crate::support::cloud_server::{CloudServer, Execution, TAG, TOKEN, WORKSPACE};
use crate::support::job::Job;
use crate::support::runner::{RUN, Runner};
use crate::support::state::{json, one_resource};
use crate::support::{assert_failed, on_both_engines, until};

const MODULE: &str = r#"
variable "word" {}
resource "terraform_data" "one" { input = var.word }
output "word" { value = terraform_data.one.output }
"#;

fn block(kind: &str, workspaces: &str) -> String {
    format!(
        "{kind} {{\n hostname = \"localhost\"\n organization = \"acme\"\n token = {TOKEN:?}\n {workspaces}\n}}"
    )
}

fn by_name(kind: &str) -> String {
    block(kind, &format!("workspaces {{ name = {WORKSPACE:?} }}"))
}

fn by_tags() -> String {
    block("cloud", &format!("workspaces {{ tags = [{TAG:?}] }}"))
}

/// `configuration` is the block as the controller gives it. If it is empty, the module's own block is used.
fn job(engine: Engine, server: &CloudServer, configuration: &str, module: &str) -> Job {
    let backend = OwnBackend { configuration: configuration.into(), ..OwnBackend::default() };
    let values =
        File { place: Place::Module.into(), path: "v.tfvars".into(), content: "word = \"hello\"".into() };
    Job::new(engine, module).on(&backend).with(|spec| {
        spec.files = vec![server.cli_config(), values];
        spec.var_files = vec!["v.tfvars".into()];
        spec.secrets = vec![TOKEN.into()];
        spec.tap = true;
        spec.parallelism = 3;
    })
}

fn with_own_block(engine: Engine, server: &CloudServer, block: &str, module: &str) -> Job {
    job(engine, server, "", &format!("terraform {{\n{block}\n}}\n{module}"))
}

/// Runs a job that must succeed, with a plan that adds and destroys this many resources.
async fn succeeds(job: &Job, add: u32, destroy: u32) -> (Runner, RunResult) {
    let (runner, result) = Runner::completed(job).await;
    assert!(result.failure.is_none() && !result.needs_recovery, "{result:?}");
    let plan = runner.status().await.plan.unwrap();
    let has_changes = add + destroy > 0;
    assert_eq!((plan.has_changes, plan.add, plan.destroy), (has_changes, add, destroy));
    assert_eq!(result.applied, has_changes && !job.spec.plan_only);
    let log = runner.log();
    assert!(!log.contains(TOKEN) && !log.contains("Error") && !log.contains("[0m"), "{log}");
    (runner, result)
}

async fn assert_created(runner: &Runner) {
    assert_eq!(json(&runner.download(Blob::Outputs).await)["word"]["value"], "hello");
    let status = runner.status().await;
    assert!(status.state_version.unwrap().serial > 0 && !status.unprotected.is_empty());
}

async fn assert_destroys(job: &Job, server: &CloudServer) {
    succeeds(&job.clone().with(|spec| spec.destroy = true), 0, 1).await;
    let cloud = server.cloud();
    assert!(json(&cloud.state)["resources"].as_array().unwrap().is_empty() && !cloud.is_locked);
}

/// Plans in one runner, and returns the job that applies that plan in another.
async fn approved(job: &Job) -> Job {
    let planner = Runner::started(&job.clone().with(|spec| spec.portable_plan = true)).await;
    planner.reaches(Phase::AwaitingApply).await;
    let plan = planner.download(Blob::Plan).await;
    planner.client().decline(DeclineRequest { run_id: RUN.into() }).await.unwrap();
    assert!(!planner.result().await.needs_recovery);
    job.clone().with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan)
}

#[tokio::test]
async fn a_named_workspace_with_local_execution_is_a_backend_like_any_other() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Local);
        let module = format!("terraform {{\n backend \"s3\" {{}}\n}}\n{MODULE}");
        let job = job(engine, &server, &by_name("cloud"), &module);
        succeeds(&job.clone().with(|spec| spec.plan_only = true), 1, 0).await;
        assert_created(&succeeds(&approved(&job).await, 1, 0).await.0).await;
        succeeds(&job, 0, 0).await;
        assert_destroys(&job, &server).await;
        assert!(server.cloud().runs.is_empty());
    })
    .await;
}

#[tokio::test]
async fn on_a_server_the_objects_variables_stay_text_and_beat_the_modules_files() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Structured);
        let word = "${a} $${b} %{c} \\b\u{8} \"\u{e9}\"\n";
        let job = job(engine, &server, &by_name("cloud"), MODULE).with(|spec| {
            spec.var_files.clear();
            spec.files[1].path = "prod.auto.tfvars".into();
        });
        let job = job.with_blob(Blob::Variables, serde_json::json!({ "word": word }).to_string());
        let (runner, _) = succeeds(&job, 1, 0).await;
        assert_eq!(json(&runner.download(Blob::Outputs).await)["word"]["value"], word);
    })
    .await;
}

#[tokio::test]
async fn remote_execution_applies_the_very_run_that_was_approved() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Structured);
        let job = job(engine, &server, &by_tags(), MODULE).with(|spec| spec.workspace = WORKSPACE.into());
        let approved = approved(&job).await.with(|spec| spec.confirm_saved = true);
        assert!(server.cloud().state.is_empty());
        let (runner, _) = succeeds(&approved, 1, 0).await;
        assert_created(&runner).await;
        // Like a token without admin rights, this one gets no JSON.
        let status = runner.status().await;
        assert!(!status.plan.unwrap().is_from_model);
        assert!(status.plan_report.unwrap().warnings[0].ends_with("It counts as destructive."));
        let drift_check = job.clone().with(|spec| spec.plan_only = true);
        succeeds(&drift_check.with(|spec| spec.plan_without_lock = true), 0, 0).await;
        let runs: Vec<_> = server.cloud().runs.iter().map(|run| (run.status, run.is_speculative)).collect();
        assert_eq!(runs, [("applied", false), ("planned_and_saved", false), ("planned_and_finished", true)]);

        // The log now has no counts.
        server.cloud().omits_app_name = true;
        assert_destroys(&job, &server).await;
    })
    .await;
}

#[tokio::test]
async fn the_remote_backend_saves_no_plan_so_it_applies_only_what_needs_no_approval() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Console);
        let module = format!("{MODULE}\nresource \"terraform_data\" \"not_targeted\" {{}}");
        let job = with_own_block(engine, &server, &by_name("backend \"remote\""), &module)
            .with(|spec| spec.targets = vec!["terraform_data.one".into()]);
        let (_, result) = Runner::completed(&job.clone().with(|spec| spec.portable_plan = true)).await;
        assert_failed(&result, Kind::OwnBackend, "spec.approvePlan to auto");
        assert!(server.cloud().state.is_empty() && !result.needs_recovery);

        let (runner, _) = succeeds(&job.clone().with(|spec| spec.set_readable(Readable::Text)), 1, 0).await;
        assert_created(&runner).await;
        let text = runner.download(Blob::ReadablePlan).await;
        assert!(String::from_utf8_lossy(&text).contains("# terraform_data.one will be created"));
        assert_destroys(&job, &server).await;
    })
    .await;
}

#[tokio::test]
async fn a_remote_plan_that_fails_gives_the_servers_error() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Console);
        let module = format!("{MODULE}\noutput \"bad\" {{ value = tonumber(var.word) }}");
        let job = job(engine, &server, &by_name("cloud"), &module);
        let (_, result) = Runner::completed(&job).await;
        assert_failed(&result, Kind::Plan, "Error: Invalid function argument");
        assert_failed(&result, Kind::Plan, "/runs/run-0");
    })
    .await;
}

#[tokio::test]
async fn a_remote_plan_that_stays_queued_fails_as_locked() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Console);
        let job = job(engine, &server, &by_name("cloud"), MODULE);
        server.cloud().is_busy = true;
        let (_, result) = Runner::completed(&job.with(|spec| spec.lock_timeout_millis = 100)).await;
        assert_failed(&result, Kind::Locked, "spec.tfstate.lockTimeout");
    })
    .await;
}

#[tokio::test]
async fn a_remote_apply_that_fails_gives_the_servers_error() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Structured);
        let module =
            "resource \"terraform_data\" \"one\" {\n provisioner \"local-exec\" { command = \"false\" }\n}";
        let (_, result) = Runner::completed(&job(engine, &server, &by_name("cloud"), module)).await;
        assert_failed(&result, Kind::Apply, "Error: local-exec provisioner error");
        assert!(!result.applied && !result.needs_recovery);
    })
    .await;
}

#[tokio::test]
async fn a_stopped_remote_apply_is_no_success_and_its_recovery_waits_for_the_server() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Console);
        server.cloud().stalls_applies = true;
        let job = job(engine, &server, &by_name("cloud"), MODULE);
        let runner = Runner::applying(&job).await;
        until("the server to apply", || server.cloud().is_locked).await;
        runner.cancel(None).await;
        let result = runner.result().await;
        assert_failed(&result, Kind::Stopped, "the test asked");
        assert!(result.needs_recovery && !result.applied);
        assert_eq!(server.cloud().runs[0].status, "applying");

        let recovery = job.recovery().with_blob(Blob::Plan, runner.download(Blob::Plan).await);
        assert_failed(&Runner::completed(&recovery).await.1, Kind::Locked, "workspace acme/net");
        server.cloud().is_locked = false;
        assert_eq!(Runner::completed(&recovery).await.1.failure, None);
    })
    .await;
}

#[tokio::test]
async fn a_workspace_lock_names_no_holder_and_is_never_freed() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Local);
        server.cloud().is_locked = true;
        let job = job(engine, &server, &by_tags(), MODULE).with(|spec| spec.workspace = WORKSPACE.into());
        let (runner, result) = Runner::completed(&job).await;
        assert_failed(&result, Kind::Locked, "unlock it there");
        assert_eq!(runner.lock_status(false).await.other_holder().unwrap().host(), None);
        runner.unlock("acme/net").await.unwrap_err();

        // The engine describes the caller as the holder, and here that is a crashed host.
        let broken =
            with_own_block(engine, &server, &by_name("cloud"), "module \"m\" { source = \"./absent\" }");
        assert_failed(&Runner::completed(&broken.recovery()).await.1, Kind::Locked, "unlock it there");
        assert!(server.cloud().is_locked);
    })
    .await;
}

#[tokio::test]
async fn the_spec_picks_a_workspace_unless_the_block_names_one() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Local);
        let in_workspace = |block: &str, name: &str| {
            with_own_block(engine, &server, block, "variable \"word\" {}")
                .with(|spec| spec.workspace = name.into())
        };
        let (runner, result) = Runner::completed(&in_workspace(&block("cloud", ""), WORKSPACE)).await;
        assert_eq!(result.failure, None);
        assert_eq!(json(&runner.download(Blob::Outputs).await), serde_json::json!({}));
        for (block, name, words) in [
            (by_tags(), "default", "Create it there"),
            (by_tags(), "absent", "Create it there"),
            (by_name("cloud"), "staging", "Leave spec.workspace out"),
        ] {
            assert_failed(&Runner::completed(&in_workspace(&block, name)).await.1, Kind::Workspace, words);
        }

        // With local execution this backend does save a plan.
        let (prefix, rest) = WORKSPACE.split_at(1);
        let by_prefix = block("backend \"remote\"", &format!("workspaces {{ prefix = {prefix:?} }}"));
        let job = with_own_block(engine, &server, &by_prefix, MODULE)
            .with(|spec| spec.workspace = rest.into())
            .with(|spec| spec.portable_plan = true);
        assert_created(&succeeds(&job, 1, 0).await.0).await;
    })
    .await;
}

#[tokio::test]
async fn a_state_is_pushed_to_a_workspace_with_its_lineage() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Local);
        let job = job(engine, &server, &by_tags(), MODULE).with(|spec| spec.workspace = WORKSPACE.into());
        let push = job.with(|spec| spec.push_state = true).with_blob(Blob::State, one_resource("ours"));
        assert_eq!(Runner::completed(&push).await.1.failure, None);
        assert_eq!(json(&server.cloud().state)["lineage"], "ours");
    })
    .await;
}

#[tokio::test]
async fn a_remote_plan_counts_what_it_forgets() {
    on_both_engines(async |engine| {
        let server = CloudServer::start(engine, Execution::Console);
        server.cloud().state = one_resource("ours").into();
        let module = "variable \"word\" {}\nremoved {\n from = terraform_data.one\n lifecycle { destroy = false }\n}\n";
        let job = job(engine, &server, &by_tags(), module).with(|spec| spec.workspace = WORKSPACE.into());
        let status = Runner::completed(&job.with(|spec| spec.plan_only = true)).await.0.status().await;
        assert_eq!(status.plan.map(|plan| plan.forget), Some(1), "{status:?}");
        let description = format!("cloud (hostname=localhost, organization=acme, workspace={WORKSPACE})");
        assert_eq!(status.state_identity.unwrap().description, description);
    })
    .await;
}
