//! The session with the runner of the current run, and the transfers over it.

use std::collections::BTreeSet;
use std::time::Duration;

use belay_api::Reason;
use belay_core::SafetyRule;
use belay_core::model::{BlobRef, Cause, Error, Result, Run, RunKind, RunResult};
use belay_core::protocol::{SessionState, Upload};
use belay_core::run::active::PodState;
use belay_proto::limits::MIB;
use belay_proto::{Blob, RunSpec};
use belay_store::blobs::BlobStore;
use belay_store::journal::{self, JournalChunkNames};
use belay_store::{compressed, gzip};
use futures::future::try_join_all;
use futures::{TryFutureExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use prost::Message;
use tokio::time::timeout;
use tracing::{info, warn};

use super::reconciler::Scope;
use crate::cache::providers::RunIdentity;
use crate::pod::copy::PodCopy;
use crate::pod::pod_status;
use crate::session::client::Runner;
use crate::session::providers::ProviderStore;
use crate::session::{ConnectionState, SessionConfig};
use crate::source::Bundle;

/// Of the pod's Secrets and of earlier inputs. A runner needs many times this memory to search for them.
const MAX_OTHER_SECRET_BYTES: usize = MIB;
const JOURNAL_TIMEOUT: Duration = Duration::from_mins(1);

pub fn connected(scope: Scope<'_>) -> Result<Runner> {
    match scope.context.sessions.connection(scope.key, &scope.run()?.id) {
        Some(ConnectionState::Up(runner)) => Ok(runner),
        _ => Err(Error::Retry(Cause::RunnerUnreachable("the connection to the runner is down".to_owned()))),
    }
}

pub async fn open_session(scope: Scope<'_>, pod: Option<&Pod>, now: Timestamp) -> Result<SessionState> {
    let Scope { context, key, .. } = scope;
    let run = scope.run()?;
    context.run_limiter.hold(key);
    context.sessions.close_unless_at(key, run.pod());
    let is_running = pod_status::observation(pod, now).state == PodState::Running;
    if is_running
        && context.sessions.connection(key, &run.id).is_none()
        && let Some(address) = pod.and_then(pod_status::address)
    {
        context.sessions.open(SessionConfig {
            key: key.clone(),
            uid: scope.record.uid.clone(),
            run_id: run.id.clone(),
            pod: run.pod().to_owned(),
            run_sequence: run.run_sequence(),
            address,
            dial: context.environment.dial.clone(),
            tls: context.authority.credentials(run.certified_id()).await.map_err(Error::other)?,
            documents: context.documents.clone(),
            blobs: context.blobs.clone(),
            trigger: context.trigger.clone(),
            objects: context.objects.clone(),
            stores_before_acknowledging: context.settings.enforces(SafetyRule::JournalBeforeAcknowledgement),
            journal_bytes: 0.into(),
            chunk_names: JournalChunkNames::default(),
        });
    }
    Ok(match context.sessions.connection(key, &run.id) {
        Some(ConnectionState::Up(_)) => SessionState::Connected,
        Some(ConnectionState::Down { since, error }) => {
            SessionState::Unreachable { lasting: since.elapsed(), error }
        }
        None => SessionState::None,
    })
}

/// Returns the spec of `bundle`, with the values to redact from the other blobs added. The run's own pod is the last
/// of `pod_copies`.
pub async fn upload_inputs(
    runner: &Runner,
    blobs: &BlobStore,
    bundle: &BlobRef,
    uploads: &[Upload],
    other_bundle: Option<&BlobRef>,
    pod_copies: &[BlobRef],
) -> Result<RunSpec> {
    let upload_variables = async {
        let Bundle { spec, variables, non_sensitive } = Bundle::load(blobs, bundle).await?;
        runner.upload(Blob::Variables, variables).await?;
        Ok((spec, non_sensitive))
    };
    // One at a time, as each can be large.
    let upload_blobs = async {
        for upload in uploads {
            let (blob, content) = match upload {
                Upload::Stored(blob, stored) => (*blob, blobs.get(stored).await?),
                Upload::Compressed(blob, stored) => {
                    (*blob, gzip::decompress(blobs.get(stored).await?, blob.limit()).await?)
                }
                Upload::Journal(run_id) => {
                    (Blob::Journal, journal::encode(&journal::read(blobs, run_id).await?))
                }
            };
            runner.upload(blob, content).await?;
        }
        Ok::<_, Error>(())
    };
    let other_inputs = async {
        let copies =
            try_join_all(pod_copies.iter().map(|blob| compressed::load::<PodCopy>(blobs, blob))).await?;
        let earlier_secrets = match other_bundle {
            Some(other) => Bundle::load(blobs, other).await?.spec.secrets,
            None => Vec::new(),
        };
        Ok((copies, earlier_secrets))
    };
    let ((mut spec, non_sensitive), (), (mut copies, mut earlier_secrets)) =
        tokio::try_join!(upload_variables, upload_blobs, other_inputs)?;
    let (of_pod, mut shown) = copies.pop().unwrap_or_default().secret_values().into_parts();
    shown.extend(non_sensitive);
    // The earlier inputs may be from before a value was marked.
    earlier_secrets.extend(copies.into_iter().flat_map(|copy| copy.secret_values().into_parts().0));
    earlier_secrets.retain(|secret| !shown.contains(secret));
    spec.secrets.extend(cap_redaction_list(of_pod.into_iter().chain(earlier_secrets).collect()));
    Ok(spec)
}

/// Each field that is set in `fields` replaces the one in `prepared`, and messages are merged field by field.
pub async fn start(
    scope: Scope<'_>,
    runner: &Runner,
    prepared: Option<RunSpec>,
    fields: &RunSpec,
) -> Result<()> {
    let mut spec = prepared.ok_or_else(|| Error::other("the inputs were not uploaded"))?;
    // A deletion has the targets of the spec, even with the inputs of an earlier run.
    if fields.destroy && fields.recovery.is_none() {
        spec.targets.clear();
    }
    spec.merge(fields.encode_to_vec().as_slice()).map_err(Error::other)?;
    // A merge does not set a field to false.
    spec.upgrade_on_init = fields.upgrade_on_init;
    // It is no input, so an edit also reaches a recovery and a pending plan.
    spec.no_schema_cache = scope.object.spec.schema_cache == Some(false);
    if let Some((store, run)) = provider_store(scope).filter(|_| !spec.keep_folder) {
        store.upload(runner, &run, spec.apply_saved || spec.recovery.is_some()).await;
    }
    let cache = namespace_uid(scope).filter(|_| spec.tap && !spec.no_schema_cache);
    runner.start(spec, cache.map(|uid| scope.context.schemas.get(&uid))).await?;
    Ok(())
}

/// Returns true if the runner stays alive as a warm runner.
pub async fn release(scope: Scope<'_>, runner: &Runner, stay: Duration) -> Result<bool> {
    // A recovery, or the run after one, must not wait for this. In a break-glass pod, a person has had a shell.
    let is_ordinary = scope.run().is_ok_and(|run| {
        matches!(run.result(), Some(RunResult::Succeeded))
            && !matches!(run.kind, RunKind::Recover | RunKind::BreakGlass)
    });
    if let Some((store, run)) = provider_store(scope).filter(|_| is_ordinary) {
        store.download(runner, &run).await;
    }
    let response = runner.release(stay).await?;
    if let Some((added, uid)) = response.schema_cache.zip(namespace_uid(scope)) {
        scope.context.schemas.add(&uid, &added);
    }
    Ok(response.stays)
}

fn provider_store(scope: Scope<'_>) -> Option<(&ProviderStore, RunIdentity)> {
    let run = scope.run().ok()?;
    let identity = RunIdentity {
        namespace_uid: namespace_uid(scope)?,
        object_uid: scope.record.uid.clone(),
        inputs: format!("{}/{}", run.inputs.fingerprint, run.generation),
    };
    Some((scope.context.providers.as_ref()?, identity))
}

fn namespace_uid(scope: Scope<'_>) -> Option<String> {
    scope.context.watched.namespaces.get("", &scope.key.namespace)??.uid
}

pub async fn store_blob(runner: &Runner, blobs: &BlobStore, blob: Blob, compress: bool) -> Result<BlobRef> {
    let mut content = runner.download(blob).await?;
    if compress {
        content = gzip::compress(content).await?;
    }
    // An operator may have to fetch a state by hand, so that always has Secrets of its own.
    if blob == Blob::State { blobs.put(&content).await } else { blobs.put_for_record(&content).await }
}

/// A journal that has passed its limit is not completed.
pub async fn complete_journal(scope: Scope<'_>, runner: &Runner, length: u64) -> Result<()> {
    if runner.journal_is_cut_off() {
        return Ok(());
    }
    let chunk_names = scope.context.sessions.chunk_names(scope.key, &runner.run_id);
    let read_from =
        |from| runner.read_journal(from).map_ok(|entries| entries.map_err(Error::from)).map_err(Error::from);
    let refill = journal::refill(&scope.context.blobs, &runner.run_id, &chunk_names, length, read_from);
    timeout(JOURNAL_TIMEOUT, refill).await.map_err(Error::other)?
}

/// For a run that is off the record. A journal that cannot be deleted is left to garbage collection.
pub async fn close(scope: Scope<'_>, run: &Run, journal_id: Option<&str>) {
    let Scope { context, key, .. } = scope;
    let chunk_names = journal_id.map(|id| (id, context.sessions.chunk_names(key, id)));
    context.metrics.count_run(key, run);
    context.sessions.close(key);
    context.reviews.forget(key);
    context.run_limiter.release(key);
    info!(run = run.name, result = result_word(run), "the run has ended");
    if let Some((id, chunk_names)) = chunk_names
        && let Err(error) = journal::delete(&context.blobs, id, chunk_names).await
    {
        warn!(%error, "cannot delete the journal of a run");
    }
}

fn result_word(run: &Run) -> String {
    match run.result() {
        Some(RunResult::Succeeded) => "Succeeded".to_owned(),
        Some(RunResult::Failed(error)) => error.reason.to_string(),
        Some(RunResult::Locked(_)) => Reason::LockHeld.to_string(),
        Some(RunResult::Superseded) | None => "Superseded".to_owned(),
    }
}

/// Keeps the shortest values, up to the limit.
fn cap_redaction_list(secrets: Vec<String>) -> impl Iterator<Item = String> {
    let by_length = BTreeSet::from_iter(secrets.into_iter().map(|secret| (secret.len(), secret)));
    let mut bytes = 0;
    by_length.into_iter().map_while(move |(length, secret)| {
        bytes += length;
        (bytes <= MAX_OTHER_SECRET_BYTES).then_some(secret)
    })
}
