//! Requests from the CLI for data and actions that only the controller has access to. docs/cli.md has the
//! protocol.
//!
//! Each request is a separate annotation, so the spec does not change and two users never overwrite each other.
//! The response is in `status.answers` until the annotation is removed. Large data is sent as a [`Payload`].

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AnyJson, Changes};

/// The annotation's key is this prefix and the request's id. Its value is a [`Request`], in JSON.
pub const REQUEST_ANNOTATION_PREFIX: &str = "request.belay.dev/";
/// Labels the parts of a [`Payload`] with the request's id.
pub const REQUEST_LABEL: &str = "belay.dev/request";
pub const REQUEST_FORMAT: u32 = 1;

/// True if `text` is a valid id. Ids are restricted because they become part of object names and of a label.
pub fn is_request_id(text: &str) -> bool {
    (8..=32).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub format: u32,
    /// The object's UID. A copy of the object, such as one from a backup, must not repeat the request.
    pub uid: String,
    #[serde(flatten)]
    pub kind: RequestKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "camelCase")]
pub enum RequestKind {
    /// Returns the text of the latest plan that had changes, and a [`ShownPlan`].
    Plan,
    /// Returns a [`StateHistory`].
    History,
    /// Returns the state, or an earlier version of it.
    Pull { version: Option<String> },
    /// Replaces the state. `basis` comes from the [`StateHistory`] that the user was shown.
    Write { source: StateSource, basis: String, force: bool },
    /// Copies the last applied state to the workspace and backend that the spec now names.
    Migrate,
    /// Returns a [`HeldLock`] if the state is locked.
    Lock,
    /// Releases the lock with this id. With `force`, it is released even if its holder is alive.
    Unlock { id: String, force: bool },
    /// Checks that a runner starts and that the controller can reach it.
    Probe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateSource {
    Pushed(Payload),
    Version(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Response {
    /// The id of the request.
    pub id: String,
    /// Whether the request was carried out.
    pub done: bool,
    /// The outcome, or the reason for a refusal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The result, whose form depends on the request.
    #[serde(rename = "finding", default, skip_serializing_if = "AnyJson::is_null")]
    pub result: AnyJson,
    /// Describes a result that is too large for status, and is stored in Secrets or ConfigMaps.
    #[serde(rename = "parcel", skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
}

/// Describes gzipped data that is split into parts. A state is stored in Secrets, and other data in ConfigMaps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Payload {
    /// The number of Secrets or ConfigMaps that hold the data.
    pub parts: u32,
    /// The SHA-256 checksum of all the parts, joined in order.
    pub sha256: String,
}

impl Payload {
    pub const KEY: &str = "part.gz";
    pub const PART_BYTES: usize = 1_000_000;
    /// Enough for the largest state, even if it does not compress.
    pub const MAX_PARTS: u32 = 270;

    pub fn request_part(id: &str, index: u32) -> String {
        format!("belay-request-{id}-{index}")
    }

    pub fn response_part(id: &str, index: u32) -> String {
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
    /// The warnings that the plan has gained while it waited. Its text has the others.
    #[serde(default, rename = "laterWarnings", skip_serializing_if = "Vec::is_empty")]
    pub later_warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateHistory {
    pub secret: String,
    /// A token that changes with every write of the state's Secret.
    pub basis: String,
    /// A description of what the Secret holds, for the user.
    pub stored: String,
    /// The stored versions, newest first.
    pub versions: Vec<StateVersion>,
    /// Why other versions are not listed, and how to get access to them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateVersion {
    pub id: String,
    pub lineage: String,
    pub serial: u64,
    pub at: Timestamp,
    /// Who wrote the version: "run", "command" or "other".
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
    /// The evidence for `holder`, for the user.
    pub evidence: String,
    /// True if only a run can release the lock, as with the user's own backend.
    pub needs_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Liveness {
    /// A run of this object holds the lock. Only Belay may release it.
    #[serde(rename = "ours")]
    OwnRun,
    Alive,
    Dead,
    Unknown,
}
