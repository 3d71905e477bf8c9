//! The replies to queries and effects.

use std::collections::BTreeMap;
use std::time::Duration;

use belay_api::Terraform;
use belay_api::request::Payload;
use belay_proto::{LockStatus, RunStatus};
use bytes::Bytes;
use jiff::Timestamp;

use super::effect::SecretBasis;
use crate::model::{
    BlobRef, ConditionError, EarlierState, Location, LockInfo, NamespacedName, OutputsProblem, PodSnapshot,
    Record, Resources, StateOwner, StateSummary, Version, WrittenSecret,
};
use crate::object::dependencies::DependencyGraph;
use crate::object::handover::StateTarget;
use crate::object::idle::InputsSummary;
use crate::object::lock_holder::HolderPod;
use crate::object::upstream::Upstream;
use crate::run::active::PodObservation;
use crate::run::identity::PodIdentity;
use crate::run::pod_source::PodReferences;

/// The type of one kind of reply.
pub trait FromReply {
    fn from_reply(reply: &Reply) -> Option<&Self>;
}

/// Declares [`Reply`] with one variant for each type, and the conversions both ways.
macro_rules! replies {
    ($($variant:ident($type:ty),)*) => {
        #[derive(Clone, Debug)]
        pub enum Reply {
            $($variant(Box<$type>),)*
        }

        $(
            impl From<$type> for Reply {
                fn from(value: $type) -> Self {
                    Self::$variant(Box::new(value))
                }
            }

            impl FromReply for $type {
                fn from_reply(reply: &Reply) -> Option<&Self> {
                    if let Reply::$variant(value) = reply { Some(value) } else { None }
                }
            }
        )*
    };
}

replies! {
    Done(()),
    Flag(bool),
    Text(String),
    OptionalText(Option<String>),
    Names(Vec<String>),
    Content(Option<Bytes>),
    Age(Option<Duration>),
    QueuePosition(Option<usize>),
    Blob(BlobRef),
    Inputs(InputsSummary),
    PodReferences(PodReferences),
    DependencyGraph(DependencyGraph),
    DependencyStates(Vec<DependencyState>),
    Upstreams(Upstreams),
    Record(Record),
    StateTarget(StateTarget),
    Location(Option<Location>),
    Time(Timestamp),
    OtherTerraforms(Vec<OtherTerraform>),
    Owner(StoredOwner),
    Lock(Option<LockInfo>),
    HolderPod(Option<HolderPod>),
    StoredState(StoredState),
    State(StateSummary),
    OptionalState(Option<StateSummary>),
    ParsedState(std::result::Result<StateSummary, String>),
    EarlierState(Option<EarlierState>),
    StateHistory(belay_api::request::StateHistory),
    WriteResult(WriteResult),
    Pod(PodObservation),
    BusyPods(BusyPods),
    PodIdentity(PodIdentity),
    PodCapture(PodCapture),
    Session(SessionState),
    RunnerStatus(RunStatus),
    RunnerLock(LockStatus),
    StoredOutputs(Option<StoredOutputs>),
    OutputsSecret(OutputsSecret),
    CheckProgress(CheckProgress),
    Payload(Payload),
}

/// An object that does not exist has `None`.
pub type Upstreams = BTreeMap<NamespacedName, Option<Upstream>>;

/// What the record of another object says of its state.
#[derive(Clone, Debug)]
pub struct DependencyState {
    pub version: Option<Version>,
    pub resources: Resources,
}

impl DependencyState {
    pub fn of(record: &Record) -> Self {
        Self {
            version: record.known_state.as_ref().map(|known| known.version.clone()),
            resources: record.resources(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct OtherTerraform {
    pub name: NamespacedName,
    pub object: Terraform,
    pub target: StateTarget,
    pub record: Record,
}

/// The owner's document of a state. Both fields are empty if there is none.
#[derive(Clone, Debug)]
pub struct StoredOwner {
    pub owner: StateOwner,
    pub resource_version: Option<String>,
}

/// The Secret of a managed state.
#[derive(Clone, Debug)]
pub struct StoredState {
    /// Absent if the Secret does not exist.
    pub resource_version: Option<String>,
    /// An error if the Secret holds something other than a state.
    pub state: std::result::Result<Option<StateSummary>, ConditionError>,
}

impl StoredState {
    pub fn readable(&self) -> Option<&StateSummary> {
        self.state.as_ref().ok()?.as_ref()
    }
}

/// Whatever the result, the new state is in the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteResult {
    /// With the Secret's new resource version, unless it had that state already.
    Done(Option<String>),
    /// The Secret was changed under our lock.
    Conflict,
    /// The Secret was deleted, or its namespace takes no more.
    NoSecret,
}

/// The pods that have the finalizer of a run.
#[derive(Clone, Debug, Default)]
pub struct BusyPods {
    pub pods: Vec<BusyPod>,
    /// For how long this process has seen them without a stored record of the object.
    pub record_missing_for: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct BusyPod {
    pub name: String,
    pub is_deleted: bool,
    /// Whether the runner's container runs, or has run.
    pub has_started: bool,
}

/// A stored copy of a pod.
#[derive(Clone, Debug)]
pub struct PodCapture {
    pub snapshot: PodSnapshot,
    /// Of the Secrets and ConfigMaps in the copy, by KIND/NAME.
    pub checksums: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SessionState {
    /// The pod is gone or has no address.
    None,
    Connected,
    Unreachable {
        lasting: Duration,
        error: String,
    },
}

#[derive(Clone, Debug)]
pub struct StoredOutputs {
    pub values: BlobRef,
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct OutputsSecret {
    /// The checksum of the stored outputs that it was compared with.
    pub values: Option<String>,
    /// Set if the Secret is not as it should be. The other fields then mean nothing.
    pub needs_write: Option<SecretBasis>,
    /// True if the Secret is the object's, and has a key.
    pub has_values: bool,
    pub written: Option<WrittenSecret>,
    pub problem: Option<OutputsProblem>,
}

/// Of checks that run in the background. Their end wakes the object.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckProgress {
    Running,
    /// With the first failure, if there was one.
    Finished(Option<String>),
}
