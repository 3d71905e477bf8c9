//! A run starts from the state that the user means, and respects other people's locks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_api::names::ACCEPT_STATE_ANNOTATION;
use belay_api::request::{Payload, REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT};
use belay_fake_api::Key;
use belay_proto::Phase;
use serde_json::{Value, json};

use super::{apply_new, create_with, require_done, require_resources, until_phase};
use crate::controller::start_controller;
use crate::module::State;
use crate::network::Fault;
use crate::objects::{NAMESPACE, TERRAFORMS, annotation, key, place_of};
use crate::outsiders::{release_foreign_lock, take_lock, write_state};
use crate::settle::delete_everything;
use crate::user::{own_backend, upstream_variable};
use crate::world::World;

const STATE: &str = "tfstate-default-net";

scenarios!(
    an_object_that_returns_after_its_namespace_stalls_until_its_state_is_restored,
    an_edit_of_the_workspace_stalls_until_the_user_starts_afresh,
    a_state_is_migrated_to_the_users_backend_and_back,
    a_second_object_on_a_managed_state_applies_nothing,
    a_second_object_on_the_users_backend_applies_nothing,
    a_foreign_lock_of_managed_state_is_reported_and_freed_only_on_request,
    a_foreign_lock_on_the_users_backend_is_reported_and_freed_only_on_request,
    the_spec_can_free_a_lock_by_its_id,
    a_plan_without_the_lock_is_not_applied_under_a_foreign_lock,
    a_plan_without_the_lock_is_not_applied_to_a_newer_state,
    a_state_is_pulled_from_either_kind_of_backend,
    a_copy_of_a_state_under_another_key_is_a_state_of_its_own,
    a_state_that_someone_else_wrote_outlives_its_namespace,
    a_pushed_state_replaces_the_stored_one,
    an_answer_that_nobody_fetches_expires,
    an_owner_that_the_watch_is_late_to_show_keeps_its_state,
);

