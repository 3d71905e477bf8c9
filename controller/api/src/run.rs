use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NameRef;

/// Why the run started, and which inputs it uses.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "belay.dev",
    version = "v1alpha1",
    kind = "TerraformRun",
    shortname = "tfrun",
    namespaced,
    status = "TerraformRunStatus",
    doc = "One attempt to apply or destroy a Terraform object. It is only history, so editing or deleting it has no effect.",
    printcolumn = r#"{"name": "Terraform", "type": "string", "jsonPath": ".spec.terraformRef.name"}"#,
    printcolumn = r#"{"name": "Trigger", "type": "string", "jsonPath": ".spec.trigger"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Changes", "type": "string", "jsonPath": ".status.summary"}"#,
    printcolumn = r#"{"name": "Duration", "type": "string", "jsonPath": ".status.duration"}"#,
    printcolumn = r#"{"name": "Revision", "type": "string", "jsonPath": ".spec.revision", "priority": 1}"#,
    printcolumn = r#"{"name": "Engine", "type": "string", "jsonPath": ".status.engine", "priority": 1}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TerraformRunSpec {
    /// The Terraform object that the run belongs to.
    pub terraform_ref: NameRef,
    /// Why the run started. See docs/runs.md#when-a-run-starts.
    pub trigger: Trigger,
    /// The source revision that the run uses.
    pub revision: String,
    /// The generation of the Terraform object that the run uses.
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
    PlanCheck,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerraformRunStatus {
    /// What the run is doing. It ends as `Succeeded`, `Failed` or `Cancelled`.
    pub phase: Option<RunPhase>,
    /// The name of the runner pod. It is the name of the run, unless the run reuses a warm runner.
    pub pod: Option<String>,
    /// The image of the runner's container, with its digest if the node has reported one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The product and version that the engine reported, such as `OpenTofu 1.12.6`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// Why a change of the code started the run, such as the file that changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The numbers of changes in the plan. A replacement counts as one addition and one destruction.
    pub changes: Option<Changes>,
    /// The same numbers as text, such as `+3 ~1 -0`.
    pub summary: Option<String>,
    /// A keyed hash of the plan's changes. Two runs of one object have the same fingerprint exactly if they
    /// planned the same changes, with the same values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The warnings of the plan and of its apply. See docs/runs.md#warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Whether an apply began. If none did, the run changed no infrastructure.
    pub apply_started: Option<bool>,
    /// The outcome, as a reason of the Ready condition. See docs/troubleshooting.md.
    pub reason: Option<String>,
    /// The outcome, as the message of the Ready condition.
    pub message: Option<String>,
    /// When the run started, after any wait in the queue.
    pub started_at: Option<Time>,
    /// When the run ended.
    pub finished_at: Option<Time>,
    /// The time from `startedAt` to `finishedAt`, such as `1m5s`.
    pub duration: Option<String>,
    /// The steps of the run, in order, with the time that each took.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<PhaseTime>,
    /// The progress of the apply, at most 2 seconds out of date. A replacement counts as two changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseTime {
    /// One of `Starting` (the pod), `Initializing`, `Planning`, `Reviewing`, `Applying`, `ReadingOutputs`,
    /// `Recovering` and `Held`.
    pub name: String,
    /// When the step started.
    pub started_at: Time,
    /// How many milliseconds the step took. It is absent while the step is in progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millis: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The number of changes that have succeeded.
    pub done: i64,
    /// The number of changes that have failed.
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
    /// The number of resources to create.
    pub add: i64,
    /// The number of resources to update in place.
    pub change: i64,
    /// The number of resources to destroy.
    pub destroy: i64,
    /// The number of existing resources to import into the state.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub import: i64,
    /// The number of resources that move to another address.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub r#move: i64,
    /// The number of resources that leave the state and are not destroyed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub forget: i64,
    /// The number of outputs that are added, changed or removed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub outputs: i64,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

impl Changes {
    /// Such as `1 to add, 0 to change, 0 to destroy, 2 to forget`.
    pub fn in_words(&self) -> String {
        let Self { add, change, destroy, .. } = self;
        let usual = format!("{add} to add, {change} to change, {destroy} to destroy");
        [vec![usual], self.in_state()].concat().join(", ")
    }

    /// What changes only in the state. Most plans change outputs, so those are named only if nothing else changes.
    fn in_state(&self) -> Vec<String> {
        if self.outputs > 0 && *self == (Self { outputs: self.outputs, ..Self::default() }) {
            return vec![format!("{} output(s) to update", self.outputs)];
        }
        let counts = [(self.import, "import"), (self.r#move, "move"), (self.forget, "forget")];
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, verb)| format!("{count} to {verb}"))
            .collect()
    }
}

impl std::fmt::Display for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "+{} ~{} -{}", self.add, self.change, self.destroy)?;
        self.in_state().iter().try_for_each(|part| write!(f, ", {part}"))
    }
}

/// The ConfigMap key of a run's saved log. The log is gzipped, and each line starts with a timestamp.
pub const LOG_KEY: &str = "log.gz";

/// The name of the ConfigMap that holds a run's saved log.
pub fn log_name(run: &str) -> String {
    format!("{run}-log")
}

/// Formats a duration with its two largest units, such as `1h2m`.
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
    fn what_changes_only_in_the_state_is_shown() {
        let outputs = Changes { outputs: 2, ..Changes::default() };
        assert_eq!(outputs.to_string(), "+0 ~0 -0, 2 output(s) to update");
        assert_eq!(Changes { add: 1, ..outputs }.to_string(), "+1 ~0 -0");
        let changes = Changes { import: 1, forget: 3, ..outputs };
        assert_eq!(changes.to_string(), "+0 ~0 -0, 1 to import, 3 to forget");
        assert_eq!(changes.in_words(), "0 to add, 0 to change, 0 to destroy, 1 to import, 3 to forget");
    }

    #[test]
    fn a_duration_has_at_most_two_units_and_is_never_negative() {
        assert_eq!(
            [-3, 59, 60, 65, 3725, 90_000].map(brief_duration),
            ["0s", "59s", "1m", "1m5s", "1h2m", "1d1h"]
        );
    }
}
