//! Plans that wait although the object applies by itself, and what a waiting plan outlives.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::{APPROVE_ANNOTATION, REQUIRE_APPROVAL_ANNOTATION};
use belay_fake_api::Key;
use belay_proto::Phase;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{apply_new, create_with, require_resources, status, until_message, until_phase};
use crate::controller::{SYSTEM_NAMESPACE, crash_controller, leaders, restart_controller, start_controller};
use crate::objects::text;
use crate::user::{SETTINGS, size_variable};
use crate::world::World;

const PLANNED: &str = "TerraformPlannedWithChanges";

scenarios!(
    a_required_approval_holds_the_next_plan_with_changes_and_no_later_one,
    a_required_approval_stops_a_plan_that_is_under_way,
    a_required_approval_voids_a_plan_that_was_approved_before,
    a_waiting_plan_outlives_a_new_token_and_a_new_runner_image,
    the_refusal_of_a_superseded_plan_names_what_changed,
    a_value_that_the_upgrade_changed_waits_for_approval,
);

fn pending_id(world: &World) -> String {
    text(&status(world, "net")["plan"]["pending"]).to_owned()
}

async fn a_required_approval_holds_the_next_plan_with_changes_and_no_later_one(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.annotate("net", REQUIRE_APPROVAL_ANNOTATION, "restored");
    super::run_on_request(world, "net").await;
    world.annotate("net", REQUIRE_APPROVAL_ANNOTATION, Value::Null);
    world.set_code("net", "net_a = 2");
    until_message(world, "net", PLANNED, "require-approval").await;
    require_resources(world, &["net_a = 1"]).await;
    world.annotate("net", APPROVE_ANNOTATION, pending_id(world));
    world.until_applied("net").await;
    world.set_code("net", "net_a = 3");
    world.until_applied("net").await;
}

async fn a_required_approval_stops_a_plan_that_is_under_way(world: &Arc<World>) {
    create_with(world, "net", json!({}));
    until_phase(world, Phase::Planning).await;
    world.annotate("net", REQUIRE_APPROVAL_ANNOTATION, "restored");
    until_message(world, "net", PLANNED, "require-approval").await;
    require_resources(world, &[]).await;
}

async fn a_required_approval_voids_a_plan_that_was_approved_before(world: &Arc<World>) {
    create_with(world, "net", json!({"approvePlan": ""}));
    world.until_reason("net", PLANNED).await;
    crash_controller(world, &leaders(world)[0]);
    world.approve("net");
    world.annotate("net", REQUIRE_APPROVAL_ANNOTATION, "restored");
    start_controller(world);
    until_message(world, "net", PLANNED, "a new approval was required").await;
    require_resources(world, &[]).await;
}

async fn a_waiting_plan_outlives_a_new_token_and_a_new_runner_image(world: &Arc<World>) {
    world.create_namespace();
    world.set_secret("registry", "token.tfrc", b"# first token".to_vec());
    create_with(world, "net", json!({"approvePlan": "", "cliConfigSecretRef": {"name": "registry"}}));
    world.until_reason("net", PLANNED).await;
    let id = pending_id(world);
    world.set_secret("registry", "token.tfrc", b"# second token".to_vec());
    world.flags.lock().push("--runner-image=newer");
    restart_controller(world, &leaders(world)[0], Duration::from_secs(1));
    require_resources(world, &[]).await;
    world.edit("net", json!({"approvePlan": id}));
    let runner = until_phase(world, Phase::Applying).await;
    let has_new_token = runner.run().unwrap().spec.files.last().unwrap().content == "# second token";
    world.require(has_new_token, "the apply has the new token");
    world.until_applied("net").await;
}

async fn the_refusal_of_a_superseded_plan_names_what_changed(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = var.size"}});
    create_with(world, "net", json!({"approvePlan": "", "module": module, "varsFrom": [size_variable()]}));
    world.until_reason("net", PLANNED).await;
    let id = pending_id(world);
    world.set_config(SETTINGS, "size", "large");
    world.until("there is a new plan", || !["", &id].contains(&&*pending_id(world))).await;
    world.edit("net", json!({"approvePlan": id}));
    until_message(world, "net", PLANNED, "superseded because of a change to the variables").await;
}

async fn a_value_that_the_upgrade_changed_waits_for_approval(world: &Arc<World>) {
    world.create_namespace();
    world.set_secret("names", "other", b"value".to_vec());
    let optional =
        json!({"kind": "Secret", "name": "names", "varsKeys": ["suffix:suffix"], "optional": true});
    world.set_config("code", "main.tf", "net_a = 1");
    create_with(world, "net", json!({"varsFrom": [optional], "module": {"configMapRef": {"name": "code"}}}));
    require_resources(world, &["net_a = 1"]).await;

    crash_controller(world, &leaders(world)[0]);
    let name = format!("belay-record-{}", text(&world.object("net").unwrap()["metadata"]["uid"]));
    let key = Key::new("secrets", SYSTEM_NAMESPACE, &name);
    let mut record = Value::clone(&world.api.get(&key).unwrap());
    record["data"]["format"] = json!(ByteString(b"3".to_vec()));
    world.put(&key, record);
    world.set_code("net", "net_a = 2");
    start_controller(world);

    until_message(world, "net", PLANNED, "names/suffix is missing").await;
    require_resources(world, &["net_a = 1"]).await;
    world.annotate("net", APPROVE_ANNOTATION, pending_id(world));
    require_resources(world, &["net_a = 2"]).await;
    world.set_code("net", "net_a = 3");
    require_resources(world, &["net_a = 3"]).await;
}
