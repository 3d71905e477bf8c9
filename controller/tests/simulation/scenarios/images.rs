//! A crashed run and a waiting plan keep their engine when the image changes, for as long as that works.

use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::Object;
use belay_proto::{Engine, Phase};
use serde_json::{Value, json};

use super::{
    apply_new, condition, create_with, run_on_request, runs, status, until_creating, until_event, until_phase,
};
use crate::controller::{leaders, restart_controller};
use crate::objects::{TERRAFORMS, key, place_of, text};
use crate::outsiders::{PodFault, disturb};
use crate::registry::USUAL_ENGINE;
use crate::runner::Runner;
use crate::user::own_backend;
use crate::world::World;

const OLD: &str = "OpenTofu 1.11.5";
const PLANNED: &str = "TerraformPlannedWithChanges";

scenarios!(
    a_run_and_its_object_name_the_engine_and_say_if_it_is_not_supported,
    a_recovery_has_the_image_of_the_crashed_run_though_its_tag_has_moved,
    a_recovery_after_an_upgrade_has_the_old_engine_and_the_new_runner,
    a_recovery_takes_the_current_image_at_once_if_the_old_one_is_gone,
    an_abandoned_object_is_recovered_though_the_old_image_is_gone,
    a_recovery_that_waits_for_a_lock_keeps_the_old_image,
    a_recovery_that_keeps_failing_tries_the_current_image,
    a_recovery_that_has_failed_takes_the_image_and_the_engine_that_the_user_has_chosen_since,
    a_waiting_plan_is_checked_and_applied_in_the_image_that_made_it,
    a_waiting_plan_whose_image_is_gone_is_replaced,
    a_waiting_plan_is_applied_in_a_new_image_that_has_the_same_engine,
);

/// Leaves an apply with the old engine in flight, and moves the image's tag to the usual engine.
async fn applying_while_tag_moves(world: &Arc<World>, fields: Value) -> Arc<Runner> {
    world.registry.lock().push("runner", OLD);
    create_with(world, "net", fields);
    let runner = until_creating(world, 1).await;
    world.registry.lock().push("runner", USUAL_ENGINE);
    runner
}

/// Waits until the runs with this trigger have ended with these engines, oldest first.
async fn require_engines(world: &World, trigger: &str, expected: &[&str]) {
    let engines = || {
        let mut runs: Vec<Object> = runs(world, "net");
        runs.retain(|run| run["spec"]["trigger"] == trigger && run["status"]["finishedAt"].is_string());
        runs.sort_by_key(|run| text(&run["status"]["startedAt"]).to_owned());
        runs.iter()
            .map(|run| run["status"]["engine"].as_str().unwrap_or_default().to_owned())
            .collect::<Vec<_>>()
    };
    world.until(format!("the {trigger} runs have had {expected:?}"), || engines() == expected).await;
}

fn upgrade(world: &Arc<World>) {
    world.flags.lock().push("--runner-image=runner:2");
    restart_controller(world, &leaders(world)[0], Duration::ZERO);
}

async fn a_run_and_its_object_name_the_engine_and_say_if_it_is_not_supported(world: &Arc<World>) {
    world.registry.lock().push("runner", "OpenTofu 9.0.0");
    apply_new(world, "net", json!({})).await;
    require_engines(world, "Created", &["OpenTofu 9.0.0"]).await;
    let image = runs(world, "net")[0]["status"]["image"].clone();
    world.require(text(&image).starts_with("runner@sha256:"), format_args!("{image} has its digest"));
    until_event(world, "UnsupportedEngine").await;
    let said = condition(world, "net", "UnsupportedEngine");
    world.require(text(&said["message"]).contains("9.0.0"), format_args!("{said} names the engine"));

    world.registry.lock().push("runner", USUAL_ENGINE);
    run_on_request(world, "net").await;
    world.require(status(world, "net")["engine"] == USUAL_ENGINE, "status has the new engine");
    world.require(condition(world, "net", "UnsupportedEngine").is_null(), "the condition has gone");
}

async fn a_recovery_has_the_image_of_the_crashed_run_though_its_tag_has_moved(world: &Arc<World>) {
    disturb(world, &applying_while_tag_moves(world, json!({})).await, PodFault::KillContainer);
    world.until_applied("net").await;
    require_engines(world, "Recovery", &[OLD]).await;
    world.require(status(world, "net")["engine"] == USUAL_ENGINE, "the next run has the current image");
}

async fn a_recovery_after_an_upgrade_has_the_old_engine_and_the_new_runner(world: &Arc<World>) {
    let runner = applying_while_tag_moves(world, json!({})).await;
    upgrade(world);
    disturb(world, &runner, PodFault::KillContainer);
    let recovery = until_phase(world, Phase::Recovering).await;
    let pod = world.api.get(&recovery.pod).unwrap();
    world.require(recovery.engine == OLD, "the recovery has the old engine");
    world.require(
        pod["spec"]["initContainers"][0]["image"] == "runner:2"
            && pod["spec"]["containers"][0]["command"][0] == "/belay/bin/belay-runner",
        "its runner comes from the new image",
    );
    world.until_applied("net").await;
}

