//! One simulation from a seed: some objects, a choice of faults, and a series of actions at random moments.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::*;
use belay_fake_api::{Key, is_deleting};
use belay_proto::Phase;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::controller::{crash_controller, leaders, restart_controller, start_controller};
use crate::graph_edits;
use crate::network::Fault;
use crate::objects::*;
use crate::outsiders::{
    PodFault, disturb, live_runners, lock_holder, release_foreign_lock, runner_in, take_lock, write_state,
};
use crate::settle::{delete_everything, settle};
use crate::state_edits;
use crate::user::*;
use crate::world::World;

/// Each may depend on those before it.
pub const STACKS: [&str; 4] = ["net", "db", "app", "web"];

pub async fn play(world: &Arc<World>) {
    world.create_namespace();
    let count = world.choose(&[1, 1, 2, 2, 3, 3, 4]).unwrap();
    for stack in &STACKS[..count] {
        create_stack(world, stack);
    }
    choose_faults(world);
    let edits_states = world.one_in(2);
    let edits_graph = world.one_in(2);
    for _ in 0..world.number(4..14) {
        pause(world).await;
        act(world, &STACKS[..count]);
        if let Some(object) = world.choose(&world.objects()).filter(|_| edits_states && world.one_in(2)) {
            pause(world).await;
            state_edits::act(world, &object).await;
        }
        if let Some(object) = world.choose(&world.objects()).filter(|_| edits_graph) {
            pause(world).await;
            graph_edits::act(world, &object).await;
        }
    }
    pause(world).await;
    settle(world).await;
    delete_everything(world).await;
}

/// A seed has only some kinds of faults, so that it has enough of each for them to meet.
fn choose_faults(world: &World) {
    let short = world.millis(10..1500);
    let long = world.millis(2000..25_000);
    let all = [
        Fault::Delay(short),
        Fault::Delay(long),
        Fault::DelayAnswer(short),
        Fault::DelayAnswer(long),
        Fault::Lose,
        Fault::LoseAnswer,
        Fault::ArriveAfterError(short),
        Fault::ArriveAfterError(long),
        Fault::Repeat,
        Fault::RepeatLater(long),
        Fault::Error,
        Fault::Conflict,
        Fault::NeverAnswer,
        Fault::Crash,
    ];
    let mut faults = world.faults.lock();
    faults.random = all.into_iter().filter(|_| world.one_in(3)).collect();
    faults.one_in = world.choose(&[0, 15, 30, 30, 60, 120]).unwrap();
    world.trace(format_args!("one message in {} has one of {:?}", faults.one_in, faults.random));
}

/// Waits for some time, for some step of the controller, or for some phase of a run.
async fn pause(world: &World) {
    let limit = Duration::from_secs(8);
    match world.number(0..10) {
        0 => {}
        1 | 2 => sleep(world.millis(0..6000)).await,
        3..=5 => {
            let delivered = &world.sequencer.delivered;
            let goal = delivered.read(|count| *count) + world.number(1..120);
            let _ = timeout(limit, delivered.until(|count| *count >= goal)).await;
        }
        _ => {
            let phase = world.choose(&[Phase::Planning, Phase::Applying, Phase::Applying]).unwrap();
            let _ =
                timeout(limit, world.until("a run reaches the phase", || runner_in(world, phase).is_some()))
                    .await;
            sleep(world.millis(0..500)).await;
        }
    }
}

