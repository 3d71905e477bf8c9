//! Blobs of any size, split over Secrets and named by their checksum, so that objects which share a source
//! share one copy of it.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{BlobRef, CHUNK_BYTES};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::{NOT_FOUND, create_if_absent, tolerate};
use crate::memory::MemoryReservation;
use crate::{Age, Clock, KIND_LABEL, Shared};

/// The kind carries the version of this layout.
const KIND: &str = "blob-v1";
/// Chunks are collected by the group: a shared blob is a group of its own, and a journal's batches are one.
const GROUP_LABEL: &str = "belay.dev/group";
const CHECKSUM_ANNOTATION: &str = "belay.dev/sha256";
const CHUNKS_ANNOTATION: &str = "belay.dev/chunks";
const CHUNK_KEY: &str = "chunk";
const PAGE_SIZE: u32 = 500;
const DELETIONS_AT_ONCE: usize = 8;

pub struct Group {
    /// Those that are whole, in no order.
    pub blobs: Vec<Bytes>,
    /// Whether another lacks a chunk or does not match its checksum.
    pub has_damage: bool,
}

#[derive(Clone)]
pub struct BlobStore {
    secrets: Api<Secret>,
    clock: Clock,
    /// Begins the names of our groups. Only the process that writes a group knows when it may be collected.
    shard: Option<String>,
    last_written: Arc<Mutex<HashMap<String, Instant>>>,
    commits: Arc<Shared<Vec<Weak<Instant>>>>,
    pins: Arc<Shared<Vec<Weak<String>>>>,
}

/// Keeps one group from being collected, for a blob that may wait long for a document to name it.
#[derive(Clone, Debug, PartialEq)]
pub struct GcPin(Arc<String>);

