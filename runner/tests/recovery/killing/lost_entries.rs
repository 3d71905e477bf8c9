//! The store has lost entries that it had acknowledged, as after a restore of etcd.

use belay_proto::{Engine, JournalEntry, ReadJournalRequest};

use super::{FINISHED, held};
use crate::fake_controller::*;
use crate::support::http_backend::HttpBackend;
use crate::support::runner::RUN;

#[tokio::test]
async fn a_recovery_uses_the_entries_that_it_has_and_names_the_rest() {
    let server = HttpBackend::start();
    let (run, _gate) = held(|module| tapped(Engine::Tofu, module).on(&server.config())).await;
    let crashed = run.kill();

    let mut without_results = crashed.clone();
    without_results.journal.retain(|entry| !says(entry, &["\"result\""]));
    let (result, _) = recover(&without_results.recovery(), &[]).await;
    assert_eq!(server.lock_id(), None);
    let pets = FINISHED.map(|pet| format!("create random_pet.{pet}"));
    assert_eq!(uncertain(&result), [&["create local_file.held".to_owned()], &pets[..]].concat());

    // Nothing is left to show that the last create began.
    let mut without_its_end = crashed.cut_before(&["started", "local_file.held"]);
    without_its_end.journal.retain(|entry| !says(entry, &["\"intent\""]));
    let last = crashed.journal.last().unwrap().number;
    without_its_end.journal.push(JournalEntry { number: last, ..JournalEntry::default() });
    let (result, _) = recover(&without_its_end.recovery(), &[]).await;
    assert_eq!(uncertain(&result), ["create local_file.held"]);
    assert!(result.uncertain[0].detail.contains("journal"), "{result:?}");
    assert_eq!(objects(&server.store().state), FINISHED);
}

#[tokio::test]
async fn a_runner_sends_acknowledged_entries_again() {
    let (run, _gate) = held(|module| tapped(Engine::Tofu, module)).await;
    run.in_flight("local_file.held").await;
    let request = ReadJournalRequest { run_id: RUN.into(), from: 1 };
    let mut entries = run.runner.client().read_journal(request).await.unwrap().into_inner();
    let again = tokio::time::timeout(std::time::Duration::from_secs(10), entries.message()).await;
    assert!(again.unwrap().unwrap().unwrap() == run.kill().journal[1]);
}
