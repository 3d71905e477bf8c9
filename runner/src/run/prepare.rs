//! Sets up a run's working directory and engine.

use std::path::Path;
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::lock_status::State;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, RunSpec};

use super::workdir::{Code, Workdir, unusable};
use super::{Inputs, Run, Source, planning};
use crate::engine::command::{self, Commands, Paths};
use crate::engine::{self, Cloud, Engine};
use crate::module::Extensions;
use crate::plan::{Bundle, Portable};
use crate::process::{NotRun, Patience};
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
        // A user's folder may have changed since its run died, so a fault in it does not show that no lock is left.
        let recovers_folder = spec.recovery.is_some() && matches!(inputs.source, Source::Folder(_));
        let (workdir, cloud) = match self.prepare_workdir(spec, inputs, &program).await {
            Err(fault) if recovers_folder && fault.kind() == Kind::Source => {
                return Err(failure(Kind::Recovery, fault.message));
            }
            prepared => prepared?,
        };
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

    async fn prepare_workdir(
        &self,
        spec: &RunSpec,
        inputs: Inputs,
        program: &Path,
    ) -> Result<(Workdir, Option<Cloud>), Failure> {
        let given = (self.host.work_dir.clone(), spec.clone(), inputs);
        let (base, spec, inputs) = given.clone();
        let code = blocking(move || Code::prepare(&base, &spec, &inputs)).await?;
        let mut extensions = Extensions::TfAndTofu;
        if code.has_tofu_files {
            extensions = self.ask_for_extensions(program, &code.module_dir).await?;
        }
        if extensions == Extensions::Tf {
            self.host.log.warn("The module has .tofu files, which this engine does not read");
        }
        let (base, spec, inputs) = given;
        let log = self.host.log.clone();
        blocking(move || {
            let (workdir, module) = Workdir::prepare(&base, &spec, inputs, code, extensions)?;
            log.learn(&sensitive::of_variables(&module, &workdir.module_dir).map_err(unusable)?);
            Ok((workdir, Cloud::of(&spec, &module)))
        })
        .await
    }

    /// The program's name does not tell: `terraform` may be a link to OpenTofu, or a script around either engine.
    pub(super) async fn ask_for_extensions(
        &self,
        program: &Path,
        module_dir: &Path,
    ) -> Result<Extensions, Failure> {
        let mut command = Command::new(program);
        command.arg("version").current_dir(module_dir).env("CHECKPOINT_DISABLE", "1");
        command.env_remove("TF_CLI_ARGS").env_remove("TF_CLI_ARGS_version");
        let mut extensions = None;
        let on_line = |_, line: &str| extensions = extensions.or(Extensions::of_version(line));
        let program = program.display();
        match self.host.supervisor.run(command, Patience::Brief, on_line).await {
            Err(NotRun::Io(error)) => {
                return Err(failure(Kind::Setup, format!("Cannot start {program}: {error}")));
            }
            Err(NotRun::Stopping) | Ok(_) => {}
        }
        if let Some(stop) = self.host.supervisor.stop.current() {
            return Err(failure(Kind::Stopped, format!("The run was stopped: {}.", stop.cause)));
        }
        let message = format!(
            "Cannot tell whether the engine reads the module's .tofu files, as `{program} version` names neither \
             OpenTofu nor Terraform. Let that command print the engine's version, or rename the files to .tf."
        );
        extensions.ok_or_else(|| failure(Kind::Setup, message))
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| failure(Kind::Setup, error.to_string()))?
}
