//! Random edits of all that selects or holds a state, and the ways out that status then names.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::*;
use belay_fake_api::{Key, is_deleting};
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::module::State;
use crate::objects::*;
use crate::oracle::Damage;
use crate::outsiders::{is_idle, lock_holder, put_state, remove_finalizer, runner_in, set_lock};
use crate::random::stack_of;
use crate::runner::STATE_KEY_VARIABLE;
use crate::user::own_backend;
use crate::world::World;

pub async fn act(world: &Arc<World>, object: &Value) {
    let name = name_of(object);
    let choice = world.number(0..16);
    // These edits are made between runs, and that one during an apply.
    let is_time = || match choice {
        3..8 => is_idle(world) && world.state_at(&place_of(object)).exists(),
        13 => runner_in(world, Phase::Applying).is_some(),
        _ => true,
    };
    let _ = timeout(Duration::from_secs(10), world.until("it is time for an edit", is_time)).await;
    match choice {
        0..3 => world.edit(name, another_place(world, object)),
        3 | 4 => copy_and_move(world, object),
        5..8 => {
            damage(world, &place_of(object));
            if world.one_in(2) {
                world.request_run(name);
            }
        }
        8 | 9 => {
            let targets = object["spec"]["targets"].is_null().then(|| [format!("{}_a", stack_of(name))]);
            world.edit(name, json!({"targets": targets}));
            delete_at_times(world, name);
        }
        10 => {
            world.set_code(name, "a syntax error");
            delete_at_times(world, name);
        }
        11 | 12 => {
            world.edit(name, json!({"destroyResourcesOnDeletion": false}));
            world.delete(&key(TERRAFORMS, name));
            come_back(world, object).await;
        }
        13 | 14 => {
            remove_finalizer(world, name);
            come_back(world, object).await;
            free_locks_of_removed_objects(world);
        }
        _ => replace_namespace(world).await,
    }
}

fn delete_at_times(world: &World, name: &str) {
    if world.one_in(2) {
        world.delete(&key(TERRAFORMS, name));
    }
}

/// An edit of the spec. Few places are possible, so that it often reverts an earlier edit or meets another object.
fn another_place(world: &World, object: &Value) -> Value {
    let stack = stack_of(name_of(object));
    let name = if world.one_in(2) { stack.to_owned() } else { format!("{stack}-moved") };
    match world.number(0..3) {
        0 => json!({"backendConfig": {"customConfiguration": null, "secretSuffix": name}}),
        1 => json!({"backendConfig": own_backend(&name)}),
        _ => json!({"runnerPodTemplate": {"spec": {"env": [{"name": STATE_KEY_VARIABLE, "value": name}]}}}),
    }
}

/// Moves a state without Belay, to a place that has none.
fn copy_and_move(world: &World, object: &Value) {
    let from = place_of(object);
    let name = format!("{}-copy", stack_of(name_of(object)));
    let backend = if world.one_in(2) {
        own_backend(&name)
    } else {
        json!({"customConfiguration": null, "secretSuffix": name})
    };
    let mut moved = object.clone();
    moved["spec"]["backendConfig"] = backend.clone();
    let (state, to) = (world.state_at(&from), place_of(&moved));
    let is_shared = world.oracle().has_shared_state(text(&object["metadata"]["uid"]));
    if state.exists() && !is_shared && !world.state_at(&to).exists() && is_quiet(world, &from) {
        put_state(world, &to, state);
        world.edit(name_of(object), json!({"backendConfig": backend}));
    }
}

/// Whether a careful person would work on the state now.
fn is_quiet(world: &World, place: &str) -> bool {
    is_idle(world) && world.has_namespace() && lock_holder(world, place).is_none()
}

fn damage(world: &World, place: &str) {
    let before = world.state_at(place);
    if before.resources.is_empty() || !is_quiet(world, place) {
        return;
    }
    let State { lineage, serial, .. } = before.clone();
    let after = match world.number(0..4) {
        0 => State::default(),
        1 => State { lineage, serial: serial + 1, ..State::default() },
        2 if serial > 1 => State { lineage, serial: serial - 1, ..State::default() },
        _ => State { lineage: format!("other-{}", world.number(0..1000)), serial, ..State::default() },
    };
    world.oracle().states.damages.push(Damage { place: place.to_owned(), before, after: after.clone() });
    put_state(world, place, after);
}

