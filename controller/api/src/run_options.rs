//! The parts of a spec for mapped files, readable plans and the retry limit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One key of a Secret, written as a file before init.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileMapping {
    /// The Secret and the key that have the file's content.
    pub secret_ref: SecretKeyRef,
    /// The directory that `path` is relative to: the runner's `home`, or `workspace` for the root module's
    /// directory.
    pub location: FileLocation,
    /// The path of the file, within `location`.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The name of the Secret.
    pub name: String,
    /// The key to read. The run fails if this field is unset or the Secret lacks the key.
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileLocation {
    Home,
    Workspace,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The name of the Secret.
    pub name: Option<String>,
    /// The namespace of the referenced object. Another namespace needs the chart's `allowCrossNamespaceRefs`.
    ///
    /// Default: this object's namespace.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remediation {
    /// How many times a failed run is retried with the same inputs before the object stalls. A negative
    /// number means no limit. A run that was evicted or killed is always retried, and so is a destroy on
    /// deletion.
    ///
    /// Default: `0`.
    pub retries: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReadablePlan {
    None,
    Json,
    Human,
}
