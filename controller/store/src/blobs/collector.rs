//! Deletes the blobs that no document names.
//!
//! A blob is written before the document that names it, so a collector must spare what a writer is about to name.
//!
//! - For its own process it knows: a [`GcGuard`] or a [`GcPin`] is held until the document is written.
//! - Another process, such as a leader that has not yet noticed its successor, notes on each chunk when it last used
//!   it, and names the blob within [`MAX_COMMIT_DELAY`] or notes it again. Such a chunk is spared for [`OTHER_WRITER_GRACE`],
//!   and is deleted only if it has not changed since it was listed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use belay_core::model::Result;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Preconditions};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BlobStore, DELETIONS_AT_ONCE, GROUP_LABEL, KIND, WRITER_ANNOTATION_PREFIX};
use crate::api::{NOT_FOUND, tolerate};
use crate::{Age, KIND_LABEL};

/// How long after its last write of a blob a writer may still send the document that names it.
pub const MAX_COMMIT_DELAY: Duration = Duration::from_secs(45);
/// [`MAX_COMMIT_DELAY`], the deadline of the document's write, and some difference between two clocks.
pub const OTHER_WRITER_GRACE: Duration = Duration::from_secs(85);
const PAGE_SIZE: u32 = 500;

/// Keeps one group from being collected, for a blob that may wait long for a document to name it.
#[derive(Clone, Debug, PartialEq)]
pub struct GcPin(Arc<String>);

/// While this lives, no blob that this process writes is collected.
pub struct GcGuard(#[expect(dead_code, reason = "held for its drop")] Arc<Instant>);

/// What this process is about to name.
#[derive(Default)]
pub(super) struct PendingWrites {
    /// By group. The lock is held over a deletion, so that a write of the same content comes wholly before or after it.
    pub last_written: tokio::sync::Mutex<HashMap<String, Instant>>,
    guards: Mutex<Vec<Weak<Instant>>>,
    pins: Mutex<Vec<Weak<String>>>,
}

/// The Secrets of one group, as a list found them.
#[derive(Default)]
pub struct ListedGroup {
    /// The name and the resource version of each.
    chunks: Vec<(String, Option<String>)>,
    /// True if a backup has just brought it back, so that its document may be yet to come.
    is_newly_restored: bool,
    pub is_used_by_other_writer: bool,
}

impl BlobStore {
    pub fn gc_guard(&self) -> GcGuard {
        let began = Arc::new(Instant::now());
        let mut guards = self.pending.guards.lock();
        guards.retain(|guard| guard.strong_count() > 0);
        guards.push(Arc::downgrade(&began));
        GcGuard(began)
    }

    pub(super) fn pin(&self, group: &str) -> GcPin {
        let group = Arc::new(group.to_owned());
        let mut pins = self.pending.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Arc::downgrade(&group));
        GcPin(group)
    }

    /// A blob that this process wrote before this time is by now named by a document, or never will be.
    pub fn settled_until(&self) -> Instant {
        let oldest = self.pending.guards.lock().iter().filter_map(|guard| Some(*guard.upgrade()?)).min();
        oldest.unwrap_or_else(Instant::now)
    }

    /// Must be called before the documents are read.
    pub async fn list_groups(&self) -> Result<BTreeMap<String, ListedGroup>> {
        let now = self.clock.now();
        let mut params = ListParams::default().labels(&format!("{KIND_LABEL}={KIND}")).limit(PAGE_SIZE);
        let mut groups: BTreeMap<String, ListedGroup> = BTreeMap::new();
        loop {
            let page = self.secrets.list_metadata(&params).await?;
            for chunk in &page {
                let Some(name) = chunk.labels().get(GROUP_LABEL) else { continue };
                let group = groups.entry(name.clone()).or_default();
                group.chunks.push((chunk.name_any(), chunk.resource_version()));
                group.is_newly_restored |= Age::of(&chunk.metadata).is_newly_restored(now);
                group.is_used_by_other_writer |= self.is_used_by_other_writer(chunk.annotations(), now);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(groups);
            }
        }
    }

    /// Deletes a group that no document names, unless a writer may be about to name it. `settled_until` is from before
    /// the documents were read.
    pub async fn collect(&self, name: &str, group: ListedGroup, settled_until: Instant) -> Result<()> {
        let last_written = self.pending.last_written.lock().await;
        let is_pending = last_written.get(name).is_some_and(|written| *written >= settled_until);
        let is_pinned = self.pending.pins.lock().iter().filter_map(Weak::upgrade).any(|pin| *pin == name);
        if is_pending || is_pinned || group.is_newly_restored || group.is_used_by_other_writer {
            return Ok(());
        }
        let delete = |(name, resource_version): (String, Option<String>)| async move {
            let unchanged =
                DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
            match self.secrets.delete(&name, &unchanged).await {
                // A writer has used it since the list.
                Err(error) if crate::api::is_conflict(&error) => Ok(()),
                deleted => tolerate(NOT_FOUND, deleted),
            }
        };
        Ok(futures::stream::iter(group.chunks)
            .map(Ok)
            .try_for_each_concurrent(DELETIONS_AT_ONCE, delete)
            .await?)
    }

    /// Frees the memory of the writes before `settled_until`.
    pub async fn forget_settled_writes(&self, settled_until: Instant) {
        self.pending.last_written.lock().await.retain(|_, written| *written >= settled_until);
    }

    fn is_used_by_other_writer(&self, annotations: &BTreeMap<String, String>, now: Timestamp) -> bool {
        let others = annotations
            .iter()
            .filter(|(key, _)| key.starts_with(WRITER_ANNOTATION_PREFIX) && **key != self.writer);
        let mut times = others.filter_map(|(_, time)| time.parse::<Timestamp>().ok());
        times.any(|time| now.duration_since(time).unsigned_abs() < OTHER_WRITER_GRACE)
    }
}
