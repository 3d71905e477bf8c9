//! Each object's latest poll. A pass reads its answer and starts the next, and never waits for a server.
//!
//! Losing all this costs one more poll: archives are in the vault, and the record says which are there.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_api::{Reason, Terraform};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{Cause, ConditionError, Error, Inputs, NamespacedName, Record};
use belay_core::spec::DesiredSpec;
use belay_store::Shared;
use belay_store::blobs::BlobStore;
use prost::Message;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::{Instrument, debug};

use super::download::Download;
use super::limiter::{PollLimiter, ServerKey};
use super::poll_schedule::{self, PollResult};
use super::repository::Repository;
use super::{Commit, Remote};
use crate::egress::Egress;
use crate::scheduling::trigger::ReconcileTrigger;
use crate::source::code::Code;
use crate::source::data::Referenced;
use crate::source::scope::Scope;

/// How long the last outcome may stand in status while a poll is awaited.
const UNREMARKABLE_WAIT: Duration = Duration::from_secs(12);
const REMEMBERED_RUMOURS: usize = 8;

pub struct GitPolls {
    all: Shared<HashMap<NamespacedName, Poll>>,
    poller: Arc<Poller>,
}

/// One object's polls of one question.
struct Poll {
    /// Changes with all that calls for a new answer at once.
    question: String,
    first_asked: Instant,
    progress: Arc<Shared<Progress>>,
    task: Option<Task>,
    alarm: Option<Task>,
    /// The latest news from other objects that each brought one poll forward.
    rumours: Vec<String>,
    is_hurried: bool,
    /// The latest run whose apply has had Git polled again.
    for_run: Option<String>,
}

#[derive(Clone, Default)]
struct Progress {
    answer: Option<PollResult>,
    is_polling: bool,
}

struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Poller {
    scratch: PathBuf,
    limiter: PollLimiter,
    egress: Egress,
    blobs: BlobStore,
    trigger: ReconcileTrigger,
}

impl GitPolls {
    pub fn new(blobs: BlobStore, egress: Egress, trigger: ReconcileTrigger) -> Self {
        let scratch = std::env::temp_dir().join("belay-git");
        // A controller that was killed leaves keys and downloads on its pod's volume.
        let _ = std::fs::remove_dir_all(&scratch);
        Self {
            all: Shared::default(),
            poller: Arc::new(Poller { scratch, limiter: PollLimiter::default(), egress, blobs, trigger }),
        }
    }

    pub fn forget(&self, key: &NamespacedName) {
        self.all.with(|all| all.remove(key));
    }

    /// Has an object that polls do so now, once for each `rumour` of another commit.
    pub fn poll_now(&self, key: &NamespacedName, rumour: &str) {
        let rumour = sha256_hex(rumour);
        self.all.with(|all| {
            let Some(poll) = all.get_mut(key).filter(|poll| !poll.rumours.contains(&rumour)) else { return };
            poll.rumours.insert(0, rumour);
            poll.rumours.truncate(REMEMBERED_RUMOURS);
            poll.is_hurried = true;
            self.poller.trigger.wake(key);
        });
    }

    /// Discards the answer, once for each run, so that the next is newer than that run's plan.
    pub fn poll_again_for(&self, key: &NamespacedName, run_id: &str) {
        self.all.with(|all| {
            if let Some(poll) = all.get_mut(key).filter(|poll| poll.for_run.as_deref() != Some(run_id)) {
                *poll =
                    Poll { for_run: Some(run_id.to_owned()), ..Poll::new(&poll.question, Instant::now()) };
            }
        });
    }

    /// Absent if the object does not use Git. Fails with a [`ConditionError`], or with [`Cause::GitPollPending`].
    pub fn code(
        &self,
        key: &NamespacedName,
        object: &Terraform,
        referenced: &Referenced,
        record: &Record,
    ) -> Result<Option<Code>, Error> {
        let git = object.spec.module.as_ref().and_then(|module| module.git.as_ref());
        match git.map(|git| Remote::of(git, referenced)) {
            Some(Ok(remote)) => {
                let scope = Scope::of(object, referenced);
                let commit = self.commit(key, &remote, &scope, &DesiredSpec::of(object), record)?;
                Ok(Some(Code::Commit(commit, remote.credentials)))
            }
            nothing_to_poll => {
                self.forget(key);
                Ok(nothing_to_poll.transpose().map(|_| None)?)
            }
        }
    }