fn create_stack(world: &World, stack: &str) {
    let mut spec = spec(stack);
    let mut variables = vec![size_variable()];
    let dependencies = graph_edits::dependencies(world, stack);
    spec["dependsOn"] = graph_edits::depends_on_field(&dependencies);
    variables.extend(world.choose(&dependencies).filter(|_| !world.one_in(3)).map(upstream_variable));
    spec["varsFrom"] = variables.into();
    spec["module"] = json!({"files": {"main.tf": code(world, stack)}});
    if world.one_in(2) {
        world.set_config(&format!("{stack}-code"), "main.tf", &code(world, stack));
        spec["module"] = json!({"configMapRef": {"name": format!("{stack}-code")}});
    }
    if spec["module"]["files"].is_object() && world.one_in(2) {
        spec["module"]["files"]["padding"] = padding().into();
    }
    spec["backendConfig"] = if world.one_in(3) { own_backend(stack) } else { json!({"secretSuffix": stack}) };
    spec["approvePlan"] = json!(world.choose(&["auto", "auto", "auto", "non-destructive", ""]));
    spec["destroyResourcesOnDeletion"] = json!(!world.one_in(4));
    let options = [
        ("alwaysCleanupRunnerPod", json!(false), 3),
        ("runnerPodTemplate", pod_with_credentials(), 3),
        ("interval", json!("40s"), 8),
        ("plan", json!({"lock": false}), 5),
        ("onUncertain", json!("Hold"), 6),
        ("refreshBeforeApply", json!(true), 4),
        ("storeReadablePlan", json!("human"), 8),
        ("enableInventory", json!(true), 8),
    ];
    for (field, value, _) in options.into_iter().filter(|(_, _, rarity)| world.one_in(*rarity)) {
        spec[field] = value;
    }
    world.create(stack, spec);
}

/// Few modules are possible, so that an edit often reverts an earlier one.
pub fn code(world: &World, stack: &str) -> String {
    let first = world.choose(&["1", "2", "var.size", "var.upstream"]).unwrap();
    let second = world.choose(&["1", "var.size"]).filter(|_| world.one_in(2));
    format!("{stack}_a = {first}{}", second.map(|value| format!("\n{stack}_b = {value}")).unwrap_or_default())
}

/// A copy or a successor of an object has its name and a suffix.
pub fn stack_of(name: &str) -> &str {
    name.split('-').next().unwrap()
}

fn act(world: &Arc<World>, stacks: &[&str]) {
    let Some(object) = world.choose(&world.objects()).filter(|_| !world.one_in(20)) else {
        world.create_namespace();
        return create_stack(world, world.choose(stacks).unwrap());
    };
    match world.number(0..100) {
        0..30 => edit_inputs(world, &object),
        30..45 => steer(world, &object),
        45..57 => restructure(world, &object),
        57..77 => disturb_pod(world),
        77..85 => disturb_controller(world),
        85..93 => interfere(world, &place_of(&object)),
        _ => drop(tokio::spawn(request(Arc::clone(world), name_of(&object).to_owned(), place_of(&object)))),
    }
    // Most plans that wait are soon approved, so that a seed has many applies.
    if !world.one_in(3) {
        world.objects().iter().for_each(|object| world.approve(name_of(object)));
    }
}

fn edit_inputs(world: &World, object: &Value) {
    let name = name_of(object);
    match world.number(0..14) {
        0..6 => world.set_code(name, &code(world, stack_of(name))),
        6..9 => world.set_config(SETTINGS, "size", world.choose(&["small", "large", "huge"]).unwrap()),
        9 => world.set_code(name, "a syntax error"),
        10 => world.set_secret(CREDENTIALS, "TOKEN", world.number(0..1000).to_string().into()),
        11 => world.create_namespace(),
        _ => {
            let stack = stack_of(name);
            let inputs = [
                key("configmaps", SETTINGS),
                key("configmaps", &format!("{stack}-code")),
                key("secrets", CREDENTIALS),
                key("secrets", &format!("{stack}-outputs")),
            ];
            world.delete(&world.choose(&inputs).unwrap());
        }
    }
}

fn steer(world: &World, object: &Value) {
    let name = name_of(object);
    match world.number(0..12) {
        0..3 => world.edit(name, json!({"suspend": object["spec"]["suspend"] != true})),
        3..6 => world.request_run(name),
        6 => world.edit(name, json!({"approvePlan": world.choose(&["auto", "non-destructive", ""])})),
        7 | 8 => world.edit(name, json!({"destroy": object["spec"]["destroy"] != true})),
        9 => world.annotate(name, CANCEL_ANNOTATION, object["status"]["lastRun"].clone()),
        10 => world.annotate(name, BREAK_GLASS_ANNOTATION, world.clock.now().to_string()),
        _ => world.acknowledge(object),
    }
}

