//! How a user asks for what only the controller can reach. docs/cli.md has the protocol.
//!
//! A request is an annotation of its own, so the spec is left alone and two people never overwrite each other. The
//! answer is in `status.answers` until the annotation goes. Bulk data travels beside them, as a [`Parcel`].

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AnyJson, Changes};

/// Followed by the request's id. The value is a [`Request`], in JSON.
pub const REQUEST_ANNOTATION_PREFIX: &str = "request.belay.dev/";
/// On the parts of a parcel: the request's id.
pub const REQUEST_LABEL: &str = "belay.dev/request";
pub const REQUEST_FORMAT: u32 = 1;

/// An id becomes part of names and of a label.
pub fn is_request_id(text: &str) -> bool {
    (8..=32).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub format: u32,
    /// Of the object, so that a copy of it, as from a backup, does not carry the request out again.
    pub uid: String,
    #[serde(flatten)]
    pub ask: Ask,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "camelCase")]
pub enum Ask {
    /// The text of the latest plan that had changes, with a [`ShownPlan`].
    Plan,
    /// A [`StateHistory`].
    History,
    /// The state, or an earlier version of it.
    Pull { version: Option<String> },
    /// `basis` is that of the [`StateHistory`] which the user has seen.
    Write { source: StateSource, basis: String, force: bool },
    /// Copies the state that was applied to where the spec now leads.
    Migrate,
    /// A [`HeldLock`], or nothing.
    Lock,
    /// Frees the lock with this id. `force` does so even if its holder is alive.
    Unlock { id: String, force: bool },
    /// Whether a runner starts and can be reached.
    Probe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateSource {
    Pushed(Parcel),
    Version(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub id: String,
    /// Whether the request was carried out.
    pub done: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub finding: AnyJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parcel: Option<Parcel>,
}

/// Gzipped data, split over Secrets if it is a state and else over ConfigMaps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parcel {
    pub parts: u32,
    /// Of the parts together.
    pub sha256: String,
}

impl Parcel {
    pub const KEY: &str = "part.gz";
    pub const PART_BYTES: usize = 1_000_000;
    /// Enough for the largest state, even if it does not compress.
    pub const MAX_PARTS: u32 = 270;

    pub fn request_part(id: &str, index: u32) -> String {
        format!("belay-request-{id}-{index}")
    }

    pub fn answer_part(id: &str, index: u32) -> String {
        format!("belay-answer-{id}-{index}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownPlan {
    pub id: String,
    pub run: String,
    pub revision: String,
    pub at: Timestamp,
    pub changes: Changes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateHistory {
    pub secret: String,
    /// Changes with every write of that Secret.
    pub basis: String,
    /// What the Secret holds, in words.
    pub stored: String,
    /// The latest first.
    pub versions: Vec<StateVersion>,
    /// Why other versions are not listed, and what would release them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateVersion {
    pub id: String,
    pub lineage: String,
    pub serial: u64,
    pub at: Timestamp,
    /// "run", "command" or "other".
    pub writer: String,
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldLock {
    pub id: String,
    pub who: String,
    pub operation: String,
    pub since: String,
    pub holder: Liveness,
    /// How that is known.
    pub evidence: String,
    /// Whether it takes a run to free it, as for the user's own backend.
    pub needs_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Liveness {
    /// A run of this object. Belay frees it, and nobody else may.
    Ours,
    Alive,
    Dead,
    Unknown,
}
