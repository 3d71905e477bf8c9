//! Everything that the controller knows of one object. Each step is written here before it takes effect, so that a
//! controller can crash after any write and the next one continues.

use std::collections::BTreeSet;

use belay_api::UncertainChange;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::approval::{ApprovalRequest, DiscardedPlan, ReleaseCheck};
use super::blob::BlobRef;
use super::image::PlanImage;
use super::known_state::{EarlierState, FoundOrphan, KnownState, UsedState};
use super::outputs::Outputs;
use super::owner::StateOwner;
use super::plan::{FingerprintKey, PlanCheck};
use super::request_log::RequestLog;
use super::run::{Inputs, Run, WarmRunner};
use super::state::Location;

const RELEASED_LOCK_IDS: usize = 5;
const RECENT_PODS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub current: Option<Run>,
    /// Set after a run has crashed. Until that run is recovered, no other kind of run starts.
    #[serde(rename = "wreck")]
    pub pending_recovery: Option<PendingRecovery>,
    /// The latest run whose recovery was skipped. Its journal and state are kept for a manual recovery.
    pub skipped: Option<Run>,
    /// The latest run that ended, other than a recovery.
    pub last: Option<Run>,
    pub pending: Option<PendingPlan>,
    /// It may be about an earlier plan than the pending one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_check: Option<PlanCheck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint_key: Option<FingerprintKey>,
    /// The number of consecutive failures with the same inputs.
    pub failures: u32,
    /// The inputs of the latest run that succeeded or began to apply. A destroy uses them if the live inputs are
    /// gone.
    #[serde(rename = "kept")]
    pub last_applied_inputs: Option<Inputs>,
    /// The state that Belay last saw. A later state must descend from it.
    pub known_state: Option<KnownState>,
    /// The state of `last_applied_inputs`, while an unapplied edit selects another state.
    #[serde(rename = "keptState")]
    pub last_applied_state: Option<KnownState>,
    pub uncertain: Vec<UncertainChange>,
    #[serde(rename = "milestones")]
    pub status_history: StatusHistory,
    #[serde(rename = "desk", skip_serializing_if = "RequestLog::is_empty")]
    pub request_log: RequestLog,
    /// The number of consecutive runs that applied changes without an edit of the spec or the code.
    #[serde(rename = "restlessRuns")]
    pub non_converging_runs: u32,
    /// The key of the state that this object owns, or would own if there were no `other_owner`.
    #[serde(rename = "claim")]
    pub state_key: Option<String>,
    /// The object that owns that state, as NAMESPACE/NAME.
    #[serde(rename = "rival")]
    pub other_owner: Option<String>,
    /// The resource version of the state's Secret whose content is in the history.
    pub state_seen: Option<String>,
    /// The namespace's NetworkPolicies as they were before it began to terminate, if it had any.
    pub network_policies: Option<BlobRef>,
    /// When the object was found to be deleted, if its record is kept for an unrecovered journal.
    pub gone_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// Set for an object that tofu-controller has run.
    #[serde(rename = "inheritance", skip_serializing_if = "Option::is_none")]
    pub migration_state: Option<MigrationState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// The token of the latest break-glass request for which a run was started.
    #[serde(rename = "glassTicket", skip_serializing_if = "Option::is_none")]
    pub break_glass_token: Option<String>,
    /// The service account of the latest run, if it can read Belay's own Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overprivileged_account: Option<String>,
    /// Set only between runs. The write that starts a run moves it into the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<WarmRunner>,
    /// The ids of the locks that the latest finished runs released, newest first. A controller that is losing
    /// leadership may still take one of them.
    #[serde(rename = "spentLocks", skip_serializing_if = "Vec::is_empty")]
    pub released_lock_ids: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_state: Option<UsedState>,
    /// Set while this object has seen no state, and the history has one from an earlier object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_state: Option<EarlierState>,
    /// The lineage of the last state that the user gave up with `belay.dev/accept-state`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed_lineage: Option<String>,
    /// The copies that state migrations have left behind, oldest first. They still list this object's resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub old_copies: Vec<KnownState>,
    /// The keys that this object holds besides `state_key`, so that no other object takes its resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_state_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_plans: Option<SupersededPlans>,
    /// True if the cause of the last failure has gone, so that the retry need not wait.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retry_now: bool,
    /// True once a deletion has given the state to `other_owner`. The object never owns it again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_over: bool,
    #[serde(skip_serializing_if = "Outputs::is_empty")]
    pub outputs: Outputs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_orphan: Option<FoundOrphan>,
    /// The UID of the removed object whose unfinished run this record has taken over, until that object's record no
    /// longer has the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<String>,
    /// In the record of a removed object: the object that takes its unfinished run over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<StateOwner>,
    /// The UID of the last removed object whose unfinished run this object has gone on without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed_orphan: Option<String>,
    /// Newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub discarded_plans: Vec<DiscardedPlan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_request: Option<ApprovalRequest>,
    /// The checksums of the spec's references to variables, from the latest run that could resolve them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_references: Option<BTreeSet<String>>,
    /// Set once the current image has been found to lack the engine of a pending plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_image: Option<PlanImage>,
    /// Set when a record of format 3 is opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_check: Option<ReleaseCheck>,
    /// The pods of the latest finished runs, newest first. A controller that is losing leadership may still create one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent_pods: Vec<String>,
    /// The hosts of ended runs that may have left a lock in the user's own backend, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed_lock_hosts: Vec<String>,
    /// The identity of the managed state that was last seen, if that is too large for its Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_state: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationState {
    /// True if tofu-controller has applied, and Belay has not seen the state yet.
    pub expects_state: bool,
    /// True if tofu-controller's runner pod may still exist.
    #[serde(rename = "hasLeftovers")]
    pub may_have_old_runner: bool,
}

