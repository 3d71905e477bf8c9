use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NameRef;

/// What the run was started for.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "belay.dev",
    version = "v1alpha1",
    kind = "TerraformRun",
    shortname = "tfrun",
    namespaced,
    status = "TerraformRunStatus",
    doc = "One attempt to apply or destroy a Terraform object. It is history: editing or deleting it changes nothing.",
    printcolumn = r#"{"name": "Terraform", "type": "string", "jsonPath": ".spec.terraformRef.name"}"#,
    printcolumn = r#"{"name": "Trigger", "type": "string", "jsonPath": ".spec.trigger"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Changes", "type": "string", "jsonPath": ".status.summary"}"#,
    printcolumn = r#"{"name": "Duration", "type": "string", "jsonPath": ".status.duration"}"#,
    printcolumn = r#"{"name": "Revision", "type": "string", "jsonPath": ".spec.revision", "priority": 1}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TerraformRunSpec {
    pub terraform_ref: NameRef,
    pub trigger: Trigger,
    /// The revision of the code.
    pub revision: String,
    /// The generation of the Terraform object.
    pub generation: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Trigger {
    Created,
    InputsChanged,
    Requested,
    Retry,
    DriftCheck,
    Deletion,
    Recovery,
    Interval,
    Approval,
    BreakGlass,
    Command,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerraformRunStatus {
    pub phase: Option<RunPhase>,
    /// The runner's pod. It has the run's name, unless it is a warm one from an earlier run.
    pub pod: Option<String>,
    /// What the plan held.
    pub changes: Option<Changes>,
    /// The same, as +ADD ~CHANGE -DESTROY.
    pub summary: Option<String>,
    /// Whether an apply began. Without one, the run changed no infrastructure.
    pub apply_started: Option<bool>,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// From start to finish, such as 1m5s.
    pub duration: Option<String>,
    /// Where the time went, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<PhaseTime>,
    /// Of the apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseTime {
    pub name: String,
    pub started_at: Time,
    /// Absent while it lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millis: Option<i64>,
}

/// Counted as the plan's changes are, where a replacement is two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub done: i64,
    pub failed: i64,
    /// The addresses of up to 10 changes that have begun and not ended.
    pub in_flight: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RunPhase {
    Pending,
    Planning,
    Applying,
    Recovering,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub add: i64,
    pub change: i64,
    pub destroy: i64,
}

impl std::fmt::Display for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "+{} ~{} -{}", self.add, self.change, self.destroy)
    }
}

/// The key of a run's kept log, which is gzipped, and has the time at the start of each line.
pub const LOG_KEY: &str = "log.gz";

/// Of the ConfigMap that has that log.
pub fn log_name(run: &str) -> String {
    format!("{run}-log")
}

/// A length of time in its two largest units.
pub fn brief_duration(seconds: i64) -> String {
    let both = |large: i64, large_unit, small: i64, small_unit| match seconds % large / small {
        0 => format!("{}{large_unit}", seconds / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", seconds / large),
    };
    match seconds {
        ..60 => format!("{}s", seconds.max(0)),
        60..3600 => both(60, 'm', 1, 's'),
        3600..86_400 => both(3600, 'h', 60, 'm'),
        _ => both(86_400, 'd', 3600, 'h'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_at_most_two_units_and_is_never_negative() {
        assert_eq!(
            [-3, 59, 60, 65, 3725, 90_000].map(brief_duration),
            ["0s", "59s", "1m", "1m5s", "1h2m", "1d1h"]
        );
    }
}
