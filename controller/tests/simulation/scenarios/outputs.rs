//! The outputs Secret follows the stored state and the spec.

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::{ABANDON_ANNOTATION, CANCEL_ANNOTATION, TERRAFORM_UID_LABEL};
use belay_fake_api::Key;
use belay_proto::Phase;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    apply_new, condition, create_with, record, require_done, runs, status, until_message, until_phase,
    until_ready,
};
use crate::controller::{SYSTEM_NAMESPACE, leaders, restart_controller};
use crate::graph_edits::require_outputs;
use crate::network::Fault;
use crate::objects::{TERRAFORMS, key, secret_value, text};
use crate::outsiders::{PodFault, disturb};
use crate::user::own_backend;
use crate::world::World;

scenarios!(
    an_output_whose_name_is_no_key_holds_up_no_other,
    a_selected_output_that_does_not_exist_holds_up_no_other,
    the_secret_and_its_keys_are_restored_while_a_plan_waits,
    the_secret_follows_an_edit_of_the_spec_while_a_plan_waits,
    a_failed_apply_leaves_the_outputs_of_its_state,
    a_recovery_leaves_the_outputs_of_its_state,
    the_secret_follows_a_restored_state,
    another_state_does_not_empty_the_secret,
    an_object_with_no_copy_of_its_outputs_keeps_its_secret_and_restores_it,
    a_stopped_apply_to_the_users_backend_does_not_vouch_for_the_outputs,
    a_refused_secret_is_written_once_it_is_allowed,
    a_kept_secret_outlives_its_object_and_is_taken_over,
    a_kept_secret_goes_with_the_resources,
    the_secret_and_the_runs_stay_until_a_foreground_deletion_has_destroyed,
    the_secret_and_the_runs_go_with_an_object_that_is_abandoned_or_loses_its_finalizer,
);

