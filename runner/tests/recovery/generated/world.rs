//! A state and the objects that exist, and the runs that change them.

use std::pin::pin;
use std::time::Duration;

use belay_proto::runner_client::RunnerClient;
use belay_proto::{
    AcknowledgeJournalRequest, AcknowledgeLockIdRequest, Blob, GetStatusRequest, JournalEntry, Phase,
    ReadJournalRequest, RunResult, transfer,
};
use bytes::Bytes;
use nix::sys::signal::{Signal, kill};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tonic::{Response, Streaming};

use super::case::{Kill, Snapshot, Victim};
use super::engine::{Engine, Feature};
use super::ledger::Ledger;
use super::provider::{Mirror, Provider};
use crate::fake_controller::{CrashedRun, says};
use crate::support::eventually;
use crate::support::http_backend::HttpBackend;
use crate::support::job::Job;
use crate::support::runner::{Options, RUN, Runner};
use crate::support::schema_cache::plans_alike;

/// The engines save a snapshot when a step ends this long after the first, and no setting shortens it.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(20_200);
/// A pod that is cut off is killed after this long without a new entry. Any other moment would be as valid.
const SILENCE: Duration = Duration::from_millis(200);

/// An interrupt waits for resources with provisioners. If it takes this long, their calls need the journal.
const PATIENCE: Duration = Duration::from_secs(4);

/// Limits the runs that use a processor, as distinct from those that wait for a snapshot.
static RUNNING: Semaphore = Semaphore::const_new(3);

pub struct World<'a> {
    engine: &'a Engine,
    mirror: &'a Mirror,
    pub provider: Provider,
    /// Without it, the state is managed.
    pub backend: Option<HttpBackend>,
    managed_state: Bytes,
}

pub struct Killed {
    pub run: CrashedRun,
    /// Set if the runner survived.
    pub result: Option<RunResult>,
    lock_id: String,
}

impl Killed {
    pub fn recovery(&self) -> Job {
        self.run
            .recovery()
            .with(|spec| spec.recovery.as_mut().unwrap().crashed_lock_id = self.lock_id.clone())
    }
}

/// Plays the controller's part in storing a journal.
struct JournalStore<'a> {
    runner: &'a Runner,
    client: RunnerClient<Channel>,
    entries: Streaming<JournalEntry>,
    stored: Vec<JournalEntry>,
    read: u64,
}

impl<'a> World<'a> {
    pub async fn new(
        engine: &'a Engine,
        mirror: &'a Mirror,
        state: Bytes,
        ledger: Ledger,
        has_own_backend: bool,
    ) -> Self {
        let (provider, backend) = (Provider::start(ledger).await, has_own_backend.then(HttpBackend::start));
        let mut world = Self { engine, mirror, provider, backend, managed_state: Bytes::new() };
        world.set_state(state);
        world
    }

    /// A copy that no request of a killed process can still reach, and in which nothing fails.
    pub async fn copy(&self) -> Self {
        let mut ledger = self.provider.ledger().clone();
        ledger.faults.clear();
        let copy = Self::new(self.engine, self.mirror, self.state(), ledger, self.backend.is_some()).await;
        if let Some((ours, theirs)) = self.backend.as_ref().zip(copy.backend.as_ref()) {
            theirs.store().lock = ours.store().lock.clone();
        }
        copy
    }

    pub fn state(&self) -> Bytes {
        self.backend
            .as_ref()
            .map_or_else(|| self.managed_state.clone(), |backend| backend.store().state.clone().into())
    }

    pub fn set_state(&mut self, state: Bytes) {
        match &self.backend {
            Some(backend) => backend.store().state = state.into(),
            None => self.managed_state = state,
        }
    }

    /// Runs `job` to its end, and returns its journal too.
    pub async fn run(&mut self, job: &Job) -> (RunResult, Vec<JournalEntry>) {
        let _permit = RUNNING.acquire().await;
        let runner = self.start(job).await;
        let _task = self.store_lock_id(&runner);
        let mut journal = JournalStore::open(&runner).await;
        while journal.store_next().await.is_some() {}
        (self.result_of(&runner).await, journal.stored)
    }

