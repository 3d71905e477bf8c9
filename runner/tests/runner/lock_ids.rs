//! Locks that a host name does not identify, and backends whose locks need other treatment.

use std::fs;
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::{AcknowledgeLockIdRequest, Engine, Phase};

use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, hostname, user_backend};
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, eventually, on_both_engines, servers};

pub fn gitlab() -> HttpBackend {
    let server = HttpBackend::start();
    server.store().who = Some("jane");
    server
}

pub async fn id_to_store(runner: &Runner) -> String {
    let id = async || Some(runner.status().await.lock_id_to_store).filter(|id| !id.is_empty());
    eventually("the lock's id", id).await
}

pub async fn acknowledge(runner: &Runner, id: &str) {
    let request = AcknowledgeLockIdRequest { run_id: runner.run_id(), lock_id: id.into() };
    assert_eq!(runner.client().acknowledge_lock_id(request).await.unwrap().into_inner().lock_id_to_store, "");
}

async fn recover(job: &Job, id: &str) -> belay_proto::RunResult {
    let recovery = job.recovery().with(|spec| spec.recovery.as_mut().unwrap().crashed_lock_id = id.into());
    Runner::completed(&recovery).await.1
}

#[tokio::test]
async fn an_apply_hands_over_the_id_of_a_lock_that_names_no_host_and_only_that_id_frees_it() {
    on_both_engines(async |engine| {
        let server = gitlab();
        let mut gate = Gate::new();
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("made");
        let first =
            format!("resource \"local_file\" \"before\" {{\n filename = {file:?}\n content = 1\n}}\n");
        let module = gate.in_apply().replace("[terraform_data.before]", "[local_file.before]") + &first;
        let job = Job::new(engine, &module).on(&server.config()).with(|spec| spec.tap = true);
        let runner = Runner::applying(&job).await;
        let id = id_to_store(&runner).await;
        assert_eq!((server.lock_id().as_ref(), file.exists()), (Some(&id), false));
        acknowledge(&runner, &id).await;
        gate.reached().await;
        drop(runner);

        for other in ["", "another-id"] {
            assert_failed(&recover(&job, other).await, Kind::Locked, &id);
        }
        let result = recover(&job, &id).await;
        assert_eq!((result.failure, result.freed_lock_id, server.lock_id()), (None, id, None));
    })
    .await;
}

#[tokio::test]
async fn a_long_plan_hands_over_its_locks_id_and_goes_on_unacknowledged() {
    on_both_engines(async |engine| {
        let server = gitlab();
        let mut gate = Gate::new();
        let job = Job::new(engine, &gate.in_plan()).on(&server.config());
        let runner = Runner::started(&job).await;
        gate.reached().await;
        assert_eq!(Some(id_to_store(&runner).await), server.lock_id());
        gate.open();
        assert_eq!((runner.complete().await.failure, server.lock_id()), (None, None));
    })
    .await;
}

#[tokio::test]
async fn an_apply_that_is_stopped_while_its_locks_id_is_stored_releases_the_lock() {
    let server = gitlab();
    let job = Job::new(Engine::Tofu, "resource \"random_pet\" \"it\" {}").on(&server.config());
    let runner = Runner::applying(&job.with(|spec| spec.tap = true)).await;
    id_to_store(&runner).await;
    runner.cancel(None).await;
    assert_eq!((runner.result().await.needs_recovery, server.lock_id()), (false, None));
}

#[tokio::test]
async fn a_short_plan_asks_for_the_lock_once_and_a_lock_that_names_the_host_needs_no_id() {
    let server = HttpBackend::start();
    let mut gate = Gate::new();
    let runner = Runner::started(&Job::new(Engine::Tofu, &gate.in_apply()).on(&server.config())).await;
    runner.reaches(Phase::AwaitingApply).await;
    assert_eq!(server.store().lock_requests, 1);
    runner.apply().await.unwrap();
    gate.reached().await;
    gate.open();
    assert!(runner.result().await.applied);
    assert_eq!(runner.status().await.lock_id_to_store, "");
}

