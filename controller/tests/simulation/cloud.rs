//! The fake cloud: the ledger of resources, and the backends of the user's own.

use std::collections::BTreeMap;

use belay_proto::LockInfo;

use crate::module::{Action, Instance, State};

#[derive(Default)]
pub struct Cloud {
    /// Every resource that was ever created. Its index is its id.
    pub resources: Vec<Resource>,
    /// By the place of the state.
    pub backends: BTreeMap<String, Backend>,
    /// What data sources read, by name.
    pub data: BTreeMap<String, String>,
    /// The calls that took effect, such as `create net_a`.
    pub calls: Vec<String>,
    /// How many of the next calls fail, and change nothing.
    pub failing_calls: u32,
    /// How many of the next writes of a state a backend refuses.
    pub failing_state_writes: u32,
    /// Whether someone has changed a resource by hand.
    pub has_drifted: bool,
}

pub struct Resource {
    pub address: String,
    /// Absent once the resource is deleted.
    pub value: Option<String>,
    /// The id of the run that created the resource.
    pub run_id: String,
    /// Whether the controller has acknowledged the journal entry that has the resource's id.
    pub is_journaled: bool,
}

#[derive(Default)]
pub struct Backend {
    pub state: State,
    pub lock: Option<LockInfo>,
    /// Like GitLab, names its own user as the holder of every lock.
    pub hides_hosts: bool,
    /// How many of the next requests for a free lock take it, and get no answer.
    pub lost_grants: u32,
    /// The credentials can only read.
    pub forbids_locking: bool,
}

impl Backend {
    /// True if a request from `host` has taken the lock, and its answer is lost.
    pub fn lose_grant(&mut self, host: &str) -> bool {
        let is_lost = self.lock.is_none() && take_failure(&mut self.lost_grants);
        if is_lost {
            self.lock = Some(LockInfo {
                id: format!("lost-{host}"),
                who: format!("runner@{host}"),
                ..LockInfo::default()
            });
        }
        is_lost
    }
}

impl Cloud {
    pub fn value_of(&self, id: usize) -> Option<&str> {
        self.resources[id].value.as_deref()
    }

    pub fn live(&self) -> impl Iterator<Item = (usize, &Resource)> {
        self.resources.iter().enumerate().filter(|(_, resource)| resource.value.is_some())
    }

    pub fn backend(&mut self, place: &str) -> &mut Backend {
        self.backends.entry(place.to_owned()).or_default()
    }

    pub fn drift(&mut self, id: usize) {
        self.resources[id].value.iter_mut().for_each(|value| "drifted".clone_into(value));
        self.has_drifted = true;
    }

    pub fn stop_failures(&mut self) {
        self.failing_calls = 0;
        self.failing_state_writes = 0;
    }

    /// Returns what the state should then have at `address`.
    pub fn call(&mut self, run_id: &str, address: &str, action: &Action) -> Option<Instance> {
        self.calls.push(format!("{} {address}", action.word()));
        match action {
            Action::Create(value) => {
                self.resources.push(Resource {
                    address: address.to_owned(),
                    value: Some(value.clone()),
                    run_id: run_id.to_owned(),
                    is_journaled: false,
                });
                Some(Instance { id: self.resources.len() - 1, value: value.clone() })
            }
            Action::Update(instance) => {
                self.resources[instance.id].value.as_mut()?.clone_from(&instance.value);
                Some(instance.clone())
            }
            Action::Forget(_) => None,
            Action::Delete(id) => {
                self.resources[*id].value = None;
                None
            }
        }
    }
}

/// Uses up one of the failures that are `left`, if there is one.
pub fn take_failure(left: &mut u32) -> bool {
    let fails = *left > 0;
    *left = left.saturating_sub(1);
    fails
}
