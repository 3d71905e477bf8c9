//! Gives a runner its inputs and its lock, and starts it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use belay_api::names::BREAK_GLASS_FILE;
use belay_api::{ReadablePlan, Reason, Trigger, Webhook};
use belay_core::model::{
    ConditionError, KnownState, Location, LockInfo, PendingRecovery, PodSource, Run, RunKind, Stage, State,
};
use belay_core::object::{continuity, preflight};
use belay_core::run::takeover;
use belay_core::spec::Approval;
use belay_proto::limits::MIB;
use belay_proto::run_spec::{Backend, Readable, Review};
use belay_proto::{Blob, LockStatus, ManagedBackend, OwnBackend, Recovery, RunSpec, StateIdentity, millis};
use belay_store::api::refusal;
use belay_store::{gzip, journal};

use super::Reconciler;
use crate::session::client::Runner;
use crate::source::Bundle;

/// Of the pod's Secrets and of earlier inputs. A runner needs many times this memory to search for them.
const MAX_OTHER_SECRET_BYTES: usize = MIB;

impl Reconciler<'_> {
    pub(super) async fn start(&mut self) -> Result<()> {
        let (mut run, runner, blobs) = (self.current()?, self.runner()?, &self.context.blobs);
        let pod = self.pod.as_ref().context("the run's pod is gone")?;
        if run.warm.is_some() {
            self.set_busy(&run, true).await?;
        }
        if run.kind == RunKind::Destroy {
            self.check_identity(pod).await?;
        }
        if run.pod_source == PodSource::Live && run.kind != RunKind::Recover {
            self.keep_pod(&mut run, pod).await?;
        }
        let (Bundle { mut spec, variables }, more_secrets, (), overprivileged) = tokio::try_join!(
            Bundle::load(blobs, &run.inputs.bundle),
            self.more_secrets(&run),
            async { Ok(runner.upload(Blob::Source, blobs.get(&run.inputs.source).await?).await?) },
            async { Ok(self.overprivileged_account(pod).await) },
        )?;
        runner.upload(Blob::Variables, variables).await?;
        self.give_orders(&run, &mut spec);
        spec.secrets.extend(shortest(more_secrets));
        if spec.apply_saved {
            runner.upload(Blob::Plan, blobs.get(&self.pending()?.1.plan).await?).await?;
        }
        if let Some(recovery) = &self.record.value.pending_recovery {
            self.upload_wreck(&runner, recovery).await?;
            spec.destroy |= recovery.crashed_run.kind == RunKind::Destroy;
            spec.recovery = Some(Recovery { dead_hostnames: recovery.crashed_hosts.clone() });
        }
        if let Some(state) = self.state_to_migrate(&run) {
            runner
                .upload(Blob::State, gzip::decompress(blobs.get(state).await?, Blob::State.limit()).await?)
                .await?;
        }
        if let Some(Backend::Own(backend)) = &mut spec.backend {
            self.set_expectations(&run, backend);
        }

        if runner.status().await?.level < spec.level() {
            let message = "The runner's image is older than the controller, and would ignore a field of this object. \
                           Upgrade it with the chart's runner.image.";
            return Err(ConditionError::new(Reason::RunnerNotStarted, message).into());
        }

        // The lock is taken last, so that it is held no longer than needed.
        let mut state = None;
        if let (Some(Backend::Managed(backend)), Some(location)) = (&mut spec.backend, &run.inputs.location) {
            state = self.lock_and_read(&run, location, backend).await?;
            if let Some(state) = &state {
                runner.upload(Blob::State, state.content.clone()).await?;
            }
        }
        self.save(|record| {
            if let Some((location, state)) = run.inputs.location.as_ref().zip(state.as_ref()) {
                record.note_state(KnownState::managed(location, state));
            }
            record.overprivileged_account = overprivileged;
            record.current =
                Some(Run { stage: Stage::Started, base_state: state.map(|state| state.sha256), ..run });
        })
        .await?;
        runner.start(spec).await?;
        self.context.sessions.notify_started(&self.key);
        self.update_history(&self.current()?).await;
        Ok(())
    }

    /// What is asked of this run, apart from its inputs. None of it makes a saved plan another.
    fn give_orders(&self, run: &Run, spec: &mut RunSpec) {
        let wanted = &self.object.spec;
        spec.lease_millis = millis(takeover::LEASE);
        spec.plan_without_lock = self.desired.plans_without_lock(run.trigger);
        spec.plan_only = run.kind.only_plans();
        spec.destroy |= run.kind == RunKind::Destroy;
        spec.apply_saved = run.trigger == Trigger::Approval;
        spec.keep_folder = run.pod_spec_hash.is_some();
        spec.text_plan = !spec.apply_saved;
        spec.push_state = self.state_to_migrate(run).is_some();
        spec.pull_state = run.trigger == Trigger::Command && !spec.push_state;
        spec.confirm_saved = spec.apply_saved && wanted.refresh_before_apply == Some(true);
        spec.portable_plan =
            run.kind == RunKind::Apply && self.desired.approval != Approval::Auto && !spec.apply_saved;
        spec.inventory = self.desired.inventory && run.kind != RunKind::Recover;
        spec.set_readable(match run.readable {
            Some(ReadablePlan::Human) => Readable::Text,
            Some(ReadablePlan::Json) => Readable::Json,
            _ => Readable::Unspecified,
        });
        spec.set_review(match (run.kind, run.trigger) {
            _ if !wanted.webhooks.iter().flatten().any(Webhook::is_enabled) => Review::Unspecified,
            (RunKind::Recover | RunKind::DriftOnly | RunKind::BreakGlass, _) => Review::Unspecified,
            (_, Trigger::DriftCheck | Trigger::Deletion) => Review::Changes,
            _ => Review::Always,
        });
        if run.kind == RunKind::BreakGlass {
            BREAK_GLASS_FILE.clone_into(&mut spec.hold_file);
        }
    }

    fn set_expectations(&self, run: &Run, backend: &mut OwnBackend) {
        let record = &self.record.value;
        backend.expected_state = continuity::expected_by(record, run).map(|it| it.version().clone().into());
        let dead_runs =
            record.pending_recovery.as_ref().and_then(|recovery| recovery.crashed_run.backend.clone());
        backend.expected_identity =
            dead_runs.map(|it| StateIdentity { id: it.id, description: it.description });
    }

    async fn upload_wreck(&self, runner: &Runner, recovery: &PendingRecovery) -> Result<()> {
        let (blobs, crashed_run) = (&self.context.blobs, &recovery.crashed_run);
        if let Some(plan) = &crashed_run.plan {
            runner.upload(Blob::Plan, blobs.get(plan).await?).await?;
            runner
                .upload(Blob::Journal, journal::encode(&journal::read(blobs, &crashed_run.id).await?))
                .await?;
        }
        if let Some(state) = crashed_run.outcome().and_then(|outcome| outcome.errored_state.as_ref()) {
            runner
                .upload(
                    Blob::ErroredState,
                    gzip::decompress(blobs.get(state).await?, Blob::State.limit()).await?,
                )
                .await?;
        }
        Ok(())
    }

    /// If someone was quicker to the lock, the runner is told so, and reports it as it would for any backend.
    async fn lock_and_read(
        &self,
        run: &Run,
        location: &Location,
        backend: &mut ManagedBackend,
    ) -> Result<Option<State>> {
        let holder = match self.desired.plans_without_lock(run.trigger) {
            true => self.context.locks.holder(location).await?,
            false => Some(self.acquire_lock(run, location).await?),
        };
        let lock = backend.lock.insert(match holder {
            Some(holder) if holder.id == run.lock_id => LockStatus::held_by_this_run(holder.into()),
            Some(holder) => LockStatus::held_by_another(holder.into()),
            None => LockStatus::free(),
        });
        if lock.other_holder().is_some() && !self.desired.plans_without_lock(run.trigger) {
            return Ok(None);
        }
        let state = self.read_state(location).await?;
        let observation = self.state_facts(location, state.as_ref(), None).await?;
        if let Some(problem) = preflight::mismatch(&self.record.value, location, run.kind, &observation) {
            return Err(problem.into());
        }
        backend.has_state = state.is_some();
        backend.may_override |= state.is_some();
        Ok(state)
    }

    /// Returns who holds the lock afterwards.
    pub(super) async fn acquire_lock(&self, run: &Run, location: &Location) -> Result<LockInfo> {
        let pod_uid = self.pod.as_ref().and_then(|pod| pod.metadata.uid.as_deref()).unwrap_or_default();
        let us = LockInfo {
            id: run.lock_id.clone(),
            operation: "OperationTypeApply".to_owned(),
            info: format!("Belay run {}/{}, pod UID {pod_uid}", location.namespace, run.name),
            who: format!("belay@{}", run.pod()),
            created: self.context.clock.now().to_string(),
        };
        self.context.locks.acquire(location, &us).await.map_err(|error| {
            match error.downcast_ref().and_then(refusal) {
                Some(cause) => ConditionError::new(
                    Reason::BackendConfigFailed,
                    format!("The cluster refused the state's Lease: {cause}"),
                )
                .into(),
                None => error,
            }
        })
    }
}

fn shortest(secrets: Vec<String>) -> impl Iterator<Item = String> {
    let (by_length, mut bytes) =
        (BTreeSet::from_iter(secrets.into_iter().map(|secret| (secret.len(), secret))), 0);
    by_length.into_iter().map_while(move |(length, secret)| {
        bytes += length;
        (bytes <= MAX_OTHER_SECRET_BYTES).then_some(secret)
    })
}
