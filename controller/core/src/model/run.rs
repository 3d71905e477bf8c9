//! One run, as it is stored in the record.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::{Changes, ReadablePlan, Reason, Trigger};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::approval::InputKind;
use super::blob::BlobRef;
use super::condition_error::ConditionError;
use super::file_use::FileUse;
use super::image::Image;
use super::known_state::Backend;
use super::lock::LockInfo;
use super::plan::PlanReport;
use super::state::{Location, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    /// The name of the TerraformRun.
    pub name: String,
    #[serde(rename = "purpose")]
    pub kind: RunKind,
    pub trigger: Trigger,
    pub generation: i64,
    /// Of the spec without `suspend`. `None` in runs that 775f34c began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec_checksum: Option<String>,
    pub requested_at: Option<String>,
    pub created_at: Timestamp,
    pub inputs: Inputs,
    /// A recovery inherits the crashed run's lock, so that nobody can use the state in between.
    pub lock_id: String,
    pub stage: Stage,
    /// The checksum of the managed state that the run started from.
    pub base_state: Option<String>,
    pub changes: Option<Changes>,
    /// Set with `changes`, unless the runner was of level 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<PlanReport>,
    /// Stored before the apply is permitted.
    pub plan: Option<BlobRef>,
    /// While this is set, no lease is granted. It is unique, so that the time waited for one mark never counts for
    /// another.
    pub takeover_mark: Option<String>,
    /// Why the controller is stopping the run. It becomes the run's result if the stop interrupts the run.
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
    /// The source directories that the module uses. Empty until the run has ended, or if they are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// What else it has read of its source. Absent if that is not known. Until a run for an approval has
    /// ended, it is what planning has read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_use: Option<FileUse>,
    /// Why a change of the code has started the run, as a clause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// A checksum of everything that the pod is made from. Set only if the runner may stay for the next run.
    #[serde(rename = "recipe", skip_serializing_if = "Option::is_none")]
    pub pod_spec_hash: Option<String>,
    /// The warm runner that the run uses instead of a new pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<WarmRunner>,
    /// The user's own backend, as `init` configured it. It is stored before the apply is permitted, so that a
    /// recovery can require the same backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// Sentences that say why its plan waits for approval, whatever `approvePlan` is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approval_reasons: Vec<String>,
    /// True if its runner reports how its plan differs from one of 775f34c.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_release: bool,
    /// True once its runner has been found to have done more than the record said.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_behind_runner: bool,
    /// The id of the last lock that the engine was seen to hold in the user's own backend, if that lock names no host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_lock_id: Option<String>,
    /// True if it leaves the lock of the user's own backend alone, unless it begins to apply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_no_lock: bool,
    /// What its runner's container ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// The image of an earlier run, which its pod gets in place of the current one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_image: Option<Image>,
    /// Such as `OpenTofu 1.12.6`, once its runner has reported that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
}

/// A runner pod that is kept after a run, for the next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WarmRunner {
    pub pod: String,
    /// The id of its first run, which its certificate names.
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
    /// The source directories that the module uses.
    pub folders: Vec<String>,
    /// The version of the state, if it is in the user's own backend.
    pub state_version: Option<Version>,
    /// The value of `approvePlan` before the plan was shown.
    pub approval: String,
}

/// What a run's pod is made from, and in which namespace it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodSource {
    #[default]
    Live,
    /// From the [`PodSnapshot`] in the run's inputs, in the object's namespace.
    Copy,
    /// From that snapshot, in a rescue namespace.
    Rescue,
}

/// The live inputs when a run began, whether or not the run used them. If they change, a failed run is retried at
/// once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObservedInputs {
    pub fingerprint: Option<String>,
    /// Covers everything but the code: the other inputs, and the sources of the pod's credentials.
    #[serde(rename = "setting")]
    pub config_hash: Option<String>,
    /// What a pod would refer to, as KIND/NAME, each with a checksum.
    pub references: BTreeMap<String, String>,
    /// Empty in a run of 775f34c.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<InputKind, String>,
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
    /// Makes no plan, and keeps the pod running for a person to work in.
    #[serde(rename = "Hold")]
    BreakGlass,
}

impl RunKind {
    pub fn only_plans(self) -> bool {
        matches!(self, RunKind::Plan | RunKind::DriftOnly)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a record has few runs, and most of them have ended")]
pub enum Stage {
    /// The pod may not exist yet. The runner has not been started.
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
    /// Changes when the inputs select another state.
    pub state_identity: String,
    /// The location of the managed state. `None` for the user's own backend.
    pub location: Option<Location>,
    pub source: BlobRef,
    pub bundle: BlobRef,
    /// A checksum of the values from Secrets that the bundle does not have redacted. Empty if there are none. The
    /// fingerprint does not cover which those are.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub non_sensitive: String,
    /// The Secrets, ConfigMaps and service account that existed, as KIND/NAME.
    #[serde(default)]
    pub references: BTreeSet<String>,
    /// The value of `spec.destroy`.
    #[serde(default)]
    pub destroy: bool,
    /// Set once the runner has answered.
    pub pod: Option<PodSnapshot>,
}

/// What is needed to recreate a run's pod after everything that it referred to is deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSnapshot {
    pub blob: BlobRef,
    /// A checksum of the parts of the template that can hold credentials.
    pub credentials: String,
    pub service_account: Option<String>,
    /// A description of the pod's cloud identity, if it had one. Such credentials cannot be copied.
    pub cloud_identity: Option<String>,
    /// The clouds in which its service account gave it a workload identity.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub account_clouds: BTreeSet<String>,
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
    /// A change made the run obsolete before it began to apply. This counts neither as success nor as failure.
    #[serde(rename = "Withdrawn")]
    Superseded,
}

impl Run {
    /// The name of the pod, which is also the name of its host and of its TLS Secret.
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

    pub fn error(&self) -> Option<&ConditionError> {
        match self.result()? {
            RunResult::Failed(error) => Some(error),
            _ => None,
        }
    }

    pub fn failed_with(&self, reason: Reason) -> bool {
        self.error().is_some_and(|error| error.reason == reason)
    }

    /// True if the run's pod had an earlier image, and that may be why it did not start. An admission policy can refuse
    /// an old image in any words, so the cause is not read.
    pub fn pinned_image_did_not_start(&self) -> bool {
        self.pinned_image.is_some() && self.failed_with(Reason::RunnerNotStarted)
    }

    /// Releases the blobs of the plans and of the errored state, which are never read from a completed run.
    pub fn release_blobs(&mut self) {
        self.plan.iter_mut().for_each(BlobRef::release);
        self.saved_plan.iter_mut().for_each(|saved| saved.plan.release());
        if let Stage::Ended(outcome) = &mut self.stage {
            outcome.errored_state.iter_mut().for_each(BlobRef::release);
        }
    }

    /// True if the run takes up the pending plan, and offers no plan of its own.
    pub fn loads_pending_plan(&self) -> bool {
        matches!(self.trigger, Trigger::Approval | Trigger::PlanCheck)
    }

    pub fn is_targeted(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.is_targeted)
    }

    pub fn warnings(&self) -> &[String] {
        self.report.as_ref().map_or(&[], |report| &report.warnings)
    }

    /// Whether the runner may have changed infrastructure.
    pub fn began_to_apply(&self) -> bool {
        self.plan.is_some()
    }
}
