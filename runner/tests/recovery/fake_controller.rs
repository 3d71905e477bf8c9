//! A run whose plan and journal the test stores, as the controller would.

use std::sync::{Arc, Mutex};

use belay_proto::run_spec::Backend;
use belay_proto::{
    AcknowledgeJournalRequest, Blob, Engine, JournalEntry, Phase, ReadJournalRequest, RunResult, transfer,
};
use bytes::Bytes;
use prost::Message;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::support::job::Job;
use crate::support::runner::{Options, RUN, Runner};
use crate::support::state::json;
use crate::support::until;

pub type Env<'a> = &'a [(&'a str, &'a str)];

pub struct FakeController {
    pub runner: Runner,
    pub job: Job,
    plan: Bytes,
    stored: Arc<Mutex<Vec<JournalEntry>>>,
    journal_reader: Option<JoinHandle<()>>,
}

/// What a recovery is given.
#[derive(Clone)]
pub struct CrashedRun {
    pub job: Job,
    pub plan: Bytes,
    pub journal: Vec<JournalEntry>,
}

pub fn tapped(engine: Engine, module: &str) -> Job {
    Job::new(engine, module).with(|spec| spec.tap = true)
}

impl FakeController {
    pub async fn applying(job: &Job) -> Self {
        Self::applying_in(job, &[]).await
    }

    pub async fn applying_in(job: &Job, env: Env<'_>) -> Self {
        let mut controller = Self::without_journal_reader(job, env).await;
        controller.read_journal();
        controller
    }

    /// Starts a run and permits its apply, but does not store its journal.
    pub async fn without_journal_reader(job: &Job, env: Env<'_>) -> Self {
        let runner = Runner::spawn_with(Options { env, ..Options::default() }).await;
        for (blob, content) in &job.blobs {
            runner.upload(*blob, transfer::chunks(content.clone())).await.unwrap();
        }
        runner.start_as(RUN, job).await.unwrap();
        runner.reaches(Phase::AwaitingApply).await;
        let plan = runner.download(Blob::Plan).await;
        runner.apply().await.unwrap();
        Self { runner, job: job.clone(), plan, stored: Arc::default(), journal_reader: None }
    }

    pub fn read_journal(&mut self) {
        let mut client = self.runner.client();
        let stored = Arc::clone(&self.stored);
        self.journal_reader = Some(tokio::spawn(async move {
            let from = stored.lock().unwrap().len() as u64;
            let Ok(entries) = client.read_journal(ReadJournalRequest { run_id: RUN.into(), from }).await
            else {
                return;
            };
            let mut entries = entries.into_inner();
            while let Ok(Some(entry)) = entries.message().await {
                let acknowledgement =
                    AcknowledgeJournalRequest { run_id: RUN.into(), stored: entry.number + 1 };
                stored.lock().unwrap().push(entry);
                let _ = client.acknowledge_journal(acknowledgement).await;
            }
        }));
    }

    pub async fn stop_reading_journal(&mut self) {
        let journal_reader = self.journal_reader.take().unwrap();
        journal_reader.abort();
        let _ = journal_reader.await;
    }

    /// Waits for a stored entry that has all of `words`.
    pub async fn journaled(&self, words: &[&str]) {
        until(&words.join(" "), || self.stored.lock().unwrap().iter().any(|entry| says(entry, words))).await;
    }

    /// Waits until a call for `address` has been let through.
    pub async fn in_flight(&self, address: &str) {
        self.journaled(&["\"intent\"", address]).await;
        // The journal reader's own acknowledgement may not have arrived yet.
        let stored = self.stored.lock().unwrap().len() as u64;
        let acknowledgement = AcknowledgeJournalRequest { run_id: RUN.into(), stored };
        self.runner.client().acknowledge_journal(acknowledgement).await.unwrap();
    }

    pub async fn finished(&self) -> RunResult {
        let result = self.runner.result().await;
        until("the journal to be drained", || {
            self.stored.lock().unwrap().len() as u64 == result.journal_length
        })
        .await;
        result
    }

    pub async fn state(&self) -> Bytes {
        self.runner.download(Blob::State).await
    }

