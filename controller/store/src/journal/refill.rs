//! Completes the journal of a finished run that needs a recovery, while its runner still exists.

use std::pin::pin;
use std::time::Duration;

use belay_core::model::Result;
use belay_proto::JournalEntry;
use futures::{Stream, StreamExt};
use tokio::time::timeout;

use super::quota::{self, Quota};
use super::{JournalChunkNames, append, lost, numbers, read};
use crate::blobs::BlobStore;

/// A finished runner sends its entries at once. A runner below level 3 drops acknowledged entries, so it may send
/// nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BATCH_ENTRIES: usize = 256;

/// Stores the entries that the store lacks and the runner still has, and marks a loss at the end. `length` is the
/// number of entries in the journal, and `read_from` opens the runner's journal at an entry number.
pub async fn refill<S, F>(
    blobs: &BlobStore,
    run_id: &str,
    chunk_names: &JournalChunkNames,
    length: u64,
    read_from: impl FnOnce(u64) -> F,
) -> Result<()>
where
    F: Future<Output = Result<S>>,
    S: Stream<Item = Result<JournalEntry>>,
{
    let entries = read(blobs, run_id).await?;
    let mut stored = numbers(&entries);
    let mut weight = quota::weight(&entries, 0);
    drop(entries);
    let Some(first_missing) = (0..length).find(|number| !stored.contains(number)) else { return Ok(()) };
    let last = length - 1;
    let mut batches = pin!(read_from(first_missing).await?.ready_chunks(MAX_BATCH_ENTRIES));
    while let Ok(Some(batch)) = timeout(IDLE_TIMEOUT, batches.next()).await {
        let mut batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let is_last = batch.last().is_some_and(|entry| entry.number >= last);
        batch.retain(|entry| !stored.contains(&entry.number));
        if quota::for_weight(weight + quota::weight(&batch, 0)) == Quota::HardLimit {
            break;
        }
        if !batch.is_empty() {
            weight += quota::weight(&batch, append(blobs, run_id, &batch, chunk_names).await?);
            stored.extend(numbers(&batch));
        }
        if is_last {
            break;
        }
    }
    if !stored.contains(&last) {
        append(blobs, run_id, &[lost(last)], chunk_names).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use crate::journal::tests::{entries, journal_of};
    use futures::stream;

    use super::*;

    /// Refills from a runner that has the `available` entries out of 6. Its stream stays open, as a real runner's
    /// does.
    async fn refill_from(blobs: &BlobStore, available: Range<u64>) -> Result<()> {
        let read_from = async |from: u64| {
            let sent = entries(available.filter(|number| *number >= from));
            Ok(stream::iter(sent).map(Ok).chain(stream::pending()))
        };
        refill(blobs, "run", &JournalChunkNames::default(), 6, read_from).await
    }

    #[tokio::test]
    async fn a_runner_refills_what_it_still_has_and_nothing_is_stored_twice() {
        for (available, expected) in [(0..6, entries(0..6)), (2..6, entries([0, 2, 3, 4, 5]))] {
            let (server, blobs) = journal_of(&[0..1, 3..4]).await;
            refill_from(&blobs, available.clone()).await.unwrap();
            assert_eq!(read(&blobs, "run").await.unwrap(), expected);
            refill_from(&blobs, available).await.unwrap();
            assert_eq!(server.names().len(), 3);
        }
    }

    #[tokio::test]
    async fn an_end_that_the_runner_no_longer_has_is_marked_as_lost_until_it_is_stored() {
        let (_server, blobs) = journal_of(&[0..1, 1..2]).await;
        refill_from(&blobs, 6..6).await.unwrap();
        assert_eq!(read(&blobs, "run").await.unwrap(), [entries(0..2), vec![lost(5)]].concat());
        refill_from(&blobs, 0..6).await.unwrap();
        assert_eq!(read(&blobs, "run").await.unwrap(), entries(0..6));
    }

    #[tokio::test]
    async fn a_refill_that_the_store_refuses_fails() {
        let (server, blobs) = journal_of(&[0..1, 1..2]).await;
        server.fail_creates(1, 403, "Forbidden");
        assert!(refill_from(&blobs, 0..6).await.is_err());
    }
}
