//! The parts of a spec that put files into a run, take its plan out, and bound its retries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One key of a Secret, written as a file before init.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileMapping {
    pub secret_ref: SecretKeyRef,
    pub location: FileLocation,
    /// Within the location.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    pub name: String,
    /// The Secret must have it.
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
    pub name: Option<String>,
    /// Another namespace needs the controller's --allow-cross-namespace-refs.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remediation {
    /// How often a failed run is repeated with the same inputs. 0 if unset; a negative number means no limit.
    pub retries: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReadablePlan {
    None,
    Json,
    Human,
}
