//! The end of a simulation: the faults stop, the user takes the ways out that status names, and all must settle
//! (promise 4). Then everything is deleted, and must go (promise 5).

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::*;
use belay_api::request::REQUEST_ANNOTATION_PREFIX;
use belay_fake_api::is_deleting;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::controller::{crash_controller, leaders};
use crate::graph_edits;
use crate::objects::*;
use crate::outsiders::{is_idle, lock_holder, release_foreign_lock};
use crate::random::{code, stack_of};
use crate::state_edits;
use crate::user::size_variable;
use crate::world::{WAIT_LIMIT, World};

/// How often the user looks.
const LOOK_PERIOD: Duration = Duration::from_secs(3);

pub async fn settle(world: &Arc<World>) {
    world.trace("the faults stop");
    world.stop_faults();
    world.cloud.lock().stop_failures();
    leaders(world).iter().skip(1).for_each(|leader| crash_controller(world, leader));
    graph_edits::require_outputs(world).await;
    follow_status_until(world, "all has settled", || world.objects().iter().all(|it| is_settled(world, it)))
        .await;
    world.oracle().check_nothing_is_forgotten(world);
}

pub async fn delete_everything(world: &Arc<World>) {
    for (key, _) in world.api.list(TERRAFORMS) {
        world.delete(&key);
    }
    let is_clean = || {
        world.objects().is_empty()
            && world.api.list("pods").is_empty()
            && world.api.list("namespaces").iter().all(|(key, _)| !key.name.starts_with("belay-rescue-"))
    };
    follow_status_until(world, "the objects, their pods and their rescue namespaces have gone", is_clean)
        .await;
    let has_no_surplus = || world.oracle().surplus_secret(world).is_none();
    world.until("the outputs Secrets have gone, but for those that are kept", has_no_surplus).await;
    world.oracle().check_nothing_is_forgotten(world);
}

/// `is_done` must hold at two looks in a row, with no run under way and no lock left.
async fn follow_status_until(world: &Arc<World>, claim: &str, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    let mut was_done = false;
    while Instant::now() < deadline {
        let is_done = is_done() && is_idle(world) && held_locks(world).is_empty();
        if is_done && was_done {
            return;
        }
        was_done = is_done;
        places(world).iter().for_each(|place| release_foreign_lock(world, place));
        if world.has_namespace() {
            world.create_namespace();
        }
        for object in world.objects() {
            if state_edits::follow_status(world, &object) || graph_edits::follow_status(world, &object) {
                continue;
            }
            correct_spec(world, &object);
            follow_status(world, &object).await;
        }
        sleep(LOOK_PERIOD).await;
    }
    let describe = |object: &Arc<Value>| {
        format!("\n  {}: {} {}", name_of(object), ready(object)["reason"], ready(object)["message"])
    };
    let statuses: String = world.objects().iter().map(describe).collect();
    let pods = world.api.list("pods").into_iter().filter(|(_, pod)| !pod["metadata"]["finalizers"].is_null());
    let pods: Vec<String> = pods.map(|(key, _)| key.name).collect();
    world.fail(format_args!(
        "it never became true that {claim}. Pods with a run: {pods:?}. Held locks: {:?}{statuses}",
        held_locks(world)
    ));
    std::future::pending().await
}

fn is_settled(world: &World, object: &Value) -> bool {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let has_request = annotations.into_iter().any(|(name, _)| name.starts_with(REQUEST_ANNOTATION_PREFIX));
    !is_deleting(object) && !has_request && ready(object)["status"] == "True" && world.has_converged(object)
}

fn places(world: &World) -> Vec<String> {
    world.oracle().objects.values().flat_map(|object| object.places.clone()).collect()
}

/// A user who gives up on a recovery has to free the lock of their own backend.
fn held_locks(world: &World) -> Vec<String> {
    for place in world.oracle().given_up_places().into_iter().filter(|_| is_idle(world)) {
        world.cloud.lock().backend(&place).lock = None;
    }
    state_edits::free_locks_of_removed_objects(world);
    places(world).iter().filter_map(|place| lock_holder(world, place)).collect()
}

/// Takes back what the user did to keep an object from running.
fn correct_spec(world: &World, object: &Value) {
    let name = name_of(object);
    for field in ["suspend", "destroy"].into_iter().filter(|field| object["spec"][field] == true) {
        world.edit(name, json!({field: false}));
    }
    let code_now = code_of(object).map_or_else(|source| source.read(&*world.api.get(&source.object)?), Some);
    let may_write = world.has_namespace();
    if code_now.map_or(may_write && !is_deleting(object), |code| !code.contains(" = ")) {
        world.set_code(name, &code(world, stack_of(name)));
    }
    if let Some(upstream) = variable_sources(object).get("upstream").filter(|_| !is_deleting(object)) {
        let writes_it =
            |other: &Arc<Value>| other["spec"]["writeOutputsToSecret"]["name"] == upstream.object.name;
        if !world.objects().iter().any(writes_it) {
            world.edit(name, json!({"varsFrom": [size_variable()]}));
        }
    }
}

/// A stall is followed only if the user has done something that could cause it.
async fn follow_status(world: &Arc<World>, object: &Value) {
    let name = name_of(object);
    let uid = text(&object["metadata"]["uid"]);
    let is_shared = world.oracle().has_shared_state(uid);
    let has_moved = world.oracle().objects[uid].places.len() > 1;
    let was_damaged = world.oracle().states.damages.iter().any(|damage| damage.place == place_of(object));
    let message = text(&ready(object)["message"]);
    let is_behind = ready(object)["status"] == "True" && is_idle(world) && !world.has_converged(object);
    world.approve(name);
    world.acknowledge(object);
    match text(&ready(object)["reason"]) {
        "Cancelled" | "GlassBroken" => world.request_run(name),
        "StateNotOwned" if is_shared && !is_deleting(object) => world.delete(&key(TERRAFORMS, name)),
        "OutputsWritingFailed" if shares_outputs(world, object) => {
            world.edit(name, json!({"writeOutputsToSecret": null}))
        }
        "StateInUse" if is_shared => world.annotate(name, DESTROY_ANYWAY_ANNOTATION, "true"),
        "StateMismatch" if has_moved || is_shared || was_damaged => repair_state(world, name, message).await,
        // Only the next drift check would notice these changes.
        _ if is_behind && (is_shared || world.cloud.lock().has_drifted) => world.request_run(name),
        _ => {}
    }
}

fn shares_outputs(world: &World, object: &Value) -> bool {
    let has_same =
        |other: &&Arc<Value>| other["spec"]["writeOutputsToSecret"] == object["spec"]["writeOutputsToSecret"];
    world.objects().iter().filter(|other| !is_deleting(other)).filter(has_same).count() > 1
}

async fn repair_state(world: &Arc<World>, name: &str, message: &str) {
    world.consent(message);
    if message.contains("belay state restore") && world.restore_state(name).await["done"] == true {
        return;
    }
    if message.contains("belay state migrate")
        && world.ask(name, json!({"ask": "migrate"})).await["done"] == true
    {
        return;
    }
    if let Some((_, version)) = message.rsplit_once(&format!("{ACCEPT_STATE_ANNOTATION}=")) {
        world.annotate(name, ACCEPT_STATE_ANNOTATION, version.lines().next());
    }
}
