//! What the core can have the shell do. Where an effect has a reply, its comment begins with the type.
//!
//! Secrets and bulk data stay in the shell. An effect names them by a checksum or a [`BlobRef`].

use std::time::Duration;

use belay_api::request::Payload;
use belay_api::{TerraformRunStatus, TerraformStatus};
use belay_proto::{Blob, RunSpec};
use bytes::Bytes;
use kube::api::ObjectMeta;

use crate::model::{
    BlobRef, FileUse, Location, LockInfo, NamespacedName, NextRecord, PendingStateWrite, Record, Run,
    StateOwner, StateSummary, Wait,
};
use crate::object::health::HealthChecksDue;
use crate::object::queue::Priority;
use crate::status::events::ObjectEvent;

/// With no grace at all the Pod would vanish, and a kubelet that was cut off would never learn to stop it.
pub const SHORTEST_GRACE_SECONDS: u32 = 1;
/// A released runner exits at once, and a sidecar that ignores SIGTERM must not get the runner's minutes.
pub const SIDECAR_GRACE_SECONDS: u32 = 5;

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Effect {
    // The Terraform object.
    SetFinalizers(Vec<String>),
    WriteStatus(Box<TerraformStatus>),
    RemoveRequestAnnotation(String),
    Publish(ObjectEvent),
    SetGauges(Box<TerraformStatus>, Wait),
    /// Deletes the record and releases the ownership of its states. An unrecovered run keeps the record for a while.
    DeleteRecord {
        keeps_journal: bool,
    },

    // Scheduling.
    /// `Option<usize>`: the place in the queue, or nothing if the run may begin.
    RequestSlot(Priority),
    ReleaseSlot,
    /// Has an object poll Git at once, one time for each hint of a new commit.
    PollGit {
        object: NamespacedName,
        hint: String,
    },
    /// Discards the last poll, one time for each run, so that the next is newer than that run's plan.
    PollGitAgain {
        run_id: String,
    },

    // Inputs. Those without a blob use what the last live [`Query::Inputs`] read.
    /// [`BlobRef`].
    StoreCode,
    /// [`BlobRef`].
    StoreBundle,
    /// [`BlobRef`] of a copy of `bundle` that has the live credentials.
    StoreBundleWithLiveCredentials {
        bundle: BlobRef,
        replaces_backend: bool,
    },
    /// [`BlobRef`].
    StoreBlob(Bytes),
    /// `Option<String>`: a clause that names a change from `source` to the live code that counts.
    CompareFiles {
        source: BlobRef,
        folders: Vec<String>,
        file_use: Option<Box<FileUse>>,
        mode: CompareMode,
    },

    // Ownership.
    /// A compare-and-swap on the owner's document, which is absent where `resource_version` is.
    SetOwner {
        key: String,
        owner: StateOwner,
        resource_version: Option<String>,
    },
    /// Does nothing if another object has become the owner.
    ReleaseOwnership(String),
    /// Writes the record of a removed object. Fails with a conflict if that is no longer `old`.
    ReplaceOrphan {
        old: Box<Record>,
        new: NextRecord,
    },
    /// Makes the successor the owner of the outputs Secret.
    HandOverOutputs {
        secret: String,
        successor: Box<ObjectMeta>,
    },

    // Managed state.
    /// `Option<LockInfo>`: the other holder, if the lock could not be taken.
    AcquireLock(Location, LockInfo),
    /// Frees the lock if it has this id.
    ReleaseLock(Location, String),
    DeleteFreeLease(Location),
    /// Adds a state that someone else wrote to the history.
    BackUpState(StateRef),
    /// [`WriteResult`] for the state that [`Effect::DownloadState`] got.
    WriteState {
        location: Location,
        state: StateSummary,
        base: Option<String>,
        lock_id: String,
    },
    /// [`StateSummary`].
    LoadState(StateOrigin),
    /// `Option<String>`: where the old state is kept, or nothing if the namespace takes no Secret. It writes what
    /// [`Effect::LoadState`] got over the Secret with this resource version.
    ReplaceState(PendingStateWrite, Option<String>),
    /// [`BlobRef`] of a gzipped copy.
    CopyState(StateRef),

    // The pod of the current run.
    /// `bool`: false while a rescue namespace is not ready for the pod.
    CreatePod,
    /// [`PodCapture`].
    SnapshotPod,
    /// Sets the finalizer and the autoscalers' annotations of a warm runner's pod.
    SetPodBusy(bool),
    /// Deletes the pod with the shortest grace period, and leaves its finalizer.
    KillPod,
    /// Removes the finalizer, and deletes the pod if a grace period is given.
    RemovePod {
        grace_seconds: Option<u32>,
        only_if_unchanged: bool,
    },
    /// Deletes the pod's Secrets, and its rescue namespace.
    DeletePodSecrets,
    /// For a pod that has no run.
    DeleteIdlePod(String),
    DeleteTofuControllerPod,

    // The runner of the current run.
    /// [`SessionState`]. Connects to the pod unless a session exists.
    OpenSession,
    /// Sends what the run needs, and prepares its spec from `bundle`. The values in the other blobs are redacted too.
    UploadInputs {
        bundle: BlobRef,
        uploads: Vec<Upload>,
        other_bundle: Option<BlobRef>,
        pod_copies: Vec<BlobRef>,
    },
    UploadState(StateRef),
    /// Starts the run, with these fields merged into the prepared spec.
    StartRunner(Box<RunSpec>),
    /// [`CheckProgress`] of `spec.webhooks`.
    RunWebhooks,
    /// Tells the runner why its plan was refused, or that it passed.
    SendReview(Option<String>),
    PermitApply,
    DeclineApply,
    CancelRun {
        reason: String,
        within: Option<Duration>,
    },
    /// Tells the runner that the id of its lock is stored.
    AcknowledgeLockId(String),
    /// [`LockStatus`] afterwards.
    UnlockThroughRunner(String),
    /// [`BlobRef`].
    StoreRunnerBlob {
        blob: Blob,
        compress: bool,
    },
    /// `Result<StateSummary, String>`, where the error says why it is no state.
    DownloadState(Blob),
    /// `bool`: whether the runner stays, for up to this long.
    ReleaseRunner(Duration),
    /// Stores what is missing of a journal with this many entries.
    CompleteJournal(u64),
    MarkLostJournalEnd,
    /// For a run that is off the record: counts it, deletes the journal of the run with this id, and frees its slot.
    CloseRun {
        run: Box<Run>,
        journal: Option<String>,
    },

    // What people and other tools read.
    /// `Option<StoredOutputs>`, which is absent if only a run can read them.
    StoreOutputs(OutputsOrigin),
    /// [`OutputsSecret`]. `values` are as in [`Query::OutputsSecret`].
    WriteOutputs {
        values: Option<BlobRef>,
        basis: SecretBasis,
    },
    DeleteOutputs,
    /// Deletes the object's outputs Secret, runs and logs, where Kubernetes would not.
    DeleteDetached,
    WriteReadablePlan,
    /// Stores the run's log. If `catch_up` is set, it first waits a while for the runner's last events.
    StoreLog {
        catch_up: bool,
    },
    CreateRunObject,
    UpdateRunObject(Box<TerraformRunStatus>),
    /// Deletes old `TerraformRun`s and their logs. These names are cited by the status.
    PruneRunObjects(Vec<String>),
    /// [`CheckProgress`] of `spec.healthChecks`. Without checks that are due, it stops any that are running.
    RunHealthChecks(Option<HealthChecksDue>),

    // Users' requests, by id.
    /// [`Payload`].
    SendPlan(String, BlobRef),
    /// [`Payload`].
    SendState(String, StateRef),
    DeletePayloads(String),
}

