//! The record of an apply. A `Journal` holds the entries that are not yet stored, and a `History` is what a
//! recovery makes of those that were.

mod entry;
mod history;

use std::collections::VecDeque;

use belay_proto::JournalEntry;
use futures::Stream;
use tokio::sync::watch;

pub use self::entry::{Action, Encoded, Entry, Outcome, Reply, Step};
pub use self::history::{Call, History, Progress};

#[derive(Default)]
struct Entries {
    stored: u64,
    unstored: VecDeque<JournalEntry>,
}

impl Entries {
    fn length(&self) -> u64 {
        self.stored + self.unstored.len() as u64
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
                entries.unstored.push_back(JournalEntry { number: entries.length(), data: piece.into() });
            }
        });
    }

    /// Resolves once the first `length` entries are stored.
    pub async fn stored(&self, length: u64) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|entries| entries.stored >= length).await;
    }

    pub fn acknowledge(&self, stored: u64) {
        self.0.send_modify(|entries| {
            while entries.stored < stored && entries.unstored.pop_front().is_some() {
                entries.stored += 1;
            }
        });
    }

    /// Starts at `from`, or at the first entry that is not stored if that is later.
    pub fn follow(&self, from: u64) -> impl Stream<Item = JournalEntry> + use<> {
        futures::stream::unfold((self.0.subscribe(), from), |(mut journal, from)| async move {
            let entry = {
                let entries =
                    journal.wait_for(|entries| entries.length() > from.max(entries.stored)).await.ok()?;
                entries.unstored.get(usize::try_from(from.saturating_sub(entries.stored)).ok()?)?.clone()
            };
            let next = entry.number + 1;
            Some((entry, (journal, next)))
        })
    }
}
