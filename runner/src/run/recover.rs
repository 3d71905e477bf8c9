//! The course of a recovery: init, free the dead run's lock, and bring the state up to date.

use belay_proto::{Failure, Recovery, RunResult, RunSpec};

use super::workdir::Workdir;
use super::{Inputs, Run};
use crate::engine::Engine;

impl Run {
    pub(super) async fn recover(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        recovery: &Recovery,
        inputs: &Inputs,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        let has_changes = inputs.errored_state.is_some();
        result.freed_lock_id = self.reclaim(engine, workdir, spec, recovery, has_changes).await?;
        if let Some(state) = inputs.errored_state.as_ref().filter(|_| engine.own_lock.is_some()) {
            engine.push_state(state).await?;
        }
        Ok(())
    }
}
