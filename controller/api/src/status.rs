use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerraformStatus {
    /// The latest generation for which the Ready condition has reported an outcome. It is -1 until the
    /// controller has seen the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The standard Kubernetes conditions of the object. See docs/api.md#conditions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The value of the annotation `reconcile.fluxcd.io/requestedAt` that Belay last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
    /// The name of the latest TerraformRun, which may be in progress. Its pod has the same name, unless it
    /// reuses a warm runner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<String>,
    /// Why a change of the code started the latest run, such as the file that changed. See
    /// docs/runs.md#which-commits-start-a-run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run_cause: Option<String>,
    /// The product and version that the engine last reported, such as `OpenTofu 1.12.6`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// The source revision of the latest run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_attempted_revision: Option<String>,
    /// The source revision of the latest completed plan. It also advances for a commit that needs no run. See
    /// docs/runs.md#which-commits-start-a-run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_planned_revision: Option<String>,
    /// The object's generation at the latest completed plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_planned_generation: Option<i64>,
    /// The source revision of the latest apply that ran to its end. Neither a plan without changes nor a
    /// targeted apply advances it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_revision: Option<String>,
    /// When the latest plan was completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_plan_at: Option<Time>,
    /// When the latest successful run ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_successful_reconcile_at: Option<Time>,
    /// When a drift check last found changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_drift_detected_at: Option<Time>,
    /// When a drift check last applied changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_by_drift_detection_at: Option<Time>,
    /// The names of the module's outputs, in sorted order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub available_outputs: Vec<String>,
    /// The state locks of others that this object has waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<LockStatus>,
    /// Changes that a run began and whose result is not in the state. Each entry stays until it is
    /// acknowledged. See docs/operations.md#uncertain-changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncertain: Vec<UncertainChange>,
    /// The number of runs in a row that have failed with the same inputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconciliation_failures: Option<i64>,
    /// When the failed run will be retried, unless an input changes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_retry_at: Option<Time>,
    /// The pending plan and the last applied plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanStatus>,
    /// The resources in the state, if `spec.enableInventory` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Inventory>,
    /// The controller's responses to requests from the `belay` command. Each stays until its request
    /// annotation is removed. See docs/cli.md#how-requests-work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<crate::request::Response>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    /// The id of the plan whose changes are not yet applied. Set `spec.approvePlan` to it to approve the
    /// plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// The changes that are planned and not applied, such as `+3 ~1 -0` for three to add, one to change and
    /// none to destroy. Imports, moves and what is forgotten follow in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<String>,
    /// The engine that made the pending plan. No other version can apply it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// The id of the latest plan that began to apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied: Option<String>,
    /// Whether the pending plan, or else the plan that the latest run applied, is a destroy plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_destroy_plan: Option<bool>,
    /// Whether the pending plan, or else the plan that the latest run applied, came from a drift check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_drift_detection_plan: Option<bool>,
    /// When a new plan was last found to have the same changes as the pending plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_checked_at: Option<Time>,
    /// The warnings of the pending plan, or else of the latest run. See docs/runs.md#warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    /// One entry for each resource instance in the state, including data sources.
    pub entries: Vec<InventoryEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InventoryEntry {
    /// The name of the resource.
    #[serde(rename = "n")]
    pub name: String,
    /// The type of the resource.
    #[serde(rename = "t")]
    pub kind: String,
    /// The resource's `arn` attribute, or else its `id` attribute, or else an empty string. Secrets in it are
    /// redacted.
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockStatus {
    /// The id of the lock that someone else holds and that this object is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// The id of the previous lock that this object waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UncertainChange {
    /// The address of the resource.
    pub address: String,
    /// What the run was doing to the resource, such as `create`.
    pub action: String,
    /// The name of the TerraformRun that began the change.
    pub run: String,
    /// Anything else that is known, such as the resource's id.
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
    JournalNotStored,
    RecordMissing,
    LargeState,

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
    UpgradeOnInit,
    RetryLimitReached,
    ApprovalRefused,
    PlanSuperseded,

    DependencyNotReady,
    DependencyCycle,
    // The suffix is tofu-controller's spelling.
    DeletionBlockedByDependantsReason,
    NamespaceTerminating,
    IdentityLost,
    IdentityMissing,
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
    DestroyIncomplete,
    RunnerOverprivileged,
    UnsupportedEngine,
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
