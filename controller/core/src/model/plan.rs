//! What the record keeps of a plan, apart from its files.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanReport {
    /// True if the plan destroys, replaces or forgets an object, or if that cannot be ruled out.
    pub is_destructive: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_targeted: bool,
    /// Equal for two plans of one object exactly if they have the same changes. Absent if there are none, or if only
    /// their counts are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Redacted, one line each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The latest attempt to check a pending plan against a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanCheck {
    /// The id of the run that made the plan.
    pub planned_by: String,
    pub at: Timestamp,
    /// When the plan was last found to have the same changes.
    pub confirmed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_superseded: bool,
    /// Those that the plan did not have when it was made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The key of one object's fingerprints. It never leaves the controller, so nobody can test a guess of a sensitive value
/// against a fingerprint, or against the fingerprint of an object of their own.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FingerprintKey(pub(crate) String);

impl fmt::Debug for FingerprintKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FingerprintKey")
    }
}
