//! What the record knows of states: the one that was applied, the one that the latest run used, and one that an
//! earlier object left behind.

use belay_proto::{RunStatus, shorten};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::naming::sha256_hex;
use super::record::Record;
use super::state::{Location, StateSummary, Version};

const MAX_OLD_COPIES: usize = 10;
const MAX_BACKEND_FIELD_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownState {
    /// As in [`super::Inputs::state_identity`].
    pub identity: String,
    pub version: Version,
    /// True only if the state is known to have no resources.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty: bool,
    /// `None` for managed state, and until a runner has reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
}

/// The backend that `init` configured, from the runner's [`belay_proto::StateIdentity`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    pub id: String,
    pub description: String,
    /// As in [`RunStatus::state_secret_checksum`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// The state that the latest run used, whether or not this object may apply to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsedState {
    pub generation: i64,
    /// A checksum of the fields of the spec that selected the state.
    pub settings: String,
    /// The keys under which the state can have an owner.
    pub keys: Vec<String>,
    /// The other object that owns the state, as NAMESPACE/NAME.
    pub owner: Option<String>,
    pub plan: Option<UsedPlan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsedPlan {
    pub has_changes: bool,
    /// The version of the state that the plan was made against.
    pub version: Option<Version>,
}

/// The latest version in the history of a managed state, which an earlier object left behind. It has resources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierState {
    pub location: Location,
    pub version: Version,
    /// The id that `belay state history` shows.
    pub id: String,
    pub at: Timestamp,
    /// What a cluster administrator must do first, if the version was stored for an earlier namespace of this name.
    pub consent: Option<String>,
}

/// A state that a run has found to lack the changes of a removed object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundOrphan {
    /// Of the run.
    pub generation: i64,
    /// As in [`UsedState::keys`].
    pub keys: Vec<String>,
}

/// Whether an object has resources, as far as its record can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resources {
    /// No run has read its state.
    #[default]
    Unknown,
    None,
    Some,
}

impl KnownState {
    /// True if this state is at the given location. The backends are compared if both are known, and otherwise the
    /// identities. A `kubernetes` backend can lead to the Secret of a managed state.
    pub fn is_at(&self, identity: &str, backend: Option<&Backend>) -> bool {
        let has_secret = |backend: &Backend, managed: &str| backend.secret == Some(sha256_hex(managed));
        match (&self.backend, backend) {
            (Some(known), Some(other)) => {
                known.id == other.id || (known.secret.is_some() && known.secret == other.secret)
            }
            _ if self.identity == identity => true,
            (Some(known), None) => has_secret(known, identity),
            (None, other) => other.is_some_and(|other| has_secret(other, &self.identity)),
        }
    }

    pub fn managed(location: &Location, state: &StateSummary) -> Self {
        Self {
            identity: location.identity(),
            version: state.version.clone(),
            is_empty: state.is_empty,
            backend: None,
        }
    }

    /// `None` unless the runner has found a state in the user's own backend.
    pub fn reported(identity: &str, status: &RunStatus) -> Option<Self> {
        Some(Self {
            identity: identity.to_owned(),
            version: Version::found(status.state_version.clone()?)?,
            is_empty: status.state_is_empty,
            backend: Backend::reported(status),
        })
    }
}

impl Backend {
    /// Whether the state is a file in the pod. A description begins with the backend's type.
    pub fn is_local(&self) -> bool {
        self.description.split(' ').next() == Some("local")
    }

    pub fn reported(status: &RunStatus) -> Option<Self> {
        let identity = status.state_identity.clone()?;
        Some(Self {
            id: shorten(identity.id, MAX_BACKEND_FIELD_BYTES),
            description: shorten(identity.description, MAX_BACKEND_FIELD_BYTES),
            secret: Some(shorten(status.state_secret_checksum.clone(), MAX_BACKEND_FIELD_BYTES))
                .filter(|checksum| !checksum.is_empty()),
        })
    }
}

impl Record {
    pub fn known(&self, state_identity: &str) -> Option<&KnownState> {
        self.known_states().find(|known| known.identity == state_identity)
    }

    pub fn known_version(&self, state_identity: &str) -> Option<&Version> {
        self.known(state_identity).map(|known| &known.version)
    }

    pub fn known_states(&self) -> impl Iterator<Item = &KnownState> {
        self.known_state.iter().chain(&self.last_applied_state)
    }

    /// The state of `last_applied_inputs`.
    pub fn applied_state(&self) -> Option<&KnownState> {
        self.known(&self.last_applied_inputs.as_ref()?.state_identity)
    }

    pub fn note_state(&mut self, mut new: KnownState) {
        // An encrypted state is known to be empty only from the destroy that wrote it.
        new.is_empty |=
            self.known(&new.identity).is_some_and(|old| old.is_empty && old.version == new.version);
        self.note_old_copy(&new);
        self.last_applied_state =
            self.applied_state().filter(|applied| applied.identity != new.identity).cloned();
        self.earlier_state.take_if(|earlier| earlier.location.identity() == new.identity);
        self.known_state = Some(new);
        self.migration_state.iter_mut().for_each(|migration| migration.expects_state = false);
    }

    fn note_old_copy(&mut self, new: &KnownState) {
        let is_left = |applied: &&KnownState| {
            let has_moved = !applied.is_at(&new.identity, new.backend.as_ref());
            has_moved && !applied.is_empty && applied.version.lineage == new.version.lineage
        };
        let Some(left) = self.applied_state().filter(is_left).filter(|_| self.other_owner.is_none()).cloned()
        else {
            return;
        };
        self.old_copies.retain(|old| !old.is_at(&left.identity, left.backend.as_ref()));
        self.old_copies.push(left);
        if self.old_copies.len() > MAX_OLD_COPIES {
            self.old_copies.remove(0);
        }
    }

    /// Marks the state as not empty. Called for the write that permits an apply to that state.
    pub fn expect_resources(&mut self, state_identity: &str) {
        if let Some(known) = self.known_state.as_mut().filter(|known| known.identity == state_identity) {
            known.is_empty = false;
        }
    }

    pub fn resources(&self) -> Resources {
        let is_applying =
            self.pending_recovery.is_some() || self.current.as_ref().is_some_and(|run| run.began_to_apply());
        let awaits_state =
            self.earlier_state.is_some() || self.migration_state.is_some_and(|it| it.expects_state);
        if is_applying || awaits_state || self.known_states().any(|known| !known.is_empty) {
            return Resources::Some;
        }
        let has_looked =
            self.known_state.is_some() || self.used_state.is_some() || self.status_history.planned.is_some();
        if has_looked { Resources::None } else { Resources::Unknown }
    }
}
