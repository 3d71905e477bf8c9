//! One task for each run, which does what cannot wait for a reconcile: it grants the lease, stores the
//! journal, keeps the diary, and wakes the object when the runner has news.
//! It holds nothing that a restart would miss.

pub mod client;
pub mod run_log;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_core::model::{Error, NamespacedName, Record};
use belay_core::run::takeover::{self, LeaseDecision};
use belay_proto::event::Detail;
use belay_proto::{EventsRequest, LeaseAnswer, Phase};
use belay_store::Shared;
use belay_store::blobs::BlobStore;
use belay_store::documents::DocumentStore;
use belay_store::journal::quota::{self, Quota};
use belay_store::journal::{self, JournalChunkNames};
use futures::StreamExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::{Instrument, debug, warn};

use self::client::Runner;
use self::run_log::RunLog;
use crate::cache::objects::ObjectCache;
use crate::pki::Credentials;
use crate::scheduling::trigger::ReconcileTrigger;

pub use self::client::{Channel, Dial};

const FIRST_REDIAL: Duration = Duration::from_millis(50);
const SLOWEST_REDIAL: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_secs(1);
const STORE_DEADLINE: Duration = Duration::from_secs(10);
/// How often progress is worth a pass.
const PROGRESS: Duration = Duration::from_secs(2);
const MAX_BATCH_ENTRIES: usize = 256;

#[derive(Clone)]
pub enum ConnectionState {
    Up(Runner),
    Down { since: Instant, error: String },
}

/// What an attendant needs to do its job.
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
    /// False only where the simulation has switched that rule off.
    pub stores_before_acknowledging: bool,
    pub journal_bytes: AtomicUsize,
    pub chunk_names: JournalChunkNames,
}

struct RunnerSession {
    run_id: String,
    pod: String,
    connection: watch::Receiver<ConnectionState>,
    started: Arc<Notify>,
    log: watch::Sender<RunLog>,
    chunk_names: JournalChunkNames,
    task: JoinHandle<()>,
}

impl Drop for RunnerSession {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct RunnerSessions(Shared<HashMap<NamespacedName, RunnerSession>>);

impl RunnerSessions {
    pub fn connection(&self, key: &NamespacedName, run_id: &str) -> Option<ConnectionState> {
        self.of_run(key, run_id, |it| it.connection.borrow().clone())
    }

    fn of_run<R>(
        &self,
        key: &NamespacedName,
        run_id: &str,
        read: impl FnOnce(&RunnerSession) -> R,
    ) -> Option<R> {
        self.0.with(|all| all.get(key).filter(|it| it.run_id == run_id).map(read))
    }

    pub fn open(&self, assignment: SessionConfig) {
        let (sender, connection) = watch::channel(ConnectionState::Down {
            since: Instant::now(),
            error: format!("dialling {}", assignment.address),
        });
        let (key, run_id, started) =
            (assignment.key.clone(), assignment.run_id.clone(), Arc::new(Notify::new()));
        let (pod, log, chunk_names) =
            (assignment.pod.clone(), watch::Sender::default(), assignment.chunk_names.clone());
        let task = tokio::spawn(assignment.run(sender, Arc::clone(&started), log.clone()).in_current_span());
        self.0.with(|all| {
            all.insert(key, RunnerSession { run_id, pod, connection, started, log, chunk_names, task })
        });
    }

    pub fn log<R>(
        &self,
        key: &NamespacedName,
        run_id: &str,
        use_it: impl FnOnce(&mut RunLog) -> R,
    ) -> Option<R> {
        let mut result = None;
        self.log_of(key, run_id)?.send_modify(|log| result = Some(use_it(log)));
        result
    }

    /// Waits until the diary has the run's last event.
    pub async fn catch_up(&self, key: &NamespacedName, run_id: &str, patience: Duration) {
        if let Some(log) = self.log_of(key, run_id) {
            let _ = timeout(patience, log.subscribe().wait_for(RunLog::is_complete)).await;
        }
    }

