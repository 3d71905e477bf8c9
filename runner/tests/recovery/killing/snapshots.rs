//! OpenTofu's snapshots during an apply start from the state as it was stored, not as the plan has it.

use std::sync::atomic::Ordering;

use belay_proto::Engine;

use super::{FINISHED, held};
use crate::fake_controller::*;
use crate::provider::{Provider, REQUIREMENT};
use crate::support::http_backend::HttpBackend;
use crate::support::runner::Runner;
use crate::support::state::json;
use crate::support::until;

#[tokio::test]
async fn an_object_that_a_snapshot_has_at_neither_address_of_its_move_is_rebuilt() {
    let server = HttpBackend::start();
    let job = |module: &str| tapped(Engine::Tofu, module).on(&server.config());
    Runner::applies(&job("resource \"random_pet\" \"x\" { count = 2 }")).await;
    let moved = "resource \"random_pet\" \"y\" {}\nmoved {\n from = random_pet.x[0]\n to = random_pet.y\n}\n";
    let (run, _gate) = held(|module| job(&format!("{moved}{module}"))).await;
    run.journaled(&["ended", "random_pet.x[1]"]).await;
    // An interrupt makes the engine save what it has, as it does every 20 seconds.
    run.runner.cancel(None).await;
    until("a snapshot without x and y", || objects(&server.store().state) == FINISHED).await;
    let crashed = run.kill();

    assert_eq!(uncertain(&recover(&crashed.recovery(), &[]).await.0), ["create local_file.held"]);
    assert_eq!(objects(&server.store().state), [&FINISHED[..], &["y"]].concat());
    assert_eq!(next_plan(&crashed.job, &[]).await, [1, 0, 0]);
}

#[tokio::test]
async fn objects_in_an_earlier_providers_form_are_no_external_write_and_resolve_no_create() {
    let server = HttpBackend::start();
    let provider = Provider::start();
    let thing = |name: &str, more: &str| {
        format!(
            "resource \"six_thing\" {name:?} {{\n name = {name:?}\n rule {{ secret = \"a\" }}\n {more}\n}}\n"
        )
    };
    let job = |things: &[String]| {
        tapped(Engine::Tofu, &(REQUIREMENT.to_owned() + &things.concat())).on(&server.config())
    };
    provider.permits.add_permits(1);
    let first = job(&[thing("untouched", ""), thing("held", "")]);
    assert!(FakeController::applying_in(&first, &provider.env()).await.finished().await.applied);
    let mut state = json(&server.store().state);
    for (serial, resource) in (100..).zip(state["resources"].as_array_mut().unwrap()) {
        let attributes = &mut resource["instances"][0]["attributes"];
        attributes["rule"][0]["legacy"] = "dropped by the upgrade".into();
        attributes["serial"] = serial.into();
    }
    state["resources"][0]["instances"][0]["status"] = "tainted".into();
    server.store().state = state.to_string().into();

    let replaced = thing("held", "depends_on = [six_thing.new]\n lifecycle { create_before_destroy = true }");
    let second = job(&[thing("untouched", ""), thing("new", ""), replaced]);
    let run = FakeController::applying_in(&second, &provider.env()).await;
    until("the replacement to begin", || provider.applies.load(Ordering::SeqCst) == 4).await;
    run.runner.cancel(None).await;
    until("a snapshot", || objects(&server.store().state).len() == 3).await;

    let (result, _) = recover(&run.kill().recovery(), &provider.env()).await;
    assert_eq!(uncertain(&result), ["create six_thing.held"]);
    assert_eq!(objects(&server.store().state), ["held tainted", "new", "untouched"]);
}
