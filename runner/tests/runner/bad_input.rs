use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, LockInfo, LockStatus, OwnBackend};

use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, user_backend};
use crate::support::runner::{Options, Runner};
use crate::support::state::resources;
use crate::support::{assert_failed, on_both_engines};

async fn assert_refused(job: Job, kind: Kind, words: &str) {
    let result = Runner::started(&job).await.result().await;
    assert_failed(&result, kind, words);
    assert!(result.blobs().all(|blob| blob == Blob::Outputs) && !result.needs_recovery, "{result:?}");
}

#[tokio::test]
async fn invalid_hcl_is_named_by_file_and_line() {
    on_both_engines(async |engine| {
        assert_refused(Job::new(engine, "\nresource {{"), Kind::Init, "main.tf line 2").await;
        assert_refused(Job::new(engine, "output \"x\" { value = var.nope }"), Kind::Plan, "main.tf line 1")
            .await;
    })
    .await;
}

#[tokio::test]
async fn a_missing_path_is_named() {
    assert_refused(
        Job::new(Engine::Tofu, ONE_RESOURCE).with(|spec| spec.path = "no/such".into()),
        Kind::Source,
        "no/such",
    )
    .await;
}

#[tokio::test]
async fn an_unusable_archive_is_named() {
    assert_refused(
        Job::new(Engine::Tofu, ONE_RESOURCE).with_blob(Blob::Source, "not gzip"),
        Kind::Source,
        "archive",
    )
    .await;
}

#[tokio::test]
async fn a_missing_engine_is_named() {
    let runner = Runner::spawn_with(Options { env: &[("PATH", "/nonexistent")], ..Options::default() }).await;
    runner.start(&Job::new(Engine::Terraform, ONE_RESOURCE)).await;
    assert_failed(&runner.result().await, Kind::Setup, "no `terraform`");
}

#[tokio::test]
async fn managed_state_that_another_has_locked_is_not_touched() {
    let lock = LockStatus::held_by_another(LockInfo { who: "ann@laptop".into(), ..LockInfo::default() });
    let job = Job::new(Engine::Tofu, ONE_RESOURCE).with_managed(|managed| managed.lock = Some(lock));
    assert_refused(job, Kind::Locked, "ann@laptop").await;
}

#[tokio::test]
async fn a_modules_own_backend_is_overridden_only_if_the_spec_allows_it() {
    on_both_engines(async |engine| {
        let job = Job::new(engine, &format!("terraform {{\n backend \"http\" {{}}\n}}\n{ONE_RESOURCE}"));
        assert_refused(job.clone(), Kind::OwnBackend, "main.tf").await;
        let (runner, _) =
            Runner::completed(&job.clone().with_managed(|managed| managed.may_override = true)).await;
        assert_eq!(resources(&runner.download(Blob::State).await), ["one"]);

        let server = HttpBackend::start();
        Runner::completed(&job.on(&OwnBackend { configuration: String::new(), ..server.config() })).await;
        assert_eq!(resources(&server.store().state), ["one"]);
    })
    .await;
}

#[tokio::test]
async fn an_own_backend_that_would_be_lost_with_the_pod_is_refused() {
    on_both_engines(async |engine| {
        for backend in [OwnBackend::default(), user_backend("local", &[("path", "here.tfstate")])] {
            assert_refused(Job::new(engine, ONE_RESOURCE).on(&backend), Kind::OwnBackend, "local file").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_missing_variable_fails_and_does_not_prompt() {
    on_both_engines(async |engine| {
        assert_refused(Job::new(engine, "variable \"size\" {}"), Kind::Plan, "size").await
    })
    .await;
}
