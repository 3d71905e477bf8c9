//! The part of a record that tracks users' requests.

use belay_api::request::{Response, ShownPlan};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::blob::BlobRef;
use super::state::{Location, Version};

const MAX_CLOSED_IDS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestLog {
    /// Set before the lock is taken, and cleared by the write that stores the response.
    #[serde(rename = "writing")]
    pub pending_write: Option<PendingStateWrite>,
    /// Oldest first. Each stays until its annotation is removed.
    #[serde(rename = "answered")]
    pub completed: Vec<CompletedRequest>,
    /// The ids of the latest closed requests, so that an annotation which is added again does nothing.
    pub closed: Vec<String>,
    /// The latest plan that had changes.
    pub plan: Option<TextPlan>,
    /// While this is set, every run with the trigger `Command` is a step of the migration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<Migration>,
}

/// A request to copy the applied state to the location that the spec now selects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    /// The id of the request.
    pub id: String,
    /// The gzipped state. `None` until it has been read.
    pub state: Option<BlobRef>,
    /// The id of the run that read the state, if it came from the user's own backend.
    pub read_by: Option<String>,
}

/// A write of the state that may have begun.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingStateWrite {
    pub id: String,
    pub location: Location,
    pub sha256: String,
    pub version: Version,
    #[serde(default, rename = "isEmpty", skip_serializing_if = "std::ops::Not::not")]
    pub is_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompletedRequest {
    pub at: Timestamp,
    #[serde(rename = "answer")]
    pub response: Response,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextPlan {
    pub about: ShownPlan,
    /// Redacted and gzipped.
    pub text: BlobRef,
    /// A gzipped [`belay_plan::Plan`] in JSON, which is redacted too. A runner of level 2 gives none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<BlobRef>,
}

impl PendingStateWrite {
    pub const LOCK_PREFIX: &str = "belay-request-";

    pub fn lock_id(&self) -> String {
        format!("{}{}", Self::LOCK_PREFIX, self.id)
    }
}

impl RequestLog {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn responses(&self) -> Vec<Response> {
        self.completed.iter().map(|it| it.response.clone()).collect()
    }

    pub fn has_handled(&self, id: &str) -> bool {
        self.completed.iter().any(|it| it.response.id == id) || self.closed.iter().any(|closed| closed == id)
    }

    /// True if the lock belongs to a request that is already handled. The write that takes a lock can time out, be
    /// reported as failed, and take effect later.
    pub fn is_stale_own_lock(&self, lock_id: &str) -> bool {
        lock_id.strip_prefix(PendingStateWrite::LOCK_PREFIX).is_some_and(|id| self.has_handled(id))
    }

    pub fn close(&mut self, id: &str) {
        self.completed.retain(|it| it.response.id != id);
        self.closed.insert(0, id.to_owned());
        self.closed.truncate(MAX_CLOSED_IDS);
    }
}
