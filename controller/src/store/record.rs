//! All that the controller knows of one object. Each step is written here before it takes effect, so that a
//! controller can die after any write and the next one carries on.

use belay_api::{Changes, Trigger, UncertainChange};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::vault::BlobRef;
use crate::problem::Problem;
use crate::state::{Holder, Location, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub current: Option<Run>,
    /// A run that left work behind. Until it is recovered, no other kind of run begins.
    pub wreck: Option<Wreck>,
    /// The latest run that ended, other than a recovery.
    pub last: Option<Run>,
    /// Failures in a row, with the same inputs.
    pub failures: u32,
    /// The inputs of the latest run that succeeded or began to apply, for a destroy that has lost the live ones.
    pub kept: Option<Inputs>,
    /// The managed state as we last saw it. A later one must descend from it.
    pub known_state: Option<KnownState>,
    pub uncertain: Vec<UncertainChange>,
    pub milestones: Milestones,
}

impl Document for Record {
    const KIND: &str = "record";
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    /// Of the pod, its host, its TLS Secret and the TerraformRun.
    pub name: String,
    pub purpose: Purpose,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Apply,
    Destroy,
    Recover,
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
    /// Covers everything below.
    pub fingerprint: String,
    pub revision: String,
    pub code_digest: String,
    /// Changes when the inputs lead to another state.
    pub state_identity: String,
    /// Where the managed state is. Absent for the user's own backend.
    pub location: Option<Location>,
    pub source: BlobRef,
    pub bundle: BlobRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub at: Timestamp,
    pub verdict: Verdict,
    pub needs_recovery: bool,
    /// Whether the saved plan was applied to its end.
    pub applied: bool,
    /// The state that the user's own backend refused.
    pub errored_state: Option<BlobRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Succeeded,
    Failed(Problem),
    Locked(Holder),
    /// Overtaken by a change before it began to apply. It counts neither as success nor as failure.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wreck {
    pub dead: Run,
    /// Its host, and those of recoveries that may have left a lock in their turn.
    pub dead_hosts: Vec<String>,
    pub last_attempt: Option<Run>,
    pub attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownState {
    pub location: Location,
    pub version: Version,
}

/// What status reports of earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Milestones {
    pub planned: Option<Planned>,
    pub applied_revision: Option<String>,
    /// Whether the latest apply ran to its end.
    pub last_apply_succeeded: Option<bool>,
    pub succeeded_at: Option<Timestamp>,
    pub drift_detected_at: Option<Timestamp>,
    pub drift_corrected_at: Option<Timestamp>,
    pub outputs: Vec<String>,
    pub outputs_written: bool,
    /// Why the latest run's changes could not all be journaled.
    pub unprotected: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub revision: String,
    pub generation: i64,
    pub at: Timestamp,
    pub has_changes: bool,
}

impl Run {
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.outcome().map(|outcome| &outcome.verdict)
    }

    /// Whether the runner may have changed infrastructure.
    pub fn began_to_apply(&self) -> bool {
        self.plan.is_some()
    }
}

impl Record {
    /// The vault's groups that this record needs.
    pub fn blob_groups(&self) -> Vec<String> {
        let mut inputs: Vec<&Inputs> =
            self.kept.iter().chain(self.last.iter().map(|last| &last.inputs)).collect();
        let mut groups = Vec::new();
        for run in self.current.iter().chain(self.wreck.iter().map(|wreck| &wreck.dead)) {
            inputs.push(&run.inputs);
            groups.push(run.id.clone());
            groups.extend(run.plan.iter().map(|plan| plan.group.clone()));
            groups.extend(
                run.outcome()
                    .and_then(|outcome| outcome.errored_state.as_ref())
                    .map(|state| state.group.clone()),
            );
        }
        groups.extend(
            inputs.iter().flat_map(|inputs| [inputs.source.group.clone(), inputs.bundle.group.clone()]),
        );
        groups
    }
}
