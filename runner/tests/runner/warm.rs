use std::fs;

use belay_proto::*;
use nix::sys::signal::Signal;
use tonic::Code;
use walkdir::WalkDir;

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::mirror::Mirror;
use crate::support::on_both_engines;
use crate::support::runner::{Options, RUN, Runner};

const LONG: u64 = 3_600_000;
/// Logs each command, and then runs the real engine.
const COUNTING: &str = "echo $1 >>$SCRATCH/calls; PATH=${PATH#*$SCRATCH:} exec tofu \"$@\"";

fn warm(job: Job) -> Job {
    job.with(|spec| {
        spec.keep_folder = true;
        spec.tap = true;
        spec.upgrade_on_init = true;
    })
}

fn take_calls(runner: &Runner) -> Vec<String> {
    let calls = fs::read_to_string(runner.scratch("calls")).unwrap();
    fs::remove_file(runner.scratch("calls")).unwrap();
    calls.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_drift_check_takes_two_calls_of_the_engine_and_one_when_warm() {
    let job = warm(Job::new(Engine::Tofu, &format!("{ONE_RESOURCE}output \"it\" {{ value = 1 }}")));
    let job = job.clone().with_state(Runner::completed(&job).await.0.download(Blob::State).await);
    let mut runner = Runner::spawn_with(Options { fake_engine: Some(COUNTING), ..Options::default() }).await;
    for expected in [&["init", "plan"][..], &["plan"], &["plan"]] {
        runner.start(&job).await;
        assert_eq!(runner.result().await.blobs().collect::<Vec<_>>(), [Blob::Outputs]);
        assert_eq!(take_calls(&runner), expected);
        assert!(runner.release_to_stay(LONG).await);
    }
}

#[tokio::test]
async fn a_warm_runner_needs_no_registry_and_keeps_nothing_else_of_a_run() {
    on_both_engines(async |engine| {
        let mut mirror = Mirror::start(&["null"]).await;
        let settings = mirror.environment();
        let env = settings.each_ref().map(|(name, value)| (*name, value.as_str()));
        let mut runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        let code =
            "variable \"word\" {}\nresource \"null_resource\" \"it\" { triggers = { word = var.word } }";
        let key = File { place: file::Place::Home.into(), path: "key".into(), content: "canary-key".into() };
        let job = |files| {
            let job = warm(Job::of_files(engine, files)).with(|spec| spec.files = vec![key.clone()]);
            job.with_blob(Blob::Variables, r#"{"word": "canary-word"}"#)
        };
        let first = [("main.tf", code), ("old.tf", ONE_RESOURCE)];
        let second = [("main.tf", code)];
        for (job, resources, is_kept) in
            [(job(&first), 2, false), (job(&first), 2, true), (job(&second[..]), 1, false)]
        {
            runner.start(&job).await;
            assert_eq!(runner.reaches(Phase::AwaitingApply).await.plan.unwrap().add, resources);
            let result = runner.complete().await;
            assert!(result.applied && result.journal_length > 0, "{result:?}");
            let events = runner.events(0).await;
            assert_eq!(events.iter().filter(|event| event.text.starts_with("Starting run")).count(), 1);
            assert_eq!(events.iter().any(|event| event.text.contains("last run's folder is used")), is_kept);
            runner.logged(&format!("Starting run {}", runner.run_id())).await;
            assert!(runner.release_to_stay(LONG).await);
            mirror.stop().await;

            assert!(!runner.scratch("key").exists() && runner.descendants().is_empty());
            for file in WalkDir::new(runner.scratch("work")).into_iter().flatten() {
                assert!(!fs::read_to_string(file.path()).unwrap_or_default().contains("canary"), "{file:?}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn what_a_run_writes_among_the_modules_does_not_reach_the_next() {
    let code = r#"module "it" { source = "./it" }
        resource "terraform_data" "it" {
          provisioner "local-exec" { command = "mkdir .terraform/modules/it && touch .terraform/modules/it/written" }
        }"#;
    let job = warm(Job::of_files(Engine::Tofu, &[("main.tf", code), ("it/main.tf", "")]));
    let mut runner = Runner::spawn_with(Options::default()).await;
    for _ in 0..2 {
        runner.start(&job).await;
        assert_eq!(runner.complete().await.failure, None);
        assert!(runner.release_to_stay(LONG).await);
    }
}

#[tokio::test]
async fn late_calls_for_one_run_do_not_count_for_the_next() {
    let job = warm(Job::new(Engine::Tofu, ""));
    let (mut runner, _) = Runner::completed(&job).await;
    assert!(runner.release_to_stay(LONG).await);
    let again = runner.client().release(ReleaseRequest { run_id: RUN.into(), stay_millis: LONG }).await;
    assert!(again.unwrap().into_inner().stays);
    let start = runner
        .client()
        .start(StartRequest { run_id: RUN.into(), spec: Some(job.spec), ..StartRequest::default() })
        .await;
    let chunks = transfer::chunks("{}".into());
    let chunks = chunks.map(|chunk| UploadRequest { blob: Blob::State.into(), chunk: Some(chunk), turn: 0 });
    let upload = runner.client().upload(futures::stream::iter(chunks)).await;
    for refusal in [start.unwrap_err(), upload.unwrap_err()] {
        assert_eq!(
            (refusal.code(), refusal.message()),
            (Code::FailedPrecondition, "this runner is at run sequence 1, not 0")
        );
    }
    let status = runner.status().await;
    assert_eq!((status.phase(), status.turn), (Phase::Idle, Some(1)));
    runner.signal(Signal::SIGTERM);
    assert_eq!(runner.exit_code().await, 0);
    assert!(runner.log().contains("Received SIGTERM"));
}

#[tokio::test]
async fn a_runner_does_not_stay_after_a_failure() {
    let (mut runner, _) = Runner::completed(&warm(Job::new(Engine::Tofu, "?"))).await;
    assert!(!runner.release_to_stay(100).await);
    assert_eq!(runner.exit_code().await, 1);
}

#[tokio::test]
async fn a_runner_does_not_stay_after_a_signal() {
    let (mut runner, _) = Runner::completed(&warm(Job::new(Engine::Tofu, ""))).await;
    runner.signal(Signal::SIGTERM);
    runner.logged("Received SIGTERM").await;
    assert!(!runner.release_to_stay(100).await);
    assert_eq!(runner.exit_code().await, 0);
}

#[tokio::test]
async fn a_warm_runner_exits_if_no_run_comes_in_time() {
    let (mut runner, _) = Runner::completed(&warm(Job::new(Engine::Tofu, ""))).await;
    assert!(runner.release_to_stay(100).await);
    assert_eq!(runner.exit_code().await, 0);
}

#[tokio::test]
async fn a_profile_shows_the_time_of_each_provider_call() {
    let runner = Runner::spawn_with(Options { env: &[("BELAY_PROFILE", "1")], ..Options::default() }).await;
    runner.start(&warm(Job::new(Engine::Tofu, "resource \"null_resource\" \"it\" {}"))).await;
    assert!(runner.complete().await.applied);
    let log = runner.logged("==> Finished").await;
    let line = log.lines().find(|line| line.contains("Profile of terraform-provider-null")).unwrap();
    assert!(["launch", "GetSchema", "PlanResourceChange"].iter().all(|step| line.contains(step)), "{line}");
}
