//! One task for each run, which does what cannot wait for a reconcile: it grants the lease, stores the
//! journal, keeps the diary, and wakes the object when the runner has news.
//! It holds nothing that a restart would miss.

mod refill;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_proto::event::Detail;
use belay_proto::{EventsRequest, LeaseAnswer, Phase};
use futures::StreamExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::{Instrument, debug, warn};

pub use self::refill::refill;
use super::client::Runner;
use super::diary::Diary;
use super::journal_room::{self, Room};
use crate::decide::takeover::{self, Answer};
use crate::operator::{Key, Shared, Waker};
use crate::pki::Credentials;
use crate::store::document::Documents;
use crate::store::journal::{self, Trail};
use crate::store::record::Record;
use crate::store::vault::Vault;

const FIRST_REDIAL: Duration = Duration::from_millis(50);
const SLOWEST_REDIAL: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_secs(1);
const STORE_DEADLINE: Duration = Duration::from_secs(10);
/// How often progress is worth a pass.
const PROGRESS: Duration = Duration::from_secs(2);
const MAX_BATCH_ENTRIES: usize = 256;

#[derive(Clone)]
pub enum Link {
    Up(Runner),
    Down { since: Instant, error: String },
}

/// What an attendant needs to do its job.
pub struct Assignment {
    pub key: Key,
    pub uid: String,
    pub run_id: String,
    pub pod: String,
    pub turn: u32,
    pub address: SocketAddr,
    pub tls: Credentials,
    pub documents: Documents,
    pub vault: Vault,
    pub waker: Waker,
    pub journal_bytes: AtomicUsize,
    pub trail: Trail,
}

struct Attendant {
    run_id: String,
    pod: String,
    link: watch::Receiver<Link>,
    started: Arc<Notify>,
    diary: watch::Sender<Diary>,
    trail: Trail,
    task: JoinHandle<()>,
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct Attendants(Shared<HashMap<Key, Attendant>>);

impl Attendants {
    pub fn link(&self, key: &Key, run_id: &str) -> Option<Link> {
        self.of_run(key, run_id, |it| it.link.borrow().clone())
    }

    fn of_run<R>(&self, key: &Key, run_id: &str, read: impl FnOnce(&Attendant) -> R) -> Option<R> {
        self.0.with(|all| all.get(key).filter(|it| it.run_id == run_id).map(read))
    }

    pub fn assign(&self, assignment: Assignment) {
        let (sender, link) = watch::channel(Link::Down {
            since: Instant::now(),
            error: format!("dialling {}", assignment.address),
        });
        let (key, run_id, started) =
            (assignment.key.clone(), assignment.run_id.clone(), Arc::new(Notify::new()));
        let (pod, diary, trail) =
            (assignment.pod.clone(), watch::Sender::default(), assignment.trail.clone());
        let task =
            tokio::spawn(assignment.attend(sender, Arc::clone(&started), diary.clone()).in_current_span());
        self.0.with(|all| all.insert(key, Attendant { run_id, pod, link, started, diary, trail, task }));
    }

    pub fn diary<R>(&self, key: &Key, run_id: &str, use_it: impl FnOnce(&mut Diary) -> R) -> Option<R> {
        let mut result = None;
        self.diary_of(key, run_id)?.send_modify(|diary| result = Some(use_it(diary)));
        result
    }

    /// Waits until the diary has the run's last event.
    pub async fn catch_up(&self, key: &Key, run_id: &str, patience: Duration) {
        if let Some(diary) = self.diary_of(key, run_id) {
            let _ = timeout(patience, diary.subscribe().wait_for(Diary::is_complete)).await;
        }
    }

    fn diary_of(&self, key: &Key, run_id: &str) -> Option<watch::Sender<Diary>> {
        self.of_run(key, run_id, |it| it.diary.clone())
    }

    /// Saves the attendant from finding out by itself that the run has started, and so that its journal is empty.
    pub fn notify_started(&self, key: &Key) {
        self.0.with(|all| {
            if let Some(attendant) = all.get(key) {
                attendant.trail.begin();
                attendant.started.notify_one();
            }
        });
    }

    pub fn trail(&self, key: &Key, run_id: &str) -> Trail {
        self.of_run(key, run_id, |it| it.trail.clone()).unwrap_or_default()
    }

    /// A run moves to a new pod if its warm runner fails it.
    pub fn dismiss_unless_at(&self, key: &Key, pod: &str) {
        self.0.with(|all| all.get(key).is_some_and(|it| it.pod != pod).then(|| all.remove(key)));
    }

