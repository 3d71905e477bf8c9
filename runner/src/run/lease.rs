//! The runner's half of the `Lease` call.

use std::time::Duration;

use belay_proto::{LeaseAnswer, LeaseAsk};
use futures::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;

use super::Run;

/// The runner asks many times within one lease, so that a short break in the connection freezes nothing.
const ASKS_PER_LEASE: u32 = 20;
const MIN_ASK_INTERVAL: Duration = Duration::from_millis(100);

impl Run {
    /// Sends one request at a time, for as long as `answers` continues.
    pub fn ask_for_lease<E: Send>(
        self,
        mut answers: impl Stream<Item = Result<LeaseAnswer, E>> + Send + Unpin + 'static,
    ) -> ReceiverStream<LeaseAsk> {
        let (asks, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            let supervisor = &self.shared.environment.supervisor;
            for number in 0.. {
                let asked_at = Instant::now();
                if asks.send(LeaseAsk { number }).await.is_err() {
                    return;
                }
                let answer = answers.next().await.and_then(Result::ok);
                let Some(answer) =
                    answer.filter(|answer| answer.number == number && answer.run_id == self.id)
                else {
                    return;
                };
                if !answer.granted {
                    supervisor.lease.revoke();
                    // After this run has finished, the stop signal may belong to the next run.
                    if !self.is_finished() {
                        supervisor.stop.trigger("another run has taken over", None);
                    }
                    return;
                }
                supervisor.lease.grant(asked_at);
                sleep_until(asked_at + MIN_ASK_INTERVAL.max(supervisor.lease.length() / ASKS_PER_LEASE))
                    .await;
            }
        });
        ReceiverStream::new(stream)
    }
}
