use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerraformStatus {
    /// The generation that the Ready condition last gave an outcome for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The value of reconcile.fluxcd.io/requestedAt that was last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
    /// The latest TerraformRun, which may be under way. Its pod has the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_attempted_revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_planned_revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_planned_generation: Option<i64>,
    /// It does not move on a plan without changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_plan_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_successful_reconcile_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_drift_detected_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_by_drift_detection_at: Option<Time>,
    /// The names of the module's outputs, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub available_outputs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<LockStatus>,
    /// Changes that a run began and whose result is not in the state. Each stays until it is acknowledged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncertain: Vec<UncertainChange>,
    /// Failed runs since the last success or change of inputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconciliation_failures: Option<i64>,
    /// When a run that failed is next tried, unless an input changes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_retry_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanStatus>,
    /// The state's resources, with spec.enableInventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Inventory>,
    /// To requests of the CLI. Each stays until its annotation goes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<crate::request::Answer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    /// The id of the plan whose changes are not applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// The changes that are not applied, as +ADD ~CHANGE -DESTROY.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<String>,
    /// The id of the latest plan that began to apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied: Option<String>,
    /// Of the pending plan, or else of the one that the latest run applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_destroy_plan: Option<bool>,
    /// Of the same plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_drift_detection_plan: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    pub entries: Vec<InventoryEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InventoryEntry {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "t")]
    pub kind: String,
    /// The attribute arn, else id, else empty. Secrets in it are blanked out.
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockStatus {
    /// The id of someone else's lock that this object waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// The id of the lock that it waited for before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UncertainChange {
    pub address: String,
    pub action: String,
    /// The TerraformRun that began the change.
    pub run: String,
    /// What else is known, such as the object's id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

/// The reasons of conditions and Events. docs/troubleshooting.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Reason {
    Progressing,
    Queued,
    Suspended,

    TerraformPlannedWithChanges,
    TerraformPlannedNoChanges,
    TerraformAppliedSucceed,
    TerraformAppliedFail,
    TerraformOutputsAvailable,
    TerraformOutputsWritten,
    NoDrift,
    DriftDetected,

    InvalidSpec,
    UnsupportedField,
    AccessDenied,
    ArtifactFailed,
    VarsGenerationFailed,
    BackendConfigFailed,
    LockHeld,
    StateMismatch,
    StateUnreadable,
    StateTooLarge,
    StateReplaced,
    ProviderCacheUnused,
    ForceUnlock,
    Recovering,
    Recovered,
    RecoveryFailed,
    UncertainChanges,
    NotJournaled,

    RunnerNotStarted,
    RunnerUnreachable,
    RunnerLost,
    RunInterrupted,
    TFExecNewFailed,
    TFExecInitFailed,
    SelectWorkspaceFailed,
    TFExecPlanFailed,
    DriftDetectionFailed,
    TFExecApplyFailed,
    TFExecOutputFailed,
    OutputsWritingFailed,
    ReconciliationFailed,

    RunnerStarting,
    Stopping,
    TimedOut,
    Cancelled,
    NotConverging,
    RetryLimitReached,
    ApprovalRefused,

    DependencyNotReady,
    DependencyCycle,
    // Spelt as tofu-controller spells it.
    DeletionBlockedByDependantsReason,
    NamespaceTerminating,
    IdentityLost,
    RescueImpossible,
    StateNotOwned,
    NotDestroyed,
    DestroyBlockedByDependants,
    WaitingForNewObjects,
    StateInUse,

    TemplateGenerationFailed,
    PostPlanningWebhookFailed,
    HealthChecksSucceed,
    HealthChecksFailed,
    GlassBroken,
    DestroyNotConfirmed,
    RunnerOverprivileged,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_troubleshooting_page_has_one_entry_for_each_reason() {
        let page = include_str!("../../../docs/troubleshooting.md");
        let mut entries: Vec<_> =
            page.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once("` |")?.0)).collect();
        let schema = schemars::schema_for!(Reason);
        let mut reasons: Vec<_> =
            schema.get("enum").unwrap().as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
        entries.sort_unstable();
        reasons.sort_unstable();
        assert_eq!(entries, reasons);
    }
}
