//! OpenTofu's snapshots during an apply start from the state as it was stored, not as the plan has it.

use belay_proto::Engine;

use super::{FINISHED, held};
use crate::attended::*;
use crate::support::http_backend::HttpBackend;
use crate::support::runner::Runner;
use crate::support::until;

#[tokio::test]
async fn an_object_that_a_snapshot_has_at_neither_address_of_its_move_is_rebuilt() {
    let server = HttpBackend::start();
    let job = |module: &str| tapped(Engine::Tofu, module).on(&server.config());
    Runner::applies(&job("resource \"random_pet\" \"x\" { count = 2 }")).await;
    let moved = "resource \"random_pet\" \"y\" {}\nmoved {\n from = random_pet.x[0]\n to = random_pet.y\n}\n";
    let (run, _valve) = held(|module| job(&format!("{moved}{module}"))).await;
    run.journaled(&["ended", "random_pet.x[1]"]).await;
    // An interrupt makes the engine save what it has, as it does every 20 seconds.
    run.runner.cancel(None).await;
    until("a snapshot without x and y", || objects(&server.store().state) == FINISHED).await;
    let remains = run.kill();

    assert_eq!(uncertain(&recover(&remains.recovery(), &[]).await.0), ["create local_file.held"]);
    assert_eq!(objects(&server.store().state), [&FINISHED[..], &["y"]].concat());
    assert_eq!(next_plan(&remains.job, &[]).await, [1, 0, 0]);
}
