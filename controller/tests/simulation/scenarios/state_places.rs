//! States are told apart by where they are, and one that has lost its resources is not taken for a new one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_api::names::ACCEPT_STATE_ANNOTATION;
use belay_proto::Phase;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    apply_new, create_with, require_done, require_resources, run_on_request, until_message, until_phase,
};
use crate::module::State;
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key, place_of};
use crate::outsiders::{PodFault, disturb, put_state};
use crate::runner::STATE_KEY_VARIABLE;
use crate::user::{SETTINGS, own_backend, size_variable};
use crate::world::World;

scenarios!(
    the_halves_of_a_state_that_was_split_by_copying_are_two_states,
    a_state_is_pushed_to_a_suspended_object_whose_code_is_in_git,
    a_state_is_pushed_to_where_the_spec_leads_while_its_inputs_are_missing,
    a_state_that_someone_has_emptied_stalls_until_the_user_starts_afresh,
    a_deletion_stalls_on_a_state_that_someone_has_emptied,
    resources_that_were_left_behind_by_an_edit_of_the_environment_are_not_destroyed,
    a_state_that_its_own_object_has_emptied_is_used_again,
    a_second_object_does_not_start_afresh_where_the_state_of_another_is_missing,
    a_plan_from_before_the_first_apply_of_another_object_is_not_permitted,
    a_gate_that_outlasts_the_first_apply_of_another_object_permits_nothing,
);

fn located_by_environment(key: &str, code: &str) -> Value {
    json!({
        "module": {"files": {"main.tf": code}},
        "backendConfig": own_backend("unset"),
        "runnerPodTemplate": {"spec": {"env": [{"name": STATE_KEY_VARIABLE, "value": key}]}},
    })
}

