//! Deletes the blobs that no document refers to.
//!
//! A blob is written before the document that refers to it, so the collector must skip blobs whose document is about
//! to be written.
//!
//! - A writer in this process holds a [`GcGuard`] or a [`GcPin`] until the document is written.
//! - A writer in another process, such as a leader that has not yet noticed its successor, annotates each chunk with
//!   the time that it last used it. It writes the document within [`MAX_COMMIT_DELAY`], or annotates the chunk again.
//!   Such a chunk is skipped for [`OTHER_WRITER_GRACE`], and is deleted only if it has not changed since it was listed.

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
use crate::api::{NOT_FOUND, ignore_status};
use crate::{Age, KIND_LABEL};

/// How long after its last write of a blob a writer may still send the document that refers to it.
pub const MAX_COMMIT_DELAY: Duration = Duration::from_secs(45);
/// The sum of [`MAX_COMMIT_DELAY`], the deadline of the document's write, and an allowance for clock skew.
pub const OTHER_WRITER_GRACE: Duration = Duration::from_secs(85);
const PAGE_SIZE: u32 = 500;

/// Protects one group from the collector, for a blob whose document may be written much later.
#[derive(Clone, Debug, PartialEq)]
pub struct GcPin(Arc<String>);

/// While this lives, no blob that this process writes is collected.
pub struct GcGuard(#[expect(dead_code, reason = "held for its drop")] Arc<Instant>);

/// The blobs of this process whose documents may not be written yet.
#[derive(Default)]
pub(super) struct PendingWrites {
    /// When each group was last written. The lock is held during a deletion, so that a write of the same content
    /// cannot overlap it.
    pub last_written: tokio::sync::Mutex<HashMap<String, Instant>>,
    guards: Mutex<Vec<Weak<Instant>>>,
    pins: Mutex<Vec<Weak<String>>>,
}

/// The Secrets of one group, at the time of a list.
#[derive(Default)]
pub struct ListedGroup {
    /// The name and the resource version of each Secret.
    chunks: Vec<(String, Option<String>)>,
    /// True if the group was just restored from a backup, so its document may not be restored yet.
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

    /// If this process wrote a blob before the returned time, a document refers to the blob by now, or never will.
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

    /// Deletes an unreferenced group, unless a writer may be about to refer to it. `settled_until` must have been
    /// taken before the documents were read.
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
                deleted => ignore_status(NOT_FOUND, deleted),
            }
        };
        Ok(futures::stream::iter(group.chunks)
            .map(Ok)
            .try_for_each_concurrent(DELETIONS_AT_ONCE, delete)
            .await?)
    }

    /// Drops the bookkeeping for writes before `settled_until`.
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
