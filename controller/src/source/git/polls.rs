//! The latest Git poll of each object. A reconcile reads the poll's result and starts the next poll, and never waits
//! for a server.
//!
//! Losing this data costs only one more poll: the archives are in the blob store, and the record refers to them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_api::{Reason, Terraform};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{Cause, ConditionError, Error, Inputs, NamespacedName, Record};
use belay_core::spec::DesiredSpec;
use belay_store::blobs::BlobStore;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug};

use super::download::Download;
use super::limiter::{PollLimiter, ServerKey};
use super::poll_schedule::{self, PollResult};
use super::repository::Repository;
use super::{Commit, Remote, differences};
use crate::egress::Egress;
use crate::scheduling::trigger::ReconcileTrigger;
use crate::source::code::Code;
use crate::source::data::Referenced;
use crate::source::scope::Scope;

/// How long a poll may be pending before status reports it.
const SLOW_POLL_THRESHOLD: Duration = Duration::from_secs(12);
const MAX_HINTS: usize = 8;

pub struct GitPolls {
    all: Mutex<HashMap<NamespacedName, Poll>>,
    poller: Arc<Poller>,
}

/// The polls of one object, for as long as their parameters stay the same.
struct Poll {
    /// Changes with everything that requires a new result at once.
    parameters: String,
    created_at: Instant,
    progress: Arc<Mutex<Progress>>,
    task: Option<AbortOnDropHandle<()>>,
    timer: Option<AbortOnDropHandle<()>>,
    /// Checksums of the latest hints that were passed to [`GitPolls::poll_now`].
    hints: Vec<String>,
    is_requested: bool,
    /// The latest run for whose apply Git was polled again.
    for_run: Option<String>,
}

#[derive(Clone, Default)]
struct Progress {
    latest: Option<PollResult>,
    is_polling: bool,
    /// The latest revision that a poll has found, and when it first did.
    tip: Option<(String, Instant)>,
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
            all: Mutex::default(),
            poller: Arc::new(Poller { scratch, limiter: PollLimiter::default(), egress, blobs, trigger }),
        }
    }

    pub fn forget(&self, key: &NamespacedName) {
        self.all.lock().remove(key);
    }

    /// Polls at once, because another object has the revisions in `hint`.
    ///
    /// A hint causes one poll. A branch can return to an earlier commit, so it counts as new once this object has seen
    /// the branch move, or any object has seen it move to one of those revisions.
    pub fn poll_now(&self, key: &NamespacedName, hint: &str) {
        let mut all = self.all.lock();
        let moves = all.iter().filter_map(|(name, poll)| {
            let progress = poll.progress.lock();
            let (revision, since) = progress.tip.as_ref()?;
            (name == key || hint.contains(revision)).then_some(*since)
        });
        let hint = sha256_hex(format!("{hint} {:?}", moves.max()));
        let Some(poll) = all.get_mut(key).filter(|poll| !poll.hints.contains(&hint)) else { return };
        poll.hints.insert(0, hint);
        poll.hints.truncate(MAX_HINTS);
        poll.is_requested = true;
        self.poller.trigger.wake(key);
    }

    /// Discards the latest result, once for each run, so that the next result is newer than that run's plan.
    pub fn poll_again_for(&self, key: &NamespacedName, run_id: &str) {
        let mut all = self.all.lock();
        if let Some(poll) = all.get_mut(key).filter(|poll| poll.for_run.as_deref() != Some(run_id)) {
            *poll = Poll { for_run: Some(run_id.to_owned()), ..Poll::new(&poll.parameters, Instant::now()) };
        }
    }

    /// `None` if the object does not use Git. Fails with a [`ConditionError`], or with [`Cause::GitPollPending`].
    pub fn code(
        &self,
        key: &NamespacedName,
        object: &Terraform,
        referenced: &Referenced,
        record: &Record,
    ) -> Result<Option<Code>, Error> {
        let Some(git) = object.spec.module.as_ref().and_then(|module| module.git.as_ref()) else {
            self.forget(key);
            return Ok(None);
        };
        let remote = Remote::of(git, referenced).inspect_err(|_| self.forget(key))?;
        let scope = Scope::of(object, referenced);
        let commit = self.commit(key, &remote, &scope, &DesiredSpec::of(object), record)?;
        Ok(Some(Code::Commit(commit, remote.credentials)))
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
            return Err(fetch_error(
                remote,
                "It is not polled while the object is suspended or being deleted.",
            )
            .into());
        }
        let parameters = parameters(remote, scope, desired, record);
        let now = Instant::now();
        let blob_groups = record.blob_groups();
        let mut all = self.all.lock();
        let poll = all.entry(key.clone()).or_insert_with(|| Poll::new(&parameters, now));
        if poll.parameters != parameters {
            *poll = Poll::new(&parameters, now);
        }
        let Progress { latest, is_polling, .. } = poll.progress.lock().clone();
        if !is_polling {
            let pause = latest
                .as_ref()
                .map_or(Duration::ZERO, |latest| latest.next_poll_in(&desired.schedule(), &blob_groups, now));
            if pause.is_zero() || poll.is_requested {
                self.start(key, poll, remote, scope, record);
            } else {
                poll.timer = Some(self.wake_after(key, pause));
            }
        }
        if let Some(latest) = latest.filter(|latest| latest.is_usable(&blob_groups)) {
            return Ok(latest.result?);
        }

        let waited = now - poll.created_at;
        let until_fallback =
            poll_schedule::time_until_fallback(desired, record.pending_recovery.is_some(), waited);
        // A `ConditionError` makes a recovery or a destroy fall back to the stored code.
        if until_fallback == Some(Duration::ZERO) {
            return Err(fetch_error(remote, "The server has not answered yet.").into());
        }
        let until_slow = SLOW_POLL_THRESHOLD.checked_sub(waited);
        poll.timer = until_fallback.or(until_slow).map(|pause| self.wake_after(key, pause));
        let message = format!(
            "Fetching the code from Git. The server of {} is slow, or other polls are ahead.",
            remote.url
        );
        let notice = until_slow.is_none().then(|| ConditionError::new(Reason::Progressing, message));
        Err(Error::Retry(Cause::GitPollPending(notice)))
    }

    fn start(&self, key: &NamespacedName, poll: &mut Poll, remote: &Remote, scope: &Scope, record: &Record) {
        poll.is_requested = false;
        let previous = {
            let mut progress = poll.progress.lock();
            progress.is_polling = true;
            progress.latest.clone()
        };
        let failures = previous.as_ref().map_or(0, |previous| previous.failures);
        let pinned = previous.and_then(|previous| previous.result.ok()).filter(|commit| commit.pin.is_some());
        let namespace = record.namespace.clone();
        let server =
            ServerKey { host: remote.url.host.clone(), port: remote.url.port, is_retry: failures > 0 };
        let runs = record.last.iter().chain(&record.current);
        let earlier: Vec<Inputs> =
            record.last_applied_inputs.iter().chain(runs.map(|run| &run.inputs)).cloned().collect();
        let poller = Arc::clone(&self.poller);
        let progress = Arc::clone(&poll.progress);
        let key = key.clone();
        let remote = remote.clone();
        let scope = scope.clone();
        let task = async move {
            let poll = poller.poll(&namespace, &server, &remote, &scope, &earlier, pinned);
            let found = poller.limiter.poll(&namespace, &server, poll).await;
            let result = found.map_err(|error| fetch_error(&remote, error));
            debug!(?result, "polled Git");
            let mut tip = progress.lock().tip.clone();
            if let Ok(commit) = &result
                && tip.as_ref().is_none_or(|(revision, _)| *revision != commit.revision)
            {
                tip = Some((commit.revision.clone(), Instant::now()));
            }
            let latest = Some(PollResult {
                failures: if result.is_ok() { 0 } else { failures.saturating_add(1) },
                result,
                at: Instant::now(),
            });
            *progress.lock() = Progress { latest, is_polling: false, tip };
            poller.trigger.wake(&key);
        };
        poll.task = Some(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())));
    }

    fn wake_after(&self, key: &NamespacedName, pause: Duration) -> AbortOnDropHandle<()> {
        let trigger = self.poller.trigger.clone();
        let key = key.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            trigger.wake(&key);
        }))
    }
}

