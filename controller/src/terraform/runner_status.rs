//! Asks the runner of the current run for its status.

use std::time::Duration;

use anyhow::Result;
use belay_core::model::LockInfo;
use belay_core::run::active::RunnerConnection;
use belay_proto::failure::Kind as FailureKind;
use futures::{TryFutureExt, TryStreamExt};
use tokio::time::timeout;
use tracing::warn;

use super::Reconciler;
use crate::session::ConnectionState;
use crate::session::client::Runner;

const REFILL_TIMEOUT: Duration = Duration::from_mins(1);

impl Reconciler<'_> {
    pub(super) async fn ask(&self, runner: &Runner) -> Result<RunnerConnection> {
        let status = match runner.status().await {
            Ok(status) => status,
            // The attendant is about to notice as well, and counts the silence from then.
            Err(error) => {
                return Ok(RunnerConnection::Unreachable {
                    lasting: Duration::ZERO,
                    error: error.message().to_owned(),
                });
            }
        };
        let (mut lock, mut journal_is_stored) = (None, true);
        if let Some(result) = &status.result {
            if result.failure.as_ref().is_some_and(|failure| failure.kind() == FailureKind::Locked) {
                lock = runner.lock_status().await?.other_holder().cloned().map(LockInfo::from);
            }
            if result.needs_recovery {
                journal_is_stored = result.journal_length == 0
                    || runner.journal_is_cut_off()
                    || self.refill_journal(runner, result.journal_length).await;
            }
        }
        Ok(RunnerConnection::Connected { status: Box::new(status), lock, journal_is_stored })
    }

    /// Returns whether it succeeded. An error must not end the observation, or no way out could be decided on.
    async fn refill_journal(&self, runner: &Runner, length: u64) -> bool {
        let chunk_names = self.context.sessions.chunk_names(&self.key, &runner.run_id);
        let read_from = |from| {
            runner
                .read_journal(from)
                .map_ok(|entries| entries.map_err(anyhow::Error::from))
                .map_err(anyhow::Error::from)
        };
        let refill = belay_store::journal::refill(
            &self.context.blobs,
            &runner.run_id,
            &chunk_names,
            length,
            read_from,
        );
        let result = timeout(REFILL_TIMEOUT, refill).await.unwrap_or_else(|late| Err(late.into()));
        result
            .inspect_err(|error| warn!(error = format!("{error:#}"), "cannot complete the run's journal"))
            .is_ok()
    }

    pub(super) fn runner(&self) -> Result<Runner> {
        match self.context.sessions.connection(&self.key, &self.current()?.id) {
            Some(ConnectionState::Up(runner)) => Ok(runner),
            _ => Err(tonic::Status::unavailable("the connection to the runner is down").into()),
        }
    }
}
