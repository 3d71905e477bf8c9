use std::fs;
use std::net::TcpListener;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, LockStatus, Phase};
use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGSTOP, SIGTERM};
use nix::sys::signal::kill;

use crate::logs::assert_in_order;
use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::processes::Process;
use crate::support::runner::{Options, Runner};
use crate::support::state::resources;
use crate::support::{assert_failed, eventually, on_both_engines, until};

const INTERRUPTED: &str = "Interrupt received";

async fn on_both_engines_and_signals(test: impl AsyncFn(Engine, Signal)) {
    for signal in [SIGTERM, SIGINT] {
        on_both_engines(async |engine| test(engine, signal).await).await;
    }
}

fn has_saved_its_state(runner: &Runner) -> bool {
    let state = fs::read(runner.scratch("work/.belay/states/default/terraform.tfstate")).unwrap();
    resources(&state) == ["before"]
}

/// The engine announces an interrupt before it acts on it, and OpenTofu saves nothing until then.
async fn saved_its_state(runner: &Runner) {
    runner.logged(INTERRUPTED).await;
    until("the state to be saved", || has_saved_its_state(runner)).await;
}

/// Freezes the engine so that it ignores interrupts. It rewrites its state in place, so it must not be frozen during
/// a write.
async fn stop_between_writes(runner: &Runner) {
    let engine = runner.descendants()[0].pid;
    loop {
        kill(engine, SIGSTOP).unwrap();
        until("the engine to stop", || Process::find(engine).unwrap().is_frozen()).await;
        if has_saved_its_state(runner) {
            return;
        }
        kill(engine, SIGCONT).unwrap();
        saved_its_state(runner).await;
    }
}

#[tokio::test]
async fn an_idle_runner_exits_on_a_signal() {
    for signal in [SIGTERM, SIGINT] {
        let mut runner = Runner::spawn().await;
        runner.signal(signal);
        assert_eq!(runner.exit_code().await, 0);
        assert_in_order(&runner.log(), &[&format!("Received {signal}"), "No run was started"]);
    }
}

#[tokio::test]
async fn a_signal_stops_init() {
    on_both_engines_and_signals(async |engine, signal| {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        silent.set_nonblocking(true).unwrap();
        let module = format!("module \"m\" {{ source = \"http://{}/m.zip\" }}", silent.local_addr().unwrap());
        let mut runner = Runner::started(&Job::new(engine, &module)).await;
        let _download = eventually("the download", async || silent.accept().ok()).await;
        runner.signal(signal);
        assert_failed(&runner.result().await, Kind::Stopped, signal.as_str());
        assert!(runner.descendants().is_empty());
        assert_eq!(runner.release().await, 1);
    })
    .await;
}

#[tokio::test]
async fn a_signal_stops_a_plan_and_its_lock_is_released() {
    on_both_engines_and_signals(async |engine, signal| {
        let mut gate = Gate::new();
        let server = HttpBackend::start();
        let runner =
            Runner::started(&Job::new(engine, &(gate.in_plan() + ONE_RESOURCE)).on(&server.config())).await;
        gate.reached().await;
        assert!(server.lock_id().is_some());
        runner.signal(signal);
        runner.logged(INTERRUPTED).await;
        gate.open();
        let result = runner.result().await;
        assert_failed(&result, Kind::Stopped, signal.as_str());
        assert!(!result.applied && !result.needs_recovery, "{result:?}");
        assert_eq!((server.lock_id(), runner.lock_status(false).await), (None, LockStatus::free()));
    })
    .await;
}

#[tokio::test]
async fn after_a_signal_a_waiting_plan_is_never_applied() {
    on_both_engines_and_signals(async |engine, signal| {
        let runner = Runner::started(&Job::new(engine, ONE_RESOURCE)).await;
        runner.reaches(Phase::AwaitingApply).await;
        runner.signal(signal);
        assert_failed(&runner.result().await, Kind::Stopped, signal.as_str());
        runner.apply().await.unwrap();
        let result = runner.status().await.result.unwrap();
        assert_eq!(result.blobs().collect::<Vec<_>>(), [Blob::Plan]);
    })
    .await;
}