    /// Kills the runner and all its processes.
    pub fn kill(self) -> CrashedRun {
        drop(self.runner);
        let journal = self.stored.lock().unwrap().clone();
        CrashedRun { job: self.job, plan: self.plan, journal }
    }
}

impl CrashedRun {
    /// As if the run had died just before the first entry that has all of `words`.
    pub fn cut_before(&self, words: &[&str]) -> Self {
        let position = self.journal.iter().position(|entry| says(entry, words)).unwrap();
        Self { journal: self.journal[..position].to_vec(), ..self.clone() }
    }

    pub fn recovery(&self) -> Job {
        let journal: Vec<u8> =
            self.journal.iter().flat_map(Message::encode_length_delimited_to_vec).collect();
        self.job.recovery().with_blob(Blob::Plan, self.plan.clone()).with_blob(Blob::Journal, journal)
    }
}

pub fn says(entry: &JournalEntry, words: &[&str]) -> bool {
    let text = String::from_utf8_lossy(&entry.data);
    words.iter().all(|word| text.contains(word))
}

/// Returns the result of a recovery that succeeded, and the managed state afterwards.
pub async fn recover(recovery: &Job, env: Env<'_>) -> (RunResult, Bytes) {
    let runner = Runner::spawn_with(Options { env, ..Options::default() }).await;
    runner.start(recovery).await;
    let result = runner.result().await;
    assert_eq!((&result.failure, result.needs_recovery), (&None, false));
    if result.blobs().any(|blob| blob == Blob::State) {
        assert!(matches!(recovery.spec.backend, Some(Backend::Managed(_))));
        return (result, runner.download(Blob::State).await);
    }
    let stored = recovery.blobs.iter().rev().find(|(blob, _)| *blob == Blob::State);
    (result, stored.map(|(_, state)| state.clone()).unwrap_or_default())
}

/// The counts to add, change and destroy.
pub async fn next_plan(job: &Job, env: Env<'_>) -> [u32; 3] {
    let runner = Runner::spawn_with(Options { env, ..Options::default() }).await;
    runner.start(job).await;
    let planned = async || {
        Some(runner.status().await).filter(|status| status.plan.is_some() || status.result.is_some())
    };
    let plan = crate::support::eventually("the plan", planned).await.plan.unwrap();
    [plan.add, plan.change, plan.destroy]
}

pub fn uncertain(result: &RunResult) -> Vec<String> {
    result.uncertain.iter().map(|change| format!("{} {}", change.action, change.address)).collect()
}

/// Each managed object as `name`, with `[key]`, ` tainted` or ` deposed` where they apply. Sorted.
pub fn objects(state: &[u8]) -> Vec<String> {
    let mut objects = Vec::new();
    for resource in managed(state) {
        for instance in resource["instances"].as_array().unwrap() {
            let key = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
            let tainted = if instance["status"] == "tainted" { " tainted" } else { "" };
            let deposed = if instance["deposed"].is_string() { " deposed" } else { "" };
            objects.push(format!("{}{key}{tainted}{deposed}", resource["name"].as_str().unwrap()));
        }
    }
    objects.sort();
    objects
}

/// Every field of every managed object must agree. Only the order of sensitive paths is free.
#[track_caller]
pub fn assert_same_resources(rebuilt: &[u8], engines_own: &[u8]) {
    let [rebuilt, engines_own] = [rebuilt, engines_own].map(|state| {
        let mut resources = managed(state);
        for instance in
            resources.iter_mut().flat_map(|resource| resource["instances"].as_array_mut().unwrap())
        {
            instance["sensitive_attributes"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        }
        resources.iter().map(Value::to_string).collect::<Vec<_>>()
    });
    for (rebuilt, engines_own) in rebuilt.iter().zip(&engines_own) {
        assert!(rebuilt == engines_own, "rebuilt: {rebuilt:.3000}\nengine's: {engines_own:.3000}");
    }
    assert_eq!(rebuilt.len(), engines_own.len());
}

fn managed(state: &[u8]) -> Vec<Value> {
    let resources = json(state)["resources"].as_array().unwrap().clone();
    let has_objects =
        |resource: &Value| resource["mode"] == "managed" && resource["instances"][0].is_object();
    resources.into_iter().filter(has_objects).collect()
}
