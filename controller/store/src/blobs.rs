//! Blobs of any size, split over Secrets and named by their checksum, so that objects which share a source
//! share one copy of it.

mod collector;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use belay_core::model::api_error::has_reason;
use belay_core::model::naming::sha256_hex;
use belay_core::model::{BlobRef, CHUNK_BYTES, Error, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams};
use kube::core::response::reason;
use tokio::time::Instant;

use self::collector::PendingWrites;
use crate::api::{NOT_FOUND, create, ignore_status};
use crate::memory::MemoryReservation;
use crate::{Age, Clock, KIND_LABEL};

pub use self::collector::{GcGuard, GcPin, ListedGroup, MAX_COMMIT_DELAY, OTHER_WRITER_GRACE};

/// The kind carries the version of this layout.
const KIND: &str = "blob-v1";
/// Chunks are garbage collected by group. A shared blob has its own group, and all batches of a journal share one.
const GROUP_LABEL: &str = "belay.dev/group";
const CHECKSUM_ANNOTATION: &str = "belay.dev/sha256";
const CHUNKS_ANNOTATION: &str = "belay.dev/chunks";
/// Followed by the id of a process. The value is when that process last used the chunk.
const WRITER_ANNOTATION_PREFIX: &str = "belay.dev/used-by-";
/// A record's blob of at most this size is stored inline in the record.
const MAX_INLINE_BYTES: usize = 8 << 10;
const CHUNK_KEY: &str = "chunk";
const DELETIONS_AT_ONCE: usize = 8;

pub struct Group {
    /// The intact blobs, in no particular order.
    pub blobs: Vec<Bytes>,
    /// True if another blob of the group lacks a chunk or does not match its checksum.
    pub has_damage: bool,
}

#[derive(Clone)]
pub struct BlobStore {
    secrets: Api<Secret>,
    clock: Clock,
    /// The prefix of this store's group names. Only the shard that writes a group knows when it may be collected.
    shard: Option<String>,
    /// The key of this process's writer annotation.
    writer: String,
    pending: Arc<PendingWrites>,
}

impl BlobStore {
    /// `writer_id` is unique to this store.
    pub fn new(secrets: Api<Secret>, shard: Option<&str>, writer_id: &str, clock: Clock) -> Self {
        let writer = format!("{WRITER_ANNOTATION_PREFIX}{:.12}", sha256_hex(writer_id));
        Self { secrets, clock, shard: shard.map(str::to_owned), writer, pending: Arc::default() }
    }

    /// Stores a blob that a record will refer to. A small blob is inline, and costs no request.
    pub async fn put_for_record(&self, content: &[u8]) -> Result<BlobRef> {
        if content.len() <= MAX_INLINE_BYTES { Ok(BlobRef::inline(content)) } else { self.put(content).await }
    }

    pub async fn put(&self, content: &[u8]) -> Result<BlobRef> {
        self.put_in(&self.own_group(content), content).await
    }

    pub async fn put_pinned(&self, content: &[u8]) -> Result<(BlobRef, GcPin)> {
        let group = self.own_group(content);
        let pin = self.pin(&group);
        Ok((self.put_in(&group, content).await?, pin))
    }

    pub async fn put_in(&self, group: &str, content: &[u8]) -> Result<BlobRef> {
        self.pending.last_written.lock().await.insert(group.to_owned(), Instant::now());
        let blob = BlobRef::of(group, content);
        for (index, chunk) in content.chunks(CHUNK_BYTES).enumerate() {
            let name = blob.chunk_name(index);
            // Checking first avoids sending a large chunk that already exists.
            if blob.chunks > 1 && self.mark_used(&name).await? {
                continue;
            }
            let mut secret = chunk_secret(&blob, index, chunk, self.clock.now());
            secret.annotations_mut().insert(self.writer.clone(), self.clock.now().to_string());
            match create(&self.secrets, &secret).await {
                Err(error) if has_reason(&error, reason::ALREADY_EXISTS) => {
                    if !self.mark_used(&name).await? {
                        return Err(Error::Conflict);
                    }
                }
                created => drop(created?),
            }
        }
        Ok(blob)
    }

    /// Protects an existing blob from the collector, as writing it again would. Fails if it has been collected.
    pub async fn touch(&self, blob: &BlobRef) -> Result<()> {
        self.pending.last_written.lock().await.insert(blob.group.clone(), Instant::now());
        for name in blob.chunk_names() {
            if !self.mark_used(&name).await? {
                return Err(Error::other(format!("the Secret {name} has been deleted")));
            }
        }
        Ok(())
    }

    /// Returns whether the chunk exists.
    async fn mark_used(&self, name: &str) -> Result<bool> {
        let patch = serde_json::json!({ "metadata": { "annotations": { &self.writer: self.clock.now() } } });
        match self.secrets.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(error) if has_reason(&error, NOT_FOUND) => Ok(false),
            patched => Ok(patched.map(|_| true)?),
        }
    }

    pub async fn get(&self, blob: &BlobRef) -> Result<Bytes> {
        if let Some(content) = &blob.inline {
            return verified(blob, content.0.clone());
        }
        let mut content = Vec::new();
        let mut reservation = MemoryReservation::default();
        reservation.add(blob.chunks * CHUNK_BYTES)?;
        for index in 0..blob.chunks {
            content.extend(chunk_of(self.secrets.get(&blob.chunk_name(index)).await?));
        }
        Ok(reservation.attach(verified(blob, content)?))
    }

    pub async fn get_group(&self, group: &str) -> Result<Group> {
        let mut found: BTreeMap<BlobRef, HashMap<String, Vec<u8>>> = BTreeMap::new();
        for secret in self.secrets.list(&in_group(group)).await? {
            let annotation = |key: &str| secret.annotations().get(key).cloned().unwrap_or_default();
            let blob = BlobRef {
                group: group.to_owned(),
                sha256: annotation(CHECKSUM_ANNOTATION),
                // An invalid count becomes zero, so the blob fails its checksum.
                chunks: annotation(CHUNKS_ANNOTATION).parse().unwrap_or_default(),
                inline: None,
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
            ignore_status(NOT_FOUND, self.secrets.delete(&name, &DeleteParams::default()).await)
        };
        Ok(futures::stream::iter(names).map(Ok).try_for_each_concurrent(DELETIONS_AT_ONCE, delete).await?)
    }

    /// Deletes a group whose chunk names are not known. The API server then has to read every Secret in Belay's
    /// namespace.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.secrets.delete_collection(&DeleteParams::default(), &in_group(group)).await?;
        Ok(())
    }

    fn own_group(&self, content: &[u8]) -> String {
        let prefix = self.shard.as_ref().map(|id| format!("{id}.")).unwrap_or_default();
        format!("{prefix}{:.40}", sha256_hex(content))
    }
}

/// The id of the shard that wrote a group. Journals belong to the default shard, which is safe because a record
/// refers to a journal before it exists.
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
    if sha256_hex(&content) != blob.sha256 {
        return Err(Error::other(format!(
            "the blob in Secret {} does not match its checksum",
            blob.chunk_name(0)
        )));
    }
    Ok(content.into())
}
