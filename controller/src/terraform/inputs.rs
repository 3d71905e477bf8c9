//! Reads, stores and compares an object's inputs.

use std::io::ErrorKind;
use std::time::Duration;

use belay_core::model::{BlobRef, Cause, Error, FileUse, NamespacedName, Result};
use belay_core::object::approval::shortest_id;
use belay_core::object::idle::InputsSummary;
use belay_core::protocol::{CompareMode, Query, Reply};
use belay_store::blobs::BlobStore;
use belay_store::gzip;
use tokio::time::timeout;

use super::reconciler::Scope;
use crate::cache::terraforms;
use crate::key_limits::KeyLimits;
use crate::source::changes::{self, Usage};
use crate::source::fetch::{self, Sources};
use crate::source::{self, Bundle, Code, ResolvedInputs};

/// One commit wakes every object of its source, and each comparison has two archives to read. The key is the server
/// that one of them is downloaded from, which may hang.
static COMPARISONS: KeyLimits<String> = KeyLimits::new(3);
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(1);

/// Leaves the inputs, with their secrets, in `resolved`.
pub async fn read(scope: Scope<'_>, resolved: &mut Option<ResolvedInputs>) -> Result<Reply> {
    scope.watch(&Query::Inputs, fetch::watched(scope.object));
    let (summary, inputs) = resolve(scope).await?;
    // No watch sees a Git server, and it is each read that starts the next poll.
    let is_polled = matches!(inputs.code, Code::Commit(..));
    *resolved = Some(inputs);
    Ok(if is_polled { summary.into() } else { scope.remember(&Query::Inputs, summary, None) })
}

/// Watches nothing and remembers nothing, so it also serves for another object than the one being reconciled.
pub async fn resolve(scope: Scope<'_>) -> Result<(InputsSummary, ResolvedInputs)> {
    let Scope { context, object, .. } = scope;
    let inputs = fetch::resolved(&context.sources, scope.key, object, scope.record).await?;
    terraforms::check_dependencies(object, &context.options)?;
    let empty_keys = source::missing_secret_keys(&object.spec, &inputs.missing_optional);
    let formerly_empty = |key| {
        format!(
            "The optional key {key} is missing. Before the upgrade its variable was \"\", and now it is left out."
        )
    };
    let summary = InputsSummary {
        fingerprint: inputs.fingerprint.clone(),
        config_hash: inputs.config_hash.clone(),
        revision: inputs.revision.clone(),
        state_identity: inputs.state_identity.clone(),
        location: inputs.location.clone(),
        missing_optional: inputs.missing_optional.clone(),
        checksums: inputs.checksums.clone(),
        found: inputs.found.clone(),
        code_digest: inputs.code.digest(),
        non_sensitive: inputs.bundle.non_sensitive_checksum(),
        release_differences: empty_keys
            .iter()
            .map(formerly_empty)
            .chain(inputs.code.release_differences())
            .collect(),
    };
    Ok((summary, inputs))
}

pub async fn store_code(sources: &Sources, key: &NamespacedName, inputs: &ResolvedInputs) -> Result<BlobRef> {
    // The archive of a commit may have been collected by another leader. The next poll downloads it again.
    inputs.code.store(sources).await.inspect_err(|_| sources.polls.forget(key))
}

/// The stored code and variables, with the live credentials for the backend and for modules.
pub async fn store_with_live_credentials(
    blobs: &BlobStore,
    stored: &BlobRef,
    live: &ResolvedInputs,
    replaces_backend: bool,
) -> Result<BlobRef> {
    let live = &live.bundle.spec;
    let mut bundle = Bundle::load(blobs, stored).await?;
    if replaces_backend {
        bundle.spec.backend.clone_from(&live.backend);
    }
    bundle.spec.files.extend_from_slice(&live.files);
    bundle.spec.git_credentials.clone_from(&live.git_credentials);
    bundle.spec.secrets.extend_from_slice(&live.secrets);
    bundle.store(blobs).await
}

/// Names a change from `source` to the live code that counts.
pub async fn first_change(
    scope: Scope<'_>,
    live: &ResolvedInputs,
    source: &BlobRef,
    folders: &[String],
    file_use: Option<&FileUse>,
    mode: CompareMode,
) -> Result<Option<String>> {
    let spec = &live.bundle.spec;
    let module = [folders, &spec.var_files, std::slice::from_ref(&spec.path)].concat();
    let pending = scope.record.pending.as_ref().filter(|_| mode == CompareMode::KeepPlan);
    let approval = pending.map(shortest_id);
    let usage = Usage { module, file_use: file_use.cloned(), mode, approval };
    let _permit = timeout(COMPARISON_TIMEOUT, COMPARISONS.acquire(live.code.server()))
        .await
        .map_err(|_| Error::Retry(Cause::CompareThrottled))?;
    let live_source = store_code(&scope.context.sources, scope.key, live).await?;
    let before = scope.context.blobs.get(source).await?;
    let after = scope.context.blobs.get(&live_source).await?;
    let bytes = before.len() + after.len();
    match gzip::offload(bytes, move || changes::first_relevant(&before, &after, &usage)).await? {
        Ok(change) => Ok(change),
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(Error::Retry(Cause::OutOfMemory)),
        Err(error) => Ok(Some(format!("the source cannot be compared ({error})"))),
    }
}
