//! Upgrades a cluster from the release to this checkout: `upgrade [FILTER]`, through `make test-upgrade`.
//!
//! The cluster starts with the release installed. Each scenario puts its objects in some condition, waits for the
//! one upgrade that all share, and asserts that the objects still work. Resources are counted on the provider's side.

mod deleted;
mod owners;
mod running;
mod scenario;
mod settled;
mod waiting;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::rc::Rc;

use belay_tests::Engine::{Terraform, Tofu};
use belay_tests::moto::Moto;
use belay_tests::{Engine, release};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::sync::{mpsc, watch};

use crate::scenario::Backend::{Managed, S3};
use crate::scenario::{Backend, Scenario};

struct Case {
    name: String,
    engine: Engine,
    backend: Backend,
    run: fn(Scenario) -> LocalBoxFuture<'static, ()>,
}

macro_rules! cases {
    ($($scenario:path: [$(($engine:expr, $backend:expr)),+],)+) => {
        vec![$($(Case {
            name: format!("{} ({:?}, {:?})", stringify!($scenario), $engine, $backend),
            engine: $engine,
            backend: $backend,
            run: |scenario| $scenario(scenario).boxed_local(),
        }),+),+]
    };
}

fn cases() -> Vec<Case> {
    cases! {
        settled::a_settled_object_applies_nothing_until_it_is_edited: [(Tofu, Managed), (Terraform, S3)],
        settled::a_warm_runner_of_the_release_does_not_block_an_edit: [(Terraform, Managed)],
        waiting::a_plan_in_the_objects_own_image_keeps_its_id_and_applies:
            [(Terraform, Managed), (Tofu, S3)],
        waiting::a_plan_in_the_charts_image_keeps_its_id_and_applies: [(Tofu, Managed)],
        waiting::a_plan_of_a_git_module_keeps_its_id_and_applies: [(Tofu, Managed)],
        waiting::a_variable_that_only_the_upgrade_lets_win_waits_for_approval: [(Terraform, Managed)],
        running::an_apply_under_way_ends_in_its_pod: [(Tofu, Managed), (Terraform, S3)],
        running::a_run_that_was_killed_before_the_upgrade_is_recovered: [(Terraform, Managed), (Tofu, S3)],
        running::a_runner_of_the_release_that_is_killed_afterwards_is_recovered:
            [(Tofu, Managed), (Terraform, S3)],
        owners::the_owner_stays_the_owner_when_the_others_run_first: [(Tofu, Managed), (Tofu, S3)],
        owners::a_suspended_owner_keeps_its_state_from_a_new_object_with_another_path:
            [(Tofu, Managed), (Tofu, S3)],
        deleted::a_deletion_destroys_from_the_inputs_that_the_release_stored: [(Tofu, Managed), (Terraform, S3)],
        deleted::a_deleted_namespace_is_destroyed_from_the_copies_that_the_release_stored: [(Tofu, Managed)],
        deleted::the_state_of_a_deleted_object_can_be_restored: [(Tofu, Managed)],
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let mut cases = cases();
    cases.retain(|case| case.name.contains(&filter));
    assert!(!cases.is_empty(), "no scenario matches {filter:?}");
    belay_tests::api::Api::cluster().await;
    let moto = Rc::new(Moto::start().await);

    // Nothing is sent. The channel closes once each scenario has reached the upgrade, or has failed before it.
    let (preparing, mut all_prepared) = mpsc::channel::<()>(1);
    let upgraded = watch::Sender::new(false);
    let scenarios = join_all(cases.iter().map(|case| {
        let moto = Rc::clone(&moto);
        let preparing = preparing.clone();
        let upgraded = upgraded.subscribe();
        async move {
            let scenario = Scenario::new(case.engine, case.backend, moto, preparing, upgraded).await;
            let passed = AssertUnwindSafe((case.run)(scenario)).catch_unwind().await.is_ok();
            println!("{} ... {}", case.name, if passed { "ok" } else { "FAILED" });
            passed
        }
    }));
    drop(preparing);
    let upgrade = async {
        all_prepared.recv().await;
        println!("==> Upgrading to this checkout");
        release::upgrade().await;
        upgraded.send_replace(true);
    };
    let (results, ()) = tokio::join!(scenarios, upgrade);

    let failed: Vec<_> = cases.iter().zip(results).filter(|(_, passed)| !passed).collect();
    println!("==> {} passed, {} failed", cases.len() - failed.len(), failed.len());
    for (case, _) in &failed {
        println!("    {}", case.name);
    }
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