    fn log_of(&self, key: &NamespacedName, run_id: &str) -> Option<watch::Sender<RunLog>> {
        self.of_run(key, run_id, |it| it.log.clone())
    }

    /// Saves the attendant from finding out by itself that the run has started, and so that its journal is empty.
    pub fn notify_started(&self, key: &NamespacedName) {
        self.0.with(|all| {
            if let Some(attendant) = all.get(key) {
                attendant.chunk_names.begin();
                attendant.started.notify_one();
            }
        });
    }

    pub fn chunk_names(&self, key: &NamespacedName, run_id: &str) -> JournalChunkNames {
        self.of_run(key, run_id, |it| it.chunk_names.clone()).unwrap_or_default()
    }

    /// A run moves to a new pod if its warm runner fails it.
    pub fn close_unless_at(&self, key: &NamespacedName, pod: &str) {
        self.0.with(|all| all.get(key).is_some_and(|it| it.pod != pod).then(|| all.remove(key)));
    }

    pub fn close(&self, key: &NamespacedName) {
        self.0.with(|all| all.remove(key));
    }
}

impl SessionConfig {
    async fn run(
        self,
        connection: watch::Sender<ConnectionState>,
        started: Arc<Notify>,
        log: watch::Sender<RunLog>,
    ) {
        let mut pause = FIRST_REDIAL;
        loop {
            let Err(error) = self.stay_connected(&connection, &started, &log).await;
            debug!(error = format!("{error:#}"), "no connection to the runner");
            let since = match &*connection.borrow() {
                ConnectionState::Down { since, .. } => *since,
                ConnectionState::Up(_) => Instant::now(),
            };
            let cause = error
                .downcast_ref::<tonic::Status>()
                .map_or_else(|| error.root_cause().to_string(), |status| status.message().to_owned());
            if let ConnectionState::Up(_) = connection
                .send_replace(ConnectionState::Down { since, error: format!("{}: {cause}", self.address) })
            {
                self.trigger.wake(&self.key);
            }
            sleep(pause).await;
            pause = SLOWEST_REDIAL.min(pause * 2);
        }
    }

    async fn stay_connected(
        &self,
        connection: &watch::Sender<ConnectionState>,
        started: &Notify,
        log: &watch::Sender<RunLog>,
    ) -> Result<Infallible> {
        let runner = match &self.dial {
            Some(dial) => Runner::new(dial(self.address).await?, &self.run_id, self.run_sequence),
            None => Runner::connect(self.address, &self.tls, &self.run_id, self.run_sequence).await?,
        };
        let mut phase = runner.status().await?.phase();
        connection.send_replace(ConnectionState::Up(runner.clone()));
        self.trigger.wake(&self.key);
        while phase == Phase::Idle {
            let _ = timeout(SLOWEST_REDIAL, started.notified()).await;
            phase = runner.status().await?.phase();
        }
        tokio::select! {
            biased;
            ended = self.follow_events(&runner, log) => ended?,
            ended = self.grant_leases(&runner) => ended?,
            ended = self.store_journal(&runner) => ended?,
        }
        Err(anyhow!("the runner closed the connection"))
    }