#[tokio::test]
async fn an_apply_without_the_lock_does_not_take_another_holders_id_for_its_own() {
    let server = gitlab();
    server.store().lock = Some(br#"{"ID": "11111111-2222-3333-4444-555555555555"}"#.to_vec());
    let runner =
        Runner::spawn_with(Options { env: &[("TF_CLI_ARGS", "-lock=false")], ..Options::default() }).await;
    let module = "resource \"time_sleep\" \"it\" { create_duration = \"300ms\" }";
    runner.start(&Job::new(Engine::Tofu, module).on(&server.config())).await;
    assert!(runner.complete().await.applied);
    assert_eq!(runner.status().await.lock_id_to_store, "");
    assert_eq!(server.store().lock_requests, 0);
}

#[tokio::test]
async fn the_recovery_of_a_plan_without_the_lock_needs_no_right_to_lock() {
    let server = HttpBackend::start();
    server.store().forbidden = "LOCK";
    let recovery = Job::new(Engine::Tofu, ONE_RESOURCE).on(&server.config()).recovery();
    let by_spec = recovery.clone().with(|spec| spec.recovery.as_mut().unwrap().planned_without_lock = true);
    assert_eq!(Runner::completed(&by_spec).await.1.failure, None);

    let env = [("TF_CLI_ARGS_plan", "-lock=false")];
    let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
    runner.start(&recovery).await;
    assert_eq!(runner.complete().await.failure, None);
}

#[tokio::test]
async fn on_pg_an_sql_error_is_reported_as_such_and_names_no_holder() {
    on_both_engines(async |engine| {
        let backend = servers::postgres().await;
        let job = Job::new(engine, ONE_RESOURCE).on(&backend);
        Runner::applies(&job).await;
        let sql = "ALTER FUNCTION pg_try_advisory_lock(bigint) RENAME TO gone";
        assert!(
            Command::new("psql").args([&backend.settings[0].value, "-qc", sql]).status().unwrap().success()
        );
        let (runner, result) = Runner::completed(&job).await;
        assert_failed(&result, Kind::Plan, "pg_try_advisory_lock");
        assert_eq!(runner.lock_status(true).await.other_holder(), None);
    })
    .await;
}

/// An engine on a backend of this type. Each probe of the lock fails with the next of `errors`, and later ones succeed.
async fn with_scripted_backend(kind: &str, config: &str, errors: &[String]) -> Runner {
    let script = format!(
        r#"case "$1 $2" in
        "init "*) mkdir -p .terraform
            echo '{{"backend": {{"type": "{kind}", "config": {config}}}}}' > .terraform/terraform.tfstate ;;
        "state rm") next=$(ls "$SCRATCH"/error-* 2>/dev/null | head -n 1)
            [ -z "$next" ] || {{ cat "$next" >&2; rm "$next"; exit 1; }} ;;
        "force-unlock "*) touch "$SCRATCH/forced" ;;
        esac"#
    );
    let runner = Runner::spawn_with(Options { fake_engine: Some(&script), ..Options::default() }).await;
    for (index, error) in errors.iter().enumerate() {
        fs::write(runner.scratch(&format!("error-{index}")), error).unwrap();
    }
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE).on(&user_backend(kind, &[])).recovery()).await;
    runner
}

fn not_acquired(message: &str) -> String {
    format!("Error: Error acquiring the state lock\n\nError message: {message}\n\n")
}

#[tokio::test]
async fn on_consul_a_lock_is_waited_for_and_never_forced() {
    let held = not_acquired(&format!("Lock Info:\n  ID: 1234\n  Who: me@{}", hostname()));
    let runner = with_scripted_backend("consul", "{}", &[held.clone(), held.clone()]).await;
    assert_eq!(runner.complete().await.failure, None);
    assert!(!runner.scratch("forced").exists());

    for index in 0..2 {
        fs::write(runner.scratch(&format!("error-{index}")), &held).unwrap();
    }
    assert!(runner.unlock("1234").await.unwrap_err().message().contains("session"));
    assert!(!runner.scratch("forced").exists());
}

#[tokio::test]
async fn on_cos_a_leftover_tag_is_named_with_the_way_to_remove_it() {
    let error = not_acquired(
        "2 errors occurred:\n\t* failed to create tag: tencentcloud-terraform-lock ->\n0a1b: [TencentCloudSDKError] \
         Code=ResourceInUse.TagDuplicate, Message=exists\n\t* lock file state.tflock not exists",
    );
    let runner = with_scripted_backend("cos", "{}", &[error]).await;
    let remedy = "delete the tag with the key tencentcloud-terraform-lock and the value 0a1b";
    assert_failed(&runner.complete().await, Kind::Recovery, remedy);
}

#[tokio::test]
async fn on_oss_a_stale_digest_does_not_hide_that_the_lock_is_free() {
    let error = format!(
        "Failed to refresh state: state data in OSS does not have the expected content.\n\nUpdate it in the\n\
         TableStore table to the following value: {}\n",
        "a".repeat(32)
    );
    let runner = with_scripted_backend("oss", r#"{"bucket": "b"}"#, &[error.clone(), error]).await;
    assert_eq!(runner.complete().await.failure, None);
}