/// How many plans have been superseded since a run last had an outcome, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SupersededPlans {
    pub by_inputs: u32,
    pub by_pod_references: u32,
}

/// The result of comparing the files that a run used with those of later inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// The id of the run.
    pub run: String,
    pub fingerprint: String,
    pub revision: String,
    pub is_same: bool,
    /// The change that counts, as a clause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// The latest result of the health checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Changes with the checks, and with each apply.
    #[serde(rename = "subject")]
    pub checks_hash: String,
    /// Changes with each edit or reconcile request. Either one retries failed checks at once.
    #[serde(rename = "occasion")]
    pub attempt_key: String,
    pub failure: Option<String>,
}

/// A plan that waits for approval. The write that permits its apply removes it from the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingPlan {
    pub run: Run,
    /// The fingerprint of the latest inputs that were found to have the same code as the run's.
    pub fingerprint: String,
    pub revision: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRecovery {
    #[serde(rename = "dead")]
    pub crashed_run: Run,
    /// The host of the crashed run, and the hosts of recoveries that may also have left a lock.
    #[serde(rename = "deadHosts")]
    pub crashed_hosts: Vec<String>,
    pub last_attempt: Option<Run>,
    pub attempts: u32,
}

impl PendingRecovery {
    /// True if the last attempt had no chance, so that even a recovery with few attempts gets another.
    pub fn is_owed_an_attempt(&self) -> bool {
        self.last_attempt.as_ref().is_some_and(Run::pinned_image_did_not_start)
    }
}

/// What status reports of earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusHistory {
    pub planned: Option<Planned>,
    pub applied_revision: Option<String>,
    /// Of the latest run that began to apply, or found nothing to apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_generation: Option<i64>,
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
    /// Whether the module had a dependency lock file in the latest plan.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_lock_file: bool,
    /// The latest that a runner has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// Why Belay does not support that engine, or the one that wrote the state or the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsupported_engine: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub revision: String,
    pub generation: i64,
    pub at: Timestamp,
    pub has_changes: bool,
}

/// A record to be written. Only the core can make one, and the store writes no other.
#[derive(Clone, Debug, PartialEq)]
pub struct NextRecord(pub(crate) Box<Record>);

impl NextRecord {
    pub fn into_record(self) -> Record {
        *self.0
    }
}

impl StateOwner {
    pub fn of(record: &Record) -> Self {
        Self { namespace: record.namespace.clone(), name: record.name.clone(), uid: record.uid.clone() }
    }
}

impl Record {
    pub fn note_released_lock(&mut self, id: &str) {
        self.released_lock_ids.insert(0, id.to_owned());
        self.released_lock_ids.truncate(RELEASED_LOCK_IDS);
    }

    pub fn note_pod(&mut self, name: &str) {
        self.recent_pods.retain(|recent| recent != name);
        self.recent_pods.insert(0, name.to_owned());
        self.recent_pods.truncate(RECENT_PODS);
    }

    /// True if the pod is that of a recent run which has finished.
    pub fn has_had_pod(&self, name: &str) -> bool {
        self.recent_pods.iter().any(|recent| recent == name)
            || self.last.as_ref().is_some_and(|last| last.pod() == name)
    }

    /// True if the lock belongs to one of this object's finished runs or requests, and so is safe to release.
    pub fn is_stale_own_lock(&self, lock_id: &str) -> bool {
        self.request_log.is_stale_own_lock(lock_id) || self.released_lock_ids.iter().any(|id| id == lock_id)
    }

    /// The locations of the managed states that this object may still need.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        let runs = self
            .current
            .iter()
            .chain(&self.last)
            .chain(self.pending_recovery.iter().map(|recovery| &recovery.crashed_run));
        let inputs = self.last_applied_inputs.iter().chain(runs.map(|run| &run.inputs));
        let earlier = self.earlier_state.iter().map(|earlier| &earlier.location);
        inputs.filter_map(|inputs| inputs.location.as_ref()).chain(earlier)
    }

    /// The run whose changes are not all in the state, if there is one.
    pub fn unrecovered_run(&self) -> Option<&Run> {
        let crashed_run = self.pending_recovery.as_ref().map(|recovery| &recovery.crashed_run);
        crashed_run.into_iter().chain(&self.current).chain(&self.skipped).find(|run| run.began_to_apply())
    }

    /// The groups of the blobs and the journals that this record needs.
    pub fn blob_groups(&self) -> Vec<String> {
        let runs = self.current.iter().chain(self.crashed_run()).chain(&self.skipped);
        let journals = runs.map(|run| run.id.clone());
        super::blob_groups(self).into_iter().chain(journals).collect()
    }

    /// The run that waits for its recovery.
    pub fn crashed_run(&self) -> Option<&Run> {
        self.pending_recovery.as_ref().map(|recovery| &recovery.crashed_run)
    }

    /// The latest attempt at what the object has to do next: a recovery, or else an ordinary run.
    pub fn latest_attempt(&self) -> Option<&Run> {
        match &self.pending_recovery {
            Some(recovery) => recovery.last_attempt.as_ref(),
            None => self.last.as_ref(),
        }
    }
}
