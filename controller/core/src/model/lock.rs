//! A state lock.

use belay_proto::shorten;
use serde::{Deserialize, Serialize};

const MAX_FIELD_BYTES: usize = 256;

/// A state lock, in the engines' format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LockInfo {
    #[serde(rename = "ID")]
    pub id: String,
    pub operation: String,
    pub info: String,
    pub who: String,
    pub created: String,
}

impl From<LockInfo> for belay_proto::LockInfo {
    fn from(LockInfo { id, operation, info, who, created }: LockInfo) -> Self {
        Self { id, operation, info, who, created, ..Self::default() }
    }
}

impl From<belay_proto::LockInfo> for LockInfo {
    fn from(lock: belay_proto::LockInfo) -> Self {
        let [id, operation, info, who, created] =
            [lock.id, lock.operation, lock.info, lock.who, lock.created]
                .map(|field| shorten(field, MAX_FIELD_BYTES));
        Self { id, operation, info, who, created }
    }
}

impl LockInfo {
    /// The host that `who` names.
    pub fn host(&self) -> Option<String> {
        belay_proto::LockInfo::from(self.clone()).host().map(str::to_owned)
    }
}

impl std::fmt::Display for LockInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", belay_proto::LockInfo::from(self.clone()))
    }
}
