//! One reconcile of one object.

use std::sync::Arc;

use belay_api::Terraform;
use belay_core::model::{BlobRef, Cause, Error, Location, NamespacedName, NextRecord, Record, Result, Run};
use belay_core::protocol::{Action, Decision, Freshness, Observed, Query, Reply, Report, Requeue};
use belay_core::{Effect, SafetyRule};
use belay_proto::RunSpec;
use belay_store::blobs::MAX_COMMIT_DELAY;
use belay_store::documents::Versioned;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::object::ObjectClient;
use super::states::HeldStates;
use crate::cache::objects::spec_version;
use crate::cache::objects::{LoadedObject, ObjectMemory};
use crate::cache::watch_index::WatchKey;
use crate::context::{Context, Environment};
use crate::source::ResolvedInputs;

/// More than any sequence of steps needs.
const MAX_ACTIONS: usize = 100;

pub struct Loaded {
    pub cached: LoadedObject,
    pub object_is_live: bool,
}

pub struct Outcome {
    pub requeue: Requeue,
    pub error: Option<Error>,
    /// True if a request failed that may still take effect.
    pub may_write_late: bool,
}

/// What the shell holds for the core during one step: the secrets and the bulk data behind its replies.
#[derive(Default)]
pub struct StepData {
    pub inputs: Option<ResolvedInputs>,
    pub pod: Option<Pod>,
    pub states: HeldStates,
    pub run_spec: Option<RunSpec>,
    /// The blobs that the record is to name, each with when it was written.
    pub written_blobs: Vec<(BlobRef, Instant)>,
}

/// The object that is being reconciled, for the functions that answer queries and perform effects.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub context: &'a Context,
    pub key: &'a NamespacedName,
    pub object: &'a Terraform,
    pub record: &'a Record,
    /// False if everything has to be read from the API server.
    pub uses_caches: bool,
}

impl<'a> Scope<'a> {
    pub fn new(
        context: &'a Context,
        key: &'a NamespacedName,
        observed: &'a Observed,
        is_stale: bool,
    ) -> Self {
        Self {
            context,
            key,
            object: observed.object(),
            record: observed.record(),
            uses_caches: !is_stale && observed.may_use_caches(),
        }
    }

    pub fn client(self) -> ObjectClient<'a> {
        ObjectClient { client: &self.context.client, object: self.object }
    }

    pub fn run(self) -> Result<&'a Run> {
        self.record.current.as_ref().ok_or_else(|| Error::other("no run is under way"))
    }

    /// Wakes the object when any of `keys` changes.
    pub fn watch(self, query: &Query, keys: impl IntoIterator<Item = WatchKey>) {
        self.context.watch_index.watch(self.key, query, keys);
    }

    /// Keeps `reply` until something changes that `query` watches.
    pub fn remember(self, query: &Query, reply: impl Into<Reply>, resource_version: Option<String>) -> Reply {
        let reply = reply.into();
        self.context.watch_index.remember(self.key, query, reply.clone(), resource_version);
        reply
    }
}