async fn the_halves_of_a_state_that_was_split_by_copying_are_two_states(world: &Arc<World>) {
    apply_new(world, "net", located_by_environment("net", "app_a = 1\nnet_a = 1")).await;
    let whole = world.state_at("backend:net/default");
    for (name, moved) in [("net", "app_a"), ("app", "net_a")] {
        let mut half = State { serial: whole.serial + 1, ..whole.clone() };
        half.resources.remove(moved);
        put_state(world, &format!("backend:{name}/default"), half);
    }
    world.set_code("net", "net_a = 1");
    apply_new(world, "app", located_by_environment("app", "app_a = 2")).await;
    require_resources(world, &["app_a = 2", "net_a = 1"]).await;
    world.delete(&key(TERRAFORMS, "app"));
    world.until_gone("app").await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn a_state_is_pushed_to_a_suspended_object_whose_code_is_in_git(world: &Arc<World>) {
    apply_new(world, "net", json!({"destroyResourcesOnDeletion": false})).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    world.delete(&key("secrets", "tfstate-default-net"));
    // Git is not polled for a suspended object.
    create_with(
        world,
        "net",
        json!({"suspend": true, "module": {"git": {"url": "https://localhost/net.git"}}}),
    );
    require_done(world, &world.restore_state("net").await);
    require_done(world, &world.push_state("net").await);
    world.edit("net", json!({"suspend": false, "module": {"git": null, "files": {"main.tf": "net_a = 1"}}}));
    world.until_applied("net").await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn a_state_is_pushed_to_where_the_spec_leads_while_its_inputs_are_missing(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.edit("net", json!({"workspace": "other", "varsFrom": [{"kind": "Secret", "name": "absent"}]}));
    let history = world.ask("net", json!({"ask": "history"})).await;
    world.require(
        history["finding"]["secret"] == "tfstate-other-net",
        format_args!("{history} is of the new place"),
    );
}

async fn a_state_that_someone_has_emptied_stalls_until_the_user_starts_afresh(world: &Arc<World>) {
    for (name, backend) in [("net", Value::Null), ("app", own_backend("app"))] {
        apply_new(world, name, json!({"backendConfig": backend})).await;
        let place = place_of(&world.object(name).unwrap());
        let State { lineage, serial, .. } = world.state_at(&place);
        put_state(world, &place, State { lineage, serial: serial + 1, ..State::default() });
        run_on_request(world, name).await;
        let message = until_message(world, name, "StateMismatch", "has been emptied").await;
        world.annotate(name, ACCEPT_STATE_ANNOTATION, message.rsplit('=').next().unwrap());
        world.until_applied(name).await;
    }
    require_resources(world, &["net_a = 1", "net_a = 1", "app_a = 1", "app_a = 1"]).await;
}

async fn a_deletion_stalls_on_a_state_that_someone_has_emptied(world: &Arc<World>) {
    for (name, backend) in [("net", Value::Null), ("app", own_backend("app"))] {
        apply_new(world, name, json!({"backendConfig": backend})).await;
        let place = place_of(&world.object(name).unwrap());
        let before = world.state_at(&place);
        put_state(world, &place, State { serial: 2, resources: BTreeMap::new(), ..before.clone() });
        world.delete(&key(TERRAFORMS, name));
        until_message(world, name, "StateMismatch", "has been emptied").await;
        put_state(world, &place, before);
        world.until_gone(name).await;
    }
    require_resources(world, &[]).await;
}

async fn resources_that_were_left_behind_by_an_edit_of_the_environment_are_not_destroyed(world: &Arc<World>) {
    let mut fields = located_by_environment("old", "net_a = 1");
    fields["varsFrom"] = json!([size_variable()]);
    apply_new(world, "net", fields).await;
    world.edit("net", located_by_environment("new", "a syntax error"));
    let message = world.until_reason("net", "StateMismatch").await;
    world.annotate("net", ACCEPT_STATE_ANNOTATION, message.rsplit('=').next().unwrap());
    world.until_reason("net", "TFExecPlanFailed").await;
    world.delete(&key("configmaps", SETTINGS));
    world.delete(&key(TERRAFORMS, "net"));
    require_resources(world, &["net_a = 1"]).await;
}

async fn a_state_that_its_own_object_has_emptied_is_used_again(world: &Arc<World>) {
    for (name, backend) in [("net", Value::Null), ("app", own_backend("app"))] {
        apply_new(world, name, json!({"backendConfig": backend, "writeOutputsToSecret": null})).await;
        for code in [String::new(), format!("{name}_a = 2")] {
            world.set_code(name, &code);
            world.until_applied(name).await;
        }
    }
    require_resources(world, &["net_a = 2", "app_a = 2"]).await;
}

async fn a_second_object_does_not_start_afresh_where_the_state_of_another_is_missing(world: &Arc<World>) {
    apply_new(world, "net", json!({"backendConfig": own_backend("net")})).await;
    put_state(world, "backend:net/default", State::default());
    create_with(world, "copy", world.object("net").unwrap()["spec"].clone());
    world.until_reason("copy", "StateNotOwned").await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn a_plan_from_before_the_first_apply_of_another_object_is_not_permitted(world: &Arc<World>) {
    create_with(world, "late", json!({"backendConfig": own_backend("shared")}));
    let runner = until_phase(world, Phase::Planning).await;
    disturb(world, &runner, PodFault::CutOff(Duration::from_secs(12)));
    apply_new(world, "net", json!({"backendConfig": own_backend("shared")})).await;
    world.until_reason("late", "StateNotOwned").await;
    world.require(super::applies(world, "late") == 0, "no apply was permitted");
}

async fn a_gate_that_outlasts_the_first_apply_of_another_object_permits_nothing(world: &Arc<World>) {
    // This is the last owner that the gate reads.
    let key = hex::encode(Sha256::digest("namespace/team/backend:shared/default"));
    let read = format!("Get secrets belay/belay-owner-{key:.32}").leak();
    world.inject(read, Fault::DelayAnswer(Duration::from_secs(10)), 1);
    create_with(world, "late", json!({"backendConfig": own_backend("shared")}));
    until_phase(world, Phase::AwaitingApply).await;
    create_with(world, "net", json!({"backendConfig": own_backend("shared")}));
    world.until_reason("late", "StateNotOwned").await;
    world.require(super::applies(world, "late") == 0, "no apply was permitted");
}