fn backends() -> [(&'static str, Value); 2] {
    [("managed", Value::Null), ("own", own_backend("own"))]
}

fn module(code: &str) -> Value {
    json!({"files": {"main.tf": code}})
}

/// As KEY=VALUE. Absent if the Secret does not exist.
fn entries(world: &World, secret: &str) -> Option<Vec<String>> {
    let secret = world.api.get(&key("secrets", secret))?;
    let keys = secret["data"].as_object().into_iter().flatten().map(|(key, _)| key);
    let entry =
        |key: &String| format!("{key}={}", String::from_utf8(secret_value(&secret, key).unwrap()).unwrap());
    Some(keys.map(entry).collect())
}

async fn until_entries(world: &World, secret: &str, expected: &[&str]) {
    let has_them = || entries(world, secret).is_some_and(|found| found == expected);
    world.until(format!("{secret} has {expected:?}"), has_them).await;
}

async fn until_no_secret(world: &World, secret: &str) {
    world.until(format!("{secret} has gone"), || entries(world, secret).is_none()).await;
}

/// Applies the value 1, and returns the id of a plan for the value 2.
async fn leave_plan_waiting(world: &World, name: &str, backend: Value) -> Value {
    apply_new(world, name, json!({"backendConfig": backend, "module": module(&format!("{name} = 1"))})).await;
    world.edit(name, json!({"approvePlan": null, "module": module(&format!("{name} = 2"))}));
    world.until_reason(name, "TerraformPlannedWithChanges").await;
    status(world, name)["plan"]["pending"].clone()
}

async fn an_output_whose_name_is_no_key_holds_up_no_other(world: &Arc<World>) {
    create_with(world, "net", json!({"module": module("a = 1\ngröße = 2")}));
    until_ready(world, "net").await;
    until_entries(world, "net-outputs", &["a=1", "out=1"]).await;
    let output = condition(world, "net", "Output");
    let is_named = output["status"] == "False" && text(&output["message"]).contains("größe");
    world.require(is_named, format_args!("the condition names the output: {output}"));

    world.edit("net", json!({"writeOutputsToSecret": {"outputs": ["größe:size"]}}));
    until_entries(world, "net-outputs", &["size=2"]).await;
    world.until("the condition clears", || condition(world, "net", "Output")["status"] == "True").await;
}

async fn a_selected_output_that_does_not_exist_holds_up_no_other(world: &Arc<World>) {
    create_with(world, "net", json!({"writeOutputsToSecret": {"name": "some", "outputs": ["typo", "out"]}}));
    until_message(world, "net", "OutputsWritingFailed", "typo").await;
    until_entries(world, "some", &["out=1"]).await;
}

async fn the_secret_and_its_keys_are_restored_while_a_plan_waits(world: &Arc<World>) {
    for (name, backend) in backends() {
        let plan = leave_plan_waiting(world, name, backend).await;
        let secret = format!("{name}-outputs");
        let whole = entries(world, &secret);
        for damage in [json!({"out": null}), json!({"out": "b3RoZXI="})] {
            world.put(&key("secrets", &secret), json!({"data": damage}));
            world.until("the key is restored", || entries(world, &secret) == whole).await;
        }
        restart_controller(world, &leaders(world)[0], Duration::from_secs(1));
        world.delete(&key("secrets", &secret));
        world.until("the Secret is restored", || entries(world, &secret) == whole).await;
        world.require(status(world, name)["plan"]["pending"] == plan, "the plan stands");
        world.require(runs(world, name).len() == 2, "nothing has run");
    }
}

async fn the_secret_follows_an_edit_of_the_spec_while_a_plan_waits(world: &Arc<World>) {
    for (name, backend) in backends() {
        let plan = leave_plan_waiting(world, name, backend).await;
        let target = json!({"name": name, "outputs": ["out:renamed"], "labels": {"team": "a"}});
        world.edit(name, json!({"writeOutputsToSecret": target}));
        until_entries(world, name, &["renamed=1"]).await;
        until_no_secret(world, &format!("{name}-outputs")).await;

        let label = || world.api.get(&key("secrets", name)).unwrap()["metadata"]["labels"]["team"].clone();
        world.require(label() == "a", "the Secret has the label");
        world.edit(name, json!({"writeOutputsToSecret": {"labels": null}}));
        world.until("the label has gone", || label().is_null()).await;

        world.edit(name, json!({"writeOutputsToSecret": null}));
        until_no_secret(world, name).await;
        world.require(status(world, name)["plan"]["pending"] == plan, "the plan stands");
    }
}

/// Returns during the first of two changes. No retry comes in time to write the Secret.
async fn apply_two(world: &World, name: &str, backend: Value) {
    let fields = json!({
        "backendConfig": backend, "module": module(&format!("{name}_a = 1\n{name}_b = 1")),
        "retryInterval": "1h", "maxRetryInterval": null,
        "writeOutputsToSecret": {"name": name, "outputs": ["out"]},
    });
    apply_new(world, name, fields).await;
    let calls = world.cloud.lock().calls.len();
    world.set_code(name, &format!("{name}_a = 2\n{name}_b = 2"));
    world.until("the first change is in flight", || world.cloud.lock().calls.len() > calls).await;
}

async fn a_failed_apply_leaves_the_outputs_of_its_state(world: &Arc<World>) {
    for (name, backend) in backends() {
        apply_two(world, name, backend).await;
        world.cloud.lock().failing_calls += 1;
        world.until_reason(name, "TFExecApplyFailed").await;
        until_entries(world, name, &["out=2"]).await;
    }
}

async fn a_recovery_leaves_the_outputs_of_its_state(world: &Arc<World>) {
    for (name, backend) in backends() {
        apply_two(world, name, backend).await;
        let calls = world.cloud.lock().calls.len();
        world.until("the second change is in flight", || world.cloud.lock().calls.len() > calls).await;
        world.edit(name, json!({"suspend": true}));
        disturb(world, &until_phase(world, Phase::Applying).await, PodFault::KillContainer);
        until_entries(world, name, &["out=2"]).await;
    }
}

async fn the_secret_follows_a_restored_state(world: &Arc<World>) {
    apply_new(world, "net", json!({})).await;
    world.set_code("net", "net_a = 2");
    world.until_applied("net").await;
    world.edit("net", json!({"suspend": true}));
    let history = world.ask("net", json!({"ask": "history"})).await;
    let (version, basis) = (&history["finding"]["versions"][1]["id"], &history["finding"]["basis"]);
    let write = json!({"ask": "write", "source": {"version": version}, "basis": basis, "force": false});
    require_done(world, &world.ask("net", write).await);
    require_outputs(world).await;
    until_entries(world, "net-outputs", &["net_a=1", "out=1"]).await;
}

async fn another_state_does_not_empty_the_secret(world: &Arc<World>) {
    for (name, backend) in backends() {
        apply_new(world, name, json!({"backendConfig": backend})).await;
        let before = entries(world, &format!("{name}-outputs"));
        world.edit(name, json!({"workspace": "other"}));
        world.until_reason(name, "StateMismatch").await;
        world.delete(&key("secrets", &format!("{name}-outputs")));
        world.until("the Secret is as before", || entries(world, &format!("{name}-outputs")) == before).await;
    }
}

/// The last release kept none.
async fn an_object_with_no_copy_of_its_outputs_keeps_its_secret_and_restores_it(world: &Arc<World>) {
    for ((name, backend), all_runs) in backends().into_iter().zip([1, 2]) {
        apply_new(world, name, json!({"backendConfig": backend})).await;
        let secret = key("secrets", &format!("{name}-outputs"));
        let content = || world.api.get(&secret).map(|it| (it["metadata"]["uid"].clone(), it["data"].clone()));
        let before = content();
        restart_controller(world, &leaders(world)[0], Duration::from_secs(1));
        let mut document = record(world, name);
        document.as_object_mut().unwrap().remove("outputs");
        let stored =
            Key::new("secrets", SYSTEM_NAMESPACE, &format!("belay-record-{}", text(&document["uid"])));
        world.put(&stored, json!({"data": {"document": ByteString(document.to_string().into())}}));
        sleep(Duration::from_secs(10)).await;
        world.require(content() == before && runs(world, name).len() == 1, "nothing has changed");

        world.delete(&secret);
        world.until_applied(name).await;
        world.require(runs(world, name).len() == all_runs, "only the user's own backend has needed a run");
    }
}

async fn a_stopped_apply_to_the_users_backend_does_not_vouch_for_the_outputs(world: &Arc<World>) {
    apply_two(world, "net", own_backend("net")).await;
    world.annotate("net", CANCEL_ANNOTATION, record(world, "net")["current"]["name"].clone());
    world.until_reason("net", "Cancelled").await;
    world.require(condition(world, "net", "Output")["status"] == "Unknown", "Output is Unknown");
    world.request_run("net");
    until_entries(world, "net", &["out=2"]).await;
    world.until("Output is True", || condition(world, "net", "Output")["status"] == "True").await;
}

async fn a_refused_secret_is_written_once_it_is_allowed(world: &Arc<World>) {
    world.inject("Create secrets team/net-outputs", Fault::Deny, usize::MAX);
    create_with(world, "net", json!({}));
    until_message(world, "net", "OutputsWritingFailed", "The cluster refused").await;
    world.stop_faults();
    world.until_applied("net").await;
    world.require(runs(world, "net").len() == 1, "the Secret needs no second run");
}

fn keeping(destroys: bool) -> Value {
    json!({"writeOutputsToSecret": {"name": "kept", "keepOnDeletion": true}, "destroyResourcesOnDeletion": destroys})
}

async fn a_kept_secret_outlives_its_object_and_is_taken_over(world: &Arc<World>) {
    apply_new(world, "net", keeping(false)).await;
    world.api.delete_in_foreground(&key(TERRAFORMS, "net")).unwrap();
    world.until_gone("net").await;
    sleep(Duration::from_secs(30)).await;
    until_entries(world, "kept", &["net_a=1", "out=1"]).await;

    create_with(world, "other", keeping(false));
    until_message(world, "other", "OutputsWritingFailed", "is not this object's").await;
    let mut again = keeping(false);
    again["module"] = module("net_a = 2");
    apply_new(world, "net", again).await;
    let label =
        world.api.get(&key("secrets", "kept")).unwrap()["metadata"]["labels"][TERRAFORM_UID_LABEL].clone();
    world.require(label == world.object("net").unwrap()["metadata"]["uid"], "the new object has the Secret");
}

async fn a_kept_secret_goes_with_the_resources(world: &Arc<World>) {
    apply_new(world, "net", keeping(true)).await;
    world.delete(&key(TERRAFORMS, "net"));
    world.until_gone("net").await;
    until_no_secret(world, "kept").await;
}

async fn the_secret_and_the_runs_stay_until_a_foreground_deletion_has_destroyed(world: &Arc<World>) {
    apply_new(world, "net", json!({"destroyResourcesOnDeletion": false})).await;
    world.edit("net", json!({"destroyResourcesOnDeletion": true}));
    apply_new(world, "app", json!({"dependsOn": [{"name": "net"}]})).await;
    let secret_uid = || world.api.get(&key("secrets", "net-outputs")).map(|it| it["metadata"]["uid"].clone());
    let before = (secret_uid(), runs(world, "net").len());
    world.api.delete_in_foreground(&key(TERRAFORMS, "net")).unwrap();
    world.until_reason("net", "DeletionBlockedByDependantsReason").await;
    sleep(Duration::from_secs(10)).await;
    world.require((secret_uid(), runs(world, "net").len()) == before, "the Secret and the runs have stayed");

    world.delete(&key(TERRAFORMS, "app"));
    world.until_gone("net").await;
    until_nothing_is_left(world).await;
}

async fn the_secret_and_the_runs_go_with_an_object_that_is_abandoned_or_loses_its_finalizer(
    world: &Arc<World>,
) {
    apply_new(world, "net", json!({})).await;
    apply_new(world, "app", json!({})).await;
    world.annotate("net", ABANDON_ANNOTATION, "true");
    world.delete(&key(TERRAFORMS, "net"));
    world.annotate("app", ABANDON_ANNOTATION, "true");
    world.api.merge(&key(TERRAFORMS, "app"), &json!({"metadata": {"finalizers": null}})).unwrap();
    world.delete(&key(TERRAFORMS, "app"));
    until_nothing_is_left(world).await;
}

async fn until_nothing_is_left(world: &World) {
    let is_clean = || {
        let mut all = ["secrets", "configmaps", "terraformruns"].iter().flat_map(|kind| world.api.list(kind));
        all.all(|(key, it)| {
            key.namespace != "team" || it["metadata"]["labels"][TERRAFORM_UID_LABEL].is_null()
        })
    };
    world.until("all that was made for the objects has gone", is_clean).await;
}
