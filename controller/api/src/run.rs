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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerraformRunStatus {
    pub phase: Option<RunPhase>,
    /// What the plan held.
    pub changes: Option<Changes>,
    /// Whether an apply began. Without one, the run changed no infrastructure.
    pub apply_started: Option<bool>,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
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
