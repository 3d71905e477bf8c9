//! Asks the runner of the current run for its status.

use std::time::Duration;

use anyhow::Result;
use belay_proto::failure::Kind as FailureKind;

use super::Pass;
use crate::decide::during_run::Contact;
use crate::runner::attendant::Link;
use crate::runner::client::Runner;
use crate::state::Holder;
use crate::store::journal;

impl Pass<'_> {
    pub(super) async fn ask(&self, runner: &Runner) -> Result<Contact> {
        let status = match runner.status().await {
            Ok(status) => status,
            // The attendant is about to notice as well, and counts the silence from then.
            Err(error) => {
                return Ok(Contact::Silent { lasting: Duration::ZERO, error: error.message().to_owned() });
            }
        };
        let (mut lock, mut journal_is_stored) = (None, true);
        if let Some(result) = &status.result {
            if result.failure.as_ref().is_some_and(|failure| failure.kind() == FailureKind::Locked) {
                lock = runner.lock_status().await?.other_holder().cloned().map(Holder::from);
            }
            if result.needs_recovery {
                journal_is_stored = runner.journal_is_cut_off()
                    || journal::read(&self.context.vault, &runner.run_id).await?.len() as u64
                        >= result.journal_length;
            }
        }
        Ok(Contact::Reached { status: Box::new(status), lock, journal_is_stored })
    }

    pub(super) fn runner(&self) -> Result<Runner> {
        match self.context.attendants.link(&self.key, &self.current()?.id) {
            Some(Link::Up(runner)) => Ok(runner),
            _ => Err(tonic::Status::unavailable("the connection to the runner is down").into()),
        }
    }
}
