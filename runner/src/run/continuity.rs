//! Looks at the state around a run's commands: for its secrets, its outputs and its inventory, and so that no plan is
//! made against a state of the user's own backend that is missing, older or foreign.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, RunSpec, StateVersion};
use belay_tfstate::StateFile;

use super::workdir::Workdir;
use super::{Keeper, Run};
use crate::engine::Engine;
use crate::{failure, sensitive, state};

impl Run {
    /// Before a plan is made or taken up. Where no state is expected, the plan reports a backend that cannot be read.
    pub(super) async fn check_continuity(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
    ) -> Result<(), Failure> {
        match expected_state(spec) {
            Some(expected) => check_descent(expected, &self.read_own_state(engine, spec).await?.0),
            None => {
                self.look_at_state(engine, workdir, spec).await;
                Ok(())
            }
        }
    }

    pub(super) async fn look_at_state(&self, engine: &Engine, workdir: &Workdir, spec: &RunSpec) {
        if self.host.keeper != Keeper::Controller {
            return;
        }
        self.outputs.send_replace(None);
        if engine.own_lock.is_some() {
            let _ = self.read_own_state(engine, spec).await;
            return;
        }
        let file = std::fs::read(workdir.state_file()).unwrap_or_default();
        let Ok(state) = StateFile::parse(&file) else { return };
        if !state.is_encrypted() {
            self.learn_from(Some(&state), spec);
            self.state_text.send_replace(file.into());
            return;
        }
        if let Ok(text) = engine.pull(&spec.workspace).await {
            self.learn_from(StateFile::parse(text.as_bytes()).ok().as_ref(), spec);
            self.state_text.send_replace(text.into());
        }
    }

    /// Puts what it finds in the status. Returns the state's version and its text.
    pub(super) async fn read_own_state(
        &self,
        engine: &Engine,
        spec: &RunSpec,
    ) -> Result<(StateVersion, String), Failure> {
        let text = engine.pull(&spec.workspace).await.map_err(|it| outside_recovery(it, Kind::Plan))?;
        let state = state::parse_pulled(&text).map_err(|cause| failure(Kind::Plan, cause))?;
        self.learn_from(Some(&state).filter(|_| !text.trim().is_empty()), spec);
        let version = state::version(&state);
        self.status.send_modify(|status| {
            status.state_version = Some(version.clone());
            status.state_is_blank = state.is_blank();
            status.state_is_empty = state.is_empty();
        });
        self.state_text.send_replace(text.clone().into());
        Ok((version, text))
    }

    fn learn_from(&self, state: Option<&StateFile<'_>>, spec: &RunSpec) {
        self.outputs.send_replace(state.and_then(StateFile::outputs_json));
        let (missing, log) = (StateFile::default(), &self.host.log);
        let state = state.unwrap_or(&missing);
        log.learn(&sensitive::of_state(state));
        if spec.inventory {
            self.inventory.send_replace(Some(state::inventory(state, |id| log.redact(id))));
        }
    }
}

pub(super) fn expected_state(spec: &RunSpec) -> Option<&StateVersion> {
    match &spec.backend {
        Some(Backend::Own(backend)) => backend.expected_state.as_ref(),
        _ => None,
    }
}

pub(super) fn check_descent(expected: &StateVersion, found: &StateVersion) -> Result<(), Failure> {
    if found.descends_from(expected) {
        return Ok(());
    }
    let message =
        format!("The backend's state does not descend from {}/{}.", expected.lineage, expected.serial);
    Err(failure(Kind::StateMismatch, message))
}

/// The engine's commands on a state fail as a recovery does, which this run is not.
pub(super) fn outside_recovery(cause: Failure, kind: Kind) -> Failure {
    if cause.kind() == Kind::Recovery { failure(kind, cause.message) } else { cause }
}
