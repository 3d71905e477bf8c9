//! The course of a run that moves a state into the user's own backend.

use belay_proto::failure::Kind;
use belay_proto::{Failure, RunSpec};
use belay_tfstate::StateFile;

use super::Run;
use super::continuity::{check_descent, outside_recovery};
use super::workdir::Workdir;
use crate::engine::Engine;
use crate::sensitive;

impl Run {
    pub(super) async fn push_state(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        state: &[u8],
    ) -> Result<(), Failure> {
        self.host.log.learn(&sensitive::of_state(&StateFile::parse(state).unwrap_or_default()));
        self.initialize(engine, workdir, spec).await?;
        let pushed = engine.import_state(state).await.map_err(|it| outside_recovery(it, Kind::Apply));
        // Work that is left behind must not wait for a backend that may be down.
        if engine.left_work_behind() {
            return pushed.map(drop);
        }
        let stored = self.read_own_state(engine, spec).await;
        check_descent(&pushed?, &stored?.0)
    }
}
