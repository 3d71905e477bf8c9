//! What the core can ask the shell. The comment of each query begins with the type of its reply.

use std::collections::BTreeMap;

use crate::model::{BlobRef, Location, NamespacedName, Version};

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Query {
    /// `()`. Fails with a conflict if the API server has another version of the object than the observed one.
    ObjectIsCurrent,
    /// `()`. The same, but it asks even if the object has just been read. The record is read after the object, so
    /// another leader may have written it for a later version.
    ObjectIsAsNewAsRecord,
    /// [`InputsSummary`], without the states of the dependencies.
    Inputs,
    /// [`StateTarget`] of the spec.
    StateTarget,
    /// `Option<Location>`: the managed state that the spec selects. It reads only the backend's settings.
    Location,
    /// [`PodReferences`], without the two fields about the namespace.
    PodReferences,
    /// `String`: a checksum of all that a pod would be made from, given the checksums of what it refers to.
    PodSpecHash(BTreeMap<String, String>),
    /// `Vec<String>`: the volumes of a pod's copy that no pod in another namespace can mount.
    ExternalVolumes(BlobRef),
    /// `bool`.
    NamespaceIsTerminating,
    /// `Timestamp`.
    NamespaceCreatedAt,
    /// `Option<Bytes>`: a compressed copy of the namespace's NetworkPolicies, if it has any.
    NetworkPolicies,
    /// [`OutputsSecret`], compared with the spec and with these stored outputs. Without them, its data is not compared.
    OutputsSecret(Option<BlobRef>),

    /// [`DependencyGraph`].
    DependencyGraph { with_dependants: bool },
    /// `Vec<DependencyState>`, from the records of the objects with these names and UIDs.
    DependencyStates(Vec<(NamespacedName, String)>),
    /// [`Upstreams`]: these objects, and all that they depend on.
    Upstream(Vec<NamespacedName>),
    /// `Option<String>`: the UID of another object.
    ObjectUid(NamespacedName),
    /// [`Record`] of the object with this UID.
    Record(String),
    /// `Vec<OtherTerraform>`: the objects that may use this object's state.
    PossibleStateUsers,
    /// [`StoredOwner`] of the state with this key.
    Owner(String),

    /// `Option<LockInfo>`.
    Lock(Location),
    /// `Option<HolderPod>`: the pod with this name in the object's namespace.
    HolderPod(String),
    /// `Option<String>`: the resource version of the state's Secret.
    StateResourceVersion(Location),
    /// [`StoredState`].
    State(Location),
    /// `bool`: whether the state's Secret holds only a marker, because the state is too large for it.
    StateIsOutsideSecret(Location),
    /// `Option<StateSummary>`: the latest state in the history that descends from this version.
    StateFromHistory(Location, Version),
    /// `Option<String>`: the id of the lock under which Belay wrote the state with this checksum.
    StateWriter(Location, String),
    /// `Option<EarlierState>`: the latest state in the history, if it has resources.
    EarlierState(Location),
    /// [`belay_api::request::StateHistory`].
    StateHistory(Location),

    /// [`PodObservation`] of the current run's pod.
    Pod,
    /// [`PodIdentity`] of that pod.
    PodIdentity,
    /// `Option<String>`: the service account of that pod, if it can read Belay's own Secrets.
    OverprivilegedAccount,
    /// `Vec<String>`: the object's other runner pods.
    OtherPods,
    /// [`BusyPods`] of an object that has no run.
    BusyPods,
    /// `Option<String>`: why the run's journal is not being stored, if it is not.
    JournalError,
    /// [`RunStatus`].
    RunnerStatus,
    /// [`LockStatus`], as the runner last saw it.
    RunnerLock,
    /// `Option<Duration>`: for how long this process has known of the run's takeover mark.
    TakeoverMarkAge,
    /// `Option<Duration>`: the same for this mark, which is on the run of a removed object.
    OrphanMarkAge(String),
}

/// How recent a reply has to be. A reply that is live also serves [`Freshness::Cached`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// From a watch, or from an earlier read of something that no watch has seen change since.
    Cached,
    /// Read from the API server in this step.
    Live,
    /// Read from the API server after this step took the lock.
    UnderLock,
    /// Read from the API server after this step tried to write it.
    AfterWrite,
}
