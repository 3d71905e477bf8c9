//! The end of a pass that cannot know what is due until a Git server has answered.

use anyhow::Result;
use belay_api::names::condition;
use belay_core::model::Wait;
use kube::runtime::controller::Action;

use super::{AT_THE_LATEST, Reconciler};
use crate::source::git::GitPollPending;

impl Reconciler<'_> {
    /// An outcome that is about the present spec stands for a while, so that a restart of the controller is not seen.
    pub(super) async fn await_poll(&self, unanswered: &GitPollPending) -> Result<Action> {
        self.context.run_limiter.release(&self.key);
        let has_outcome = self.object.status.iter().flat_map(|status| &status.conditions).any(|ready| {
            ready.type_ == condition::READY
                && ready.status != "Unknown"
                && ready.observed_generation == Some(self.desired.generation)
        });
        if let Some(notice) = &unanswered.notice {
            self.report(&Wait::WaitingFor(notice.clone())).await?;
        } else if !has_outcome {
            self.report(&Wait::Progressing("Fetching the code from Git")).await?;
        }
        Ok(Action::requeue(AT_THE_LATEST))
    }
}
