//! Sets up a run's working directory and engine.

use belay_proto::failure::Kind;
use belay_proto::lock_status::State;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, RunSpec};

use super::workdir::Workdir;
use super::{Inputs, Run, planning};
use crate::engine::command::{self, Commands, Paths};
use crate::engine::{self, Cloud, Engine};
use crate::plan::{Bundle, Portable};
use crate::{failure, sensitive};

impl Run {
    pub(super) async fn prepare(
        &self,
        spec: &RunSpec,
        mut inputs: Inputs,
    ) -> Result<(Engine, Workdir, Option<(Bundle, Portable)>), Failure> {
        let managed = matches!(spec.backend, Some(Backend::Managed(_)));
        if managed {
            let lock = self.lock_status();
            self.host.log.notice(format!("The state lock is {lock}"));
            if !spec.plan_without_lock && !matches!(lock.state, Some(State::HeldByThisRun(_))) {
                return Err(engine::locked(&lock));
            }
        }
        let program = command::find(spec.engine()).map_err(|message| failure(Kind::Setup, message))?;
        let earlier = planning::earlier_plan(spec, inputs.plan.clone())?;
        // A plan fits only the lineage that it was made with.
        let made_up = earlier.as_ref().map(|(_, portable)| portable.made_up_state.clone());
        inputs.state = inputs.state.or(made_up.filter(|state| !state.is_empty()));
        let (base, blocking_spec) = (self.host.work_dir.clone(), spec.clone());
        let workdir = tokio::task::spawn_blocking(move || Workdir::prepare(&base, &blocking_spec, inputs))
            .await
            .map_err(|error| failure(Kind::Setup, error.to_string()))??;
        self.host.log.learn(&sensitive::of_variables(&workdir.module_dir));
        let cloud = Cloud::of(spec, &program, &workdir.module_dir).await;
        let paths = Paths {
            program,
            module_dir: workdir.module_dir.clone(),
            plan_file: workdir.plan_file.clone(),
            cli_config: workdir.cli_config.clone(),
        };
        let commands = Commands::new(spec, paths, cloud)?;
        let own_lock = (!managed).then(|| self.lock.clone());
        let engine = Engine {
            commands,
            supervisor: self.host.supervisor.clone(),
            log: self.host.log.clone(),
            own_lock,
            seen: Default::default(),
        };
        Ok((engine, workdir, earlier))
    }
}