    async fn follow_events(&self, runner: &Runner, log: &watch::Sender<RunLog>) -> Result<()> {
        let from = log.borrow().next;
        let mut events =
            runner.grpc().events(EventsRequest { run_id: self.run_id.clone(), from }).await?.into_inner();
        let mut tell_at = None;
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(tell_at.unwrap_or_else(Instant::now)), if tell_at.is_some() => {
                    tell_at = None;
                    self.trigger.wake(&self.key);
                    continue;
                }
                event = events.message() => event?,
            };
            let Some(event) = event else { return Ok(()) };
            log.send_modify(|log| log.note(&event));
            match event.detail {
                Some(Detail::Phase(_)) => {
                    tell_at = None;
                    self.trigger.wake(&self.key);
                }
                // A notice may tell of a stop.
                Some(_) => tell_at = tell_at.or_else(|| Some(Instant::now() + PROGRESS)),
                None => {}
            }
            // A flood must not keep this thread from other runs' leases.
            tokio::task::yield_now().await;
        }
    }

    async fn grant_leases(&self, runner: &Runner) -> Result<()> {
        let (answers, outgoing) = mpsc::channel(1);
        let mut asks = runner.grpc().lease(ReceiverStream::new(outgoing)).await?.into_inner();
        while let Some(ask) = asks.message().await? {
            let granted = loop {
                // Read after the ask and from the API server, which is what makes a takeover safe.
                let record =
                    until_stored("read the run's record", || self.documents.load(&self.uid, Record::default))
                        .await;
                match takeover::answer(record.value.current.as_ref(), &self.run_id) {
                    LeaseDecision::Withhold => {
                        // The mark may be another controller's, and a pass takes it back.
                        self.objects.mark_stale(&self.key);
                        self.trigger.wake(&self.key);
                        sleep(STORE_RETRY).await;
                    }
                    answer => break answer == LeaseDecision::Grant,
                }
            };
            answers.send(LeaseAnswer { run_id: self.run_id.clone(), number: ask.number, granted }).await?;
        }
        Ok(())
    }

    /// Whatever arrives during one write goes into the next, so batches grow with the load. On each connection the
    /// runner first repeats what it still has, which fills any gap that the store has come to have.
    async fn store_journal(&self, runner: &Runner) -> Result<()> {
        let mut batches = pin!(runner.read_journal(0).await?.ready_chunks(MAX_BATCH_ENTRIES).peekable());
        // A run that never applies has no journal to search for.
        batches.as_mut().peek().await;
        let stored_before = self.stored_numbers().await;
        while let Some(batch) = batches.next().await {
            let mut batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
            let length = batch.last().map_or(0, |entry| entry.number + 1);
            batch.retain(|entry| !stored_before.contains(&entry.number));
            let weight = self.journal_bytes.load(Ordering::Relaxed) + quota::weight(&batch, 0);
            let room = quota::left_after(weight);
            if room != Quota::Ok {
                runner.cancel(quota::REASON_TO_STOP, None).await?;
            }
            // A later batch might fit, but its acknowledgement would cover the one that did not.
            if room == Quota::HardLimit || runner.journal_is_cut_off() {
                runner.cut_off_journal();
                continue;
            }
            if !self.stores_before_acknowledging {
                runner.acknowledge_journal(length).await?;
            }
            if !batch.is_empty() {
                let append = || journal::append(&self.blobs, &self.run_id, &batch, &self.chunk_names);
                let stored_bytes = until_stored("store the journal", append).await;
                self.journal_bytes.fetch_add(quota::weight(&batch, stored_bytes), Ordering::Relaxed);
            }
            runner.acknowledge_journal(length).await?;
        }
        Ok(())
    }

    /// None if they cannot be read in time: entries are then stored twice, which is better than a run that waits.
    async fn stored_numbers(&self) -> BTreeSet<u64> {
        let search = journal::stored_numbers(&self.blobs, &self.run_id, &self.chunk_names);
        timeout(STORE_DEADLINE, search).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// Trouble with the API server is not trouble with the runner, and must not look like its silence.
async fn until_stored<T, F: Future<Output = Result<T, Error>>>(what: &str, attempt: impl Fn() -> F) -> T {
    loop {
        match timeout(STORE_DEADLINE, attempt()).await.unwrap_or_else(|late| Err(Error::other(late))) {
            Ok(value) => return value,
            Err(error) => warn!(error = format!("{error:#}"), "cannot {what}; the run waits"),
        }
        sleep(STORE_RETRY).await;
    }
}
