//! Reads, stores and compares an object's inputs.

use std::time::Duration;

use belay_core::model::{BlobRef, Cause, Error, NamespacedName, Result};
use belay_core::object::idle::InputsSummary;
use belay_core::protocol::{CompareMode, Query, Reply};
use belay_proto::file::Place;
use belay_store::blobs::BlobStore;
use belay_store::gzip;
use tokio::time::timeout;

use super::reconciler::Scope;
use crate::cache::terraforms;
use crate::scheduling::key_limits::KeyLimits;
use crate::source::fetch::{self, Sources};
use crate::source::{self, Bundle, Code, ResolvedInputs, external_paths, used_files};

/// One commit wakes every object of its source, and each comparison has two archives to read. The key is the server
/// that one of them is downloaded from, which may hang.
static COMPARISONS: KeyLimits<String> = KeyLimits::new(3);
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(1);

/// Leaves the inputs, with their secrets, in `resolved`.
pub async fn read(scope: Scope<'_>, resolved: &mut Option<ResolvedInputs>) -> Result<Reply> {
    let Scope { context, object, .. } = scope;
    scope.watch(&Query::Inputs, fetch::watched(object));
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
    // No watch sees a Git server, and it is each read that starts the next poll.
    let is_polled = matches!(inputs.code, Code::Commit(..));
    *resolved = Some(inputs);
    Ok(if is_polled { summary.into() } else { scope.remember(&Query::Inputs, summary, None) })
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

pub async fn has_same_files(
    scope: Scope<'_>,
    live: &ResolvedInputs,
    source: &BlobRef,
    folders: &[String],
    mode: CompareMode,
) -> Result<bool> {
    let spec = &live.bundle.spec;
    let mapped_files =
        spec.files.iter().filter(|file| file.place() == Place::Module).map(|file| &file.content);
    let mut texts =
        mapped_files.chain([&live.bundle.variables]).map(|content| String::from_utf8_lossy(content));
    if mode == CompareMode::SkipRun && texts.any(|text| external_paths::may_reference_outside(&text)) {
        return Ok(false);
    }
    let used = [folders, &spec.var_files, std::slice::from_ref(&spec.path)].concat();
    let _permit = timeout(COMPARISON_TIMEOUT, COMPARISONS.acquire(live.code.server()))
        .await
        .map_err(|_| Error::Retry(Cause::CompareThrottled))?;
    let checksum = async |blob: &BlobRef| {
        let archive = scope.context.blobs.get(blob).await?;
        let used = used.clone();
        let checksum =
            gzip::offload(archive.len(), move || used_files::checksum(&archive, &used, mode)).await?;
        Ok::<_, Error>(checksum.ok().flatten())
    };
    let live_source = store_code(&scope.context.sources, scope.key, live).await?;
    let earlier = checksum(source).await?;
    Ok(earlier.is_some() && earlier == checksum(&live_source).await?)
}
