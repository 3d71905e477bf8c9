//! Protocol 6, and answers that no small real provider gives.

use std::sync::atomic::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use belay_proto::Engine;
use belay_proto::failure::Kind;

use crate::fake_controller::*;
use crate::oracle::assert_rebuilt_as_applied;
use crate::provider::{Provider, REQUIREMENT};
use crate::support::job::Job;
use crate::support::{assert_failed, on_both_engines, until};

const PASSWORD: &str = "a-write-only-password";

fn things(engine: Engine, count: u32, arguments: &str) -> Job {
    tapped(
        engine,
        &format!("{REQUIREMENT}resource \"six_thing\" \"things\" {{\n count = {count}\n{arguments}\n}}\n"),
    )
}

#[tokio::test]
async fn nested_dynamic_and_identity_values_are_rebuilt_and_write_only_ones_never_journaled() {
    let arguments = |version: u32| {
        format!(
            r#"name     = "plain"
               anything = {{ version = {version}, set = toset([1e40, 0.5]), none = tostring(null) }}
               password = "{PASSWORD}"
               nested   = [{{ secret = "a" }}, {{ secret = "b" }}]
               rule {{ secret = "c" }}"#
        )
    };
    on_both_engines(async |engine| {
        let provider = Provider::start();
        let (state, crashed) =
            assert_rebuilt_as_applied(&things(engine, 3, &arguments(1)), &provider.env()).await;
        assert_eq!(String::from_utf8_lossy(&state).contains("\"identity\""), engine == Engine::Terraform);
        for entry in &crashed.journal {
            let text = String::from_utf8_lossy(&entry.data);
            let decoded: Vec<u8> =
                text.split('"').filter_map(|part| BASE64_STANDARD.decode(part).ok()).flatten().collect();
            assert!(!text.contains(PASSWORD) && !String::from_utf8_lossy(&decoded).contains(PASSWORD));
        }
        assert_rebuilt_as_applied(&things(engine, 2, &arguments(2)).with_state(state), &provider.env()).await;
    })
    .await;
}

#[tokio::test]
async fn an_object_past_the_usual_message_limit_passes_and_is_rebuilt() {
    let provider = Provider::start();
    let run =
        FakeController::applying_in(&things(Engine::Tofu, 1, "name = \"large\""), &provider.env()).await;
    let result = run.finished().await;
    assert!(result.applied, "{result:?}");
    let engines_own = run.state().await;
    let crashed = run.kill();
    assert!(engines_own.len() > 5 << 20 && crashed.journal.iter().all(|entry| entry.data.len() < 1 << 20));
    assert_same_resources(&recover(&crashed.recovery(), &provider.env()).await.1, &engines_own);
}

#[tokio::test]
async fn an_object_that_comes_with_an_error_is_tainted() {
    on_both_engines(async |engine| {
        let provider = Provider::start();
        let run = FakeController::applying_in(&things(engine, 2, "name = \"half\""), &provider.env()).await;
        assert_failed(&run.finished().await, Kind::Apply, "only half made");
        let engines_own = run.state().await;
        let crashed = run.kill();
        let (_, rebuilt) = recover(&crashed.recovery(), &provider.env()).await;
        assert_eq!(objects(&rebuilt), ["things[0] tainted", "things[1] tainted"]);
        assert_same_resources(&rebuilt, &engines_own);
    })
    .await;
}

#[tokio::test]
async fn identical_instances_are_named_with_their_candidates_until_they_are_paired() {
    let provider = Provider::start();
    let run = FakeController::applying_in(&things(Engine::Tofu, 3, "name = \"held\""), &provider.env()).await;
    until("three calls", || provider.applies.load(Ordering::SeqCst) == 3).await;
    provider.permits.add_permits(1);
    run.journaled(&["ended"]).await;
    let crashed = run.kill();

    let (result, state) = recover(&crashed.recovery(), &provider.env()).await;
    let in_state = objects(&state).into_iter().map(|object| format!("create six_thing.{object}"));
    let mut accounted_for: Vec<_> = in_state.chain(uncertain(&result)).collect();
    accounted_for.sort();
    assert_eq!(accounted_for, [0, 1, 2].map(|index| format!("create six_thing.things[{index}]")));
    assert_eq!(result.uncertain.len(), 2);

    let (result, _) = recover(&crashed.cut_before(&["paired"]).recovery(), &provider.env()).await;
    assert!(result.uncertain.iter().any(|change| change.detail.contains("could not be tied")), "{result:?}");
}

#[tokio::test]
async fn the_engine_has_a_result_only_once_it_is_stored() {
    let provider = Provider::start();
    let mut run =
        FakeController::applying_in(&things(Engine::Tofu, 1, "name = \"held\""), &provider.env()).await;
    until("the call", || provider.applies.load(Ordering::SeqCst) == 1).await;
    run.stop_reading_journal().await;
    provider.permits.add_permits(1);
    assert!(!run.runner.logged("Still creating").await.contains("Creation complete"));
    run.read_journal();
    let result = run.finished().await;
    assert!(result.applied, "{result:?}");
}

#[tokio::test]
async fn a_provider_from_dev_overrides_leaves_the_run_unprotected() {
    on_both_engines(async |engine| {
        let provider = Provider::start();
        provider.become_override();
        let run = FakeController::applying_in(&things(engine, 1, "name = \"plain\""), &provider.env()).await;
        let result = run.finished().await;
        assert!(result.applied, "{result:?}");
        assert!(run.runner.status().await.unprotected.contains("dev_overrides"));
        let (result, _) = recover(&run.kill().recovery(), &provider.env()).await;
        assert_eq!(uncertain(&result), ["create six_thing.things[0]"]);
    })
    .await;
}
