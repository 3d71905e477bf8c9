//! Sends the webhooks and the health checks on their errands, and takes in what they find.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow};
use belay_api::{DataKind, Reason, Terraform};
use belay_core::model::naming::is_object_name;
use belay_core::model::{ConditionError, Health, Wait};
use belay_core::object::health::HealthChecksDue;
use belay_proto::Blob;
use belay_store::memory::{self, MemoryReservation};
use bytes::Bytes;
use kube::api::{Api, ApiResource, DynamicObject};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::report::Severity;
use super::{Next, Reconciler};
use crate::checks::{health, webhook};
use crate::session::client::Runner;
use crate::source::fetch;

impl Reconciler<'_> {
    pub(super) async fn review(&self) -> Result<Next> {
        let (context, runner, name) = (self.context, self.runner()?, self.key.name.clone());
        // Not ours, which would show a policy a null for each field that is unset.
        let objects: Api<DynamicObject> = Api::namespaced_with(
            context.client.clone(),
            &self.record.value.namespace,
            &ApiResource::erase::<Terraform>(&()),
        );
        let (webhooks, source) = (self.object.spec.webhooks.clone().unwrap_or_default(), runner.clone());
        let (egress, options) = (context.egress.clone(), context.options.clone());
        let asking = async move {
            let mut object = objects.get(&name).await?;
            object.metadata.managed_fields = None;
            let object =
                serde_json::json!(object).as_object().cloned().context("the object is no JSON object")?;
            let (plan, _turn) = download_in_turn(&source).await?;
            let checks_hash = webhook::WebhookPayload { object, plan };
            let mut for_the_request = MemoryReservation::default();
            for_the_request.add(checks_hash.plan.len())?;
            anyhow::Ok(webhook::first_refusal(&webhooks, &checks_hash, &egress, &options).await)
        };
        let Some(outcome) = context.reviews.outcome(&self.key, &runner.run_id, in_words(asking)) else {
            let waiting =
                ConditionError::new(Reason::Progressing, "Waiting for spec.webhooks to pass the plan");
            return Ok(Next::Wait(Wait::WaitingFor(waiting)));
        };
        let refusal =
            outcome.map_err(|cause| anyhow!(cause)).inspect_err(|_| context.reviews.forget(&self.key))?;
        runner.review(refusal.unwrap_or_default()).await?;
        Ok(Next::Observe)
    }

    pub(super) async fn keep_health(&mut self) -> Result<()> {
        let Some((due, outcome)) = self.health_outcome() else { return Ok(()) };
        self.context.health_checks.forget(&self.key);
        let failure = outcome.map_err(|cause| anyhow!(cause))?;
        let health = Some(Health {
            checks_hash: due.checks_hash,
            attempt_key: due.attempt_key,
            failure: failure.clone(),
        });
        if health != self.record.value.health {
            let was_failing =
                self.record.value.health.as_ref().is_some_and(|health| health.failure.is_some());
            self.save(|record| record.health = health).await?;
            match failure {
                Some(failure) if !was_failing => {
                    self.emit(Severity::Warning, Reason::HealthChecksFailed, &failure).await
                }
                Some(_) => {}
                None => {
                    self.emit(Severity::Normal, Reason::HealthChecksSucceed, "Health checks succeeded").await
                }
            }
        }
        // Sends them out again, if they have failed.
        self.health_outcome();
        Ok(())
    }

    /// The checks that are due and what they found, once they have been made.
    fn health_outcome(&self) -> Option<(HealthChecksDue, Result<Option<String>, String>)> {
        let (context, spec) = (self.context, &self.object.spec);
        let Some(due) = belay_core::object::health::due(&self.desired, &self.record.value) else {
            context.health_checks.forget(&self.key);
            return None;
        };
        let (client, egress) = (context.client.clone(), context.egress.for_health_checks());
        let (namespace, checks) =
            (self.record.value.namespace.clone(), spec.health_checks.clone().unwrap_or_default());
        let secret =
            spec.write_outputs_to_secret.as_ref().map(|it| it.name.clone()).filter(|it| is_object_name(it));
        let checking = async move {
            tokio::time::sleep(due.after).await;
            let mut outputs = BTreeMap::new();
            if let Some(name) = secret {
                let entries = fetch::data(&client, &namespace, DataKind::Secret, &name)
                    .await?
                    .unwrap_or_default()
                    .entries;
                outputs.extend(
                    entries
                        .into_iter()
                        .map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())),
                );
            }
            let failure = health::first_failure(&checks, &outputs, &egress).await;
            anyhow::Ok(
                failure.map(|message| ConditionError::new(Reason::HealthChecksFailed, message).message),
            )
        };
        let token = format!("{}/{}", due.checks_hash, due.attempt_key);
        context.health_checks.outcome(&self.key, &token, in_words(checking)).map(|outcome| (due, outcome))
    }
}

/// A slow webhook keeps its plan in memory, where large ones must leave room for other objects' states.
async fn download_in_turn(runner: &Runner) -> Result<(Bytes, Option<SemaphorePermit<'static>>)> {
    static LARGE_PLANS: Semaphore = Semaphore::const_new(2);
    let plan = runner.download(Blob::JsonPlan).await?;
    if plan.len() <= memory::UNMETERED_BYTES {
        return Ok((plan, None));
    }
    if let Ok(run_sequence) = LARGE_PLANS.try_acquire() {
        return Ok((plan, Some(run_sequence)));
    }
    drop(plan);
    let run_sequence = LARGE_PLANS.acquire().await?;
    Ok((runner.download(Blob::JsonPlan).await?, Some(run_sequence)))
}

async fn in_words<T>(work: impl Future<Output = Result<T>>) -> Result<T, String> {
    work.await.map_err(|error| format!("{error:#}"))
}
