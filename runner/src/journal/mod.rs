//! The record of an apply. A `Journal` holds the entries that are not yet stored, and the latest stored ones. A
//! `History` is a recovery's view of the entries that it gets.

mod encrypted;
mod entry;
mod history;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use belay_proto::JournalEntry;
use futures::{Stream, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::encrypted::decrypt;
pub use self::entry::{Encoded, Entry, Outcome, Reply};
pub use self::history::{Call, History, Progress};
use crate::cipher::Cipher;

/// Each write costs a Secret, so entries are batched for this long, unless every open step is waiting for them.
const BATCH_INTERVAL: Duration = Duration::from_millis(30);
/// The limit on acknowledged entries that are kept. They are sent again if the store loses them, as after a restore
/// of etcd.
const MAX_RETAINED_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Entries {
    stored: u64,
    /// The latest of the stored entries.
    retained: VecDeque<JournalEntry>,
    retained_bytes: usize,
    unstored: VecDeque<JournalEntry>,
    /// The journal length that each waiting call needs to be stored.
    awaited: Vec<u64>,
    open_steps: usize,
    /// True if every change begins with a call that the tap holds back, so that nothing rests on an entry until a call waits for it.
    calls_wait: bool,
    cipher: Option<Arc<Cipher>>,
}

impl Entries {
    fn length(&self) -> u64 {
        self.stored + self.unstored.len() as u64
    }

    /// The number of the first entry that can still be sent.
    fn first(&self) -> u64 {
        self.stored - self.retained.len() as u64
    }

    fn retain(&mut self, entry: JournalEntry) {
        self.retained_bytes += entry.data.len();
        self.retained.push_back(entry);
        while self.retained_bytes > MAX_RETAINED_BYTES
            && let Some(oldest) = self.retained.pop_front()
        {
            self.retained_bytes -= oldest.data.len();
        }
    }

    /// False while the entries from `from` on can wait for the next one, as a step's start does for its call.
    fn are_needed(&self, from: u64) -> bool {
        !self.calls_wait || self.awaited.iter().any(|length| *length > from)
    }

    /// Whether the engine can do nothing until entries from `from` on are stored.
    fn blocks_all_steps(&self, from: u64) -> bool {
        self.awaited.iter().filter(|length| **length > from).count() >= self.open_steps
    }
}

#[derive(Clone, Default)]
pub struct Journal(watch::Sender<Entries>);

impl Journal {
    pub fn length(&self) -> u64 {
        self.0.borrow().length()
    }

    pub fn append(&self, entry: &Entry) {
        self.0.send_modify(|entries| {
            for piece in entry.encode() {
                let number = entries.length();
                let data = match &entries.cipher {
                    Some(cipher) => encrypted::encrypt(cipher, number, piece),
                    None => piece,
                };
                entries.unstored.push_back(JournalEntry { number, data: data.into() });
            }
        });
    }

    /// Call this before the first entry.
    pub fn encrypt_with(&self, cipher: Arc<Cipher>) {
        self.0.send_modify(|entries| entries.cipher = Some(cipher));
    }

    pub fn set_calls_wait(&self, calls_wait: bool) {
        self.0.send_modify(|entries| entries.calls_wait = calls_wait);
    }

    pub fn set_open_steps(&self, count: usize) {
        self.0.send_if_modified(|entries| std::mem::replace(&mut entries.open_steps, count) > count);
    }

    /// Resolves once all that has been appended is stored.
    pub async fn stored(&self) {
        let length = self.length();
        self.0.send_modify(|entries| entries.awaited.push(length));
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|entries| entries.stored >= length).await;
    }

    pub fn acknowledge(&self, stored: u64) {
        self.0.send_modify(|entries| {
            while entries.stored < stored
                && let Some(entry) = entries.unstored.pop_front()
            {
                entries.retain(entry);
                entries.stored += 1;
            }
            entries.awaited.retain(|length| *length > stored);
        });
    }

    /// Streams the entries from `from` on, or from the oldest one that is still kept.
    pub fn follow(&self, from: u64) -> impl Stream<Item = JournalEntry> + use<> {
        let start = (self.0.subscribe(), from, Instant::now());
        let batches = futures::stream::unfold(start, |(mut journal, from, due)| async move {
            let has_new_entries = |entries: &Entries| entries.length() > from.max(entries.first());
            drop(
                timeout_at(
                    due,
                    journal.wait_for(|entries| has_new_entries(entries) && entries.blocks_all_steps(from)),
                )
                .await,
            );
            drop(journal.wait_for(has_new_entries).await.ok()?);
            if Instant::now() >= due {
                drop(timeout(BATCH_INTERVAL, journal.wait_for(|entries| entries.are_needed(from))).await);
            }
            let (batch, next) = {
                let entries = journal.wait_for(has_new_entries).await.ok()?;
                let known = usize::try_from(from.saturating_sub(entries.first())).ok()?;
                let all = entries.retained.iter().chain(&entries.unstored);
                (all.skip(known).cloned().collect::<Vec<_>>(), entries.length())
            };
            Some((futures::stream::iter(batch), (journal, next, Instant::now() + BATCH_INTERVAL)))
        });
        batches.flatten()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_write_is_urgent_only_once_every_open_step_waits_for_it() {
        let journal = Journal::default();
        let wait = || {
            journal.append(&Entry::CutOff);
            assert!(journal.stored().now_or_never().is_none());
        };
        let is_urgent = |from| journal.0.borrow().blocks_all_steps(from);
        journal.set_open_steps(2);
        wait();
        assert!(!is_urgent(0));
        wait();
        assert!(is_urgent(0) && !is_urgent(1));

        let mut numbers = Box::pin(journal.follow(0).map(|entry| entry.number).ready_chunks(10));
        assert_eq!(numbers.next().await.unwrap(), [0, 1]);
        journal.acknowledge(2);
        wait();
        assert!(!is_urgent(0));
        assert_eq!(numbers.next().await.unwrap(), [2]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_start_of_a_step_shares_a_write_with_its_call_unless_calls_do_not_wait() {
        for (calls_wait, first_batch) in [(true, vec![0, 1]), (false, vec![0])] {
            let journal = Journal::default();
            journal.set_calls_wait(calls_wait);
            journal.set_open_steps(1);
            let mut numbers = Box::pin(journal.follow(0).map(|entry| entry.number).ready_chunks(10));
            let step = async {
                journal.append(&Entry::CutOff);
                tokio::time::sleep(Duration::from_millis(5)).await;
                journal.append(&Entry::CutOff);
                assert!(journal.stored().now_or_never().is_none());
            };
            assert_eq!(tokio::join!(numbers.next(), step).0.unwrap(), first_batch);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_entry_that_no_call_waits_for_is_sent_after_the_batch_interval() {
        let journal = Journal::default();
        journal.set_calls_wait(true);
        journal.set_open_steps(1);
        journal.append(&Entry::CutOff);
        let start = Instant::now();
        Box::pin(journal.follow(0)).next().await.unwrap();
        assert_eq!(start.elapsed(), BATCH_INTERVAL);
    }

    #[tokio::test]
    async fn only_the_latest_acknowledged_entries_are_kept() {
        let journal = Journal::default();
        let data = bytes::Bytes::from(vec![0; MAX_RETAINED_BYTES / 2]);
        let large = (0..4).map(|number| JournalEntry { number, data: data.clone() });
        journal.0.send_modify(|entries| entries.unstored.extend(large));
        journal.acknowledge(3);
        let mut numbers = Box::pin(journal.follow(0).map(|entry| entry.number).ready_chunks(10));
        assert_eq!(numbers.next().await.unwrap(), [1, 2, 3]);
    }
}
