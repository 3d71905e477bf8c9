//! The course of a recovery: init, free the dead run's lock, and bring the state up to date.

use belay_proto::{Failure, Phase, Recovery, RunResult, RunSpec};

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
        self.initialize(engine, workdir, spec).await?;
        self.enter(Phase::Recovering, "Recovering");
        if engine.own_lock.is_some() {
            result.freed_lock_id = engine.free_lock_of(&recovery.dead_hostnames).await?.unwrap_or_default();
            if let Some(state) = &inputs.errored_state {
                engine.push_state(state).await?;
            }
        }
        Ok(())
    }
}
