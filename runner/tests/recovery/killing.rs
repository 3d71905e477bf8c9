//! SIGKILL of a run, or of one of its processes, in the middle of an apply.

mod lost_entries;
mod snapshots;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, ReadJournalRequest, RunResult};
use nix::sys::signal::{Signal, kill};

use crate::fake_controller::*;
use crate::support::http_backend::HttpBackend;
use crate::support::job::Job;
use crate::support::processes::Process;
use crate::support::runner::{RUN, Runner};
use crate::support::state::json;
use crate::support::{assert_failed, on_both_engines};
use crate::write_gate::WriteGate;

const PETS: &str = "resource \"random_pet\" \"pets\" { count = 3 }\n";
const FINISHED: [&str; 3] = ["pets[0]", "pets[1]", "pets[2]"];

/// Three pets have finished and are journaled, and `local_file.held` is in flight.
async fn held(job: impl FnOnce(&str) -> Job) -> (FakeController, WriteGate) {
    let mut gate = WriteGate::new();
    let run = FakeController::applying(&job(&(gate.resource("random_pet.pets") + PETS))).await;
    gate.reached().await;
    run.journaled(&["started", "local_file.held"]).await;
    (run, gate)
}

#[tokio::test]
async fn a_killed_run_keeps_what_finished_and_names_what_was_in_flight() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let (run, _gate) = held(|module| tapped(engine, module).on(&server.config())).await;
        let crashed = run.kill();
        let stale_lock = server.lock_id().unwrap();
        assert!(server.store().state.is_empty());

        let (result, _) = recover(&crashed.recovery(), &[]).await;
        assert_eq!(uncertain(&result), ["create local_file.held"]);
        assert_eq!((result.freed_lock_id, server.lock_id()), (stale_lock, None));
        assert_eq!(objects(&server.store().state), FINISHED);

        let writes = server.store().writes;
        let (again, _) = recover(&crashed.recovery(), &[]).await;
        assert_eq!((again.uncertain, server.store().writes), (result.uncertain, writes));
        assert_eq!(next_plan(&crashed.job, &[]).await, [1, 0, 0]);
    })
    .await;
}

#[tokio::test]
async fn a_recovery_accepts_the_crashed_engines_snapshot_and_refuses_anyone_elses_write() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let job = |module: &str| tapped(engine, module).on(&server.config());
        Runner::applies(&job("resource \"random_pet\" \"old\" {}")).await;
        let moved =
            "resource \"random_pet\" \"new\" {}\nmoved {\n from = random_pet.old\n to = random_pet.new\n}\n";
        let (run, _gate) = held(|module| job(&format!("{moved}{module}"))).await;
        // An interrupt makes the engine save what it has.
        let writes = server.store().writes;
        run.runner.cancel(None).await;
        crate::support::until("a snapshot", || server.store().writes > writes).await;
        let crashed = run.kill();
        let snapshot = server.store().state.clone();

        let edits: [fn(&mut serde_json::Value); 5] = [
            |state| state["resources"][0]["instances"][0]["status"] = "tainted".into(),
            |state| state["resources"][0]["instances"][0]["attributes"]["id"] = "theirs".into(),
            |state| drop(state["resources"].as_array_mut().unwrap().remove(0)),
            |state| state["lineage"] = "another".into(),
            |state| state["serial"] = 0.into(),
        ];
        // The result does not depend on the engine, so each engine takes half of the edits.
        for edit in edits.iter().skip(usize::from(engine == Engine::Tofu)).step_by(2) {
            let mut foreign = json(&snapshot);
            edit(&mut foreign);
            server.store().state = foreign.to_string().into();
            let result = Runner::completed(&crashed.recovery()).await.1;
            assert_failed(&result, Kind::StateMoved, "Nothing was written");
            assert_eq!((json(&server.store().state), result.uncertain.len()), (foreign, 4));
        }
        server.store().state = snapshot;
        assert_eq!(uncertain(&recover(&crashed.recovery(), &[]).await.0), ["create local_file.held"]);
        assert_eq!(objects(&server.store().state), [&["new"], &FINISHED[..]].concat());
    })
    .await;
}

