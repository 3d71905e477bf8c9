//! The latest versions of one managed state. They outlive the object, as the state does.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::blob::BlobRef;
use super::naming::sha256_hex;
use super::state::{Location, Version};

/// How long data is retained: a history after its Secret and its object are deleted, an unrecovered journal after its
/// object is deleted, and the last version of a lineage after the next lineage starts.
pub const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);
const MAX_VERSIONS: usize = 5;
/// Beyond this limit no further lineage is retained, so that many new lineages cannot evict an earlier one.
const MAX_RETAINED_LINEAGES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub location: Location,
    /// Oldest first.
    pub versions: Vec<StateRevision>,
    /// When the state's Secret was first found to be missing.
    pub missing_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StateRevision {
    pub version: Version,
    /// The checksum of the state file. The blob is that file, gzipped.
    pub sha256: String,
    pub blob: BlobRef,
    /// The id of the lock under which Belay wrote this version. Empty if someone else wrote it.
    pub lock_id: String,
    pub at: Timestamp,
    /// `None` in versions that 775f34c wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_uid: Option<String>,
    /// True only if the state is known to have no resources.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty: bool,
    /// Set on the last version of a lineage, when another lineage or another namespace follows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_until: Option<Timestamp>,
}

impl StateRevision {
    fn is_continued_by(&self, later: &StateRevision) -> bool {
        self.version.lineage == later.version.lineage && self.namespace_uid == later.namespace_uid
    }
}

impl History {
    pub fn new(location: Location) -> Self {
        Self { location, versions: Vec::new(), missing_since: None }
    }

    pub fn key(location: &Location) -> String {
        format!("{:.32}", sha256_hex(location.identity()))
    }

    pub fn find(&self, sha256: &str) -> Option<&StateRevision> {
        self.versions.iter().find(|revision| revision.sha256 == sha256)
    }

    /// Adds a version and drops the oldest ones. The version with the checksum `current` is never dropped, because
    /// for a large state it is the only copy.
    pub fn add(&mut self, new: StateRevision, current: Option<&str>, now: Timestamp) {
        self.missing_since = None;
        self.versions.retain(|revision| revision.sha256 != new.sha256);
        for revision in &mut self.versions {
            if revision.is_continued_by(&new) || revision.retained_until.is_some_and(|until| until <= now) {
                revision.retained_until = None;
            }
        }
        let has_room = self.retained() < MAX_RETAINED_LINEAGES;
        if let Some(last) = self.versions.last_mut()
            && has_room
            && !last.is_empty
            && !last.is_continued_by(&new)
        {
            last.retained_until = now.checked_add(RETENTION).ok();
        }
        self.versions.push(StateRevision { retained_until: None, ..new });

        let mut excess = (self.versions.len() - self.retained()).saturating_sub(MAX_VERSIONS);
        self.versions.retain(|revision| {
            let is_dropped =
                excess > 0 && revision.retained_until.is_none() && Some(revision.sha256.as_str()) != current;
            excess -= usize::from(is_dropped);
            !is_dropped
        });
    }

    fn retained(&self) -> usize {
        self.versions.iter().filter(|revision| revision.retained_until.is_some()).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, location, revision};

    const DAY: i64 = 24 * 3600;

    fn sums(history: &History) -> Vec<&str> {
        history.versions.iter().map(|revision| revision.sha256.as_str()).collect()
    }

    #[test]
    fn history_is_bounded_and_keeps_the_current_version() {
        let mut history = History::new(location());
        for serial in [0, 1, 2, 3, 4, 5, 6, 6] {
            history.add(revision("n", "a", serial), Some("n-a0"), at(0));
        }
        assert_eq!(sums(&history), ["n-a0", "n-a3", "n-a4", "n-a5", "n-a6"]);
    }

    #[test]
    fn the_last_version_of_a_lineage_stays_for_the_whole_retention() {
        for (namespace, lineage) in [("n", "b"), ("recreated", "a")] {
            let mut history = History::new(location());
            history.add(revision("n", "a", 1), None, at(0));
            history.add(revision("n", "a", 2), None, at(0));
            for serial in 10..20 {
                history.add(revision(namespace, lineage, serial), None, at(DAY));
            }
            history.add(revision(namespace, lineage, 20), None, at(8 * DAY - 1));
            assert_eq!((sums(&history)[0], history.versions.len()), ("n-a2", 6));
            history.add(revision(namespace, lineage, 21), None, at(8 * DAY));
            assert_eq!((history.find("n-a2"), history.versions.len()), (None, 5));
        }
    }

    #[test]
    fn retained_lineages_are_bounded_and_new_ones_evict_no_earlier_one() {
        let mut history = History::new(location());
        for lineage in 0..1000 {
            history.add(revision("n", &format!("{lineage}:"), 1), None, at(0));
        }
        assert_eq!(
            (sums(&history)[0], history.versions.len()),
            ("n-0:1", MAX_RETAINED_LINEAGES + MAX_VERSIONS)
        );
    }
}
