//! A script around the real engine inflates one output at a time, which is quicker than a module of that size.

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, OwnBackend, RunResult, StateVersion};

use crate::support::assert_failed;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};
use crate::support::state::resources;

/// Runs the shell command `then` after the engine's `verb`, with the engine's last argument in `$last`.
async fn completed_with(job: &Job, verb: &str, then: &str) -> (Runner, RunResult) {
    let script = format!(
        "PATH=${{PATH#*:}}; tofu \"$@\"; code=$?; for last; do :; done\n\
         case \"$*\" in \"{verb}\"*) {then};; esac; exit $code"
    );
    let runner = Runner::spawn_with(Options { fake_engine: Some(&script), ..Options::default() }).await;
    runner.start(job).await;
    let result = runner.complete().await;
    (runner, result)
}

fn job() -> Job {
    Job::new(Engine::Tofu, ONE_RESOURCE)
}

#[tokio::test]
async fn a_plan_past_the_limit_is_not_applied() {
    let (_, result) = completed_with(&job(), "plan", "truncate -s 257M \"$last\"").await;
    assert_failed(&result, Kind::Plan, "limit of 256 MiB. Split the module");
    assert!(
        result.blobs().all(|blob| blob == Blob::Outputs) && !result.applied && !result.needs_recovery,
        "{result:?}"
    );
}

#[tokio::test]
async fn outputs_past_the_limit_fail_the_run_and_its_state_is_offered() {
    let output = r#"output "large" { value = join("", [for _ in range(17) : format("%1048576s", "")]) }"#;
    let (runner, result) =
        Runner::completed(&Job::new(Engine::Tofu, &format!("{ONE_RESOURCE}{output}"))).await;
    assert_failed(&result, Kind::Output, "limit of 16 MiB. Remove or shorten");
    assert!(result.applied && !result.needs_recovery, "{result:?}");
    assert_eq!(resources(&runner.download(Blob::State).await), ["one"]);
}

#[tokio::test]
async fn an_own_backends_state_past_the_limit_is_not_mistaken_for_a_missing_one() {
    let server = HttpBackend::start();
    let expected_state = Some(StateVersion { lineage: "large".into(), serial: 1 });
    let job = Job::new(Engine::Tofu, "").on(&OwnBackend { expected_state, ..server.config() });
    let (runner, result) = completed_with(&job, "state pull", "head -c 257M /dev/zero").await;
    assert_failed(&result, Kind::Plan, "larger than the limit of 256 MiB");
    assert_eq!(runner.status().await.state_version, None);
}

#[tokio::test]
async fn a_flood_of_output_drops_old_events_and_uses_bounded_memory() {
    let (runner, result) = completed_with(&job(), "apply", "seq -f %065535g 2048").await;
    assert_eq!(result.failure, None);
    let events = runner.events(0).await;
    assert!(events[0].number > 1900 && events.len() > 100);
    let status = std::fs::read_to_string(format!("/proc/{}/status", runner.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<usize>().unwrap() < 100 << 10, "a flood of 128 MiB took {peak} KiB");
}
