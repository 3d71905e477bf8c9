//! What happens to pods, locks and states without Belay or its users.

use std::sync::Arc;
use std::time::Duration;

use belay_proto::{LockInfo, Phase};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::module::State;
use crate::objects::{FOREIGN_LOCK_PREFIX, LOCK_INFO_ANNOTATION, TERRAFORMS, is_managed, key, text};
use crate::runner::Runner;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub enum PodFault {
    KillContainer,
    KillEngine,
    /// The run never ends, even if it is stopped.
    Hang,
    Evict,
    ForceDelete,
    /// The runner goes on, and nobody can reach its node for this long.
    CutOff(Duration),
    /// The runner dies, and its node returns after this long.
    KillNode(Duration),
}

pub fn live_runners(world: &World) -> Vec<Arc<Runner>> {
    world.runners.lock().values().filter(|runner| !runner.has_exited()).cloned().collect()
}

pub fn runner_in(world: &World, phase: Phase) -> Option<Arc<Runner>> {
    live_runners(world).into_iter().find(|runner| runner.phase() == phase)
}

/// Whether no pod has a run, or is about to get one. A runner that is cut off may have been given up.
pub fn is_idle(world: &World) -> bool {
    world.api.list("pods").iter().all(|(_, pod)| pod["metadata"]["finalizers"].is_null())
        && live_runners(world).iter().all(|runner| runner.run().is_none() || runner.is_cut_off())
}

pub fn disturb(world: &Arc<World>, runner: &Arc<Runner>, fault: PodFault) {
    world.trace(format_args!("{}: FAULT {fault:?}", runner.hostname));
    runner.process.update(|process| process.is_disturbed = true);
    match fault {
        PodFault::KillContainer => runner.exit(137),
        PodFault::KillEngine => {
            runner.run().iter().for_each(|run| run.state.update(|it| it.is_engine_killed = true))
        }
        PodFault::Hang => runner.process.update(|process| process.is_hung = true),
        PodFault::Evict => drop(world.api.delete(&runner.pod, None)),
        PodFault::ForceDelete => drop(world.api.delete(&runner.pod, Some(0))),
        PodFault::CutOff(time) => cut_off(world, runner, time),
        PodFault::KillNode(time) => {
            cut_off(world, runner, time);
            runner.exit(137);
        }
    }
}

fn cut_off(world: &Arc<World>, runner: &Arc<Runner>, time: Duration) {
    runner.process.update(|process| process.is_cut_off = true);
    let (world, runner) = (Arc::clone(world), Arc::clone(runner));
    tokio::spawn(async move {
        sleep(time).await;
        world.trace(format_args!("the node of {} returns", runner.hostname));
        runner.process.update(|process| process.is_cut_off = false);
    });
}

pub fn lock_holder(world: &World, place: &str) -> Option<String> {
    if !is_managed(place) {
        return world.cloud.lock().backend(place).lock.as_ref().map(|lock| lock.id.clone());
    }
    let lease = world.api.get(&key("leases", &format!("lock-{place}")))?;
    lease["spec"]["holderIdentity"].as_str().map(str::to_owned)
}

/// Someone with a plain engine takes the lock, if it is free. Returns the lock's id.
pub fn take_lock(world: &World, place: &str) -> Option<String> {
    if lock_holder(world, place).is_some() {
        return None;
    }
    let id = format!("{FOREIGN_LOCK_PREFIX}{:04x}", world.number(0..1 << 16));
    world.trace(format_args!("someone locks {place} as {id}"));
    set_lock(world, place, Some(&id));
    Some(id)
}

pub fn release_foreign_lock(world: &World, place: &str) {
    if lock_holder(world, place).is_some_and(|id| id.starts_with(FOREIGN_LOCK_PREFIX)) {
        world.trace(format_args!("someone unlocks {place}"));
        set_lock(world, place, None);
    }
}

pub fn set_lock(world: &World, place: &str, id: Option<&str>) {
    let who = "someone@laptop";
    if !is_managed(place) {
        let lock = id.map(|id| LockInfo { id: id.to_owned(), who: who.to_owned(), ..LockInfo::default() });
        world.cloud.lock().backend(place).lock = lock;
        return;
    }
    let info = id.map_or(Value::Null, |id| json!({"ID": id, "Who": who}).to_string().into());
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"labels": {"tfstate": "true"}, "annotations": {LOCK_INFO_ANNOTATION: info}},
        "spec": {"holderIdentity": id},
    });
    world.put(&key("leases", &format!("lock-{place}")), lease);
}

/// Someone with a plain engine writes the next version of a state, unless Belay holds its lock.
pub fn write_state(world: &World, place: &str) {
    let mut state = world.state_at(place);
    let is_locked_out = lock_holder(world, place).is_some_and(|id| !id.starts_with(FOREIGN_LOCK_PREFIX));
    if is_locked_out || !state.exists() || !world.has_namespace() {
        return;
    }
    state.serial += 1;
    put_state(world, place, state);
}

/// Someone writes any state, or removes the one that is there.
pub fn put_state(world: &World, place: &str, state: State) {
    world.trace(format_args!("someone writes {state:?} to {place}"));
    if !is_managed(place) {
        world.cloud.lock().backend(place).state = state;
    } else if state.exists() {
        world.set_secret(place, "tfstate", state.zip());
    } else {
        world.delete(&key("secrets", place));
    }
}

/// Someone deletes an object, and takes its finalizer off by hand.
pub fn remove_finalizer(world: &World, name: &str) {
    let key = key(TERRAFORMS, name);
    let uid = world.object(name).map(|object| text(&object["metadata"]["uid"]).to_owned());
    world.oracle().states.removed_by_hand.extend(uid);
    world.delete(&key);
    world.trace(format_args!("someone removes the finalizer of {name}"));
    let _ = world.api.merge(&key, &json!({"metadata": {"finalizers": null}}));
}
