//! Letting go: of locks, of an ended run, and of the object.

use anyhow::Result;
use belay_api::names::FINALIZER;
use belay_api::{Reason, Terraform, Trigger};
use belay_core::model::{ConditionError, Location, LockInfo, Run, RunKind, RunResult};
use belay_core::object::{deletion, idle, transition};
use belay_core::status;
use belay_store::api::{NOT_FOUND, tolerate};
use belay_store::{journal, owners};
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use tracing::{info, warn};

use super::report::Severity;
use super::{Next, Reconciler};

impl Reconciler<'_> {
    pub(super) async fn break_lease(&self, location: &Location, lock: LockInfo) -> Result<()> {
        self.context.locks.release(location, &lock.id).await?;
        self.announce_broken_lock(lock).await;
        Ok(())
    }

    pub(super) async fn break_lock_through_runner(&mut self, lock: LockInfo) -> Result<()> {
        let refusal = match self.runner()?.unlock(&lock.id).await {
            Ok(after) if after.other_holder().is_none_or(|holder| holder.id != lock.id) => {
                self.announce_broken_lock(lock).await;
                return self.end(RunResult::Superseded).await;
            }
            Ok(_) => "the backend reported success, but the lock is still held".to_owned(),
            Err(error) if error.code() == tonic::Code::FailedPrecondition => error.message().to_owned(),
            Err(error) => return Err(error.into()),
        };
        self.end(RunResult::Failed(ConditionError::new(
            Reason::LockHeld,
            format!("spec.tfstate.forceUnlock failed: {refusal}"),
        )))
        .await
    }

    async fn announce_broken_lock(&self, lock: LockInfo) {
        let message = format!("As spec.tfstate.forceUnlock asks, freed the state lock {}", lock);
        self.emit(Severity::Warning, Reason::ForceUnlock, &message).await;
    }

    pub(super) async fn skip_recovery(&mut self) -> Result<()> {
        if let Some(recovery) = &self.record.value.pending_recovery {
            self.release_lock(&recovery.crashed_run).await?;
        }
        self.save(transition::skip_recovery).await?;
        if !self.record.value.uncertain.is_empty() {
            let problem = idle::uncertainty(&self.record.value);
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
        Ok(())
    }

    pub(super) async fn clean_up(&mut self) -> Result<()> {
        let (run, before) = (self.current()?, self.record.value.clone());
        let mut after = before.clone();
        // This write is the one that shows the plan.
        if let Some(saved_plan) = after.current.as_mut().and_then(|run| run.saved_plan.as_mut()) {
            self.desired.approval.text().clone_into(&mut saved_plan.approval);
        }
        transition::complete_run(&mut after);
        // Until a recovery, the state lacks changes, and the lock keeps everyone from using it.
        if after.pending_recovery.is_none() {
            self.release_lock(&run).await?;
            after.note_released_lock(&run.lock_id);
        }
        if after.pending_recovery.is_some() && run.began_to_apply() {
            let chunk_names = self.context.sessions.chunk_names(&self.key, &run.id);
            // No way out of a recovery may depend on the journal's store.
            if let Err(error) = journal::mark_lost_end(&self.context.blobs, &run.id, &chunk_names).await {
                warn!(error = format!("{error:#}"), "cannot check that the run's journal is whole");
            }
        }
        let had_lock = run.trigger != Trigger::Command
            && run.result() == Some(&RunResult::Succeeded)
            && !self.desired.plans_without_lock(run.trigger);
        if let Some(migration) = after.migration_state.as_mut().filter(|it| it.has_leftovers && had_lock) {
            self.remove_old_runner().await?;
            migration.has_leftovers = false;
        }
        after.warm = self.remove_pods(&run).await?;
        self.update_history(&run).await;
        self.save(|record| *record = after).await?;
        self.context.metrics.count_run(&self.key, &run);
        let crashed_run = before.pending_recovery.map_or(run.clone(), |recovery| recovery.crashed_run);
        let chunk_names = self.context.sessions.chunk_names(&self.key, &crashed_run.id);
        self.context.sessions.close(&self.key);
        self.context.reviews.forget(&self.key);
        self.context.run_limiter.release(&self.key);
        info!(run = run.name, result = verdict_word(&run), "the run has ended");

        let drop_journal = async {
            match self.record.value.pending_recovery.is_none() && crashed_run.began_to_apply() {
                true => journal::delete(&self.context.blobs, &crashed_run.id, chunk_names).await,
                false => Ok(()),
            }
        };
        tokio::join!(drop_journal, self.announce_end(&run, &crashed_run), self.prune_history()).0
    }

    /// Tells of ends that never become the Ready condition, because something else follows at once.
    async fn announce_end(&self, run: &Run, crashed_run: &Run) {
        match (run.result(), run.kind) {
            (Some(RunResult::Failed(problem)), _)
                if run.kind == RunKind::BreakGlass
                    || (self.record.value.pending_recovery.is_some() && run.kind != RunKind::Recover) =>
            {
                self.emit(Severity::Warning, problem.reason, &problem.message).await;
            }
            (Some(RunResult::Succeeded), RunKind::Recover) => {
                let is_whole =
                    self.record.value.uncertain.iter().all(|change| change.run != crashed_run.name);
                let rest = if is_whole { "" } else { ", but for those in status.uncertain," };
                let message = format!(
                    "Recovered run {}: its changes are in the state{rest} and its lock is free",
                    crashed_run.name
                );
                self.emit(Severity::Normal, Reason::Recovered, &message).await;
            }
            (Some(RunResult::Succeeded), RunKind::Destroy) => {
                let (reason, message) = status::success(run, false);
                self.emit(Severity::Normal, reason, &message).await;
            }
            _ => {}
        }
    }

    async fn release_lock(&self, run: &Run) -> Result<()> {
        match &run.inputs.location {
            Some(location) => self.context.locks.release(location, &run.lock_id).await,
            None => Ok(()),
        }
    }

    pub(super) async fn let_go(&self) -> Result<Next> {
        let record = &self.record.value;
        let uncertain = (!record.uncertain.is_empty()).then(|| idle::uncertain_changes(record));
        let warning = uncertain.map(|changes| {
            ConditionError::new(
                Reason::UncertainChanges,
                format!("The object goes with changes that are not in its state: {changes}"),
            )
        });
        for problem in deletion::omission(&self.desired, record).into_iter().chain(warning) {
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
        for location in record.locations().collect::<Vec<_>>() {
            self.context.locks.remove_if_free(location).await?;
        }
        if record.migration_state.is_some_and(|migration| migration.has_leftovers) {
            self.remove_old_runner().await?;
        }
        let others =
            self.object.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER).collect();
        tolerate(NOT_FOUND, set_finalizers(&self.api(), &self.object, others).await)?;
        self.context.forget(&self.key);
        owners::release_all(&self.context.documents, record).await?;
        // The sweep keeps a journal that was never recovered for a while.
        if record.unrecovered_run().is_none() {
            self.context.documents.delete(&self.record).await?;
        }
        self.context.gc_trigger.notify_one();
        info!("let the object go");
        Ok(Next::Gone)
    }
}

/// Fails with a conflict if the object has changed since it was read.
pub async fn set_finalizers(
    api: &Api<Terraform>,
    object: &Terraform,
    finalizers: Vec<&str>,
) -> kube::Result<Terraform> {
    let patch = serde_json::json!({ "metadata": { "resourceVersion": object.resource_version(), "finalizers": finalizers } });
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await
}

fn verdict_word(run: &Run) -> String {
    match run.result() {
        Some(RunResult::Succeeded) => "Succeeded".to_owned(),
        Some(RunResult::Failed(problem)) => problem.reason.to_string(),
        Some(RunResult::Locked(_)) => Reason::LockHeld.to_string(),
        Some(RunResult::Superseded) | None => "Withdrawn".to_owned(),
    }
}
