//! No engine starts in a pod that lacks its cloud identity, where providers would act as the node.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{apply_new, create_with, require_calls, until_message};
use crate::controller::{leaders, restart_controller};
use crate::objects::{items, key};
use crate::world::World;

const MISSING: &str = "IdentityMissing";
const WEB_IDENTITY: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
const POD_IDENTITY: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";

scenarios!(
    a_pod_with_an_annotated_account_and_no_token_runs_nothing,
    a_pod_that_no_longer_gets_its_injected_identity_runs_nothing,
    an_account_that_loses_its_annotation_runs_nothing_until_another_is_named,
    an_object_waits_for_the_account_that_the_chart_promises,
);

fn set_account(world: &World, name: &str, annotations: Value) {
    world.create_namespace();
    world.trace(format_args!("user writes the service account {name}: {annotations}"));
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"annotations": annotations}});
    world.put(&key("serviceaccounts", name), account);
}

/// Gives each new pod the variable. Once this is dropped, pods are admitted as they are.
fn start_webhook(world: &Arc<World>, variable: &'static str) -> AbortOnDropHandle<()> {
    let api = world.api.clone();
    let mut revision = api.revision();
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            api.changed_since(revision).await;
            for change in api.changes_since(revision) {
                revision = change.revision;
                if let (None, Some(pod), "pods") = (&change.old, &change.new, change.key.resource.as_str()) {
                    let mut runner = pod["spec"]["containers"][0].clone();
                    let injected = json!({"name": variable, "value": "injected"});
                    runner["env"] = items(&runner["env"]).iter().cloned().chain([injected]).collect();
                    let _ = api.merge(&change.key, &json!({"spec": {"containers": [runner]}}));
                }
            }
        }
    }))
}

async fn a_pod_with_an_annotated_account_and_no_token_runs_nothing(world: &Arc<World>) {
    set_account(world, "tf-runner", json!({"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/infra"}));
    create_with(world, "net", json!({}));
    until_message(world, "net", MISSING, WEB_IDENTITY).await;
    require_calls(world, &[]);

    let _webhook = start_webhook(world, WEB_IDENTITY);
    world.until_applied("net").await;
}

async fn a_pod_that_no_longer_gets_its_injected_identity_runs_nothing(world: &Arc<World>) {
    set_account(world, "tf-runner", json!({}));
    let webhook = start_webhook(world, POD_IDENTITY);
    apply_new(world, "net", json!({})).await;
    drop(webhook);
    world.set_code("net", "net_a = 1\nnet_b = 1");
    until_message(world, "net", MISSING, "AWS").await;
    require_calls(world, &["create net_a"]);

    // Another kind of identity in the same cloud will do.
    let _webhook = start_webhook(world, WEB_IDENTITY);
    world.until_applied("net").await;
}

async fn an_account_that_loses_its_annotation_runs_nothing_until_another_is_named(world: &Arc<World>) {
    const ANNOTATION: &str = "iam.gke.io/gcp-service-account";
    set_account(world, "tf-runner", json!({ANNOTATION: "infra@example.test"}));
    apply_new(world, "net", json!({})).await;
    set_account(world, "tf-runner", json!({ANNOTATION: null}));
    world.set_code("net", "net_a = 1\nnet_b = 1");
    until_message(world, "net", MISSING, "spec.serviceAccountName").await;
    require_calls(world, &["create net_a"]);

    set_account(world, "plain", json!({}));
    world.edit("net", json!({"serviceAccountName": "plain"}));
    world.until_applied("net").await;
}

async fn an_object_waits_for_the_account_that_the_chart_promises(world: &Arc<World>) {
    world.flags.lock().push("--require-service-account-in=other,team");
    restart_controller(world, &leaders(world)[0], Duration::ZERO);
    create_with(world, "net", json!({"retryInterval": "1h", "maxRetryInterval": null}));
    until_message(world, "net", MISSING, "tf-runner").await;
    require_calls(world, &[]);

    set_account(world, "tf-runner", json!({}));
    world.until_applied("net").await;
}