/// Creates an object again once it has gone, as Flux would.
async fn come_back(world: &World, object: &Value) {
    let name = name_of(object);
    if timeout(world.millis(1000..20_000), world.until_gone(name)).await.is_ok() {
        world.create(name, object["spec"].clone());
        if world.one_in(4) {
            tokio::time::sleep(world.millis(0..500)).await;
            world.delete(&key(TERRAFORMS, name));
        }
    }
}

async fn replace_namespace(world: &World) {
    let objects = world.objects();
    for object in &objects {
        world.edit(name_of(object), json!({"destroyResourcesOnDeletion": false}));
    }
    world.delete(&Key::namespace(NAMESPACE));
    let has_gone =
        world.until("the namespace has gone", || world.api.get(&Key::namespace(NAMESPACE)).is_none());
    if timeout(world.millis(5000..60_000), has_gone).await.is_ok() {
        world.create_namespace();
        objects.iter().for_each(|object| world.create(name_of(object), object["spec"].clone()));
    }
}

/// Forces the locks that the runs of removed objects have left, once no run is under way.
pub fn free_locks_of_removed_objects(world: &World) {
    let oracle = world.oracle();
    let removed = oracle.states.removed_by_hand.iter().map(|uid| oracle.objects[uid].places.clone());
    let places: Vec<String> = removed.flatten().collect();
    let ids = oracle.lock_ids_of(&oracle.states.removed_by_hand);
    drop(oracle);
    let is_recovering = world.objects().iter().any(|object| ready(object)["reason"] == "Recovering");
    for place in places.iter().filter(|_| is_idle(world) && !is_recovering) {
        if lock_holder(world, place).is_some_and(|id| ids.contains(&id)) {
            world.trace(format_args!("someone forces the lock of {place}"));
            set_lock(world, place, None);
        }
    }
}

/// Takes a way out that status names, if an edit of this module can be its cause. Returns false if other ways out
/// may be taken at once.
pub fn follow_status(world: &World, object: &Value) -> bool {
    let name = name_of(object);
    let uid = text(&object["metadata"]["uid"]);
    let message = text(&ready(object)["message"]);
    let has_applied = world.oracle().has_applied(uid);
    let has_removals = !world.oracle().states.removed_by_hand.is_empty();
    let is_confirmed = annotation(object, CONFIRM_DESTROY_ANNOTATION).is_some();
    let places = world.oracle().objects[uid].places.clone();
    let damages = world.oracle().states.damages.clone();
    let damage =
        damages.iter().rfind(|it| places.contains(&it.place) && world.state_at(&it.place) == it.after);
    let value_of = |annotation| message.split_once(&format!("{annotation}="))?.1.lines().next();
    match text(&ready(object)["reason"]) {
        "DestroyIncomplete" if world.one_in(2) => world.annotate(name, CONFIRM_DESTROY_ANNOTATION, "targets"),
        reason
            if !object["spec"]["targets"].is_null()
                && (!is_deleting(object) || reason == "DestroyIncomplete") =>
        {
            world.edit(name, json!({"targets": null}))
        }
        "TFExecPlanFailed" if message.contains("--last-applied") && world.one_in(2) => {
            world.annotate(name, DESTROY_LAST_APPLIED_ANNOTATION, "true")
        }
        "DestroyNotConfirmed" if !has_applied => world.annotate(name, CONFIRM_DESTROY_ANNOTATION, "true"),
        // An object that has never run has no stored inputs to destroy with.
        "RescueImpossible" if !has_applied => world.annotate(name, ABANDON_ANNOTATION, "true"),
        "VarsGenerationFailed" | "ArtifactFailed" if !has_applied && is_confirmed => {
            world.annotate(name, ABANDON_ANNOTATION, "true")
        }
        "StateMismatch" if has_removals && message.contains("was removed while") => {
            world.annotate(name, SKIP_RECOVERY_ANNOTATION, value_of(SKIP_RECOVERY_ANNOTATION))
        }
        "StateMismatch" if let Some(damage) = damage => match value_of(ACCEPT_STATE_ANNOTATION) {
            Some(version) if world.one_in(2) => world.annotate(name, ACCEPT_STATE_ANNOTATION, version),
            _ if world.has_namespace() && is_idle(world) => {
                put_state(world, &damage.place, damage.before.clone())
            }
            _ => return false,
        },
        // Only the next run notices what has become of a state.
        _ if ready(object)["status"] == "True"
            && damages.iter().any(|damage| places.contains(&damage.place))
            && is_idle(world)
            && !world.has_converged(object) =>
        {
            world.request_run(name);
            return false;
        }
        _ => return false,
    }
    true
}
