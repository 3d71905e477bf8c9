//! Looks at the state around a run's commands: for its secrets, its outputs and its inventory, and so that no plan is
//! made against a state of the user's own backend that is missing, older or foreign.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, RunSpec};

use super::workdir::Workdir;
use super::{Keeper, Run};
use crate::engine::Engine;
use crate::snapshot::Snapshot;
use crate::{failure, outputs, sensitive};

impl Run {
    /// Before the plan. A backend that cannot be read is left for the plan to report.
    pub(super) async fn check_continuity(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
    ) -> Result<(), Failure> {
        self.look_at_state(engine, workdir, spec).await;
        let Some(Backend::Own(backend)) = &spec.backend else { return Ok(()) };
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

    pub(super) async fn look_at_state(&self, engine: &Engine, workdir: &Workdir, spec: &RunSpec) {
        if self.host.keeper != Keeper::Controller {
            return;
        }
        self.outputs.send_replace(None);
        let is_own = engine.own_lock.is_some();
        let file = if is_own { Vec::new() } else { std::fs::read(workdir.state_file()).unwrap_or_default() };
        let pulled;
        let state = match Snapshot::parse(&file) {
            Some(state) if !state.is_encrypted() => Some(state),
            None if !is_own => return,
            _ => {
                let Ok(text) = engine.pull(&spec.workspace).await else { return };
                pulled = text;
                Snapshot::parse(pulled.as_bytes())
            }
        };
        self.outputs.send_replace(state.as_ref().and_then(outputs::of));
        let (state, log) = (state.unwrap_or_default(), &self.host.log);
        log.learn(&sensitive::of_state(&state));
        if spec.inventory {
            self.inventory.send_replace(Some(state.inventory(|id| log.redact(id))));
        }
        if is_own {
            self.status.send_modify(|status| {
                (status.state_version, status.state_is_blank) = (Some(state.version()), state.is_blank())
            });
        }
    }
}
