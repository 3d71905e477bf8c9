//! Keeps a run from planning against a state of the user's own backend that is missing, older or foreign.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, RunSpec, StateVersion};
use serde::Deserialize;

use super::{Keeper, Run};
use crate::engine::Engine;
use crate::failure;

#[derive(Default, Deserialize)]
struct Header {
    lineage: String,
    serial: u64,
}

impl Run {
    /// Before the plan. A backend that cannot be read is left for the plan to report.
    pub(super) async fn check_continuity(&self, engine: &Engine, spec: &RunSpec) -> Result<(), Failure> {
        let Some(Backend::Own(backend)) = &spec.backend else { return Ok(()) };
        self.note_state_version(engine, spec).await;
        let found = self.status.borrow().state_version.clone();
        match (&backend.expected_state, found) {
            (Some(expected), Some(found)) if !found.descends_from(expected) => Err(failure(
                Kind::StateMismatch,
                format!(
                    "The backend's state does not descend from {}/{}.",
                    expected.lineage, expected.serial
                ),
            )),
            _ => Ok(()),
        }
    }

    pub(super) async fn note_state_version(&self, engine: &Engine, spec: &RunSpec) {
        if engine.own_lock.is_none() || self.host.keeper != Keeper::Controller {
            return;
        }
        if let Ok(state) = engine.pull(&spec.workspace).await {
            // For a missing state, the engines print nothing, or a new one with serial 0.
            let header = serde_json::from_str(&state).ok().filter(|header: &Header| header.serial > 0);
            let Header { lineage, serial } = header.unwrap_or_default();
            self.status.send_modify(|status| status.state_version = Some(StateVersion { lineage, serial }));
        }
    }
}
