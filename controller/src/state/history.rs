//! The latest versions of one managed state. They outlive the object, as the state does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Location, Version};
use crate::naming::sha256_hex;
use crate::store::document::Document;
use crate::store::vault::BlobRef;

const KEPT_VERSIONS: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub location: Location,
    /// Oldest first.
    pub versions: Vec<Kept>,
    /// When the state's Secret was first found gone.
    pub missing_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    pub version: Version,
    /// Of the state file. The blob is that file, gzipped.
    pub sha256: String,
    pub blob: BlobRef,
    /// The lock under which we wrote it. Empty for one that someone else wrote.
    pub lock_id: String,
    pub at: Timestamp,
}

impl Document for History {
    const KIND: &str = "state";
    const FORMAT: u32 = 1;
}

impl History {
    pub fn new(location: Location) -> Self {
        Self { location, versions: Vec::new(), missing_since: None }
    }

    pub fn key(location: &Location) -> String {
        format!("{:.32}", sha256_hex(location.identity()))
    }

    pub fn find(&self, sha256: &str) -> Option<&Kept> {
        self.versions.iter().find(|kept| kept.sha256 == sha256)
    }

    /// The version `in_force` is never dropped: for a large state, this is its only copy.
    pub fn add(&mut self, new: Kept, in_force: Option<&str>) {
        self.versions.retain(|kept| kept.sha256 != new.sha256);
        self.versions.push(new);
        self.missing_since = None;
        if self.versions.len() > KEPT_VERSIONS
            && let Some(oldest) = self.versions.iter().position(|kept| Some(kept.sha256.as_str()) != in_force)
        {
            self.versions.remove(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn history_is_bounded_and_keeps_the_version_in_force() {
        let mut history = History::new(testing::location());
        for serial in [0, 1, 2, 3, 4, 5, 6, 6] {
            let version = Version { lineage: "a".into(), serial };
            let kept = Kept {
                version,
                sha256: serial.to_string(),
                blob: testing::blob(),
                lock_id: String::new(),
                at: testing::at(0),
            };
            history.add(kept, Some("0"));
        }
        assert_eq!(
            history.versions.iter().map(|kept| kept.version.serial).collect::<Vec<_>>(),
            [0, 3, 4, 5, 6]
        );
    }
}