/// While this lives, no blob that is written is collected, as the document that names it may be yet to come.
pub struct GcGuard(#[expect(dead_code, reason = "held for its drop")] Arc<Instant>);

impl BlobStore {
    pub fn new(secrets: Api<Secret>, shard: Option<&str>, clock: Clock) -> Self {
        Self {
            clock,
            secrets,
            shard: shard.map(str::to_owned),
            last_written: Arc::default(),
            commits: Arc::default(),
            pins: Arc::default(),
        }
    }

    pub fn gc_guard(&self) -> GcGuard {
        let began = Arc::new(Instant::now());
        self.commits.with(|commits| {
            commits.retain(|commit| commit.strong_count() > 0);
            commits.push(Arc::downgrade(&began));
        });
        GcGuard(began)
    }

    /// A blob written before this time is by now named by a document, or never will be.
    pub fn settled_until(&self) -> Instant {
        let oldest = self.commits.with(|commits| commits.iter().filter_map(|it| Some(*it.upgrade()?)).min());
        oldest.unwrap_or_else(Instant::now)
    }

    pub async fn put_pinned(&self, content: &[u8]) -> Result<(BlobRef, GcPin)> {
        let group = Arc::new(self.own_group(content));
        self.pins.with(|pins| {
            pins.retain(|pin| pin.strong_count() > 0);
            pins.push(Arc::downgrade(&group));
        });
        Ok((self.put_in(&group, content).await?, GcPin(group)))
    }

    /// Brings a blob that is pinned or named under the commit that is open, as a write of it would.
    pub async fn touch(&self, blob: &BlobRef) {
        self.last_written.lock().await.insert(blob.group.clone(), Instant::now());
    }

    /// Spares the write where `known` already has this content.
    pub async fn put_unless(&self, known: Option<&BlobRef>, content: &[u8]) -> Result<BlobRef> {
        match known.filter(|known| known.sha256 == sha256_hex(content)) {
            Some(known) => Ok(known.clone()),
            None => self.put(content).await,
        }
    }

    pub async fn put(&self, content: &[u8]) -> Result<BlobRef> {
        self.put_in(&self.own_group(content), content).await
    }

    pub async fn put_in(&self, group: &str, content: &[u8]) -> Result<BlobRef> {
        self.last_written.lock().await.insert(group.to_owned(), Instant::now());
        let blob = BlobRef::of(group, content);
        for (index, chunk) in content.chunks(CHUNK_BYTES).enumerate() {
            // Looking first saves sending a large chunk that is there already.
            if blob.chunks == 1 || self.secrets.get_metadata_opt(&blob.chunk_name(index)).await?.is_none() {
                create_if_absent(&self.secrets, &chunk_secret(&blob, index, chunk, self.clock.now())).await?;
            }
        }
        Ok(blob)
    }

    pub async fn get(&self, blob: &BlobRef) -> Result<Bytes> {
        let (mut content, mut charge) = (Vec::new(), MemoryReservation::default());
        charge.add(blob.chunks * CHUNK_BYTES)?;
        for index in 0..blob.chunks {
            content.extend(chunk_of(self.secrets.get(&blob.chunk_name(index)).await?));
        }
        Ok(charge.attach(verified(blob, content)?))
    }

    pub async fn get_group(&self, group: &str) -> Result<Group> {
        let mut found: BTreeMap<BlobRef, HashMap<String, Vec<u8>>> = BTreeMap::new();
        for secret in self.secrets.list(&in_group(group)).await? {
            let annotation = |key: &str| secret.annotations().get(key).cloned().unwrap_or_default();
            let blob = BlobRef {
                group: group.to_owned(),
                sha256: annotation(CHECKSUM_ANNOTATION),
                // With no chunks, it fails its checksum.
                chunks: annotation(CHUNKS_ANNOTATION).parse().unwrap_or_default(),
            };
            found.entry(blob).or_default().insert(secret.name_any(), chunk_of(secret));
        }
        let count = found.len();
        let whole = found.into_iter().filter_map(|(blob, mut chunks)| {
            let chunks: Option<Vec<_>> = blob.chunk_names().map(|name| chunks.remove(&name)).collect();
            verified(&blob, chunks?.concat()).ok()
        });
        let blobs: Vec<_> = whole.collect();
        Ok(Group { has_damage: blobs.len() < count, blobs })
    }

    pub async fn delete_chunks(&self, names: Vec<String>) -> Result<()> {
        let delete = |name: String| async move {
            tolerate(NOT_FOUND, self.secrets.delete(&name, &DeleteParams::default()).await)
        };
        Ok(futures::stream::iter(names).map(Ok).try_for_each_concurrent(DELETIONS_AT_ONCE, delete).await?)
    }

    /// For when the names are not known. To find them, the API server reads every Secret in our namespace.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.secrets.delete_collection(&DeleteParams::default(), &in_group(group)).await?;
        Ok(())
    }

    /// Each with the names of its chunks. It leaves out those whose documents a restore may have yet to bring.
    pub async fn groups(&self) -> Result<HashMap<String, Vec<String>>> {
        let mut params = ListParams::default().labels(&format!("{KIND_LABEL}={KIND}")).limit(PAGE_SIZE);
        let mut groups: HashMap<String, Vec<String>> = HashMap::new();
        let mut skipped = HashSet::new();
        loop {
            let page = self.secrets.list_metadata(&params).await?;
            for chunk in &page {
                if let Some(group) = chunk.labels().get(GROUP_LABEL) {
                    groups.entry(group.clone()).or_default().push(chunk.name_any());
                    if Age::of(&chunk.metadata).is_newly_restored(self.clock.now()) {
                        skipped.insert(group.clone());
                    }
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                groups.retain(|group, _| !skipped.contains(group));
                return Ok(groups);
            }
        }
    }

    /// Deletes groups that no document names. `settled_until` is from before the documents were read.
    pub async fn collect(
        &self,
        unnamed: impl IntoIterator<Item = (String, Vec<String>)>,
        settled_until: Instant,
    ) -> Result<()> {
        self.last_written.lock().await.retain(|_, written| *written >= settled_until);
        for (group, chunks) in unnamed {
            // Held over the deletion, so that a `put` of the same content comes wholly before or after it.
            let last_written = self.last_written.lock().await;
            let is_pinned =
                self.pins.with(|pins| pins.iter().filter_map(Weak::upgrade).any(|pin| *pin == group));
            if !last_written.contains_key(&group) && !is_pinned {
                self.delete_chunks(chunks).await?;
            }
        }
        Ok(())
    }

    fn own_group(&self, content: &[u8]) -> String {
        let prefix = self.shard.as_ref().map(|id| format!("{id}.")).unwrap_or_default();
        format!("{prefix}{:.40}", sha256_hex(content))
    }
}

/// The id of the shard that wrote a group. Journals count as the default shard's: a record names one before it exists.
pub fn shard_of(group: &str) -> Option<&str> {
    group.split_once('.').map(|(id, _)| id)
}

fn in_group(group: &str) -> ListParams {
    ListParams::default().labels(&format!("{KIND_LABEL}={KIND},{GROUP_LABEL}={group}"))
}

fn chunk_secret(blob: &BlobRef, index: usize, chunk: &[u8], now: Timestamp) -> Secret {
    let map =
        |pairs: [(&str, &str); 2]| Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    let mut secret = Secret {
        metadata: ObjectMeta {
            name: Some(blob.chunk_name(index)),
            labels: map([(KIND_LABEL, KIND), (GROUP_LABEL, &blob.group)]),
            annotations: map([
                (CHECKSUM_ANNOTATION, &blob.sha256),
                (CHUNKS_ANNOTATION, &blob.chunks.to_string()),
            ]),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        data: Some(BTreeMap::from([(CHUNK_KEY.to_owned(), ByteString(chunk.to_vec()))])),
        ..Secret::default()
    };
    Age::default().annotate(&mut secret.metadata, now);
    secret
}

fn chunk_of(secret: Secret) -> Vec<u8> {
    secret.data.and_then(|mut data| data.remove(CHUNK_KEY)).unwrap_or_default().0
}

fn verified(blob: &BlobRef, content: Vec<u8>) -> Result<Bytes> {
    ensure!(
        sha256_hex(&content) == blob.sha256,
        "the blob in Secret {} does not match its checksum",
        blob.chunk_name(0)
    );
    Ok(content.into())
}
