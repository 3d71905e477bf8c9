//! One run, as the record has it.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::{Changes, ReadablePlan, Reason, Trigger};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::blob::BlobRef;
use super::condition_error::ConditionError;
use super::known_state::Backend;
use super::lock::LockInfo;
use super::state::{Location, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    /// Of the TerraformRun.
    pub name: String,
    #[serde(rename = "purpose")]
    pub kind: RunKind,
    pub trigger: Trigger,
    pub generation: i64,
    pub requested_at: Option<String>,
    pub created_at: Timestamp,
    pub inputs: Inputs,
    /// A recovery inherits the dead run's lock, so that nobody can use the state in between.
    pub lock_id: String,
    pub stage: Stage,
    /// The checksum of the managed state that the run started from.
    pub base_state: Option<String>,
    pub changes: Option<Changes>,
    /// Stored before the apply is permitted.
    pub plan: Option<BlobRef>,
    /// While set, no lease is granted. It is unique, so that a wait for one mark never counts for another.
    pub takeover_mark: Option<String>,
    /// Why we stop the run. It is the verdict if the stop cuts the run short.
    #[serde(rename = "halt")]
    pub stop_reason: Option<ConditionError>,
    #[serde(rename = "placement", default)]
    pub pod_source: PodSource,
    #[serde(rename = "saw", default)]
    pub observed: ObservedInputs,
    pub readable: Option<ReadablePlan>,
    /// Stored before the runner is told that its plan must wait.
    #[serde(rename = "parked")]
    pub saved_plan: Option<SavedPlan>,
    /// Those of the source that the module uses, once it has ended. Empty where they are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// Set if its runner may stay for the next run: a checksum of all that the pod is made from.
    #[serde(rename = "recipe", skip_serializing_if = "Option::is_none")]
    pub pod_spec_hash: Option<String>,
    /// In place of a pod of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<WarmRunner>,
    /// Where `init` led, for the user's own backend. Stored before the apply is permitted, so that a recovery can
    /// require the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
}

/// A runner that has stayed after a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WarmRunner {
    pub pod: String,
    /// The id that its certificate names.
    pub first_run: String,
    /// How many runs it has had.
    #[serde(rename = "turn")]
    pub run_sequence: u32,
    /// As in [`Run::pod_spec_hash`].
    #[serde(rename = "recipe")]
    pub pod_spec_hash: String,
    pub created_at: Timestamp,
    pub idle_since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    pub plan: BlobRef,
    /// Those of the source that the module uses.
    pub folders: Vec<String>,
    /// Of the user's own backend.
    pub state_version: Option<Version>,
    /// What `approvePlan` said before the plan was shown.
    pub approval: String,
}

/// What a run's pod is made from, and where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodSource {
    #[default]
    Live,
    /// From the copy in its inputs, in the object's namespace.
    Copy,
    /// From that copy, in a namespace of its own.
    Rescue,
}

/// What was live when a run began, whether or not it used that. A change is worth a retry at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObservedInputs {
    pub fingerprint: Option<String>,
    /// Covers all but the code: the other inputs, and where the pod gets its credentials from.
    #[serde(rename = "setting")]
    pub config_hash: Option<String>,
    /// What a pod would refer to, as KIND/NAME, each with a checksum.
    pub references: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunKind {
    Apply,
    Destroy,
    Recover,
    Plan,
    /// A plan whose changes are reported as drift.
    #[serde(rename = "Report")]
    DriftOnly,
    /// No plan: the pod is held for a person.
    #[serde(rename = "Hold")]
    BreakGlass,
}

impl RunKind {
    pub fn only_plans(self) -> bool {
        matches!(self, RunKind::Plan | RunKind::DriftOnly)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The pod may not exist. The runner has been told nothing.
    Launching,
    /// The runner may have been started, and so may hold a lock.
    Started,
    /// The runner may have been permitted to apply.
    Applying,
    /// The runner can no longer act and its result is stored. Clean-up remains.
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inputs {
    /// Covers the code, the bundle and the state's identity, and the states of the dependencies.
    pub fingerprint: String,
    pub revision: String,
    pub code_digest: String,
    /// Changes when the inputs lead to another state.
    pub state_identity: String,
    /// Where the managed state is. Absent for the user's own backend.
    pub location: Option<Location>,
    pub source: BlobRef,
    pub bundle: BlobRef,
    /// The Secrets, ConfigMaps and service account that existed, as KIND/NAME.
    #[serde(default)]
    pub references: BTreeSet<String>,
    /// Whether they ask for a destroy, by `spec.destroy`.
    #[serde(default)]
    pub destroy: bool,
    /// Set once the runner has answered.
    pub pod: Option<PodSnapshot>,
}

/// What it takes to make a run's pod again after all that it referred to is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSnapshot {
    pub blob: BlobRef,
    /// A checksum of the parts of the template that can hold credentials.
    pub credentials: String,
    pub service_account: Option<String>,
    /// What shows that the pod had credentials which cannot be copied.
    pub cloud_identity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub at: Timestamp,
    #[serde(rename = "verdict")]
    pub result: RunResult,
    pub needs_recovery: bool,
    /// Whether the saved plan was applied to its end.
    pub applied: bool,
    /// The state that the user's own backend refused.
    pub errored_state: Option<BlobRef>,
    /// Whether the plan has changes that the run was not to apply.
    #[serde(default)]
    pub left_changes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunResult {
    Succeeded,
    Failed(ConditionError),
    Locked(LockInfo),
    /// Overtaken by a change before it began to apply. It counts neither as success nor as failure.
    #[serde(rename = "Withdrawn")]
    Superseded,
}

impl Run {
    /// Also the name of its host and of its TLS Secret.
    pub fn pod(&self) -> &str {
        self.warm.as_ref().map_or(&self.name, |warm| &warm.pod)
    }

    /// The namespace of its pod, for an object in `namespace`.
    pub fn pod_namespace(&self, namespace: &str) -> String {
        match self.pod_source {
            PodSource::Rescue => super::naming::rescue_namespace(&self.id),
            PodSource::Live | PodSource::Copy => namespace.to_owned(),
        }
    }

    /// The id that its runner's certificate names.
    pub fn certified_id(&self) -> &str {
        self.warm.as_ref().map_or(&self.id, |warm| &warm.first_run)
    }

    pub fn run_sequence(&self) -> u32 {
        self.warm.as_ref().map_or(0, |warm| warm.run_sequence)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn result(&self) -> Option<&RunResult> {
        self.outcome().map(|outcome| &outcome.result)
    }

    pub fn left_nothing_to_do(&self) -> bool {
        self.outcome().is_some_and(|outcome| outcome.result == RunResult::Succeeded && !outcome.left_changes)
    }

    pub fn problem(&self) -> Option<&ConditionError> {
        match self.result()? {
            RunResult::Failed(problem) => Some(problem),
            _ => None,
        }
    }

    pub fn failed_with(&self, reason: Reason) -> bool {
        self.problem().is_some_and(|problem| problem.reason == reason)
    }

    /// Lets go of the plans and the errored state, which nothing reads from a completed run.
    pub fn release_blobs(&mut self) {
        self.plan.iter_mut().for_each(BlobRef::release);
        self.saved_plan.iter_mut().for_each(|saved| saved.plan.release());
        if let Stage::Ended(outcome) = &mut self.stage {
            outcome.errored_state.iter_mut().for_each(BlobRef::release);
        }
    }

    /// Whether the runner may have changed infrastructure.
    pub fn began_to_apply(&self) -> bool {
        self.plan.is_some()
    }
}