/// Kills the process whose arguments contain `victim`, checks the recovery, and returns the killed run's result.
async fn killed_alone_and_recovered(engine: Engine, victim: &str) -> RunResult {
    let (run, _gate) = held(|module| tapped(engine, module)).await;
    let is_victim =
        |process: &Process| process.arguments().contains(victim) && !process.arguments().contains("random");
    kill(run.runner.descendants().into_iter().find(is_victim).unwrap().pid, Signal::SIGKILL).unwrap();
    let killed = run.finished().await;
    assert!(killed.needs_recovery && run.runner.descendants().is_empty(), "{killed:?}");

    let partial = if killed.blobs().any(|blob| blob == Blob::State) { Some(run.state().await) } else { None };
    let recovery = partial.into_iter().fold(run.kill().recovery(), Job::with_state);
    let (result, state) = recover(&recovery, &[]).await;
    assert_eq!(uncertain(&result), ["create local_file.held"]);
    assert_eq!(objects(&state), FINISHED);
    killed
}

#[tokio::test]
async fn an_engine_that_is_killed_alone_is_recovered() {
    on_both_engines(async |engine| drop(killed_alone_and_recovered(engine, "\0apply\0").await)).await;
}

#[tokio::test]
async fn a_provider_that_is_killed_alone_is_recovered_and_its_call_is_uncertain() {
    on_both_engines(async |engine| {
        let killed = killed_alone_and_recovered(engine, "providers.belay/").await;
        assert_eq!(uncertain(&killed), ["create local_file.held"]);
    })
    .await;
}

#[tokio::test]
async fn an_object_whose_provisioner_was_killed_is_tainted() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let module = format!("resource \"null_resource\" \"half\" {{\n{}}}\n", gate.provisioner("create"));
        let run = FakeController::applying(&tapped(engine, &module)).await;
        gate.reached().await;
        let (result, state) = recover(&run.kill().recovery(), &[]).await;
        assert_eq!((result.uncertain, objects(&state)), (vec![], vec!["half tainted".to_owned()]));
    })
    .await;
}

#[tokio::test]
async fn without_the_tap_a_recovery_names_every_change_that_began() {
    let (run, _gate) = held(|module| Job::new(Engine::Tofu, module)).await;
    assert!(run.runner.status().await.unprotected.starts_with("The tap is turned off"));
    let (result, _) = recover(&run.kill().recovery(), &[]).await;
    let pets = FINISHED.map(|pet| format!("create random_pet.{pet}"));
    assert_eq!(uncertain(&result), [&["create local_file.held".to_owned()], &pets[..]].concat());
    assert!(result.uncertain[1].detail.contains("Its id is"), "{result:?}");
}

#[tokio::test]
async fn a_journal_of_another_format_recovers_nothing() {
    let (run, _gate) = held(|module| tapped(Engine::Tofu, module)).await;
    let mut crashed = run.kill();
    crashed.journal[0].data = vec![99].into();
    let result = Runner::completed(&crashed.recovery()).await.1;
    assert_failed(&result, Kind::Recovery, "format 99");
    assert!(result.needs_recovery && result.blobs.is_empty(), "{result:?}");
}

#[tokio::test]
async fn a_failed_apply_that_saved_its_state_needs_no_recovery() {
    let failing =
        "resource \"local_file\" \"failing\" {\n filename = \"/dev/null/file\"\n content = \"\"\n}\n";
    on_both_engines(async |engine| {
        let run = FakeController::applying(&tapped(engine, &format!("{PETS}{failing}"))).await;
        let result = run.finished().await;
        assert_failed(&result, Kind::Apply, "not a directory");
        assert_eq!((result.needs_recovery, result.uncertain), (false, vec![]));
        assert_eq!(objects(&run.state().await), FINISHED);
    })
    .await;
}

/// Terraform abandons a call as soon as its provider is gone, even though the tap has the answer. OpenTofu waits.
#[tokio::test]
async fn an_answer_that_waits_in_the_tap_when_its_provider_dies_is_recovered() {
    let mut gate = WriteGate::new();
    let mut run = FakeController::applying(&tapped(Engine::Terraform, &gate.resource(""))).await;
    gate.reached().await;
    run.stop_reading_journal().await;
    gate.open().await;
    let unstored = ReadJournalRequest { run_id: RUN.into(), from: 0 };
    let mut entries = run.runner.client().read_journal(unstored).await.unwrap().into_inner();
    while !says(&entries.message().await.unwrap().unwrap(), &["\"result\""]) {}
    let mut processes = run.runner.descendants().into_iter();
    let provider = processes.find(|process| process.arguments().contains("providers.belay/")).unwrap();
    kill(provider.pid, Signal::SIGKILL).unwrap();
    let result = run.runner.result().await;
    assert!(result.needs_recovery, "{result:?}");

    run.read_journal();
    run.finished().await;
    let (result, state) = recover(&run.kill().recovery(), &[]).await;
    assert_eq!((objects(&state), result.uncertain), (vec!["held tainted".to_owned()], vec![]));
}