async fn a_recovery_takes_the_current_image_at_once_if_the_old_one_is_gone(world: &Arc<World>) {
    let runner =
        applying_while_tag_moves(world, json!({"retryInterval": "1h", "maxRetryInterval": "1h"})).await;
    world.registry.lock().deleted.insert(OLD);
    disturb(world, &runner, PodFault::KillContainer);
    require_engines(world, "Recovery", &["", USUAL_ENGINE]).await;
    until_event(world, "Recovered").await;
}

async fn an_abandoned_object_is_recovered_though_the_old_image_is_gone(world: &Arc<World>) {
    let runner = applying_while_tag_moves(world, json!({})).await;
    world.registry.lock().deleted.insert(OLD);
    disturb(world, &runner, PodFault::KillContainer);
    world.annotate("net", "belay.dev/abandon", "true");
    world.delete(&key(TERRAFORMS, "net"));
    world.require(
        until_phase(world, Phase::Recovering).await.engine == USUAL_ENGINE,
        "it has the current image",
    );
}

async fn a_recovery_that_waits_for_a_lock_keeps_the_old_image(world: &Arc<World>) {
    world.registry.lock().push("runner", OLD);
    create_with(world, "net", json!({"backendConfig": own_backend("net")}));
    let place = place_of(&world.object("net").unwrap());
    world.cloud.lock().backend(&place).hides_hosts = true;
    let runner = until_phase(world, Phase::Planning).await;
    world.registry.lock().push("runner", USUAL_ENGINE);
    disturb(world, &runner, PodFault::KillContainer);
    require_engines(world, "Recovery", &[OLD; 3]).await;
    world.cloud.lock().backend(&place).lock = None;
    world.until_applied("net").await;
}

async fn a_recovery_that_keeps_failing_tries_the_current_image(world: &Arc<World>) {
    world.registry.lock().broken.insert(OLD);
    disturb(world, &applying_while_tag_moves(world, json!({})).await, PodFault::KillContainer);
    require_engines(world, "Recovery", &[OLD, OLD, USUAL_ENGINE]).await;
    world.until_applied("net").await;
}

async fn a_recovery_that_has_failed_takes_the_image_and_the_engine_that_the_user_has_chosen_since(
    world: &Arc<World>,
) {
    world.registry.lock().broken.insert(OLD);
    world.registry.lock().push("own", "Terraform 1.15.5");
    let fields = json!({"engine": "tofu", "retryInterval": "1h", "maxRetryInterval": "1h"});
    disturb(world, &applying_while_tag_moves(world, fields).await, PodFault::KillContainer);
    require_engines(world, "Recovery", &[OLD]).await;
    world.edit("net", json!({"engine": "terraform", "runnerPodTemplate": {"spec": {"image": "own"}}}));
    let asked_for = until_phase(world, Phase::Recovering).await.run().unwrap().spec.engine();
    world.require(asked_for == Engine::Terraform, "the recovery asks for the new engine");
    require_engines(world, "Recovery", &[OLD, "Terraform 1.15.5"]).await;
    world.until_applied("net").await;
}

/// Returns the plan's id.
async fn waiting_across_upgrade(world: &Arc<World>, engine: &'static str) -> Value {
    world.registry.lock().push("runner", engine);
    create_with(world, "net", json!({"approvePlan": "", "interval": "5m", "remediation": {"retries": 0}}));
    world.until_reason("net", PLANNED).await;
    let plan = status(world, "net")["plan"].clone();
    world.require(plan["engine"] == engine, format_args!("{plan} names its engine"));
    upgrade(world);
    plan["pending"].clone()
}

async fn a_waiting_plan_is_checked_and_applied_in_the_image_that_made_it(world: &Arc<World>) {
    let id = waiting_across_upgrade(world, OLD).await;
    world.until("the plan is confirmed", || status(world, "net")["plan"]["lastCheckedAt"].is_string()).await;
    world.approve("net");
    world.until_applied("net").await;
    world.require(status(world, "net")["plan"]["lastApplied"] == id, "the first plan is applied");
    require_engines(world, "Approval", &[OLD]).await;
}

async fn a_waiting_plan_whose_image_is_gone_is_replaced(world: &Arc<World>) {
    waiting_across_upgrade(world, OLD).await;
    world.registry.lock().deleted.insert(OLD);
    world.approve("net");
    world.until("a new plan waits", || status(world, "net")["plan"]["engine"] == USUAL_ENGINE).await;
    until_event(world, "ApprovalRefused").await;
    world.require(world.cloud.lock().calls.is_empty(), "nothing is applied");
}

async fn a_waiting_plan_is_applied_in_a_new_image_that_has_the_same_engine(world: &Arc<World>) {
    waiting_across_upgrade(world, USUAL_ENGINE).await;
    world.approve("net");
    let runner = until_phase(world, Phase::Applying).await;
    let image = world.api.get(&runner.pod).unwrap()["spec"]["containers"][0]["image"].clone();
    world.require(image == "runner:2", format_args!("{image} is the current image"));
    world.until_applied("net").await;
}