#[tokio::test]
async fn a_signalled_apply_offers_what_had_finished_and_stays_until_released() {
    on_both_engines_and_signals(async |engine, signal| {
        let mut gate = Gate::new();
        let mut runner = Runner::applying(&Job::new(engine, &gate.in_apply())).await;
        gate.reached().await;
        runner.signal(signal);
        saved_its_state(&runner).await;
        runner.signal(signal);
        runner.logged("already stopping").await;
        gate.open();
        let result = runner.result().await;
        assert_failed(&result, Kind::Stopped, signal.as_str());
        assert!(!result.needs_recovery, "{result:?}");
        // On a busy machine the gate can open before the engine has acted on the interrupt.
        let log = runner.logged("==> The run was stopped").await;
        let finished =
            if log.contains("after: Creation complete") { &["after", "before"][..] } else { &["before"] };
        assert_eq!(resources(&runner.download(Blob::State).await), finished);
        assert_eq!(runner.release().await, 1);
        assert_in_order(
            &runner.log(),
            &[&format!("Received {signal}"), "Sent one SIGINT", "stored the result"],
        );
    })
    .await;
}

#[tokio::test]
async fn a_nearer_deadline_brings_the_second_interrupt_and_a_first_apply_keeps_what_had_finished() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = Runner::applying(&Job::new(engine, &gate.in_apply())).await;
        gate.reached().await;
        assert!(runner.cancel(None).await.remaining_millis > 20_000);
        saved_its_state(&runner).await;
        assert!(runner.cancel(Some(20_000)).await.remaining_millis <= 20_000);
        assert!(runner.cancel(Some(500_000)).await.remaining_millis <= 20_000);
        let result = runner.result().await;
        assert_failed(&result, Kind::Stopped, "the test asked");
        assert!(result.needs_recovery && runner.descendants().is_empty(), "{result:?}");
        assert_eq!(resources(&runner.download(Blob::State).await), ["before"]);
        runner.logged("second SIGINT").await;
    })
    .await;
}

#[tokio::test]
async fn a_first_apply_that_has_to_be_killed_keeps_what_had_finished() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = Runner::applying(&Job::new(engine, &gate.in_apply())).await;
        gate.reached().await;
        runner.signal(SIGTERM);
        saved_its_state(&runner).await;
        stop_between_writes(&runner).await;
        runner.cancel(Some(0)).await;
        let result = runner.result().await;
        assert_failed(&result, Kind::Stopped, "SIGTERM");
        assert!(result.needs_recovery && runner.descendants().is_empty(), "{result:?}");
        assert_eq!(resources(&runner.download(Blob::State).await), ["before"]);
        runner.logged("sent SIGKILL").await;
    })
    .await;
}

/// Reports each signal that it or its child gets during an apply, and ignores them all.
const COUNTING_ENGINE: &str = r#"
    watch() {
        for signal in INT TERM HUP; do trap "echo $1 got $signal" $signal; done
        echo "$1 is ready"
        until [ -e "$SCRATCH/go" ]; do sleep 0.05; done
    }
    case $1 in
        plan) for last; do :; done; echo plan > "$last"; echo '{"@message": "", "changes": {}}'; exit 2 ;;
        # A shell starts its background jobs with SIGINT ignored.
        apply) env --default-signal=INT "$0" child & watch engine; wait; exit 1 ;;
        child) watch child ;;
    esac"#;

#[tokio::test]
async fn the_engine_alone_gets_exactly_one_interrupt_however_often_the_runner_is_signalled() {
    let runner =
        Runner::spawn_with(Options { fake_engine: Some(COUNTING_ENGINE), ..Options::default() }).await;
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    runner.reaches(Phase::AwaitingApply).await;
    runner.apply().await.unwrap();
    runner.logged("engine is ready").await;
    runner.logged("child is ready").await;
    for (count, signal) in (1..).zip([SIGHUP, SIGTERM, SIGINT, SIGTERM, SIGTERM, SIGINT]) {
        runner.signal(signal);
        until("the signal to be logged", || runner.log().matches("Received SIG").count() == count).await;
        // Signals that are pending together would count as one.
        if signal != SIGHUP {
            runner.logged("engine got INT").await;
        }
    }
    runner.cancel(None).await;
    fs::write(runner.scratch("go"), "").unwrap();
    assert_failed(&runner.result().await, Kind::Stopped, "SIGTERM");
    assert_eq!(runner.logged("==> The run was stopped").await.matches(" got ").count(), 1);
}

#[tokio::test]
async fn an_unreleased_runner_kills_an_engine_that_ignores_signals_and_exits_after_its_grace_period() {
    let fake_engine = Some("trap '' INT TERM; echo deaf; exec sleep 600");
    let mut runner =
        Runner::spawn_with(Options { fake_engine, grace_seconds: Some(1), ..Options::default() }).await;
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    runner.logged("deaf").await;
    runner.signal(SIGTERM);
    assert_eq!(runner.exit_code().await, 1);
    assert_in_order(
        &runner.log(),
        &["Sent one SIGINT", "second SIGINT", "sent SIGKILL", "grace period is over"],
    );
}
