//! A watch that lags or fails, or a single error, changes no decision.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use belay_api::request::Payload;
use belay_proto::Phase;
use flate2::read::GzDecoder;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::{apply_new, create_with, record, require_done, require_resources, until_event, until_phase};
use crate::network::Fault;
use crate::objects::{key, text};
use crate::user::{SETTINGS, padding, size_variable};
use crate::world::World;

const PLANNED: &str = "TerraformPlannedWithChanges";
const LAG: Duration = Duration::from_secs(10);

scenarios!(
    the_text_of_a_plan_outlives_one_failed_write,
    an_approval_of_a_revision_that_is_set_during_the_plan_approves_nothing,
    the_first_pod_has_a_service_account_that_the_watch_has_not_seen,
    a_changed_input_is_noticed_at_the_next_reconcile_while_its_watch_fails,
);

async fn the_text_of_a_plan_outlives_one_failed_write(world: &Arc<World>) {
    let code = format!("net_a = {}", padding());
    create_with(world, "net", json!({"approvePlan": "", "module": {"files": {"main.tf": code}}}));
    until_phase(world, Phase::Planning).await;
    // The plan is stored first, and then its text.
    world.inject("Create secrets belay/belay-blob", Fault::Delay(Duration::ZERO), 1);
    world.inject("Create secrets belay/belay-blob", Fault::Error, 1);
    world.until_injected().await;
    world.until_reason("net", PLANNED).await;

    let answer = world.ask("net", json!({"ask": "plan"})).await;
    require_done(world, &answer);
    let part = key("configmaps", &Payload::response_part(text(&answer["id"]), 0));
    let part = world.wait_for("the answer has a payload", || world.api.get(&part)).await;
    let gzipped = ByteString::deserialize(&part["binaryData"][Payload::KEY]).unwrap().0;
    let mut plan = String::new();
    GzDecoder::new(gzipped.as_slice()).read_to_string(&mut plan).unwrap();
    world.require(plan.contains(&padding()), "the answer has the text of the plan");
}

async fn an_approval_of_a_revision_that_is_set_during_the_plan_approves_nothing(world: &Arc<World>) {
    create_with(world, "net", json!({"approvePlan": ""}));
    until_phase(world, Phase::Planning).await;
    // This is how tofu-controller names every plan of a revision.
    let id = format!("plan-{:.10}", text(&record(world, "net")["current"]["inputs"]["revision"]));
    // The last write of status in this phase would bring the edit into the cache.
    sleep(Duration::from_millis(200)).await;
    world.inject("event of terraforms", Fault::Delay(LAG), 1);
    world.edit("net", json!({"approvePlan": id}));
    sleep(LAG).await;
    require_resources(world, &[]).await;
    let refusal = until_event(world, "ApprovalRefused").await;
    world.require(text(&refusal["note"]).contains("was set before this plan"), "an Event gives the cause");
}

async fn the_first_pod_has_a_service_account_that_the_watch_has_not_seen(world: &Arc<World>) {
    apply_new(world, "app", json!({})).await;
    world.inject("event of serviceaccounts", Fault::Delay(LAG), 1);
    world.put(&key("serviceaccounts", "tf-runner"), json!({"apiVersion": "v1", "kind": "ServiceAccount"}));
    create_with(world, "net", json!({}));
    let find = || world.api.list("pods").into_iter().find(|(key, _)| key.name.starts_with("net"));
    let (_, pod) = world.wait_for("there is a pod", find).await;
    world.require(pod["spec"]["serviceAccountName"] == "tf-runner", "the pod has the account");
    world.until_injected().await;
}

async fn a_changed_input_is_noticed_at_the_next_reconcile_while_its_watch_fails(world: &Arc<World>) {
    let module = json!({"files": {"main.tf": "net_a = var.size"}});
    apply_new(world, "net", json!({"module": module, "varsFrom": [size_variable()]})).await;
    sleep(LAG).await;
    world.inject("Watch configmaps", Fault::Error, usize::MAX);
    world.inject("event of configmaps", Fault::Lose, usize::MAX);
    world.set_config(SETTINGS, "size", "large");
    require_resources(world, &["net_a = small"]).await;
    world.annotate("net", "example.com/note", "This causes a reconcile, and asks for no run.");
    require_resources(world, &["net_a = large"]).await;
}
