//! A run's journal: batches of entries that only runners can read, in the vault's group of that run.
//!
//! A runner sends again whatever was not acknowledged, so batches may overlap and no cursor is kept. The store
//! can lose batches, as in a restore of etcd. A gap in the numbers shows that, and an entry with no data marks a lost end.

pub mod quota;
mod refill;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_core::model::{BlobRef, Error, Result};
use belay_proto::{Blob, JournalEntry};
use bytes::Bytes;
use prost::Message;

use crate::blobs::BlobStore;
use crate::{Shared, gzip};

pub use self::refill::refill;

/// Compressed, for one run. It all lands in etcd, which the whole cluster needs.
pub const MAX_STORED_BYTES: usize = 128 << 20;

/// What this process has seen of a journal.
#[derive(Clone, Default)]
pub struct JournalChunkNames {
    /// The names of its Secrets, if it was seen from its beginning. They spare the API server a search.
    names: Arc<Shared<Option<BTreeSet<String>>>>,
    /// The highest number of an entry that was stored.
    last_stored: Arc<Shared<Option<u64>>>,
}

impl JournalChunkNames {
    /// For a journal that is known to be empty.
    pub fn begin(&self) {
        self.names.with(|names| _ = names.get_or_insert_default());
    }

    fn is_known_to_be_empty(&self) -> bool {
        self.names.with(|names| names.as_ref().is_some_and(BTreeSet::is_empty))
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
    // Noted first, as a write that is given up may still take effect.
    let blob = BlobRef::of(run_id, &packed);
    chunk_names.names.with(|names| names.iter_mut().for_each(|names| names.extend(blob.chunk_names())));
    blobs.put_in(run_id, &packed).await?;
    chunk_names.last_stored.with(|last| *last = batch.iter().map(|entry| entry.number).max().max(*last));
    Ok(packed.len())
}

/// For a run whose runner has gone, and so cannot send anything again. An end that the store has lost leaves no gap, so
/// only this process can tell.
pub async fn mark_lost_end(blobs: &BlobStore, run_id: &str, chunk_names: &JournalChunkNames) -> Result<()> {
    let Some(last) = chunk_names.last_stored.with(|last| *last) else { return Ok(()) };
    if read(blobs, run_id).await?.last().is_none_or(|entry| entry.number < last) {
        append(blobs, run_id, &[lost(last)], chunk_names).await?;
    }
    Ok(())
}

pub async fn delete(blobs: &BlobStore, run_id: &str, chunk_names: JournalChunkNames) -> Result<()> {
    match chunk_names.names.with(Option::take) {
        Some(names) => blobs.delete_chunks(names.into_iter().collect()).await,
        None => blobs.delete_group(run_id).await,
    }
}

/// The entries that the store has, in order. A damaged batch may have been the last, and so counts as a lost end.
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

/// An entry takes the place of the mark that it was lost.
fn insert(by_number: &mut BTreeMap<u64, JournalEntry>, entry: JournalEntry) {
    if !is_lost(&entry) || !by_number.contains_key(&entry.number) {
        by_number.insert(entry.number, entry);
    }
}

/// Of those that are not lost.
pub fn numbers(entries: &[JournalEntry]) -> BTreeSet<u64> {
    entries.iter().filter(|entry| !is_lost(entry)).map(|entry| entry.number).collect()
}

/// The mark that an entry existed.
pub fn lost(number: u64) -> JournalEntry {
    JournalEntry { number, data: Bytes::new() }
}

fn is_lost(entry: &JournalEntry) -> bool {
    entry.data.is_empty()
}