    fn commit(
        &self,
        key: &NamespacedName,
        remote: &Remote,
        scope: &Scope,
        desired: &DesiredSpec,
        record: &Record,
    ) -> Result<Commit, Error> {
        if desired.suspended || (desired.deleting && !desired.destroy_on_deletion) {
            self.forget(key);
            return Err(problem(remote, "It is not polled while the object is suspended or going.").into());
        }
        let (question, now) = (question(remote, scope, desired, record), Instant::now());
        let (schedule, named) = (desired.schedule.clone().unwrap_or_default(), record.blob_groups());
        self.all.with(|all| {
            let poll = all.entry(key.clone()).or_insert_with(|| Poll::new(&question, now));
            if poll.question != question {
                *poll = Poll::new(&question, now);
            }
            let Progress { answer, is_polling } = poll.progress.with(|progress| progress.clone());
            match answer.as_ref().map_or(Duration::ZERO, |answer| answer.next_poll_in(&schedule, &named, now))
            {
                _ if is_polling => {}
                pause if pause.is_zero() || poll.is_hurried => self.start(key, poll, remote, scope, record),
                pause => poll.alarm = Some(self.wake_after(key, pause)),
            }
            if let Some(answer) = answer.filter(|answer| answer.is_usable(&named)) {
                return Ok(answer.result?);
            }
            let patience = poll_schedule::time_until_fallback(
                desired,
                record.pending_recovery.is_some(),
                now - poll.first_asked,
            );
            // A problem is what sends a recovery or a destroy on with the stored code.
            if patience == Some(Duration::ZERO) {
                return Err(problem(remote, "The server has not answered yet.").into());
            }
            let quiet = UNREMARKABLE_WAIT.checked_sub(now - poll.first_asked);
            poll.alarm = patience.or(quiet).map(|pause| self.wake_after(key, pause));
            let message = format!(
                "Fetching the code from Git. The server of {} is slow, or other polls are ahead.",
                remote.url
            );
            Err(Error::Retry(Cause::GitPollPending(
                quiet.is_none().then(|| ConditionError::new(Reason::Progressing, message)),
            )))
        })
    }

    fn start(&self, key: &NamespacedName, poll: &mut Poll, remote: &Remote, scope: &Scope, record: &Record) {
        poll.is_hurried = false;
        let last_answer = poll.progress.with(|progress| {
            progress.is_polling = true;
            progress.answer.clone()
        });
        let failures = last_answer.as_ref().map_or(0, |answer| answer.failures);
        let pinned = last_answer.and_then(|answer| answer.result.ok()).filter(|commit| commit.pin.is_some());
        let namespace = record.namespace.clone();
        let line = ServerKey { host: remote.url.host.clone(), port: remote.url.port, is_retry: failures > 0 };
        let runs = record.last.iter().chain(&record.current);
        let earlier: Vec<Inputs> =
            record.last_applied_inputs.iter().chain(runs.map(|run| &run.inputs)).cloned().collect();
        let (poller, progress) = (Arc::clone(&self.poller), Arc::clone(&poll.progress));
        let (key, remote, scope) = (key.clone(), remote.clone(), scope.clone());
        let task = async move {
            let poll = poller.poll(&namespace, &remote, &scope, &earlier, pinned);
            let found = poller.limiter.poll(&namespace, line, poll).await;
            let result = found.map_err(|error| problem(&remote, error));
            debug!(?result, "polled Git");
            let answer = Some(PollResult {
                failures: if result.is_ok() { 0 } else { failures.saturating_add(1) },
                result,
                at: Instant::now(),
            });
            progress.with(|progress| *progress = Progress { answer, is_polling: false });
            poller.trigger.wake(&key);
        };
        poll.task = Some(Task(tokio::spawn(task.in_current_span())));
    }

    fn wake_after(&self, key: &NamespacedName, pause: Duration) -> Task {
        let (trigger, key) = (self.poller.trigger.clone(), key.clone());
        Task(tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            trigger.wake(&key);
        }))
    }
}

impl Poll {
    fn new(question: &str, now: Instant) -> Self {
        Self {
            question: question.to_owned(),
            first_asked: now,
            progress: Arc::default(),
            task: None,
            alarm: None,
            rumours: Vec::new(),
            is_hurried: false,
            for_run: None,
        }
    }
}

impl Poller {
    /// Only this object's own `earlier` inputs, or the commit that its last poll has `pinned`, can spare it the
    /// download, so nobody gets code that their credentials cannot fetch.
    async fn poll(
        &self,
        namespace: &str,
        remote: &Remote,
        scope: &Scope,
        earlier: &[Inputs],
        pinned: Option<Commit>,
    ) -> Result<Commit> {
        let (repository, tip) = Repository::connect(&self.scratch, remote, &self.egress).await?;
        let digests = [None, Some(scope)].map(|only_for| remote.digest(&tip.id, only_for));
        if let Some(same) = earlier.iter().find(|inputs| digests.contains(&inputs.code_digest)) {
            let digest = same.code_digest.clone();
            return Ok(Commit { revision: tip.revision(), digest, archive: same.source.clone(), pin: None });
        }
        if let Some(same) = pinned.filter(|commit| commit.revision == tip.revision()) {
            return Ok(same);
        }
        let download = Download::of(repository, tip, scope, &self.scratch, &self.egress);
        let Download { revision, digest, archive } = self.limiter.download(namespace, download).await?;
        let stored = self.blobs.put_pinned(&archive).await;
        let (archive, pin) =
            stored.map_err(|error| anyhow!("The controller could not store it: {error}."))?;
        Ok(Commit { revision, digest, archive, pin: Some(pin) })
    }
}

/// The generation covers the URL and the reference.
fn question(remote: &Remote, scope: &Scope, desired: &DesiredSpec, record: &Record) -> String {
    let credentials = remote.credentials.as_ref().map(|credentials| sha256_hex(credentials.encode_to_vec()));
    format!("{:?}", (&record.uid, desired.generation, &desired.requested_at, credentials, scope))
}

fn problem(remote: &Remote, sentences: impl std::fmt::Display) -> ConditionError {
    ConditionError::new(Reason::ArtifactFailed, format!("Cannot fetch {}. {sentences}", remote.url))
}
