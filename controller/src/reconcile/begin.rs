//! Puts a run that is due on record.

use anyhow::{Context, Result};
use belay_api::Trigger;
use jiff::Timestamp;
use tracing::info;

use super::{Next, Pass};
use crate::decide::queue::Urgency;
use crate::decide::{Choice, Intent, Wait, warm};
use crate::inputs::Bundle;
use crate::naming;
use crate::store::record::{Inputs, Purpose, Run, Stage};

/// More would crowd the record. Of the rest, a destroy notices only the loss of those that are not optional.
const MAX_REFERENCES: usize = 200;

impl Pass<'_> {
    /// Records the run, with inputs that no later edit can change.
    pub(super) async fn begin(&mut self, intent: Intent) -> Result<Next> {
        let record = &self.record.value;
        let is_requested = self.wishes.has_request_since(record.last.as_ref());
        let urgency = Urgency::of(intent.trigger, is_requested, record.failures > 0);
        if let Err(place) = self.context.slots.try_take(&self.key, urgency) {
            return Ok(Next::Wait(Wait::Queued(intent.trigger, place)));
        }
        let recipe = warm::suits(&intent, &self.wishes).then(|| self.recipe(&intent.saw.references));
        if recipe.is_none() {
            self.dismiss_warm_runner("the next run needs a pod of its own").await?;
        }
        let inputs = match intent.inputs {
            Choice::Live => self.store_live_inputs().await?,
            Choice::Stored(inputs) => *inputs,
            Choice::StoredWithLiveCredentials(inputs) => self.with_live_credentials(*inputs).await?,
        };
        let (record, id) = (&self.record.value, uuid::Uuid::new_v4().to_string());
        // An approved plan has been shown, and a deletion leaves nobody to read one.
        let is_read = !matches!(intent.trigger, Trigger::Approval | Trigger::Deletion | Trigger::Recovery);
        let dead = record.wreck.as_ref().map(|wreck| &wreck.dead);
        let run = Run {
            name: naming::run_name(&record.name, &id),
            lock_id: dead.map_or(&id, |dead| &dead.lock_id).clone(),
            id,
            purpose: intent.purpose,
            trigger: intent.trigger,
            generation: self.wishes.generation,
            requested_at: self.wishes.requested_at.clone(),
            created_at: Timestamp::now(),
            inputs,
            stage: Stage::Launching,
            base_state: None,
            changes: None,
            plan: None,
            takeover_mark: None,
            halt: None,
            placement: intent.placement,
            saw: intent.saw,
            readable: self.wishes.readable.filter(|_| is_read),
            parked: None,
            folders: Vec::new(),
            recipe,
            backend: None,
            warm: record.warm.clone(),
        };
        info!(run = run.name, trigger = ?run.trigger, revision = run.inputs.revision, "beginning a run");
        let ticket =
            self.wishes.glass.clone().filter(|_| run.purpose == Purpose::Hold).map(|wish| wish.ticket);
        self.save(|record| {
            record.glass_ticket = ticket.or(record.glass_ticket.take());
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
        let desired = self.desired.as_ref().context("the live inputs were not read")?;
        let (vault, record, code_digest) = (&self.context.vault, &self.record.value, desired.code.digest());
        let references = || desired.found.iter().take(MAX_REFERENCES).cloned().collect();
        let earlier = || record.kept.iter().chain(record.last.iter().map(|last| &last.inputs));
        if let Some(same) = earlier().find(|inputs| inputs.fingerprint == desired.fingerprint) {
            return Ok(Inputs {
                location: desired.location.clone(),
                references: references(),
                pod: None,
                ..same.clone()
            });
        }
        let source = match earlier().find(|inputs| inputs.code_digest == code_digest) {
            Some(same_code) => same_code.source.clone(),
            None => desired.code.store(self.context).await?,
        };
        Ok(Inputs {
            fingerprint: desired.fingerprint.clone(),
            revision: desired.revision.clone(),
            code_digest,
            state_identity: desired.state_identity.clone(),
            location: desired.location.clone(),
            source,
            bundle: desired.bundle.store(vault).await?,
            references: references(),
            destroy: desired.bundle.spec.destroy,
            pod: None,
        })
    }

    async fn with_live_credentials(&self, inputs: Inputs) -> Result<Inputs> {
        let live = &self.desired.as_ref().context("the live inputs were not read")?.bundle.spec;
        let mut bundle = Bundle::load(&self.context.vault, &inputs.bundle).await?;
        if inputs.location.is_none() {
            bundle.spec.backend.clone_from(&live.backend);
        }
        bundle.spec.files.extend_from_slice(&live.files);
        bundle.spec.git_credentials.clone_from(&live.git_credentials);
        bundle.spec.secrets.extend_from_slice(&live.secrets);
        Ok(Inputs { bundle: bundle.store(&self.context.vault).await?, ..inputs })
    }
}
