//! Puts a run that is due on record.

use anyhow::{Context, Result};
use belay_api::Trigger;
use belay_core::model::{Inputs, InputsSource, Run, RunKind, RunRequest, Stage, Wait, naming};
use belay_core::object::queue::Priority;
use belay_core::run::warm;
use tracing::info;

use super::{Next, Reconciler};
use crate::source::Bundle;

/// More would crowd the record. Of the rest, a destroy notices only the loss of those that are not optional.
const MAX_REFERENCES: usize = 200;

impl Reconciler<'_> {
    /// Records the run, with inputs that no later edit can change.
    pub(super) async fn begin(&mut self, run_request: RunRequest) -> Result<Next> {
        let record = &self.record.value;
        let is_requested = self.desired.has_request_since(record.last.as_ref());
        let priority = Priority::of(run_request.trigger, is_requested, record.failures > 0);
        if let Err(place) = self.context.run_limiter.try_take(&self.key, priority) {
            return Ok(Next::Wait(Wait::Queued(run_request.trigger, place)));
        }
        let pod_spec_hash = warm::can_use_warm_runner(&run_request, &self.desired)
            .then(|| self.pod_spec_hash(&run_request.observed.references));
        if pod_spec_hash.is_none() {
            self.dismiss_warm_runner("the next run needs a pod of its own").await?;
        }
        let inputs = match run_request.inputs {
            InputsSource::Live => self.store_live_inputs().await?,
            InputsSource::Stored(inputs) => *inputs,
            InputsSource::StoredWithLiveCredentials(inputs) => self.with_live_credentials(*inputs).await?,
        };
        let (record, id) = (&self.record.value, (self.context.new_id)());
        // An approved plan has been shown, and a deletion leaves nobody to read one.
        let is_read =
            !matches!(run_request.trigger, Trigger::Approval | Trigger::Deletion | Trigger::Recovery);
        let crashed_run = record.pending_recovery.as_ref().map(|recovery| &recovery.crashed_run);
        let run = Run {
            name: naming::run_name(&record.name, &id),
            lock_id: crashed_run.map_or(&id, |crashed_run| &crashed_run.lock_id).clone(),
            id,
            kind: run_request.kind,
            trigger: run_request.trigger,
            generation: self.desired.generation,
            requested_at: self.desired.requested_at.clone(),
            created_at: self.context.clock.now(),
            inputs,
            stage: Stage::Launching,
            base_state: None,
            changes: None,
            plan: None,
            takeover_mark: None,
            stop_reason: None,
            pod_source: run_request.pod_source,
            observed: run_request.observed,
            readable: self.desired.readable.filter(|_| is_read),
            saved_plan: None,
            folders: Vec::new(),
            pod_spec_hash,
            backend: None,
            warm: record.warm.clone(),
        };
        info!(run = run.name, trigger = ?run.trigger, revision = run.inputs.revision, "beginning a run");
        let token = self
            .desired
            .break_glass
            .clone()
            .filter(|_| run.kind == RunKind::BreakGlass)
            .map(|wish| wish.token);
        self.save(|record| {
            record.break_glass_token = token.or(record.break_glass_token.take());
            record.retry_now &= run.trigger == Trigger::Command;
            (record.current, record.warm) = (Some(run.clone()), None);
        })
        .await?;
        // Any other gets its entry after its pod, which then starts meanwhile.
        if run.warm.is_some() {
            self.open_history(&run).await;
        }
        Ok(Next::Observe)
    }

    async fn store_live_inputs(&self) -> Result<Inputs> {
        let resolved = self.resolved.as_ref().context("the live inputs were not read")?;
        let (blobs, record, code_digest) = (&self.context.blobs, &self.record.value, resolved.code.digest());
        let references = || resolved.found.iter().take(MAX_REFERENCES).cloned().collect();
        let earlier = || record.last_applied_inputs.iter().chain(record.last.iter().map(|last| &last.inputs));
        if let Some(same) = earlier().find(|inputs| inputs.fingerprint == resolved.fingerprint) {
            return Ok(Inputs {
                location: resolved.location.clone(),
                references: references(),
                pod: None,
                ..same.clone()
            });
        }
        let source = match earlier().find(|inputs| inputs.code_digest == code_digest) {
            Some(same_code) => same_code.source.clone(),
            None => resolved.code.store(&self.context.sources).await?,
        };
        Ok(Inputs {
            fingerprint: resolved.fingerprint.clone(),
            revision: resolved.revision.clone(),
            code_digest,
            state_identity: resolved.state_identity.clone(),
            location: resolved.location.clone(),
            source,
            bundle: resolved.bundle.store(blobs).await?,
            references: references(),
            destroy: resolved.bundle.spec.destroy,
            pod: None,
        })
    }

    async fn with_live_credentials(&self, inputs: Inputs) -> Result<Inputs> {
        let live = &self.resolved.as_ref().context("the live inputs were not read")?.bundle.spec;
        let mut bundle = Bundle::load(&self.context.blobs, &inputs.bundle).await?;
        if inputs.location.is_none() {
            bundle.spec.backend.clone_from(&live.backend);
        }
        bundle.spec.files.extend_from_slice(&live.files);
        bundle.spec.git_credentials.clone_from(&live.git_credentials);
        bundle.spec.secrets.extend_from_slice(&live.secrets);
        Ok(Inputs { bundle: bundle.store(&self.context.blobs).await?, ..inputs })
    }
}
