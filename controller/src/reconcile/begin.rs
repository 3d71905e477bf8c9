//! From a run that is due to its pod.

use anyhow::{Context, Result};
use belay_api::Reason;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret, ServiceAccount};
use kube::api::PostParams;
use tracing::info;

use super::{Next, Pass};
use crate::decide::{Choice, Intent, Wait};
use crate::inputs::Bundle;
use crate::naming;
use crate::problem::{CONFLICT, Problem, refusal, tolerate};
use crate::runner::pod::{self, DEFAULT_SERVICE_ACCOUNT};
use crate::store::record::{Inputs, Run, Stage, Verdict};

impl Pass<'_> {
    /// Records the run, with inputs that no later edit can change.
    pub(super) async fn begin(&mut self, intent: Intent) -> Result<Next> {
        if !self.context.slots.try_take(&self.key) {
            return Ok(Next::Wait(Wait::Queued(intent.trigger)));
        }
        let inputs = match intent.inputs {
            Choice::Live => self.store_live_inputs().await?,
            Choice::Stored(inputs) => *inputs,
            Choice::StoredWithLiveBackend(inputs) => self.with_live_backend(*inputs).await?,
        };
        let (record, id) = (&self.record.value, uuid::Uuid::new_v4().to_string());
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
        };
        info!(run = run.name, trigger = ?run.trigger, revision = run.inputs.revision, "beginning a run");
        self.save(|record| record.current = Some(run)).await?;
        Ok(Next::Observe)
    }

    async fn store_live_inputs(&self) -> Result<Inputs> {
        let desired = self.desired.as_ref().context("the live inputs were not read")?;
        let (vault, record, code_digest) = (&self.context.vault, &self.record.value, desired.code.digest());
        let earlier = || record.kept.iter().chain(record.last.iter().map(|last| &last.inputs));
        if let Some(same) = earlier().find(|inputs| inputs.fingerprint == desired.fingerprint) {
            return Ok(Inputs { location: desired.location.clone(), ..same.clone() });
        }
        let source = match earlier().find(|inputs| inputs.code_digest == code_digest) {
            Some(same_code) => same_code.source.clone(),
            None => desired.code.store(vault).await?,
        };
        Ok(Inputs {
            fingerprint: desired.fingerprint.clone(),
            revision: desired.revision.clone(),
            code_digest,
            state_identity: desired.state_identity.clone(),
            location: desired.location.clone(),
            source,
            bundle: desired.bundle.store(vault).await?,
        })
    }

    async fn with_live_backend(&self, inputs: Inputs) -> Result<Inputs> {
        let live = &self.desired.as_ref().context("the live inputs were not read")?.bundle.spec;
        let mut bundle = Bundle::load(&self.context.vault, &inputs.bundle).await?;
        bundle.spec.backend.clone_from(&live.backend);
        bundle.spec.git_credentials.clone_from(&live.git_credentials);
        bundle.spec.secrets.extend_from_slice(&live.secrets);
        Ok(Inputs { bundle: bundle.store(&self.context.vault).await?, ..inputs })
    }

    pub(super) async fn create_pod(&mut self) -> Result<()> {
        let (run, params) = (self.current()?, PostParams::default());
        let tls = Secret {
            metadata: pod::owned_by(&self.object, &run.name),
            type_: Some("kubernetes.io/tls".to_owned()),
            immutable: Some(true),
            data: Some(self.context.authority.runner_files(&run.id)?),
            ..Secret::default()
        };
        let pod = pod::build(&self.object, &run.name, self.service_account().await?, &self.context.options);
        let created = async {
            tolerate(CONFLICT, self.api::<Secret>().create(&params, &tls).await)?;
            tolerate(CONFLICT, self.api::<Pod>().create(&params, &pod).await)
        };
        let created = created.await;
        self.open_history(&run).await;
        match created.as_ref().err().and_then(refusal) {
            Some(cause) => {
                let message = format!("The cluster refused the runner's pod: {cause}");
                self.end(Verdict::Failed(Problem::new(Reason::RunnerNotStarted, message))).await
            }
            None => Ok(created?),
        }
    }

    async fn service_account(&self) -> Result<Option<String>> {
        if let Some(name) = self.object.spec.service_account_name.as_ref().filter(|name| !name.is_empty()) {
            return Ok(Some(name.clone()));
        }
        let exists = self.api::<ServiceAccount>().get_metadata_opt(DEFAULT_SERVICE_ACCOUNT).await?.is_some();
        Ok(exists.then(|| DEFAULT_SERVICE_ACCOUNT.to_owned()))
    }
}
