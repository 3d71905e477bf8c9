//! Random edits of the dependencies between objects and of the outputs that pass along them, and their ways out.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::TERRAFORM_UID_LABEL;
use belay_fake_api::is_deleting;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::objects::*;
use crate::outsiders::is_idle;
use crate::random::{STACKS, code, stack_of};
use crate::user::{SETTINGS, size_variable};
use crate::world::{WAIT_LIMIT, World};

const LOOK_PERIOD: Duration = Duration::from_secs(1);

/// Some of the stacks before `stack`, so that chains, forks and diamonds form.
pub fn dependencies(world: &World, stack: &str) -> Vec<&'static str> {
    let earlier = &STACKS[..STACKS.iter().position(|it| *it == stack).unwrap()];
    let is_chosen =
        |name: &&str| if earlier.last() == Some(name) { !world.one_in(4) } else { world.one_in(3) };
    earlier.iter().copied().filter(is_chosen).collect()
}

pub fn depends_on_field(names: &[&str]) -> Value {
    json!((!names.is_empty()).then(|| names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()))
}

pub async fn act(world: &World, object: &Value) {
    let name = name_of(object);
    let stack = stack_of(name);
    let secret = key("secrets", text(&object["spec"]["writeOutputsToSecret"]["name"]));
    match world.number(0..20) {
        0..4 => edit_several(world).await,
        4 => world.edit(name, json!({"dependsOn": depends_on_field(&dependencies(world, stack))})),
        5 | 6 => {
            world.edit(name, json!({"suspend": true}));
            edit_several(world).await;
        }
        7 | 8 => {
            world.set_code(name, &format!("{}\n{stack}_c = {}", code(world, stack), world.number(0..3)));
            sleep(world.millis(0..2000)).await;
            world.cloud.lock().failing_calls += 1;
        }
        9 => world.set_code(name, &format!("{}\n{stack}_größe = 1", code(world, stack))),
        10 => {
            world.edit(name, json!({"approvePlan": null}));
            world.set_code(name, &code(world, stack));
        }
        11..14 if !secret.name.is_empty() => {
            world.edit(name, json!({"writeOutputsToSecret": target(world, stack)}))
        }
        14 => world.edit(name, json!({"writeOutputsToSecret": null})),
        15 | 16 => {
            let value = json!(world.one_in(2).then(|| ByteString(b"forged".to_vec())));
            let entry = world.choose(&["out", "extra"]).unwrap();
            world.trace(format_args!("user sets {entry} of {secret} to {value}"));
            let _ = world.api.merge(&secret, &json!({"data": {entry: value}}));
        }
        17 => world.delete(&secret),
        18 => world.edit(
            name,
            json!({"destroyResourcesOnDeletion": object["spec"]["destroyResourcesOnDeletion"] != true}),
        ),
        _ => {
            world.trace(format_args!("user deletes {name} in the foreground"));
            let _ = world.api.delete_in_foreground(&key(TERRAFORMS, name));
        }
    }
}

/// As one commit would, though the edits arrive in any order.
async fn edit_several(world: &World) {
    for _ in 0..3 {
        match world.choose(&world.objects()).filter(|_| !world.one_in(4)) {
            Some(object) => world.set_code(name_of(&object), &code(world, stack_of(name_of(&object)))),
            None => world.set_config(SETTINGS, "size", world.choose(&["small", "large"]).unwrap()),
        }
        sleep(world.millis(0..1200)).await;
    }
}

/// A patch of `writeOutputsToSecret`.
fn target(world: &World, stack: &str) -> Value {
    match world.number(0..5) {
        0 => json!({"name": format!("{stack}-{}", world.choose(&["outputs", "renamed"]).unwrap())}),
        1 => json!({"labels": {"team": world.choose(&[None, Some("a"), Some("b")])}}),
        2 => json!({"keepOnDeletion": !world.one_in(3)}),
        3 => json!({"outputs": ["out", format!("{stack}_b:second")]}),
        _ => json!({"outputs": world.one_in(2).then_some(["out:renamed"])}),
    }
}

/// For when the faults have stopped, and before any user has helped.
pub async fn require_outputs(world: &World) {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        let fault = world.objects().iter().find_map(|object| world.oracle().outputs_fault(world, object));
        match fault {
            None => return,
            Some(fault) if Instant::now() > deadline => return world.fail(fault),
            Some(_) => sleep(LOOK_PERIOD).await,
        }
    }
}

/// Takes back what keeps outputs from the dependants. Returns false if it did nothing.
pub fn follow_status(world: &World, object: &Value) -> bool {
    let name = name_of(object);
    let target = &object["spec"]["writeOutputsToSecret"];
    let usual = format!("{}-outputs", stack_of(name));
    let has_gone = |name: &Value| world.object(text(&name["name"])).is_none_or(|it| is_deleting(&it));
    let kept = || {
        let secret = world.api.get(&key("secrets", &usual))?;
        let is_owner = |other: &Arc<Value>| {
            other["metadata"]["uid"] == secret["metadata"]["labels"][TERRAFORM_UID_LABEL]
                && other["spec"]["writeOutputsToSecret"]["name"] == usual
        };
        let was_to_be_kept = secret["metadata"]["labels"]["belay.dev/deleted-with-object"].is_null();
        (was_to_be_kept && !world.objects().iter().any(is_owner)).then_some(())
    };
    if is_deleting(object) {
        return false;
    }
    if target.is_object() && *target != json!({"name": usual}) {
        let fields = json!({"name": usual, "outputs": null, "labels": null, "keepOnDeletion": null});
        world.edit(name, json!({"writeOutputsToSecret": fields}));
    } else if items(&object["spec"]["dependsOn"]).iter().any(has_gone) {
        world.edit(name, json!({"dependsOn": null, "varsFrom": [size_variable()]}));
    } else if ready(object)["reason"] == "OutputsWritingFailed" && is_idle(world) && kept().is_some() {
        world.delete(&key("secrets", &usual));
    } else {
        return false;
    }
    true
}
