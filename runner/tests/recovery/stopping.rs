//! The lossless stop.

use belay_proto::failure::Kind;
use belay_proto::{Engine, RunResult};
use nix::sys::signal::{Signal, kill};

use crate::fake_controller::*;
use crate::support::{assert_failed, on_both_engines};
use crate::write_gate::WriteGate;

const WITHHELD: &str = "Providers are not told to stop";

#[track_caller]
fn assert_lossless(result: &RunResult) {
    assert_failed(result, Kind::Stopped, "stopped");
    assert!(!result.needs_recovery && result.uncertain.is_empty(), "{result:?}");
}

fn after(dependency: &str) -> String {
    format!("resource \"random_pet\" \"next\" {{ depends_on = [{dependency}] }}\n")
}

#[tokio::test]
async fn calls_in_flight_finish_and_nothing_new_starts() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        // Unlike the gate, this resource cancels its call if it is told to stop.
        let cancellable = "resource \"time_sleep\" \"cancellable\" { create_duration = \"4s\" }\n";
        let run = FakeController::applying(&tapped(
            engine,
            &(gate.resource("") + cancellable + &after("local_file.held")),
        ))
        .await;
        gate.reached().await;
        run.in_flight("time_sleep.cancellable").await;
        run.runner.signal(Signal::SIGTERM);
        run.runner.logged(WITHHELD).await;
        gate.open().await;
        assert_lossless(&run.finished().await);
        assert_eq!(objects(&run.state().await), ["cancellable", "held"]);
    })
    .await;
}

#[tokio::test]
async fn the_interrupt_waits_for_a_provisioner_while_new_calls_are_held() {
    on_both_engines(async |engine| {
        let mut call = WriteGate::new();
        let mut provisioner = WriteGate::new();
        let provisioned = format!(
            "resource \"null_resource\" \"provisioned\" {{\n{}}}\n",
            provisioner.provisioner("create")
        );
        let run = FakeController::applying(&tapped(
            engine,
            &(call.resource("") + &provisioned + &after("local_file.held")),
        ))
        .await;
        tokio::join!(call.reached(), provisioner.reached());
        run.runner.signal(Signal::SIGTERM);
        run.runner.logged("The interrupt waits for the provisioners of null_resource.provisioned").await;
        call.open().await;
        run.journaled(&["refused", "random_pet.next"]).await;
        assert!(!run.runner.log().contains("Sent one SIGINT"));
        provisioner.open().await;
        assert_lossless(&run.finished().await);
        assert_eq!(objects(&run.state().await), ["held", "provisioned"]);
    })
    .await;
}

#[tokio::test]
async fn a_deletion_whose_provisioner_runs_is_finished() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let module = format!(
            "resource \"random_pet\" \"base\" {{}}\nresource \"null_resource\" \"top\" {{\n depends_on = [random_pet.base]\n{}}}\n",
            gate.provisioner("destroy")
        );
        let created = FakeController::applying(&tapped(engine, &module)).await;
        created.finished().await;
        let destroy = tapped(engine, &module).with_state(created.state().await).with(|spec| spec.destroy = true);
        let run = FakeController::applying(&destroy).await;
        gate.reached().await;
        run.runner.cancel(None).await;
        run.runner.logged("The interrupt waits").await;
        gate.open().await;
        assert_lossless(&run.finished().await);
        assert_eq!(objects(&run.state().await), ["base"]);
    })
    .await;
}

#[tokio::test]
async fn near_the_deadline_calls_are_cancelled_and_a_create_without_an_object_is_uncertain() {
    on_both_engines(async |engine| {
        let run = FakeController::applying(&tapped(
            engine,
            "resource \"time_sleep\" \"endless\" { create_duration = \"1h\" }",
        ))
        .await;
        run.in_flight("time_sleep.endless").await;
        run.runner.cancel(Some(40_000)).await;
        let result = run.finished().await;
        assert!(run.runner.log().contains("told the providers to cancel"));
        // On a slow machine the next shutdown stage comes before the provider's answer.
        assert_eq!(result.needs_recovery, run.runner.log().contains("second SIGINT"), "{result:?}");
        let result =
            if result.needs_recovery { recover(&run.kill().recovery(), &[]).await.0 } else { result };
        assert_eq!(uncertain(&result), ["create time_sleep.endless"]);
    })
    .await;
}

#[tokio::test]
async fn with_nobody_to_store_it_a_result_still_reaches_a_stopping_engine() {
    let mut gate = WriteGate::new();
    let mut run = FakeController::applying(&tapped(Engine::Tofu, &gate.resource(""))).await;
    gate.reached().await;
    run.stop_reading_journal().await;
    run.runner.signal(Signal::SIGTERM);
    run.runner.logged(WITHHELD).await;
    gate.open().await;
    assert_lossless(&run.runner.result().await);
    assert!(run.runner.log().contains("before they are stored"));

    // If the runner were lost now, the state that the engine saved would resolve the call.
    let state = run.state().await;
    let (result, recovered) = recover(&run.kill().recovery().with_state(state.clone()), &[]).await;
    assert_eq!((result.uncertain, objects(&recovered), recovered), (vec![], vec!["held".to_owned()], state));
}

#[tokio::test]
async fn a_call_whose_intent_is_not_stored_never_reaches_the_provider() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("file");
    let module = format!("resource \"local_file\" \"file\" {{\n filename = {file:?}\n content = \"\"\n}}\n");
    let run = FakeController::without_journal_reader(&tapped(Engine::Tofu, &module), &[]).await;
    run.runner.logged("local_file.file: Still creating").await;
    run.runner.cancel(None).await;
    assert_lossless(&run.runner.result().await);
    assert!(!file.exists());
}

#[tokio::test]
async fn an_interrupt_from_someone_else_is_not_followed_by_a_second() {
    let mut gate = WriteGate::new();
    let run = FakeController::applying(&tapped(Engine::Tofu, &gate.resource(""))).await;
    gate.reached().await;
    kill(run.runner.descendants()[0].pid, Signal::SIGINT).unwrap();
    run.runner.logged(WITHHELD).await;
    gate.open().await;
    assert_lossless(&run.finished().await);
    assert_eq!(objects(&run.state().await), ["held"]);
}
