//! One tap serves all commands of a run, and has each provider started when the engine first needs it.

use belay_proto::failure::Kind;
use belay_proto::run_spec::{Readable, Review};
use belay_proto::{Blob, Engine, Phase, RunResult};

use crate::fake_controller::*;
use crate::provider::{Identity, Provider, REQUIREMENT, START_ERROR};
use crate::support::job::Job;
use crate::support::runner::{Options, Runner};
use crate::support::state::json;
use crate::support::{assert_failed, on_both_engines};
use crate::write_gate::WriteGate;

/// Logs the name of each command and whether the tap is attached, and then runs the real engine.
const LOGGING_ENGINE: &str =
    "echo $1 ${BELAY_TAP_SOCKET:+tapped} >>$SCRATCH/calls; PATH=${PATH#*$SCRATCH:} exec tofu \"$@\"";
const PET: &str = "resource \"random_pet\" \"it\" {}";
const THING: &str = "resource \"six_thing\" \"it\" { name = \"plain\" }";

async fn logging_runner() -> Runner {
    Runner::spawn_with(Options { fake_engine: Some(LOGGING_ENGINE), ..Options::default() }).await
}

fn commands(runner: &Runner) -> Vec<String> {
    std::fs::read_to_string(runner.scratch("calls")).unwrap().lines().map(str::to_owned).collect()
}

fn one_thing(engine: Engine) -> Job {
    tapped(engine, &format!("{REQUIREMENT}{THING}"))
}

async fn with_provider_that_starts(times: usize, engine: Engine) -> (Runner, RunResult) {
    let provider = Provider::start();
    provider.fail_after_starts(times);
    let runner = Runner::spawn_with(Options { env: &provider.env(), ..Options::default() }).await;
    runner.start(&one_thing(engine)).await;
    let result = runner.result().await;
    assert!(runner.descendants().is_empty() && !result.needs_recovery, "{result:?}");
    (runner, result)
}

#[tokio::test]
async fn every_command_after_init_goes_through_the_tap() {
    let runner = logging_runner().await;
    runner.start(&tapped(Engine::Tofu, PET).with(|spec| spec.text_plan = true)).await;
    assert!(runner.complete().await.applied);
    assert_eq!(commands(&runner), ["init", "plan tapped", "show tapped", "show tapped", "apply tapped"]);
}

#[tokio::test]
async fn with_the_tap_turned_off_no_command_goes_through_it() {
    let runner = logging_runner().await;
    runner.start(&tapped(Engine::Tofu, PET).with(|spec| spec.tap = false)).await;
    assert!(runner.complete().await.applied);
    assert_eq!(commands(&runner), ["init", "plan", "show", "apply"]);
}

#[tokio::test]
async fn a_plan_without_changes_is_not_shown_though_a_check_reads_a_data_source() {
    let runner = logging_runner().await;
    let module = r#"check "c" {
      data "local_file" "it" { filename = "main.tf" }
      assert {
        condition     = data.local_file.it.content != ""
        error_message = "empty"
      }
    }"#;
    runner
        .start(&tapped(Engine::Tofu, module).with(|spec| (spec.text_plan, spec.plan_only) = (true, true)))
        .await;
    assert_eq!(runner.result().await.failure, None);
    assert_eq!(commands(&runner), ["init", "plan tapped"]);
}

#[tokio::test]
async fn the_model_the_readable_plan_and_the_review_share_one_show_command() {
    let runner = logging_runner().await;
    let mut job = tapped(Engine::Tofu, PET);
    job.spec.set_readable(Readable::Json);
    job.spec.set_review(Review::Always);
    runner.start(&job).await;
    runner.reaches(Phase::AwaitingReview).await;
    assert_eq!(runner.download(Blob::JsonPlan).await, runner.download(Blob::ReadablePlan).await);
    assert_eq!(commands(&runner), ["init", "plan tapped", "show tapped"]);
}

#[tokio::test]
async fn a_finished_run_leaves_no_sockets() {
    let (runner, _) = Runner::completed(&tapped(Engine::Tofu, PET)).await;
    let mut entries = std::fs::read_dir(runner.scratch("")).unwrap();
    assert!(!entries.any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with("belay")));
}

#[tokio::test]
async fn the_engine_shows_why_a_provider_fails_at_its_first_start() {
    on_both_engines(async |engine| {
        assert_failed(&with_provider_that_starts(0, engine).await.1, Kind::Plan, START_ERROR);
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_fails_at_a_later_start_fails_the_plan_and_the_log_says_why() {
    on_both_engines(async |engine| {
        let (runner, result) = with_provider_that_starts(1, engine).await;
        assert_failed(&result, Kind::Plan, "plugin");
        assert!(runner.logged("==> Failed").await.contains(START_ERROR));
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_fails_to_start_during_an_apply_needs_no_recovery() {
    on_both_engines(async |engine| {
        let provider = Provider::start();
        provider.join_real_providers();
        let runner = Runner::spawn_with(Options { env: &provider.env(), ..Options::default() }).await;
        runner.start(&tapped(engine, &format!("{REQUIREMENT}{THING}\n{PET}"))).await;
        runner.reaches(Phase::AwaitingApply).await;
        // The apply starts the provider for its schema first. The next start fails.
        provider.fail_after_starts(provider.starts() + 1);
        let result = runner.complete().await;
        assert!(!result.needs_recovery, "{result:?}");
        assert_failed(&result, Kind::Apply, START_ERROR);
        assert_eq!(objects(&runner.download(Blob::State).await), ["it"]);
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_always_serves_tls_is_planned_and_journaled() {
    on_both_engines(async |engine| {
        let identity = Identity::generate();
        let provider = Provider::start_with_tls(&identity, &identity);
        let run = FakeController::applying_in(&one_thing(engine), &provider.env()).await;
        let result = run.finished().await;
        assert!(result.applied, "{result:?}");
        let engines_own = run.state().await;
        let (_, rebuilt) = recover(&run.kill().recovery(), &provider.env_with_tls()).await;
        assert_eq!(objects(&rebuilt), ["it"]);
        assert_same_resources(&rebuilt, &engines_own);
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_serves_another_certificate_than_it_announced_is_refused() {
    let provider = Provider::start_with_tls(&Identity::generate(), &Identity::generate());
    let runner = Runner::spawn_with(Options { env: &provider.env(), ..Options::default() }).await;
    runner.start(&one_thing(Engine::Tofu)).await;
    assert_failed(&runner.result().await, Kind::Plan, "plugin");
    let log = runner.logged("==> Failed").await;
    assert!(log.contains("not the one in its handshake"), "{log}");
}

#[tokio::test]
async fn the_calls_of_two_aliases_are_journaled_at_the_same_time() {
    on_both_engines(async |engine| {
        let mut first = WriteGate::new();
        let mut second = WriteGate::new();
        let aliased = second.resource("").replace("\"held\" {", "\"aliased\" {\n provider = local.other");
        let module = format!("provider \"local\" {{ alias = \"other\" }}\n{}{aliased}", first.resource(""));
        let run = FakeController::applying(&tapped(engine, &module)).await;
        tokio::join!(first.reached(), second.reached());
        second.open().await;
        run.journaled(&["ended", "local_file.aliased"]).await;

        let (result, state) = recover(&run.kill().recovery(), &[]).await;
        assert_eq!(uncertain(&result), ["create local_file.held"]);
        assert_eq!(objects(&state), ["aliased"]);
        assert!(json(&state)["resources"][0]["provider"].as_str().unwrap().ends_with(".other"));
    })
    .await;
}
