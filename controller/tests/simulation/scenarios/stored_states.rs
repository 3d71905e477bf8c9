//! A state Secret that is older than it should be, damaged or missing stalls its object.

use std::sync::Arc;

use belay_api::names::ACCEPT_STATE_ANNOTATION;
use serde_json::json;

use super::{apply_new, condition, require_resources, run_on_request};
use crate::objects::{key, text};
use crate::world::World;

const STATE: &str = "tfstate-default-net";

scenarios!(
    a_state_that_is_older_damaged_or_missing_stalls_until_it_is_restored_by_hand,
    a_missing_state_stalls_until_the_user_starts_afresh,
);

/// Returns the message.
async fn until_stalled(world: &World, reason: &str, words: &str) -> String {
    let find = || Some(condition(world, "net", "Stalled")).filter(|it| text(&it["message"]).contains(words));
    let stalled = world.wait_for(format!("the object is stalled with {words:?}"), find).await;
    world.require(stalled["reason"] == reason, format_args!("the reason is {reason}"));
    text(&stalled["message"]).to_owned()
}

async fn a_state_that_is_older_damaged_or_missing_stalls_until_it_is_restored_by_hand(world: &Arc<World>) {
    apply_new(world, "net", json!({"writeOutputsToSecret": null})).await;
    let older = world.state_at(STATE);
    let module = json!({"files": {"main.tf": "net_a = 2"}});
    world.edit("net", json!({"module": module, "backendConfig": {"labels": {"new": "label"}}}));
    world.until_applied("net").await;
    let latest = world.state_at(STATE);

    world.set_secret(STATE, "tfstate", older.zip());
    run_on_request(world, "net").await;
    until_stalled(world, "StateMismatch", "holds an older state").await;
    world.set_secret(STATE, "tfstate", b"not gzip".to_vec());
    until_stalled(world, "StateUnreadable", "cannot be read").await;
    world.delete(&key("secrets", STATE));
    until_stalled(world, "StateMismatch", "is missing").await;
    // The new Secret has no label.
    world.set_secret(STATE, "tfstate", latest.zip());
    world.until_reason("net", "TerraformPlannedNoChanges").await;
    require_resources(world, &["net_a = 2"]).await;
}

async fn a_missing_state_stalls_until_the_user_starts_afresh(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.delete(&key("secrets", STATE));
    run_on_request(world, "net").await;
    let message = until_stalled(world, "StateMismatch", "is missing").await;
    world.annotate("net", ACCEPT_STATE_ANNOTATION, message.rsplit('=').next().unwrap());
    world.until_applied("net").await;
    require_resources(world, &["net_a = 1", "net_a = 1"]).await;
}