    pub async fn kill(&mut self, job: &Job, how: &Kill) -> Killed {
        let mut permit = RUNNING.acquire().await;
        let runner = self.start(job).await;
        let plan = runner.download(Blob::Plan).await;
        let (mut lock_id, _task) = self.store_lock_id(&runner);
        // Before that, such an engine leaves a lock that nothing identifies. No change has begun yet.
        if self.backend.is_some() && !self.engine.has(Feature::NamesLockHolder) {
            tokio::select! {
                _ = lock_id.changed() => {}
                _ = runner.result() => {}
            }
        }
        let mut journal = JournalStore::open(&runner).await;
        for _ in 0..=how.entry {
            journal.store_until(&format!(".r{}", how.resource)).await;
        }
        match (how.snapshot, &self.backend) {
            (Some(Snapshot::Interval), _) => {
                if !journal.stored.iter().any(|entry| says(entry, &["{\"ended\""])) {
                    journal.store_until("{\"ended\"").await;
                }
                drop(permit);
                sleep(SNAPSHOT_INTERVAL).await;
                permit = RUNNING.acquire().await;
                journal.store_until("{\"result\"").await;
                journal.store_until("{\"ended\"").await;
            }
            (Some(Snapshot::Interrupt), Some(backend)) if runner.status().await.result.is_none() => {
                let writes = backend.store().writes;
                let request = belay_proto::CancelRequest { run_id: RUN.into(), ..Default::default() };
                runner.client().cancel(request).await.unwrap();
                let is_saved =
                    async || backend.store().writes > writes || runner.status().await.result.is_some();
                let mut saved = pin!(eventually("a snapshot", async || is_saved().await.then_some(())));
                if timeout(PATIENCE, &mut saved).await.is_err() {
                    let store = async { while journal.store_next().await.is_some() {} };
                    tokio::select! { () = saved => {}, () = store => {} }
                }
            }
            _ => {}
        }
        for _ in 0..how.later_entries {
            journal.store_next().await;
        }
        let mut result = None;
        match how.victim {
            Victim::Pod => {}
            Victim::CutOffPod => while let Ok(Some(_)) = timeout(SILENCE, journal.next()).await {},
            Victim::Engine => {
                let engine = runner.descendants().into_iter().find(|it| it.arguments().contains("\0apply\0"));
                let _ = engine.map(|engine| kill(engine.pid, Signal::SIGKILL));
                while journal.store_next().await.is_some() {}
                result = Some(self.result_of(&runner).await);
            }
        }
        let run = CrashedRun { job: job.clone(), plan, journal: journal.stored };
        drop((runner, permit));
        Killed { run, result, lock_id: lock_id.borrow().clone() }
    }

    /// Requires that the schema cache does not change the plan of `job`, and returns what the plan reports.
    pub async fn plans_alike(&self, job: &Job) -> serde_json::Value {
        let _permit = RUNNING.acquire().await;
        let (job, env) = self.on_this_state(job);
        plans_alike(&job, &Vec::from_iter(env.iter().map(|(name, value)| (*name, value.as_str())))).await
    }

    /// Also returns the environment that it needs.
    fn on_this_state(&self, job: &Job) -> (Job, Vec<(&'static str, String)>) {
        let job = match &self.backend {
            Some(backend) => job.clone().on(&backend.config()),
            None if self.managed_state.is_empty() => job.clone(),
            None => job.clone().with_state(self.state()),
        };
        let mut env = self.provider.env(self.mirror);
        env.push(("PATH", self.engine.search_path()));
        (job, env)
    }

    /// Starts `job` on this state, and permits its apply.
    async fn start(&self, job: &Job) -> Runner {
        let (job, env) = self.on_this_state(job);
        let env: Vec<_> = env.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        for (blob, content) in &job.blobs {
            runner.upload(*blob, transfer::chunks(content.clone())).await.unwrap();
        }
        runner.start_as(RUN, &job).await.unwrap();
        if runner.in_phase_or_finished(Phase::AwaitingApply).await.result.is_none() {
            runner.apply().await.unwrap();
        }
        runner
    }

    /// Plays the controller's part in storing the id of the engine's lock.
    fn store_lock_id(&self, runner: &Runner) -> (watch::Receiver<String>, Option<AbortOnDropHandle<()>>) {
        let (mut client, (stored, lock_id)) = (runner.client(), watch::channel(String::new()));
        let store = async move {
            while let Ok(status) = client.get_status(GetStatusRequest {}).await.map(Response::into_inner) {
                if !status.lock_id_to_store.is_empty() {
                    let request = AcknowledgeLockIdRequest {
                        run_id: RUN.into(),
                        lock_id: status.lock_id_to_store.clone(),
                    };
                    stored.send_replace(status.lock_id_to_store);
                    let _ = client.acknowledge_lock_id(request).await;
                }
                sleep(Duration::from_millis(40)).await;
            }
        };
        let is_needed = self.backend.is_some() && !self.engine.has(Feature::NamesLockHolder);
        (lock_id, is_needed.then(|| AbortOnDropHandle::new(tokio::spawn(store))))
    }

    async fn result_of(&mut self, runner: &Runner) -> RunResult {
        let result = runner.result().await;
        if self.backend.is_none() && result.blobs().any(|blob| blob == Blob::State) {
            self.managed_state = runner.download(Blob::State).await;
        }
        result
    }
}

impl<'a> JournalStore<'a> {
    async fn open(runner: &'a Runner) -> Self {
        let mut client = runner.client();
        let entries = client.read_journal(ReadJournalRequest { run_id: RUN.into(), from: 0 }).await;
        Self { runner, client, entries: entries.unwrap().into_inner(), stored: Vec::new(), read: 0 }
    }

    /// Returns `None` once the run has finished and has no more entries.
    async fn next(&mut self) -> Option<JournalEntry> {
        let (runner, read) = (self.runner, self.read);
        let has_no_more = async {
            sleep(Duration::from_millis(20)).await;
            if runner.result().await.journal_length > read {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            entry = self.entries.message() => entry.unwrap().inspect(|_| self.read += 1),
            () = has_no_more => None,
        }
    }

    async fn store_next(&mut self) -> Option<&JournalEntry> {
        let entry = self.next().await?;
        let request = AcknowledgeJournalRequest { run_id: RUN.into(), stored: entry.number + 1 };
        self.stored.push(entry);
        self.client.acknowledge_journal(request).await.unwrap();
        self.stored.last()
    }

    async fn store_until(&mut self, words: &str) {
        while self.store_next().await.is_some_and(|entry| !says(entry, &[words])) {}
    }
}