async fn an_object_that_returns_after_its_namespace_stalls_until_its_state_is_restored(world: &Arc<World>) {
    apply_new(world, "net", json!({"destroyResourcesOnDeletion": false})).await;
    world.delete(&Key::namespace(NAMESPACE));
    world.until("the namespace has gone", || world.api.get(&Key::namespace(NAMESPACE)).is_none()).await;
    create_with(world, "net", json!({}));
    let message = world.until_reason("net", "StateMismatch").await;
    world
        .require(world.restore_state("net").await["finding"]["withheld"].is_array(), "the state is withheld");
    world.consent(&message);
    require_done(world, &world.restore_state("net").await);
    world.until_applied("net").await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn an_edit_of_the_workspace_stalls_until_the_user_starts_afresh(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.edit("net", json!({"workspace": "other"}));
    let message = world.until_reason("net", "StateMismatch").await;
    require_resources(world, &["net_a = 1"]).await;
    world.annotate("net", ACCEPT_STATE_ANNOTATION, message.rsplit('=').next().unwrap());
    require_resources(world, &["net_a = 1", "net_a = 1"]).await;
}

async fn a_state_is_migrated_to_the_users_backend_and_back(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    for backend in [own_backend("net"), json!({"customConfiguration": null, "secretSuffix": "back"})] {
        world.edit("net", json!({"backendConfig": backend}));
        world.until_reason("net", "StateMismatch").await;
        require_done(world, &world.ask("net", json!({"ask": "migrate"})).await);
        world.until_applied("net").await;
    }
    require_resources(world, &["net_a = 1"]).await;
    let runs: Vec<_> = world.runners.lock().values().filter_map(|runner| runner.run()).collect();
    let pulls: Vec<bool> =
        runs.iter().filter(|run| run.spec.pull_state).map(|run| run.spec.keep_encrypted).collect();
    world.require(pulls == [true], format_args!("the stored copy stays encrypted: {pulls:?}"));
}

async fn share_a_state(world: &World, backend: Value) {
    apply_new(world, "net", json!({"backendConfig": backend})).await;
    create_with(world, "other", json!({"backendConfig": backend, "path": "elsewhere"}));
    world.until_reason("other", "StateNotOwned").await;
    world.delete(&key(TERRAFORMS, "other"));
    world.until_gone("other").await;
    require_resources(world, &["net_a = 1"]).await;
}

async fn a_second_object_on_a_managed_state_applies_nothing(world: &Arc<World>) {
    share_a_state(world, json!({"secretSuffix": "shared"})).await;
}

async fn a_second_object_on_the_users_backend_applies_nothing(world: &Arc<World>) {
    share_a_state(world, own_backend("shared")).await;
}

/// Returns the id of the lock that the object waits for.
async fn meet_a_lock(world: &World, backend: Value) -> String {
    create_with(world, "net", json!({"backendConfig": backend}));
    let id = take_lock(world, &place_of(&world.object("net").unwrap())).unwrap();
    let message = world.until_reason("net", "LockHeld").await;
    world.require(message.contains(&id), "status names the lock");
    require_resources(world, &[]).await;
    world.oracle().unlock_requests.insert(id.clone());
    id
}

async fn unlock_on_request(world: &Arc<World>, backend: Value) {
    let id = meet_a_lock(world, backend).await;
    world.require(
        world.ask("net", json!({"ask": "lock"})).await["finding"]["id"] == id,
        "the answer names the lock",
    );
    require_done(world, &world.ask("net", json!({"ask": "unlock", "id": id, "force": false})).await);
    world.until_applied("net").await;
}

async fn a_foreign_lock_of_managed_state_is_reported_and_freed_only_on_request(world: &Arc<World>) {
    unlock_on_request(world, Value::Null).await;
}

async fn a_foreign_lock_on_the_users_backend_is_reported_and_freed_only_on_request(world: &Arc<World>) {
    unlock_on_request(world, own_backend("net")).await;
}

async fn the_spec_can_free_a_lock_by_its_id(world: &Arc<World>) {
    for backend in [Value::Null, own_backend("net")] {
        let id = meet_a_lock(world, backend).await;
        world.edit("net", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": id}}));
        world.until_applied("net").await;
        delete_everything(world).await;
    }
}

async fn plan_drift_without_the_lock(world: &World) {
    apply_new(world, "net", json!({"interval": "30s", "plan": {"lock": false}})).await;
    world.cloud.lock().drift(0);
    until_phase(world, Phase::Planning).await;
}

async fn a_plan_without_the_lock_is_not_applied_under_a_foreign_lock(world: &Arc<World>) {
    plan_drift_without_the_lock(world).await;
    world.require(take_lock(world, STATE).is_some(), "the lock is free during the plan");
    require_resources(world, &["net_a = drifted"]).await;
    release_foreign_lock(world, STATE);
    world.until_applied("net").await;
}

async fn a_plan_without_the_lock_is_not_applied_to_a_newer_state(world: &Arc<World>) {
    plan_drift_without_the_lock(world).await;
    write_state(world, STATE);
    world.until_applied("net").await;
    world.require(world.state_at(STATE).serial == 3, "the apply came after the other write");
}

async fn a_state_is_pulled_from_either_kind_of_backend(world: &Arc<World>) {
    for (name, backend) in [("net", Value::Null), ("app", own_backend("app"))] {
        apply_new(world, name, json!({"backendConfig": backend})).await;
        let answer = world.ask(name, json!({"ask": "pull"})).await;
        world.require(answer["parcel"]["parts"] == 1, format_args!("the answer has the state: {answer}"));
    }
}

async fn a_copy_of_a_state_under_another_key_is_a_state_of_its_own(world: &Arc<World>) {
    apply_new(world, "net", json!({"backendConfig": own_backend("net")})).await;
    let copy = State { resources: BTreeMap::new(), ..world.state_at("backend:net/default") };
    world.cloud.lock().backend("backend:app/default").state = copy;
    apply_new(world, "app", json!({"backendConfig": own_backend("app")})).await;
}

async fn a_state_that_someone_else_wrote_outlives_its_namespace(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    write_state(world, STATE);
    require_resources(world, &["net_a = 1"]).await;
    world.delete(&Key::namespace(NAMESPACE));
    let base = until_phase(world, Phase::Applying).await.run().unwrap().plan().base;
    world.require(base.serial == 2, "the destroy starts from the other writer's version");
    world.until_gone("net").await;
}

async fn a_pushed_state_replaces_the_stored_one(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    require_done(world, &world.push_state("net").await);
    world.require(world.state_at(STATE).serial == 2, "the Secret has the pushed state");
}

async fn an_answer_that_nobody_fetches_expires(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    let name = format!("{REQUEST_ANNOTATION_PREFIX}forgotten");
    let uid = world.object("net").unwrap()["metadata"]["uid"].clone();
    world.annotate("net", &name, json!({"format": REQUEST_FORMAT, "uid": uid, "ask": "pull"}).to_string());
    let part = key("secrets", &Payload::response_part("forgotten", 0));
    world.until("the state has been handed out", || world.api.get(&part).is_some()).await;
    world.until("that copy has gone", || world.api.get(&part).is_none()).await;
    world.require(annotation(&world.object("net").unwrap(), &name).is_none(), "the request has gone");
}

async fn an_owner_that_the_watch_is_late_to_show_keeps_its_state(world: &Arc<World>) {
    let backend = json!({"secretSuffix": "shared"});
    create_with(world, "other", json!({"backendConfig": backend, "varsFrom": [upstream_variable("net")]}));
    world.until_reason("other", "VarsGenerationFailed").await;
    require_resources(world, &[]).await;
    // The first leader does not hear of the object that the second one runs, and hears first of its outputs.
    world.inject("c1 event of terraforms", Fault::Delay(Duration::from_secs(20)), 1);
    world.inject("c2 event of secrets", Fault::Delay(Duration::from_secs(20)), 1);
    start_controller(world);
    apply_new(world, "net", json!({"backendConfig": backend})).await;
    world.until_reason("other", "StateNotOwned").await;
    require_resources(world, &["net_a = 1"]).await;
}
