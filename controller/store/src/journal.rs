//! A run's journal: batches of entries that only runners can decode. They are blobs in a group that is named after
//! the run.
//!
//! A runner resends whatever was not acknowledged, so batches may overlap and no cursor is stored. The store can lose
//! batches, as in a restore of etcd. A gap in the entry numbers shows such a loss, and an entry without data marks a
//! loss at the end.

pub mod quota;
mod refill;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_core::model::{BlobRef, Error, Result};
use belay_proto::{Blob, JournalEntry};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use crate::blobs::BlobStore;
use crate::gzip;

pub use self::refill::refill;

/// The limit on one run's compressed journal. It is all stored in etcd, which the whole cluster depends on.
pub const MAX_STORED_BYTES: usize = 128 << 20;

/// What this process knows of a journal.
#[derive(Clone, Default)]
pub struct JournalChunkNames {
    /// The names of the journal's Secrets, if this process wrote all of them. They avoid a search by label.
    names: Arc<Mutex<Option<BTreeSet<String>>>>,
    /// The highest number of an entry that was stored.
    last_stored: Arc<Mutex<Option<u64>>>,
}

impl JournalChunkNames {
    /// Starts tracking the names of a journal that is known to be empty.
    pub fn begin(&self) {
        self.names.lock().get_or_insert_default();
    }

    fn is_known_to_be_empty(&self) -> bool {
        self.names.lock().as_ref().is_some_and(BTreeSet::is_empty)
    }

    fn add_names(&self, blob: &BlobRef) {
        if let Some(names) = self.names.lock().as_mut() {
            names.extend(blob.chunk_names());
        }
    }

    fn mark_stored(&self, batch: &[JournalEntry]) {
        let mut last_stored = self.last_stored.lock();
        *last_stored = batch.iter().map(|entry| entry.number).max().max(*last_stored);
    }
}

/// Returns how many bytes the batch takes in the store.
pub async fn append(
    blobs: &BlobStore,
    run_id: &str,
    batch: &[JournalEntry],
    chunk_names: &JournalChunkNames,
) -> Result<usize> {
    let packed = gzip::compress(encode(batch)).await?;
    // The names are tracked first, because a write that times out may still take effect.
    chunk_names.add_names(&BlobRef::of(run_id, &packed));
    blobs.put_in(run_id, &packed).await?;
    chunk_names.mark_stored(batch);
    Ok(packed.len())
}

/// Marks a loss at the end of the journal, for a run whose runner is gone and cannot resend anything. Such a loss
/// leaves no gap, so only the process that stored the entries can detect it.
pub async fn mark_lost_end(blobs: &BlobStore, run_id: &str, chunk_names: &JournalChunkNames) -> Result<()> {
    let Some(last) = *chunk_names.last_stored.lock() else { return Ok(()) };
    if read(blobs, run_id).await?.last().is_none_or(|entry| entry.number < last) {
        append(blobs, run_id, &[lost(last)], chunk_names).await?;
    }
    Ok(())
}

pub async fn delete(blobs: &BlobStore, run_id: &str, chunk_names: JournalChunkNames) -> Result<()> {
    let names = chunk_names.names.lock().take();
    match names {
        Some(names) => blobs.delete_chunks(names.into_iter().collect()).await,
        None => blobs.delete_group(run_id).await,
    }
}

/// Returns the stored entries, in order. A damaged batch may have been the last one, so it counts as a loss at the
/// end.
pub async fn read(blobs: &BlobStore, run_id: &str) -> Result<Vec<JournalEntry>> {
    let group = blobs.get_group(run_id).await?;
    let mut has_damage = group.has_damage;
    let mut by_number = BTreeMap::new();
    for batch in group.blobs {
        match unpack(batch).await {
            Ok(entries) => entries.into_iter().for_each(|entry| insert(&mut by_number, entry)),
            Err(error) if error.is_out_of_memory() => return Err(error),
            Err(_) => has_damage = true,
        }
    }
    if has_damage {
        let next = by_number.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
        by_number.insert(next, lost(next));
    }
    Ok(by_number.into_values().collect())
}

/// The numbers of the entries that need not be stored again.
pub async fn stored_numbers(
    blobs: &BlobStore,
    run_id: &str,
    chunk_names: &JournalChunkNames,
) -> Result<BTreeSet<u64>> {
    if chunk_names.is_known_to_be_empty() {
        return Ok(BTreeSet::new());
    }
    Ok(numbers(&read(blobs, run_id).await?))
}

pub fn encode(entries: &[JournalEntry]) -> Bytes {
    entries.iter().flat_map(Message::encode_length_delimited_to_vec).collect()
}

async fn unpack(batch: Bytes) -> Result<Vec<JournalEntry>> {
    let mut batch = gzip::decompress(batch, Blob::Journal.limit()).await?;
    let mut entries = Vec::new();
    while !batch.is_empty() {
        entries.push(JournalEntry::decode_length_delimited(&mut batch).map_err(Error::other)?);
    }
    Ok(entries)
}

/// A real entry replaces a loss marker with the same number.
fn insert(by_number: &mut BTreeMap<u64, JournalEntry>, entry: JournalEntry) {
    if !is_lost(&entry) || !by_number.contains_key(&entry.number) {
        by_number.insert(entry.number, entry);
    }
}

/// The numbers of the entries that are not loss markers.
pub fn numbers(entries: &[JournalEntry]) -> BTreeSet<u64> {
    entries.iter().filter(|entry| !is_lost(entry)).map(|entry| entry.number).collect()
}

/// A marker for an entry that existed and was lost.
pub fn lost(number: u64) -> JournalEntry {
    JournalEntry { number, data: Bytes::new() }
}

fn is_lost(entry: &JournalEntry) -> bool {
    entry.data.is_empty()
}
