//! Letting go: of locks, of an ended run, and of the object.

use anyhow::Result;
use belay_api::names::FINALIZER;
use belay_api::{Reason, Terraform, Trigger};
use belay_proto::LockInfo;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use tracing::{info, warn};

use super::report::Severity;
use super::{Next, Pass};
use crate::decide::{between_runs, deletion, status, transition};
use crate::problem::{NOT_FOUND, Problem, tolerate};
use crate::state::{Holder, Location};
use crate::store::record::{Purpose, Run, Verdict};
use crate::store::{claim, journal};

impl Pass<'_> {
    pub(super) async fn break_lease(&self, location: &Location, lock: Holder) -> Result<()> {
        self.context.locks.release(location, &lock.id).await?;
        self.announce_broken_lock(lock).await;
        Ok(())
    }

    pub(super) async fn break_lock_through_runner(&mut self, lock: Holder) -> Result<()> {
        let refusal = match self.runner()?.unlock(&lock.id).await {
            Ok(after) if after.other_holder().is_none_or(|holder| holder.id != lock.id) => {
                self.announce_broken_lock(lock).await;
                return self.end(Verdict::Withdrawn).await;
            }
            Ok(_) => "the backend reported success, but the lock is still held".to_owned(),
            Err(error) if error.code() == tonic::Code::FailedPrecondition => error.message().to_owned(),
            Err(error) => return Err(error.into()),
        };
        self.end(Verdict::Failed(Problem::new(
            Reason::LockHeld,
            format!("spec.tfstate.forceUnlock failed: {refusal}"),
        )))
        .await
    }

    async fn announce_broken_lock(&self, lock: Holder) {
        let message =
            format!("As spec.tfstate.forceUnlock asks, freed the state lock {}", LockInfo::from(lock));
        self.emit(Severity::Warning, Reason::ForceUnlock, &message).await;
    }

    pub(super) async fn skip_recovery(&mut self) -> Result<()> {
        if let Some(wreck) = &self.record.value.wreck {
            self.release_lock(&wreck.dead).await?;
        }
        self.save(transition::skip_recovery).await?;
        if !self.record.value.uncertain.is_empty() {
            let problem = between_runs::uncertainty(&self.record.value);
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
        Ok(())
    }

    pub(super) async fn clean_up(&mut self) -> Result<()> {
        let (run, before) = (self.current()?, self.record.value.clone());
        let mut after = before.clone();
        // This write is the one that shows the plan.
        if let Some(parked) = after.current.as_mut().and_then(|run| run.parked.as_mut()) {
            self.wishes.approval.text().clone_into(&mut parked.approval);
        }
        transition::retire(&mut after);
        // Until a recovery, the state lacks changes, and the lock keeps everyone from using it.
        if after.wreck.is_none() {
            self.release_lock(&run).await?;
            after.spend_lock(&run.lock_id);
        }
        if after.wreck.is_some() && run.began_to_apply() {
            let trail = self.context.attendants.trail(&self.key, &run.id);
            // No way out of a recovery may depend on the journal's store.
            if let Err(error) = journal::mark_lost_end(&self.context.vault, &run.id, &trail).await {
                warn!(error = format!("{error:#}"), "cannot check that the run's journal is whole");
            }
        }
        let had_lock = run.trigger != Trigger::Command
            && run.verdict() == Some(&Verdict::Succeeded)
            && !self.wishes.plans_without_lock(run.trigger);
        if let Some(inheritance) = after.inheritance.as_mut().filter(|it| it.has_leftovers && had_lock) {
            self.remove_old_runner().await?;
            inheritance.has_leftovers = false;
        }
        after.warm = self.remove_pods(&run).await?;
        self.update_history(&run).await;
        self.save(|record| *record = after).await?;
        self.context.metrics.count_run(&self.key, &run);
        let dead = before.wreck.map_or(run.clone(), |wreck| wreck.dead);
        let trail = self.context.attendants.trail(&self.key, &dead.id);
        self.context.attendants.dismiss(&self.key);
        self.context.reviews.forget(&self.key);
        self.context.slots.give_up(&self.key);
        info!(run = run.name, verdict = verdict_word(&run), "the run has ended");

        let drop_journal = async {
            match self.record.value.wreck.is_none() && dead.began_to_apply() {
                true => journal::delete(&self.context.vault, &dead.id, trail).await,
                false => Ok(()),
            }
        };
        tokio::join!(drop_journal, self.announce_end(&run, &dead), self.prune_history()).0
    }

    /// Tells of ends that never become the Ready condition, because something else follows at once.
    async fn announce_end(&self, run: &Run, dead: &Run) {
        match (run.verdict(), run.purpose) {
            (Some(Verdict::Failed(problem)), _)
                if run.purpose == Purpose::Hold
                    || (self.record.value.wreck.is_some() && run.purpose != Purpose::Recover) =>
            {
                self.emit(Severity::Warning, problem.reason, &problem.message).await;
            }
            (Some(Verdict::Succeeded), Purpose::Recover) => {
                let is_whole = self.record.value.uncertain.iter().all(|change| change.run != dead.name);
                let rest = if is_whole { "" } else { ", but for those in status.uncertain," };
                let message = format!(
                    "Recovered run {}: its changes are in the state{rest} and its lock is free",
                    dead.name
                );
                self.emit(Severity::Normal, Reason::Recovered, &message).await;
            }
            (Some(Verdict::Succeeded), Purpose::Destroy) => {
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
        let uncertain = (!record.uncertain.is_empty()).then(|| between_runs::uncertain_changes(record));
        let warning = uncertain.map(|changes| {
            Problem::new(
                Reason::UncertainChanges,
                format!("The object goes with changes that are not in its state: {changes}"),
            )
        });
        for problem in deletion::omission(&self.wishes, record).into_iter().chain(warning) {
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
        for location in record.locations().collect::<Vec<_>>() {
            self.context.locks.remove_if_free(location).await?;
        }
        if record.inheritance.is_some_and(|inheritance| inheritance.has_leftovers) {
            self.remove_old_runner().await?;
        }
        let others =
            self.object.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER).collect();
        tolerate(NOT_FOUND, set_finalizers(&self.api(), &self.object, others).await)?;
        self.context.forget(&self.key);
        claim::release(&self.context.documents, record).await?;
        // The sweep keeps a journal that was never recovered for a while.
        if record.unrecorded().is_none() {
            self.context.documents.delete(&self.record).await?;
        }
        self.context.departure.notify_one();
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
    match run.verdict() {
        Some(Verdict::Succeeded) => "Succeeded".to_owned(),
        Some(Verdict::Failed(problem)) => problem.reason.to_string(),
        Some(Verdict::Locked(_)) => Reason::LockHeld.to_string(),
        Some(Verdict::Withdrawn) | None => "Withdrawn".to_owned(),
    }
}
