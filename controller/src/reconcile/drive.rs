//! Gives a runner its inputs and its lock, and starts it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use belay_api::names::BREAK_GLASS_FILE;
use belay_api::{ReadablePlan, Reason, Trigger, Webhook};
use belay_proto::limits::MIB;
use belay_proto::run_spec::{Backend, Readable, Review};
use belay_proto::{Blob, LockStatus, ManagedBackend, OwnBackend, Recovery, RunSpec, StateIdentity, millis};
use jiff::Timestamp;

use super::Pass;
use crate::decide::approval::Approval;
use crate::decide::{admission, continuity, takeover};
use crate::gzip;
use crate::inputs::Bundle;
use crate::problem::{Problem, refusal};
use crate::runner::client::Runner;
use crate::state::{Holder, Location, State};
use crate::store::journal;
use crate::store::record::{KnownState, Placement, Purpose, Run, Stage, Wreck};

/// Of the pod's Secrets and of earlier inputs. A runner needs many times this memory to search for them.
const MAX_OTHER_SECRET_BYTES: usize = MIB;

impl Pass<'_> {
    pub(super) async fn start(&mut self) -> Result<()> {
        let (mut run, runner, vault) = (self.current()?, self.runner()?, &self.context.vault);
        let pod = self.pod.as_ref().context("the run's pod is gone")?;
        if run.warm.is_some() {
            self.set_busy(&run, true).await?;
        }
        if run.purpose == Purpose::Destroy {
            self.check_identity(pod).await?;
        }
        if run.placement == Placement::Live && run.purpose != Purpose::Recover {
            self.keep_pod(&mut run, pod).await?;
        }
        let (Bundle { mut spec, variables }, more_secrets, (), overprivileged) = tokio::try_join!(
            Bundle::load(vault, &run.inputs.bundle),
            self.more_secrets(&run),
            async { Ok(runner.upload(Blob::Source, vault.get(&run.inputs.source).await?).await?) },
            async { Ok(self.overprivileged_account(pod).await) },
        )?;
        runner.upload(Blob::Variables, variables).await?;
        self.give_orders(&run, &mut spec);
        spec.secrets.extend(shortest(more_secrets));
        if spec.apply_saved {
            runner.upload(Blob::Plan, vault.get(&self.pending()?.1.plan).await?).await?;
        }
        if let Some(wreck) = &self.record.value.wreck {
            self.upload_wreck(&runner, wreck).await?;
            spec.destroy |= wreck.dead.purpose == Purpose::Destroy;
            spec.recovery = Some(Recovery { dead_hostnames: wreck.dead_hosts.clone() });
        }
        if let Some(state) = self.state_to_migrate(&run) {
            runner
                .upload(Blob::State, gzip::decompress(vault.get(state).await?, Blob::State.limit()).await?)
                .await?;
        }
        if let Some(Backend::Own(backend)) = &mut spec.backend {
            self.set_expectations(&run, backend);
        }

        if runner.status().await?.level < spec.level() {
            let message = "The runner's image is older than the controller, and would ignore a field of this object. \
                           Upgrade it with the chart's runner.image.";
            return Err(Problem::new(Reason::RunnerNotStarted, message).into());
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
        self.context.attendants.notify_started(&self.key);
        self.update_history(&self.current()?).await;
        Ok(())
    }

    /// What is asked of this run, apart from its inputs. None of it makes a saved plan another.
    fn give_orders(&self, run: &Run, spec: &mut RunSpec) {
        let wanted = &self.object.spec;
        spec.lease_millis = millis(takeover::LEASE);
        spec.plan_without_lock = self.wishes.plans_without_lock(run.trigger);
        spec.plan_only = run.purpose.only_plans();
        spec.destroy |= run.purpose == Purpose::Destroy;
        spec.apply_saved = run.trigger == Trigger::Approval;
        spec.keep_folder = run.recipe.is_some();
        spec.text_plan = !spec.apply_saved;
        spec.push_state = self.state_to_migrate(run).is_some();
        spec.pull_state = run.trigger == Trigger::Command && !spec.push_state;
        spec.confirm_saved = spec.apply_saved && wanted.refresh_before_apply == Some(true);
        spec.portable_plan =
            run.purpose == Purpose::Apply && self.wishes.approval != Approval::Auto && !spec.apply_saved;
        spec.inventory = self.wishes.inventory && run.purpose != Purpose::Recover;
        spec.set_readable(match run.readable {
            Some(ReadablePlan::Human) => Readable::Text,
            Some(ReadablePlan::Json) => Readable::Json,
            _ => Readable::Unspecified,
        });
        spec.set_review(match (run.purpose, run.trigger) {
            _ if !wanted.webhooks.iter().flatten().any(Webhook::is_enabled) => Review::Unspecified,
            (Purpose::Recover | Purpose::Report | Purpose::Hold, _) => Review::Unspecified,
            (_, Trigger::DriftCheck | Trigger::Deletion) => Review::Changes,
            _ => Review::Always,
        });
        if run.purpose == Purpose::Hold {
            BREAK_GLASS_FILE.clone_into(&mut spec.hold_file);
        }
    }

    fn set_expectations(&self, run: &Run, backend: &mut OwnBackend) {
        let record = &self.record.value;
        backend.expected_state = continuity::expected_by(record, run).map(|it| it.version().clone().into());
        let dead_runs = record.wreck.as_ref().and_then(|wreck| wreck.dead.backend.clone());
        backend.expected_identity =
            dead_runs.map(|it| StateIdentity { id: it.id, description: it.description });
    }

    async fn upload_wreck(&self, runner: &Runner, wreck: &Wreck) -> Result<()> {
        let (vault, dead) = (&self.context.vault, &wreck.dead);
        if let Some(plan) = &dead.plan {
            runner.upload(Blob::Plan, vault.get(plan).await?).await?;
            runner.upload(Blob::Journal, journal::encode(&journal::read(vault, &dead.id).await?)).await?;
        }
        if let Some(state) = dead.outcome().and_then(|outcome| outcome.errored_state.as_ref()) {
            runner
                .upload(
                    Blob::ErroredState,
                    gzip::decompress(vault.get(state).await?, Blob::State.limit()).await?,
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
        let holder = match self.wishes.plans_without_lock(run.trigger) {
            true => self.context.locks.holder(location).await?,
            false => Some(self.acquire_lock(run, location).await?),
        };
        let lock = backend.lock.insert(match holder {
            Some(holder) if holder.id == run.lock_id => LockStatus::held_by_this_run(holder.into()),
            Some(holder) => LockStatus::held_by_another(holder.into()),
            None => LockStatus::free(),
        });
        if lock.other_holder().is_some() && !self.wishes.plans_without_lock(run.trigger) {
            return Ok(None);
        }
        let state = self.read_state(location).await?;
        let facts = self.state_facts(location, state.as_ref(), None).await?;
        if let Some(problem) = admission::mismatch(&self.record.value, location, run.purpose, &facts) {
            return Err(problem.into());
        }
        backend.has_state = state.is_some();
        backend.may_override |= state.is_some();
        Ok(state)
    }

    /// Returns who holds the lock afterwards.
    pub(super) async fn acquire_lock(&self, run: &Run, location: &Location) -> Result<Holder> {
        let pod_uid = self.pod.as_ref().and_then(|pod| pod.metadata.uid.as_deref()).unwrap_or_default();
        let us = Holder {
            id: run.lock_id.clone(),
            operation: "OperationTypeApply".to_owned(),
            info: format!("Belay run {}/{}, pod UID {pod_uid}", location.namespace, run.name),
            who: format!("belay@{}", run.pod()),
            created: Timestamp::now().to_string(),
        };
        self.context.locks.acquire(location, &us).await.map_err(|error| {
            match error.downcast_ref().and_then(refusal) {
                Some(cause) => Problem::new(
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
