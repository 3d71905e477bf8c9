//! All that the controller knows of one object. Each step is written here before it takes effect, so that a
//! controller can die after any write and the next one carries on.

mod run;
mod state;

use belay_api::UncertainChange;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::run::{
    Inputs, KeptPod, Outcome, Parked, Placement, Purpose, Run, Sight, Stage, Verdict, WarmRunner,
};
pub use self::state::{Backend, KeptState, KnownState, Resources, UsedPlan, UsedState};
use super::desk::Desk;
use super::document::Document;
use super::vault::BlobRef;
use crate::state::Location;

const SPENT_LOCKS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub current: Option<Run>,
    /// A run that left work behind. Until it is recovered, no other kind of run begins.
    pub wreck: Option<Wreck>,
    /// The latest run whose recovery was given up. Its journal and state are kept for a rescue by hand.
    pub skipped: Option<Run>,
    /// The latest run that ended, other than a recovery.
    pub last: Option<Run>,
    pub pending: Option<Pending>,
    /// Failures in a row, with the same inputs.
    pub failures: u32,
    /// The inputs of the latest run that succeeded or began to apply, for a destroy that has lost the live ones.
    pub kept: Option<Inputs>,
    /// The state as we last saw it. A later one must descend from it.
    pub known_state: Option<KnownState>,
    /// The same for the state of `kept`, while an edit that has not yet been applied leads to another.
    pub kept_state: Option<KnownState>,
    pub uncertain: Vec<UncertainChange>,
    pub milestones: Milestones,
    #[serde(skip_serializing_if = "Desk::is_empty")]
    pub desk: Desk,
    /// Runs in a row that applied changes which no edit of the spec or the code had asked for.
    pub restless_runs: u32,
    /// The key of the state that this object owns, or would own but for its `rival`.
    pub claim: Option<String>,
    /// The object that owns that state, as NAMESPACE/NAME.
    pub rival: Option<String>,
    /// The resource version of the state's Secret whose content is in the history.
    pub state_seen: Option<String>,
    /// The namespace's NetworkPolicies as they were before it began to terminate, if it had any.
    pub network_policies: Option<BlobRef>,
    /// When the object was found gone, if its record is kept for the sake of a journal.
    pub gone_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// Set for an object that tofu-controller has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<Inheritance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// Of the latest wish to break the glass that a run was begun for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glass_ticket: Option<String>,
    /// The service account of the latest run, if it can read Belay's own Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overprivileged_account: Option<String>,
    /// Only between runs: the write that begins one takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<WarmRunner>,
    /// The ids of the latest locks that ended runs gave up, the latest first. A controller that is losing the object
    /// to another may yet take one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spent_locks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_state: Option<UsedState>,
    /// Set while this object has seen no state, and Belay has kept one from an earlier object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_state: Option<KeptState>,
    /// The lineage of the last state that the user has said to go on without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed_lineage: Option<String>,
    /// The old copies that migrations have left, the latest last. They still name this object's resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub old_copies: Vec<KnownState>,
    /// The keys that this object holds beside `claim`, to keep others from its resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_claims: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_plans: Option<SupersededPlans>,
    /// True if the cause of the last failure has gone, so that the retry need not wait.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retry_now: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inheritance {
    /// It has applied, and we have not yet seen its state.
    pub expects_state: bool,
    /// Its old runner may still exist.
    pub has_leftovers: bool,
}

/// How many plans have been superseded since a run last came to an outcome, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SupersededPlans {
    pub by_inputs: u32,
    pub by_pod_references: u32,
}

/// Of the files that a run used with those of later inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// Its id.
    pub run: String,
    pub fingerprint: String,
    pub revision: String,
    pub is_same: bool,
}

/// What the health checks last found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Changes with the checks, and with each apply.
    pub subject: String,
    /// Changes with an edit or a request, either of which is worth another try at once.
    pub occasion: String,
    pub failure: Option<String>,
}

impl Document for Record {
    const KIND: &str = "record";
    const FORMAT: u32 = 3;
}

/// A plan that waits for approval. It is taken off the record by the write that permits its apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub run: Run,
    /// Of the latest inputs that were found to have the same code as the run's.
    pub fingerprint: String,
    pub revision: String,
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

/// What status reports of earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Milestones {
    pub planned: Option<Planned>,
    pub applied_revision: Option<String>,
    /// The ids of the latest plans that began to apply, the latest first.
    pub applied_plans: Vec<String>,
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

impl Record {
    pub fn spend_lock(&mut self, id: &str) {
        self.spent_locks.insert(0, id.to_owned());
        self.spent_locks.truncate(SPENT_LOCKS);
    }

    /// Whether a lock is ours, and has nothing behind it.
    pub fn has_left(&self, lock_id: &str) -> bool {
        self.desk.has_left(lock_id) || self.spent_locks.iter().any(|id| id == lock_id)
    }

    /// Where the managed states are that this object may yet need.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        let runs = self.current.iter().chain(&self.last).chain(self.wreck.iter().map(|wreck| &wreck.dead));
        let inputs = self.kept.iter().chain(runs.map(|run| &run.inputs));
        let earlier = self.earlier_state.iter().map(|earlier| &earlier.location);
        inputs.filter_map(|inputs| inputs.location.as_ref()).chain(earlier)
    }

    /// The run whose changes are not all in the state, if there is one.
    pub fn unrecorded(&self) -> Option<&Run> {
        let dead = self.wreck.as_ref().map(|wreck| &wreck.dead);
        dead.into_iter().chain(&self.current).chain(&self.skipped).find(|run| run.began_to_apply())
    }

    /// The vault's groups that this record needs.
    pub fn blob_groups(&self) -> Vec<String> {
        let mut inputs: Vec<&Inputs> =
            self.kept.iter().chain(self.last.iter().map(|last| &last.inputs)).collect();
        let mut groups: Vec<String> = self.network_policies.iter().map(|blob| blob.group.clone()).collect();
        groups.extend(self.desk.plan.iter().map(|plan| plan.text.group.clone()));
        let migrated = self.desk.migration.iter().filter_map(|migration| migration.state.as_ref());
        groups.extend(migrated.map(|state| state.group.clone()));
        let waiting = self.pending.iter().map(|pending| &pending.run);
        for run in self
            .current
            .iter()
            .chain(self.wreck.iter().map(|wreck| &wreck.dead))
            .chain(&self.skipped)
            .chain(waiting)
        {
            groups.extend(run.parked.iter().map(|parked| parked.plan.group.clone()));
            inputs.push(&run.inputs);
            groups.push(run.id.clone());
            groups.extend(run.plan.iter().map(|plan| plan.group.clone()));
            groups.extend(
                run.outcome()
                    .and_then(|outcome| outcome.errored_state.as_ref())
                    .map(|state| state.group.clone()),
            );
        }
        for inputs in inputs {
            groups.extend([inputs.source.group.clone(), inputs.bundle.group.clone()]);
            groups.extend(inputs.pod.iter().map(|pod| pod.blob.group.clone()));
        }
        groups
    }
}