    pub fn dismiss(&self, key: &Key) {
        self.0.with(|all| all.remove(key));
    }
}

impl Assignment {
    async fn attend(self, link: watch::Sender<Link>, started: Arc<Notify>, diary: watch::Sender<Diary>) {
        let mut pause = FIRST_REDIAL;
        loop {
            let Err(error) = self.stay_connected(&link, &started, &diary).await;
            debug!(error = format!("{error:#}"), "no connection to the runner");
            let since = match &*link.borrow() {
                Link::Down { since, .. } => *since,
                Link::Up(_) => Instant::now(),
            };
            let cause = error
                .downcast_ref::<tonic::Status>()
                .map_or_else(|| error.root_cause().to_string(), |status| status.message().to_owned());
            if let Link::Up(_) =
                link.send_replace(Link::Down { since, error: format!("{}: {cause}", self.address) })
            {
                self.waker.wake(&self.key);
            }
            sleep(pause).await;
            pause = SLOWEST_REDIAL.min(pause * 2);
        }
    }

    async fn stay_connected(
        &self,
        link: &watch::Sender<Link>,
        started: &Notify,
        diary: &watch::Sender<Diary>,
    ) -> Result<Infallible> {
        let runner = Runner::connect(self.address, &self.tls, &self.run_id, self.turn).await?;
        let mut phase = runner.status().await?.phase();
        link.send_replace(Link::Up(runner.clone()));
        self.waker.wake(&self.key);
        while phase == Phase::Idle {
            let _ = timeout(SLOWEST_REDIAL, started.notified()).await;
            phase = runner.status().await?.phase();
        }
        tokio::select! {
            ended = self.follow_events(&runner, diary) => ended?,
            ended = self.grant_leases(&runner) => ended?,
            ended = self.store_journal(&runner) => ended?,
        }
        Err(anyhow!("the runner closed the connection"))
    }

    async fn follow_events(&self, runner: &Runner, diary: &watch::Sender<Diary>) -> Result<()> {
        let from = diary.borrow().next;
        let mut events =
            runner.grpc().events(EventsRequest { run_id: self.run_id.clone(), from }).await?.into_inner();
        let mut tell_at = None;
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(tell_at.unwrap_or_else(Instant::now)), if tell_at.is_some() => {
                    tell_at = None;
                    self.waker.wake(&self.key);
                    continue;
                }
                event = events.message() => event?,
            };
            let Some(event) = event else { return Ok(()) };
            diary.send_modify(|diary| diary.note(&event));
            match event.detail {
                Some(Detail::Phase(_)) => {
                    tell_at = None;
                    self.waker.wake(&self.key);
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
                match takeover::answer(&record.value, &self.run_id) {
                    Answer::Withhold => {
                        // The mark may be another controller's, and a pass takes it back.
                        self.waker.wake(&self.key);
                        sleep(STORE_RETRY).await;
                    }
                    answer => break answer == Answer::Grant,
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
            let weight = self.journal_bytes.load(Ordering::Relaxed) + journal_room::weight(&batch, 0);
            let room = journal_room::left_after(weight);
            if room != Room::Plenty {
                runner.cancel(journal_room::REASON_TO_STOP, None).await?;
            }
            // A later batch might fit, but its acknowledgement would cover the one that did not.
            if room == Room::None || runner.journal_is_cut_off() {
                runner.cut_off_journal();
                continue;
            }
            if !batch.is_empty() {
                let append = || journal::append(&self.vault, &self.run_id, &batch, &self.trail);
                let stored_bytes = until_stored("store the journal", append).await;
                self.journal_bytes.fetch_add(journal_room::weight(&batch, stored_bytes), Ordering::Relaxed);
            }
            runner.acknowledge_journal(length).await?;
        }
        Ok(())
    }

    /// None if they cannot be read in time: entries are then stored twice, which is better than a run that waits.
    async fn stored_numbers(&self) -> BTreeSet<u64> {
        let search = journal::stored_numbers(&self.vault, &self.run_id, &self.trail);
        timeout(STORE_DEADLINE, search).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// Trouble with the API server is not trouble with the runner, and must not look like its silence.
async fn until_stored<T, F: Future<Output = Result<T>>>(what: &str, attempt: impl Fn() -> F) -> T {
    loop {
        match timeout(STORE_DEADLINE, attempt()).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(value) => return value,
            Err(error) => warn!(error = format!("{error:#}"), "cannot {what}; the run waits"),
        }
        sleep(STORE_RETRY).await;
    }
}
