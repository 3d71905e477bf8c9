//! What a plan does is read from the plan, and a plan that waits is checked against new ones.

use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::Object;
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    apply_new, create_with, record, require_done, require_resources, runs, status, until_event,
    until_message, until_phase,
};
use crate::objects::{ready, text};
use crate::world::World;

const PLANNED: &str = "TerraformPlannedWithChanges";

scenarios!(
    a_non_destructive_object_waits_before_it_forgets,
    warnings_are_in_status_while_the_plan_waits_and_after_it_is_applied,
    a_targeted_apply_does_not_say_that_the_revision_is_applied,
    a_waiting_plan_keeps_its_id_while_its_changes_stay_the_same,
    a_waiting_plan_is_superseded_when_its_data_source_changes,
    drift_is_still_drift_after_its_plan_is_superseded,
    a_check_that_fails_leaves_the_plan_waiting_and_says_so,
    an_approval_during_a_check_is_applied,
);

fn plan(world: &World) -> Value {
    status(world, "net")["plan"].clone()
}

fn set_image(world: &World, image: &str) {
    world.cloud.lock().data.insert("image".to_owned(), image.to_owned());
}

fn triggered_by(world: &World, trigger: &str) -> Vec<Object> {
    runs(world, "net").into_iter().filter(|run| run["spec"]["trigger"] == trigger).collect()
}

/// Returns the id of a plan that creates a resource from a data source.
async fn waiting_plan(world: &Arc<World>) -> Value {
    set_image(world, "one");
    let module = json!({"files": {"main.tf": "net_a = data.image"}});
    create_with(world, "net", json!({"approvePlan": "", "interval": "1m", "module": module}));
    world.until_reason("net", PLANNED).await;
    plan(world)["pending"].clone()
}

async fn until_another_plan(world: &World, id: &Value) {
    let is_another = || plan(world)["pending"].is_string() && plan(world)["pending"] != *id;
    world.until("another plan waits", is_another).await;
}

async fn a_non_destructive_object_waits_before_it_forgets(world: &Arc<World>) {
    apply_new(world, "net", json!({"approvePlan": "non-destructive"})).await;
    world.set_code("net", "net_a = removed");
    world.until_reason("net", PLANNED).await;
    world.require(plan(world)["changes"] == "+0 ~0 -0, 1 to forget", "status counts what is forgotten");
    let changes = triggered_by(world, "InputsChanged")[0]["status"]["changes"].clone();
    world.require(changes["forget"] == 1, "the run counts it");
    world.approve("net");
    world.until("the plan is applied", || ready(&world.object("net").unwrap())["status"] == "True").await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn warnings_are_in_status_while_the_plan_waits_and_after_it_is_applied(world: &Arc<World>) {
    let warnings = json!(["Check block assertion failed: net_a"]);
    create_with(
        world,
        "net",
        json!({"approvePlan": "", "module": {"files": {"main.tf": "net_a = unhealthy"}}}),
    );
    world.until_reason("net", PLANNED).await;
    world.require(plan(world)["warnings"] == warnings, "the pending plan has its warning");
    world.require(runs(world, "net")[0]["status"]["warnings"] == warnings, "so has its run");
    world.require(record(world, "net")["desk"]["plan"]["model"].is_object(), "its model is stored");
    world.approve("net");
    world.until_applied("net").await;
    world.require(plan(world)["warnings"] == warnings, "the apply keeps it");
    world.set_code("net", "net_a = 1");
    world.until("the warning has gone", || plan(world)["warnings"].is_null()).await;
}

async fn a_targeted_apply_does_not_say_that_the_revision_is_applied(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    let revision = status(world, "net")["lastAppliedRevision"].clone();
    world
        .edit("net", json!({"targets": ["net_a"], "module": {"files": {"main.tf": "net_a = 2\nnet_b = 2"}}}));
    require_resources(world, &["net_a = 2"]).await;
    world.require(status(world, "net")["lastAppliedRevision"] == revision, "the earlier revision stays");
    until_message(world, "net", "TerraformOutputsWritten", "Applied only the targets").await;
    world.edit("net", json!({"targets": null}));
    world.until_applied("net").await;
    world.require(status(world, "net")["lastAppliedRevision"] != revision, "the whole revision is applied");
}

async fn a_waiting_plan_keeps_its_id_while_its_changes_stay_the_same(world: &Arc<World>) {
    let id = waiting_plan(world).await;
    let prompt = ready(&world.object("net").unwrap()).clone();
    for _ in 0..200 {
        sleep(Duration::from_secs(1)).await;
        world.require(*ready(&world.object("net").unwrap()) == prompt, "Ready never changes");
    }
    let checks = triggered_by(world, "PlanCheck");
    world.require(checks.len() == 3, format_args!("there was a check each interval, of {}", checks.len()));
    world
        .require(plan(world)["pending"] == id && plan(world)["lastCheckedAt"].is_string(), "the plan stands");
    let fingerprint = triggered_by(world, "Created")[0]["status"]["fingerprint"].clone();
    world.require(
        fingerprint.is_string() && checks[0]["status"]["fingerprint"] == fingerprint,
        "it is the same",
    );
    world.approve("net");
    require_resources(world, &["net_a = one"]).await;
}

async fn a_waiting_plan_is_superseded_when_its_data_source_changes(world: &Arc<World>) {
    let id = waiting_plan(world).await;
    set_image(world, "two");
    until_another_plan(world, &id).await;
    let event = until_event(world, "PlanSuperseded").await;
    world.require(text(&event["note"]).starts_with(text(&id)), "an Event names the plan");
    world.edit("net", json!({"approvePlan": id}));
    until_message(world, "net", PLANNED, "A new plan has other changes").await;
    require_resources(world, &[]).await;
    world.approve("net");
    require_resources(world, &["net_a = two"]).await;
}

async fn drift_is_still_drift_after_its_plan_is_superseded(world: &Arc<World>) {
    let id = waiting_plan(world).await;
    world.approve("net");
    require_resources(world, &["net_a = one"]).await;
    set_image(world, "two");
    until_another_plan(world, &id).await;
    let id = plan(world)["pending"].clone();
    set_image(world, "three");
    until_another_plan(world, &id).await;
    world.require(plan(world)["isDriftDetectionPlan"] == true, "the new plan corrects drift");
    set_image(world, "one");
    world.until_reason("net", "NoDrift").await;
    world.require(plan(world)["pending"].is_null(), "nothing waits once the drift has gone");
}

async fn a_check_that_fails_leaves_the_plan_waiting_and_says_so(world: &Arc<World>) {
    let id = waiting_plan(world).await;
    world.cloud.lock().data.clear();
    world
        .until("status has the failure", || text(&plan(world)["warnings"][0]).contains("finds nothing"))
        .await;
    world.until_reason("net", PLANNED).await;
    let answer = world.ask("net", json!({"ask": "plan"})).await;
    require_done(world, &answer);
    world.require(answer["finding"]["laterWarnings"] == plan(world)["warnings"], "a reviewer is shown it");
    set_image(world, "one");
    world.until("the next check succeeds", || plan(world)["warnings"].is_null()).await;
    world.require(plan(world)["pending"] == id, "the plan has kept its id");
    world.require(triggered_by(world, "PlanCheck").len() == 2, "the failure was not retried in between");
}

async fn an_approval_during_a_check_is_applied(world: &Arc<World>) {
    waiting_plan(world).await;
    until_phase(world, Phase::Planning).await;
    world.approve("net");
    require_resources(world, &["net_a = one"]).await;
}
