//! Works out which state a crashed run used, so that it is never recovered into a different one.

use anyhow::Result;
use belay_proto::StateIdentity;

use super::store::{self, Record, Store};
use crate::engine::{BackendRecord, identity};
use crate::environment;
use crate::plan::{self, Bundle, SavedPlan};
use crate::state::lineage_of;

#[derive(Default)]
pub struct Expected {
    pub identity: Option<StateIdentity>,
    /// See [`crate::run::Inputs::lineage_to_confirm`].
    pub lineage_to_confirm: Option<String>,
}

impl Expected {
    pub fn of(record: &Record, store: &Store) -> Result<Self> {
        if let Some(identity) = &record.identity {
            return Ok(Self { identity: Some(identity.clone().into()), lineage_to_confirm: None });
        }
        // A run without a plan has changed nothing. A record with a plan and no identity was written by release
        // 775f34c.
        let Some(bundle) = store.read(store::PLAN)? else { return Ok(Self::default()) };
        let saved = Bundle::read(bundle)?.plan;
        let Some(backend) = backend_in(&saved) else {
            // Without a readable plan nothing is rebuilt, so only a state that the backend refused can be written.
            let errored = store.read(store::ERRORED_STATE)?;
            return Ok(Self { identity: None, lineage_to_confirm: errored.map(|state| lineage_of(&state)) });
        };
        let identify = |variables| identity::identify(&backend, &record.workspace, &record.dir, variables);
        let identity = identify(&environment::of_this_process);
        // A plan has the backend's settings, but not the variables or the kubeconfig that the crashed run had.
        let is_unsure = identity != identify(&|_| None) || identity::depends_on_kubeconfig(&backend);
        let lineage = lineage_of(&SavedPlan::read(&saved).unwrap_or_default().prior_state);
        Ok(Self { identity: Some(identity), lineage_to_confirm: is_unsure.then_some(lineage) })
    }

    /// Whether the backend that the last `init` recorded can be the crashed run's.
    pub fn fits_last_init(&self, record: &Record) -> bool {
        let backend = BackendRecord::in_use(&record.dir);
        let found =
            identity::identify(&backend, &record.workspace, &record.dir, &environment::of_this_process);
        self.identity.as_ref().is_none_or(|expected| expected.id == found.id)
    }
}

fn backend_in(saved_plan: &[u8]) -> Option<BackendRecord> {
    let (kind, config) = plan::backend_of(saved_plan)?;
    Some(BackendRecord { kind, config: serde_json::from_str(&config).ok()?, hash: 0 })
}
