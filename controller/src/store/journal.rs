//! A run's journal: batches of entries that only runners can read, in the vault's group of that run.
//!
//! A runner sends again whatever was not acknowledged, so batches may overlap and no cursor is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use belay_proto::{Blob, JournalEntry};
use bytes::Bytes;
use prost::Message;

use super::vault::{BlobRef, Vault};
use crate::gzip;
use crate::operator::Shared;

/// Compressed, for one run. It all lands in etcd, which the whole cluster needs.
pub const MAX_STORED_BYTES: usize = 128 << 20;

/// The names of a journal's Secrets, if this process has seen it from its beginning. They spare the API server a search.
#[derive(Clone, Default)]
pub struct Trail(Arc<Shared<Option<BTreeSet<String>>>>);

impl Trail {
    /// For a journal that is known to be empty.
    pub fn begin(&self) {
        self.0.with(|names| _ = names.get_or_insert_default());
    }
}

/// Returns how many bytes the batch takes in the store.
pub async fn append(vault: &Vault, run_id: &str, batch: &[JournalEntry], trail: &Trail) -> Result<usize> {
    let packed = gzip::compress(encode(batch)).await?;
    // Noted first, as a write that is given up may still take effect.
    let blob = BlobRef::of(run_id, &packed);
    trail.0.with(|names| names.iter_mut().for_each(|names| names.extend(blob.chunk_names())));
    vault.put_in(run_id, &packed).await.map(|_| packed.len())
}

pub async fn delete(vault: &Vault, run_id: &str, trail: Trail) -> Result<()> {
    match trail.0.with(Option::take) {
        Some(names) => vault.delete_chunks(names.into_iter().collect()).await,
        None => vault.delete_group(run_id).await,
    }
}

pub async fn read(vault: &Vault, run_id: &str) -> Result<Vec<JournalEntry>> {
    let mut entries = Vec::new();
    for batch in vault.get_group(run_id).await? {
        let mut batch = gzip::decompress(batch, Blob::Journal.limit()).await?;
        while !batch.is_empty() {
            entries.push(JournalEntry::decode_length_delimited(&mut batch)?);
        }
    }
    in_order(entries)
}

pub fn encode(entries: &[JournalEntry]) -> Bytes {
    entries.iter().flat_map(Message::encode_length_delimited_to_vec).collect()
}

/// A batch is sent only after all before it are stored, so a gap means that one was deleted.
fn in_order(entries: Vec<JournalEntry>) -> Result<Vec<JournalEntry>> {
    let by_number: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.number, entry)).collect();
    if let Some((missing, _)) = (0..).zip(by_number.keys()).find(|(expected, number)| expected != *number) {
        anyhow::bail!("entry {missing} of the run's journal is missing from the controller's namespace");
    }
    Ok(by_number.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(numbers: &[u64]) -> Vec<JournalEntry> {
        numbers.iter().map(|&number| JournalEntry { number, data: number.to_string().into() }).collect()
    }

    #[test]
    fn overlapping_batches_give_each_entry_once() {
        assert_eq!(in_order(entries(&[2, 3, 0, 1, 1, 2])).unwrap(), entries(&[0, 1, 2, 3]));
    }

    #[test]
    fn a_gap_is_an_error_and_never_a_shorter_journal() {
        assert!(in_order(entries(&[0, 2])).unwrap_err().to_string().contains("entry 1"));
    }
}
