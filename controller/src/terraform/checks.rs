//! Runs the webhooks and the health checks as background tasks.

use std::collections::BTreeMap;

use belay_api::{DataKind, Reason, Terraform};
use belay_core::model::{ConditionError, Error, Result};
use belay_core::object::health::HealthChecksDue;
use belay_core::protocol::CheckProgress;
use belay_proto::Blob;
use belay_store::memory::{self, MemoryReservation};
use bytes::Bytes;
use kube::api::{Api, ApiResource, DynamicObject};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::reconciler::Scope;
use crate::checks::health;
use crate::checks::webhook::{self, WebhookPayload};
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
        let (plan, _permit) = download_plan(&runner).await?;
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
        let mut outputs = BTreeMap::new();
        if let Some(name) = secret {
            let data = fetch::data(&client, &namespace, DataKind::Secret, &name).await?.unwrap_or_default();
            outputs.extend(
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

/// A slow webhook keeps its plan in memory, where large ones must leave room for other objects' states.
async fn download_plan(runner: &Runner) -> Result<(Bytes, Option<SemaphorePermit<'static>>)> {
    static LARGE_PLANS: Semaphore = Semaphore::const_new(2);
    let plan = runner.download(Blob::JsonPlan).await?;
    if plan.len() <= memory::UNMETERED_BYTES {
        return Ok((plan, None));
    }
    if let Ok(run_sequence) = LARGE_PLANS.try_acquire() {
        return Ok((plan, Some(run_sequence)));
    }
    drop(plan);
    let run_sequence = LARGE_PLANS.acquire().await.map_err(Error::other)?;
    Ok((runner.download(Blob::JsonPlan).await?, Some(run_sequence)))
}
