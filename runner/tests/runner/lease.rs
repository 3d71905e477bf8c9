use std::time::Duration;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, LeaseAnswer, Phase};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::lock_ids::{acknowledge, gitlab, id_to_store};
use crate::support::gate::Gate;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::processes::Process;
use crate::support::runner::{RUN, Runner};
use crate::support::state::resources;
use crate::support::{assert_failed, on_both_engines, servers, until};

/// Gives the same answer to every lease request, until it is dropped.
struct Answering {
    _task: AbortOnDropHandle<()>,
}

impl Answering {
    fn with(runner: &Runner, granted: bool) -> Self {
        let mut client = runner.client();
        let task = tokio::spawn(async move {
            let (answers, stream) = mpsc::unbounded_channel();
            let mut asks = client.lease(UnboundedReceiverStream::new(stream)).await.unwrap().into_inner();
            while let Ok(Some(ask)) = asks.message().await {
                let _ = answers.send(LeaseAnswer { run_id: RUN.into(), number: ask.number, granted });
            }
        });
        Self { _task: AbortOnDropHandle::new(task) }
    }
}

/// Returns once the lease has expired while the engine waits at the gate.
async fn frozen(job: Job, gate: &mut Gate, lease_millis: u64) -> Runner {
    let runner = Runner::started(&job.with(|spec| spec.lease_millis = lease_millis)).await;
    let granting = Answering::with(&runner, true);
    runner.reaches(Phase::AwaitingApply).await;
    runner.apply().await.unwrap();
    gate.reached().await;
    drop(granting);
    // After this time, even a grant that was still in transit has expired.
    tokio::time::sleep(Duration::from_millis(lease_millis)).await;
    until("the engine and its provider to freeze", || {
        let group = runner.descendants();
        group.len() > 1 && group.iter().all(|process| process.is_frozen() || process.is_zombie())
    })
    .await;
    runner
}

#[tokio::test]
async fn nothing_starts_without_a_grant() {
    on_both_engines(async |engine| {
        let job = Job::new(engine, ONE_RESOURCE);
        let runner = Runner::started(&job.clone().with(|spec| spec.lease_millis = 1000)).await;
        runner.reaches(Phase::Initializing).await;
        // A run that needs no lease completes meanwhile, so the first run has had enough time.
        Runner::completed(&job).await;
        assert_eq!(runner.status().await.phase(), Phase::Initializing);
        assert!(runner.descendants().is_empty() && !runner.scratch("work/source/.terraform").exists());
        let _granting = Answering::with(&runner, true);
        assert_eq!(runner.complete().await.failure, None);
    })
    .await;
}

#[tokio::test]
async fn an_expired_lease_freezes_the_process_group_and_a_new_grant_thaws_it() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = frozen(Job::new(engine, &gate.in_apply()), &mut gate, 1000).await;
        gate.open();
        let _granting = Answering::with(&runner, true);
        assert_eq!(runner.result().await.failure, None);
        assert_eq!(resources(&runner.download(Blob::State).await), ["after", "before"]);
    })
    .await;
}

#[tokio::test]
async fn an_engine_whose_lease_expires_while_its_locks_id_is_stored_stays_frozen() {
    let server = gitlab();
    let module = "resource \"time_sleep\" \"it\" { create_duration = \"1ms\" }";
    let job = Job::new(Engine::Tofu, module).on(&server.config()).with(|spec| spec.tap = true);
    let runner = Runner::started(&job.with(|spec| spec.lease_millis = 1000)).await;
    let granting = Answering::with(&runner, true);
    runner.reaches(Phase::AwaitingApply).await;
    runner.apply().await.unwrap();
    let id = id_to_store(&runner).await;
    drop(granting);
    let count = |words| runner.log().matches(words).count();
    until("the lease to expire", || count("froze the engine") > count("The lease is renewed")).await;
    acknowledge(&runner, &id).await;
    // Another run completes meanwhile, so a thawed engine has had enough time.
    Runner::applies(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    assert_eq!(server.store().writes, 0);
    let _granting = Answering::with(&runner, true);
    assert!(runner.result().await.applied);
}

#[tokio::test]
async fn a_provider_behind_the_tap_is_frozen_and_thawed_with_the_engine() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let job = Job::new(engine, &gate.in_apply()).with(|spec| spec.tap = true);
        let runner = frozen(job, &mut gate, 1000).await;
        let is_provider = |process: &Process| process.arguments().contains("providers.belay/");
        assert!(runner.descendants().into_iter().find(is_provider).unwrap().is_frozen());
        gate.open();
        let _granting = Answering::with(&runner, true);
        assert_eq!(runner.result().await.failure, None);
    })
    .await;
}

#[tokio::test]
async fn a_refusal_kills_a_frozen_engine_before_it_does_anything_more() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = frozen(Job::new(engine, &gate.in_apply()), &mut gate, 1000).await;
        gate.open();
        let _refusing = Answering::with(&runner, false);
        let result = runner.result().await;
        assert_failed(&result, Kind::Stopped, "another run has taken over");
        assert!(result.needs_recovery && runner.descendants().is_empty(), "{result:?}");
        assert!(!runner.logged("==> The run was stopped").await.contains("after: Creating"));
    })
    .await;
}

#[tokio::test]
async fn on_pg_a_frozen_engine_is_killed_and_not_thawed() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        // Here any expiry kills the engine, so the lease is long enough for a busy machine not to cause one.
        let runner =
            frozen(Job::new(engine, &gate.in_apply()).on(&servers::postgres().await), &mut gate, 10_000)
                .await;
        gate.open();
        let _granting = Answering::with(&runner, true);
        let result = runner.result().await;
        assert_failed(&result, Kind::Apply, "SIGKILL");
        assert!(result.needs_recovery, "{result:?}");
        let log = runner.logged("==> Failed").await;
        assert!(log.contains("may have expired") && !log.contains("after: Creating"), "{log}");
    })
    .await;
}