pub struct Reconciler<'a> {
    pub(super) context: &'a Context,
    pub(super) key: &'a NamespacedName,
    pub(super) observed: Observed,
    pub(super) stored: Versioned<Record>,
    pub(super) memory: &'a mut ObjectMemory,
    pub(super) step: StepData,
    /// True if the API server has confirmed the object since the record was last written.
    pub(super) object_is_live: bool,
    /// True if no cache may be used in this reconcile.
    pub(super) is_stale: bool,
    /// True from the write that begins a run in a new pod until that pod is first asked for.
    pub(super) has_new_run: bool,
    record_confirmed_at: Instant,
    /// True if the object and its record stay in memory afterwards, though no run is under way.
    keeps_copy: bool,
    may_write_late: bool,
    /// The lock that was taken since the record was last written, with its id.
    unconfirmed_lock: Option<(Location, String)>,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        context: &'a Context,
        key: &'a NamespacedName,
        loaded: Loaded,
        memory: &'a mut ObjectMemory,
    ) -> Self {
        let LoadedObject { object, record, confirmed_at } = loaded.cached;
        let is_stale = std::mem::take(&mut memory.is_stale);
        let version = spec_version(&object);
        if is_stale || memory.spec_version != version {
            context.watch_index.forget(key);
            memory.spec_version = version;
        }
        if is_stale {
            memory.created_pod = None;
            memory.state_without_history = None;
        }
        let Environment { clock, new_id, .. } = &context.environment;
        Self {
            context,
            key,
            observed: Observed::new(
                Arc::clone(&context.settings),
                object,
                record.value.clone(),
                clock.now(),
                new_id(),
            ),
            stored: record,
            memory,
            step: StepData::default(),
            object_is_live: loaded.object_is_live,
            is_stale,
            has_new_run: false,
            record_confirmed_at: confirmed_at,
            // A copy that came from memory goes back there, until it expires.
            keeps_copy: !loaded.object_is_live,
            may_write_late: false,
            unconfirmed_lock: None,
        }
    }

    /// Absent if the object is to be forgotten.
    pub async fn run(mut self) -> Option<Outcome> {
        let mut actions = 0;
        let report = loop {
            let done = match belay_core::decide(&self.observed) {
                Decision::Read(query, freshness) => {
                    self.read(query, freshness).await;
                    Ok(())
                }
                Decision::Try(effect) => {
                    self.try_effect(effect).await;
                    Ok(())
                }
                Decision::Act(_) if actions == MAX_ACTIONS => {
                    Err(Error::other(format!("the controller made no progress in {MAX_ACTIONS} steps")))
                }
                Decision::Act(action) => {
                    actions += 1;
                    self.act(action).await
                }
                Decision::Wait(report) => break report,
                Decision::Finish(effects) => match self.perform_all(effects).await {
                    Ok(()) => return None,
                    failed => failed,
                },
            };
            if let Err(error) = done {
                break belay_core::on_error(&self.observed, error);
            }
        };
        if report.error.is_some()
            && let Err(error) = self.release_lock_without_record().await
        {
            warn!(%error, "cannot tell whether a lock is still needed");
        }
        Some(self.report(report).await)
    }

    /// An old leader can take the lock for a run after the new one has finished the object's deletion. No reconcile
    /// follows that could release it.
    async fn release_lock_without_record(&self) -> Result<()> {
        let Some((location, id)) = &self.unconfirmed_lock else { return Ok(()) };
        let record = self.context.documents.load(&self.stored.value.uid, Record::default).await?;
        let began_to_apply = self.stored.value.unrecovered_run().is_some();
        if record.resource_version().is_none() && !began_to_apply {
            self.context.locks.release(location, id).await?;
        }
        Ok(())
    }

    async fn read(&mut self, query: Query, freshness: Freshness) {
        let may_be_cached =
            freshness == Freshness::Cached && !self.is_stale && self.observed.may_use_caches();
        if may_be_cached && let Some(reply) = self.cached_reply(&query) {
            return self.observed.add_reply(query, Freshness::Cached, Ok(reply));
        }
        let reply = self.answer(&query).await;
        let freshness = if freshness == Freshness::Cached { Freshness::Live } else { freshness };
        self.observed.add_reply(query, freshness, reply);
    }

    async fn try_effect(&mut self, effect: Effect) {
        let result = self.perform_and_note(&effect).await;
        if let Err(error @ Error::Retry(_)) = &result {
            warn!(effect = <&str>::from(&effect), %error, "an effect failed");
        }
        self.observed.add_result(effect, result);
    }

    async fn act(&mut self, action: Action) -> Result<()> {
        let Action { record, mut effects, continues_step, serves_request } = action;
        let writes_record = record.is_some();
        if let Some(record) = record {
            if !self.context.settings.enforces(SafetyRule::RecordBeforeEffects) {
                self.perform_all(effects.extract_if(.., |effect| *effect == Effect::PermitApply).collect())
                    .await?;
            }
            self.save(record).await?;
        }
        self.perform_all(effects).await?;
        if !continues_step {
            let Environment { clock, new_id, .. } = &self.context.environment;
            self.observed.begin_step(serves_request, clock.now(), new_id());
            self.step = StepData::default();
            self.object_is_live &= !writes_record;
        }
        Ok(())
    }

    async fn save(&mut self, next: NextRecord) -> Result<()> {
        // Another process's collector skips a blob only for a while after its last use.
        for (blob, written_at) in &self.step.written_blobs {
            if written_at.elapsed() > MAX_COMMIT_DELAY {
                self.context.blobs.touch(blob).await?;
            }
        }
        let had_run = self.stored.value.current.is_some();
        let saved = self.context.documents.save_record(&mut self.stored, next).await;
        self.note_failure(saved.as_ref().err());
        saved?;
        self.unconfirmed_lock = None;
        self.record_confirmed_at = Instant::now();
        self.keeps_copy = true;
        self.observed.set_record(self.stored.value.clone());
        let current = self.stored.value.current.as_ref();
        self.context.metrics.note_stage(self.key, current);
        if let Some(run) = current.filter(|_| !had_run) {
            info!(run = run.name, trigger = ?run.trigger, revision = run.inputs.revision, "beginning a run");
            self.has_new_run = run.warm.is_none();
        }
        Ok(())
    }

    async fn perform_all(&mut self, effects: Vec<Effect>) -> Result<()> {
        for effect in effects {
            let reply = self.perform_and_note(&effect).await?;
            self.observed.add_result(effect, Ok(reply));
        }
        Ok(())
    }

    async fn perform_and_note(&mut self, effect: &Effect) -> Result<Reply> {
        let name: &'static str = effect.into();
        debug!(effect = name, "performing");
        if let Some(on_effect) = &self.context.environment.on_effect {
            on_effect(name);
        }
        if let Effect::AcquireLock(location, lock) = effect {
            self.unconfirmed_lock = Some((location.clone(), lock.id.clone()));
        }
        let result = self.perform(effect).await;
        self.note_failure(result.as_ref().err());
        let blob = match &result {
            Ok(Reply::Blob(blob)) => Some(BlobRef::clone(blob)),
            Ok(Reply::PodCapture(capture)) => Some(capture.snapshot.blob.clone()),
            _ => None,
        };
        self.step
            .written_blobs
            .extend(blob.filter(|blob| blob.chunks > 0).map(|blob| (blob, Instant::now())));
        result
    }

    fn note_failure(&mut self, error: Option<&Error>) {
        self.may_write_late |= matches!(error, Some(Error::Retry(Cause::Api(_) | Cause::Network(_))));
    }

    async fn report(mut self, report: Report) -> Outcome {
        let Report { effects, mut requeue, mut error } = report;
        if let Err(failure) = self.perform_all(effects).await {
            requeue = belay_core::on_error(&self.observed, failure.clone()).requeue;
            error = Some(failure);
        }
        let object = self.observed.object();
        self.memory.reconciled_version.clone_from(&object.metadata.resource_version);
        if self.keeps_copy || self.stored.value.current.is_some() {
            let loaded = LoadedObject {
                object: object.clone(),
                record: self.stored,
                confirmed_at: self.record_confirmed_at,
            };
            self.memory.loaded = Some(Box::new(loaded));
        }
        Outcome { requeue, error, may_write_late: self.may_write_late }
    }
}