fn restructure(world: &World, object: &Value) {
    let name = name_of(object);
    let copy = format!("{}-{}", stack_of(name), world.number(2..100));
    match world.number(0..12) {
        _ if is_deleting(object) && world.one_in(3) => world.annotate(name, ABANDON_ANNOTATION, "true"),
        0..4 => world.delete(&key(TERRAFORMS, name)),
        4..6 => world.delete(&Key::namespace(NAMESPACE)),
        6..8 => {
            world.create(&copy, object["spec"].clone());
            for dependant in world.objects().iter().filter(|other| depends_on(other, name)) {
                world.edit(name_of(dependant), json!({"dependsOn": [{"name": copy}]}));
            }
            world.delete(&key(TERRAFORMS, name));
        }
        8..10 => {
            let mut spec = object["spec"].clone();
            spec["writeOutputsToSecret"] = Value::Null;
            spec["module"] = json!({"files": {"main.tf": code(world, stack_of(name))}});
            world.create(&copy, spec);
        }
        10 => {
            world.edit(name, json!({"workspace": object["spec"]["workspace"].is_null().then_some("other")}))
        }
        _ => {
            let mut backend = json!({"customConfiguration": null, "secretSuffix": stack_of(name)});
            if is_managed(&place_of(object)) {
                backend = own_backend(stack_of(name));
            }
            world.edit(name, json!({"backendConfig": backend}));
        }
    }
}

fn disturb_pod(world: &Arc<World>) {
    let Some(runner) = runner_in(world, Phase::Applying).or_else(|| world.choose(&live_runners(world)))
    else {
        return;
    };
    let faults = [
        PodFault::KillContainer,
        PodFault::KillContainer,
        PodFault::KillEngine,
        PodFault::Evict,
        PodFault::ForceDelete,
        PodFault::CutOff(world.millis(1000..100_000)),
        PodFault::KillNode(world.millis(30_000..100_000)),
    ];
    disturb(world, &runner, world.choose(&faults).unwrap());
}

fn disturb_controller(world: &Arc<World>) {
    let leaders = leaders(world);
    let Some(leader) = world.choose(&leaders) else { return };
    match world.number(0..5) {
        0 => restart_controller(world, &leader, world.millis(30_000..60_000)),
        1 | 2 => restart_controller(world, &leader, world.millis(0..3000)),
        _ if leaders.len() == 1 => drop(start_controller(world)),
        _ => crash_controller(world, &leader),
    }
}

fn interfere(world: &World, place: &str) {
    match world.number(0..8) {
        0 | 1 => drop(take_lock(world, place)),
        2 => release_foreign_lock(world, place),
        3 | 4 => write_state(world, place),
        5 => world.cloud.lock().failing_calls += 1,
        6 => world.cloud.lock().failing_state_writes += 1,
        _ => {
            let Some(instance) = world.state_at(place).resources.into_values().next() else { return };
            world.trace(format_args!("resource {} drifts", instance.id));
            world.cloud.lock().drift(instance.id);
        }
    }
}

async fn request(world: Arc<World>, name: String, place: String) {
    if let Some(id) = lock_holder(&world, &place).filter(|_| world.one_in(2)) {
        // Belay must refuse to free the lock of a run of its own.
        if id.starts_with(FOREIGN_LOCK_PREFIX) {
            world.oracle().unlock_requests.insert(id.clone());
        } else if !is_managed(&place) || world.oracle().objects.len() > 1 {
            return;
        }
        // As `belay force-unlock` does, because only a run can free the lock of the user's own backend.
        if !is_managed(&place) {
            world.request_run(&name);
        }
        world.ask(&name, json!({"ask": "unlock", "id": id, "force": true})).await;
    } else if world.one_in(4) {
        world.restore_state(&name).await;
    } else if world.one_in(3) && world.state_at(&place).exists() {
        world.push_state(&name).await;
    } else {
        world.ask(&name, json!({"ask": world.choose(&["plan", "pull", "lock", "probe", "migrate"])})).await;
    }
}
