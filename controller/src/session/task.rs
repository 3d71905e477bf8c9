//! The background task of one session. It does what cannot wait for a reconcile: it grants the lease, stores the
//! journal, builds the run's log, and triggers a reconcile when the runner reports a change.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::{ConstantBuilder, ExponentialBuilder, Retryable};
use belay_core::model::{Cause, Error, NamespacedName, Record};
use belay_core::run::takeover::{self, LeaseDecision};
use belay_proto::event::Detail;
use belay_proto::{JournalEntry, LeaseAnswer, Notice};
use belay_store::blobs::BlobStore;
use belay_store::documents::DocumentStore;
use belay_store::journal::quota::{self, Quota};
use belay_store::journal::{self, JournalChunkNames};
use futures::StreamExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::{debug, warn};

use super::client::{Dial, Runner};
use super::run_log::RunLog;
use crate::cache::objects::ObjectCache;
use crate::pki::Credentials;
use crate::scheduling::trigger::ReconcileTrigger;

const MIN_REDIAL_DELAY: Duration = Duration::from_millis(50);
const MAX_REDIAL_DELAY: Duration = Duration::from_secs(2);
const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// Status does not report a failure to store the journal that ends within this time, unless it is a refusal.
const BRIEF_FAILURE: Duration = Duration::from_secs(10);
/// Progress events trigger a reconcile at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_BATCH_ENTRIES: usize = 256;

#[derive(Clone)]
pub enum ConnectionState {
    Up(Runner),
    Down { since: Instant, error: String },
}

/// The run that a session serves, and the dependencies of its task.
pub struct SessionConfig {
    pub key: NamespacedName,
    pub uid: String,
    pub run_id: String,
    pub pod: String,
    pub run_sequence: u32,
    pub address: SocketAddr,
    pub tls: Credentials,
    pub dial: Option<Dial>,
    pub documents: DocumentStore,
    pub blobs: BlobStore,
    pub trigger: ReconcileTrigger,
    pub objects: ObjectCache,
    /// False only if the simulation has disabled this safety rule.
    pub stores_before_acknowledging: bool,
    pub journal_bytes: AtomicUsize,
    pub chunk_names: JournalChunkNames,
}

pub(super) struct SessionTask {
    pub config: SessionConfig,
    pub connection: watch::Sender<ConnectionState>,
    pub started: Arc<Notify>,
    pub log: watch::Sender<RunLog>,
    pub journal_error: watch::Sender<Option<String>>,
}