impl Poll {
    fn new(parameters: &str, now: Instant) -> Self {
        Self {
            parameters: parameters.to_owned(),
            created_at: now,
            progress: Arc::default(),
            task: None,
            timer: None,
            hints: Vec::new(),
            is_requested: false,
            for_run: None,
        }
    }
}

impl Poller {
    /// The download is skipped only if this object's own `earlier` inputs, or the commit that its last poll `pinned`,
    /// have the same code. So no object gets code that its credentials cannot fetch.
    async fn poll(
        &self,
        namespace: &str,
        server: &ServerKey,
        remote: &Remote,
        scope: &Scope,
        earlier: &[Inputs],
        pinned: Option<Commit>,
    ) -> Result<Commit> {
        let (repository, tip) = Repository::connect(&self.scratch, remote, &self.egress).await?;
        let digests = [None, Some(scope)].map(|only_for| remote.digest(&tip.id, only_for));
        let is_same = |digest: &str| digests.iter().any(|it| it == differences::without_suffixes(digest));
        if let Some(same) = earlier.iter().find(|inputs| is_same(&inputs.code_digest)) {
            let digest = same.code_digest.clone();
            return Ok(Commit { revision: tip.revision(), digest, archive: same.source.clone(), pin: None });
        }
        if let Some(same) = pinned.filter(|commit| commit.revision == tip.revision()) {
            return Ok(same);
        }
        let download = Download::of(repository, tip, scope, &self.scratch, &self.egress);
        let Download { revision, digest, archive } =
            self.limiter.download(namespace, server, download).await?;
        let stored = self.blobs.put_pinned(&archive).await;
        let (archive, pin) =
            stored.map_err(|error| anyhow!("The controller could not store it: {error}."))?;
        Ok(Commit { revision, digest, archive, pin: Some(pin) })
    }
}

/// The generation covers the URL and the reference.
fn parameters(remote: &Remote, scope: &Scope, desired: &DesiredSpec, record: &Record) -> String {
    let credentials = remote.credentials.as_ref().map(|credentials| sha256_hex(credentials.encode_to_vec()));
    format!("{:?}", (&record.uid, desired.generation, &desired.requested_at, credentials, scope))
}

fn fetch_error(remote: &Remote, sentences: impl std::fmt::Display) -> ConditionError {
    ConditionError::new(Reason::ArtifactFailed, format!("Cannot fetch {}. {sentences}", remote.url))
}

#[cfg(test)]
mod tests;