/// Which differences between two commits count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompareMode {
    /// To let a saved plan stand. It is applied with the code that it was made from.
    KeepPlan,
    /// To apply a plan that a commit has overtaken.
    ApplyPlan,
    /// To skip a run.
    SkipRun,
}

/// A state whose content the shell has read in this step.
#[derive(Clone, Debug, PartialEq)]
pub struct StateRef {
    /// Where the shell can read it again.
    pub location: Option<Location>,
    pub sha256: String,
}

impl StateRef {
    pub(crate) fn new(location: Option<&Location>, state: &StateSummary) -> Self {
        Self { location: location.cloned(), sha256: state.sha256.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum StateOrigin {
    /// The version with this id in the history.
    History(Location, String),
    /// The payload of the request with this id.
    Payload(String, Payload),
    /// Gzipped.
    Blob(BlobRef),
}

#[derive(Clone, Debug, PartialEq)]
pub enum OutputsOrigin {
    /// With `only_selected`, no value is stored that the outputs Secret does not hold.
    Runner {
        only_selected: bool,
    },
    State(StateRef),
}

/// What a write of the outputs Secret expects to find.
#[derive(Clone, Debug, PartialEq)]
pub enum SecretBasis {
    Any,
    /// Probably no Secret.
    Unwritten,
    /// This resource version, or no Secret. Anything else is a conflict.
    Version(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Upload {
    Stored(Blob, BlobRef),
    /// The stored blob is gzipped, and the runner needs it plain.
    Compressed(Blob, BlobRef),
    /// The journal of the run with this id.
    Journal(String),
}

impl Effect {
    pub(crate) fn publish(event: impl Into<ObjectEvent>) -> Self {
        Self::Publish(event.into())
    }
}