impl SessionTask {
    /// Connects to the runner, and reconnects after every failure, until the task is aborted.
    pub async fn run(self) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(MIN_REDIAL_DELAY)
            .with_max_delay(MAX_REDIAL_DELAY)
            .without_max_times();
        let _ = (|| self.stay_connected()).retry(backoff).notify(|error, _| self.mark_down(error)).await;
    }

    fn mark_down(&self, error: &anyhow::Error) {
        debug!(error = format!("{error:#}"), "no connection to the runner");
        let since = match &*self.connection.borrow() {
            ConnectionState::Down { since, .. } => *since,
            ConnectionState::Up(_) => Instant::now(),
        };
        let cause = match error.downcast_ref::<tonic::Status>() {
            Some(status) => status.message().to_owned(),
            None => error.root_cause().to_string(),
        };
        let error = format!("{}: {cause}", self.config.address);
        let previous = self.connection.send_replace(ConnectionState::Down { since, error });
        if let ConnectionState::Up(_) = previous {
            self.config.trigger.wake(&self.config.key);
        }
    }

    async fn stay_connected(&self) -> Result<Infallible> {
        let config = &self.config;
        let runner = match &config.dial {
            Some(dial) => Runner::new(dial(config.address).await?, &config.run_id, config.run_sequence),
            None => Runner::connect(config.address, &config.tls, &config.run_id, config.run_sequence).await?,
        };
        let mut status = runner.status().await?;
        self.connection.send_replace(ConnectionState::Up(runner.clone()));
        config.trigger.wake(&config.key);
        while status.run_id != config.run_id {
            let _ = timeout(MAX_REDIAL_DELAY, self.started.notified()).await;
            status = runner.status().await?;
        }
        tokio::select! {
            biased;
            ended = self.grant_leases(&runner) => ended?,
            ended = self.store_journal(&runner) => ended?,
            // Last, because a flood of events uses up the task's budget.
            ended = self.follow_events(&runner) => ended?,
        }
        Err(anyhow!("the runner closed the connection"))
    }

    async fn follow_events(&self, runner: &Runner) -> Result<()> {
        let config = &self.config;
        let from = self.log.borrow().next;
        let mut events = runner.events(from).await?;
        let mut wake_at = None;
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {
                    wake_at = None;
                    config.trigger.wake(&config.key);
                    continue;
                }
                event = events.message() => event?,
            };
            let Some(event) = event else { return Ok(()) };
            self.log.send_modify(|log| log.add_event(&event));
            match event.detail {
                Some(Detail::Phase(_) | Detail::Notice(Notice { awaits_controller: true })) => {
                    wake_at = None;
                    config.trigger.wake(&config.key);
                }
                // Any other event may report progress or a stop.
                Some(_) => wake_at = wake_at.or_else(|| Some(Instant::now() + PROGRESS_INTERVAL)),
                None => {}
            }
            // A flood of events must not delay the leases of other runs on this thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn grant_leases(&self, runner: &Runner) -> Result<()> {
        let config = &self.config;
        let (responses, outgoing) = mpsc::channel(1);
        let mut requests = runner.lease(ReceiverStream::new(outgoing)).await?;
        while let Some(request) = requests.message().await? {
            let granted = loop {
                // A takeover is safe only because the record is read after the request, and from the API server.
                let load = || config.documents.load(&config.uid, Record::default);
                let record = retry_store_request("read the run's record", load, |_| ()).await?;
                let decision = match record.resource_version() {
                    Some(_) => takeover::lease_decision(record.value.current.as_ref(), &config.run_id),
                    // A refusal is final, and a restore may yet bring the record back.
                    None => LeaseDecision::Withhold,
                };
                match decision {
                    LeaseDecision::Withhold => {
                        // Another controller may have set the takeover mark. A reconcile removes it.
                        config.objects.mark_stale(&config.key);
                        config.trigger.wake(&config.key);
                        sleep(STORE_RETRY_DELAY).await;
                    }
                    decision => break decision == LeaseDecision::Grant,
                }
            };
            responses
                .send(LeaseAnswer { run_id: config.run_id.clone(), number: request.number, granted })
                .await?;
        }
        Ok(())
    }

    /// Entries that arrive during one write form the next batch, so batches grow with the load. On each connection the
    /// runner first resends the entries that it still has, which fills any gap in the store.
    async fn store_journal(&self, runner: &Runner) -> Result<()> {
        let config = &self.config;
        let mut batches = pin!(runner.read_journal(0).await?.ready_chunks(MAX_BATCH_ENTRIES).peekable());
        // Wait for the first entry, so that a run which never applies costs no search of the store.
        batches.as_mut().peek().await;
        let stored_before = self.stored_numbers().await;
        // The write that failed on an earlier connection may have arrived since.
        self.set_journal_error(None);
        while let Some(batch) = batches.next().await {
            let mut batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
            let length = batch.last().map_or(0, |entry| entry.number + 1);
            batch.retain(|entry| !stored_before.contains(&entry.number));
            let weight = config.journal_bytes.load(Ordering::Relaxed) + quota::weight(&batch, 0);
            let quota = quota::for_weight(weight);
            if quota != Quota::Ok {
                runner.cancel(quota::REASON_TO_STOP, None).await?;
            }
            // A later batch might fit, but its acknowledgement would cover the one that did not.
            if quota == Quota::HardLimit || runner.journal_is_cut_off() {
                runner.cut_off_journal();
                continue;
            }
            if !config.stores_before_acknowledging {
                runner.acknowledge_journal(length).await?;
            }
            if !batch.is_empty() {
                let stored_bytes = self.append(&batch).await?;
                config.journal_bytes.fetch_add(quota::weight(&batch, stored_bytes), Ordering::Relaxed);
            }
            runner.acknowledge_journal(length).await?;
        }
        Ok(())
    }

    /// Returns how many bytes the batch takes. Until it is stored, the apply waits, and status says why.
    async fn append(&self, batch: &[JournalEntry]) -> Result<usize, Error> {
        let config = &self.config;
        let began = Instant::now();
        let report = |error: &Error| {
            if matches!(error, Error::Retry(Cause::Refused(_))) || began.elapsed() >= BRIEF_FAILURE {
                self.set_journal_error(Some(error.to_string()));
            }
        };
        let append = || journal::append(&config.blobs, &config.run_id, batch, &config.chunk_names);
        let stored_bytes = retry_store_request("store the journal", append, report).await?;
        self.set_journal_error(None);
        Ok(stored_bytes)
    }

    fn set_journal_error(&self, error: Option<String>) {
        let is_failing = error.is_some();
        if self.journal_error.send_replace(error).is_some() != is_failing {
            self.config.trigger.wake(&self.config.key);
        }
    }

    /// Empty if the store cannot be read in time. Entries are then stored twice, which is better than blocking the run.
    async fn stored_numbers(&self) -> BTreeSet<u64> {
        let config = &self.config;
        let search = journal::stored_numbers(&config.blobs, &config.run_id, &config.chunk_names);
        timeout(STORE_TIMEOUT, search).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// Retries without limit. An outage of the API server must not end the connection, or the runner would seem unreachable.
async fn retry_store_request<T, F>(
    what: &str,
    request: impl Fn() -> F,
    on_failure: impl Fn(&Error),
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let attempt = || {
        let response = timeout(STORE_TIMEOUT, request());
        async { response.await.map_err(Error::other)? }
    };
    attempt
        .retry(ConstantBuilder::new().with_delay(STORE_RETRY_DELAY).without_max_times())
        .notify(|error, _| {
            warn!(error = format!("{error:#}"), "cannot {what}; the run waits");
            on_failure(error);
        })
        .await
}
