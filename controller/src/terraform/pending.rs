//! A plan that waits for approval: storing it, and seeing whether the state has overtaken it.

use anyhow::{Context, Result};
use belay_core::model::{PendingPlan, Run, SavedPlan, Version};
use belay_proto::{Blob, RunStatus};

use super::Reconciler;

impl Reconciler<'_> {
    /// Safe to repeat. The plan becomes pending once its run has ended.
    pub(super) async fn park(&mut self, status: RunStatus) -> Result<()> {
        let (run, runner) = (self.current()?, self.runner()?);
        if run.saved_plan.is_none() {
            self.check_state(&run, &status).await?;
            let saved_plan = SavedPlan {
                plan: self.context.blobs.put(&runner.download(Blob::Plan).await?).await?,
                folders: status.module_folders,
                state_version: status.state_version.and_then(Version::found),
                approval: String::new(),
            };
            self.save_run(|run| run.saved_plan = Some(saved_plan)).await?;
        }
        Ok(runner.decline().await?)
    }

    pub(super) fn pending(&self) -> Result<(&PendingPlan, &SavedPlan)> {
        let pending = self.record.value.pending.as_ref().context("no plan is pending")?;
        Ok((pending, pending.run.saved_plan.as_ref().context("the pending plan was not stored")?))
    }

    /// Whether the state has been written since the pending plan was made, as `run` has found it.
    pub(super) fn plan_is_stale(&self, run: &Run, status: &RunStatus) -> Result<bool> {
        let (pending, saved_plan) = self.pending()?;
        // A backend that could not be read is left for the engine, which refuses a stale plan too.
        let has_moved = status
            .state_version
            .clone()
            .is_some_and(|found| Version::found(found) != saved_plan.state_version);
        Ok(has_moved || pending.run.base_state != run.base_state)
    }
}
