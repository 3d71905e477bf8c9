//! Runs the webhooks and the health checks as background tasks.

use std::collections::BTreeSet;
use std::pin::pin;

use belay_api::{DataKind, Reason, Terraform};
use belay_core::model::{ConditionError, Result};
use belay_core::object::health::HealthChecksDue;
use belay_core::protocol::CheckProgress;
use belay_proto::Blob;
use belay_store::memory::{self, MemoryReservation};
use bytes::Bytes;
use futures::FutureExt;
use kube::api::{Api, ApiResource, DynamicObject};
use tokio::sync::Semaphore;

use super::reconciler::Scope;
use crate::checks::health;
use crate::checks::webhook::{self, WebhookPayload};
use crate::key_limits::{KeyLimits, server_of};
use crate::session::client::Runner;
use crate::source::fetch;

pub fn run_webhooks(scope: Scope<'_>, runner: Runner) -> Result<CheckProgress> {
    let Scope { context, key, .. } = scope;
    // The typed object would show a policy a null for each field that is unset.
    let objects: Api<DynamicObject> =
        Api::namespaced_with(context.client.clone(), &key.namespace, &ApiResource::erase::<Terraform>(&()));
    let name = key.name.clone();
    let webhooks = scope.object.spec.webhooks.clone().unwrap_or_default();
    let egress = context.egress.clone();
    let options = context.options.clone();
    let task_key = runner.run_id.clone();
    let task = async move {
        let mut object = objects.get(&name).await?;
        object.metadata.managed_fields = None;
        let object = serde_json::json!(object).as_object().cloned().unwrap_or_default();
        let enabled = webhooks.iter().filter(|webhook| webhook.is_enabled());
        let servers = enabled.map(|webhook| server_of(&webhook.url)).collect();
        let (plan, _permit) = download_plan(&runner, servers).await?;
        let mut for_the_request = MemoryReservation::default();
        for_the_request.add(plan.len())?;
        Ok(webhook::first_refusal(&webhooks, &WebhookPayload { object, plan }, &egress, &options).await)
    };
    match context.reviews.outcome(key, &task_key, task) {
        None => Ok(CheckProgress::Running),
        Some(outcome) => outcome.map(CheckProgress::Finished).inspect_err(|_| context.reviews.forget(key)),
    }
}

/// A result is returned once. The next call starts the checks again.
pub fn run_health_checks(scope: Scope<'_>, due: Option<&HealthChecksDue>) -> Result<CheckProgress> {
    let Scope { context, key, .. } = scope;
    let Some(due) = due else {
        context.health_checks.forget(key);
        return Ok(CheckProgress::Finished(None));
    };
    let client = context.client.clone();
    let egress = context.egress.for_health_checks();
    let namespace = key.namespace.clone();
    let checks = scope.object.spec.health_checks.clone().unwrap_or_default();
    let secret = belay_core::spec::outputs_secret(scope.object).map(str::to_owned);
    let pause = due.after;
    let task = async move {
        tokio::time::sleep(pause).await;
        let mut outputs = health::Outputs::default();
        if let Some(name) = secret {
            let data = fetch::data(&client, &namespace, DataKind::Secret, &name).await?.unwrap_or_default();
            outputs.non_sensitive_keys = data.non_sensitive_keys;
            outputs.values.extend(
                data.entries
                    .into_iter()
                    .map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())),
            );
        }
        let failure = health::first_failure(&checks, &outputs, &egress).await;
        Ok(failure.map(|message| ConditionError::new(Reason::HealthChecksFailed, message).message))
    };
    let task_key = format!("{}/{}", due.checks_hash, due.attempt_key);
    let Some(outcome) = context.health_checks.outcome(key, &task_key, task) else {
        return Ok(CheckProgress::Running);
    };
    context.health_checks.forget(key);
    outcome.map(CheckProgress::Finished)
}

/// A slow webhook keeps its plan in memory, where large ones must leave room for other objects' states. One server
/// gets only one of those places.
async fn download_plan(
    runner: &Runner,
    servers: BTreeSet<String>,
) -> Result<(Bytes, Option<impl Sized + use<>>)> {
    static LARGE_PLANS: Semaphore = Semaphore::const_new(2);
    static SERVERS: KeyLimits<String> = KeyLimits::new(1);
    let plan = runner.download(Blob::JsonPlan).await?;
    if plan.len() <= memory::UNMETERED_BYTES {
        return Ok((plan, None));
    }
    let mut permits = pin!(async move {
        // All take them in the same order, so no two wait for each other.
        let mut of_servers = Vec::new();
        for server in servers {
            of_servers.push(SERVERS.acquire(server).await);
        }
        (of_servers, LARGE_PLANS.acquire().await)
    });
    if let Some(permits) = permits.as_mut().now_or_never() {
        return Ok((plan, Some(permits)));
    }
    drop(plan);
    let permits = permits.await;
    Ok((runner.download(Blob::JsonPlan).await?, Some(permits)))
}
