//! Sets up a run's working directory and engine.

use std::path::PathBuf;
use std::sync::Arc;

use belay_proto::failure::Kind;
use belay_proto::lock_status::State;
use belay_proto::{Failure, RunResult};
use bytes::Bytes;

use super::planning::ApprovedPlan;
use super::request::{RunKind, RunRequest};
use super::shared::Shared;
use super::state_checks::ObservedState;
use super::task::RunTask;
use super::workdir::{self, Code, Workdir, unusable};
use super::{JournalSink, Source, encryption, engine_version};
use crate::engine::command::{Commands, Paths};
use crate::engine::user_backend::LockIdSink;
use crate::engine::{self, Cloud, Engine};
use crate::environment::{self, Arguments, Mode};
use crate::module::Extensions;
use crate::{failure, run_key, sensitive};

/// Also returns the plan of an earlier run, if this run is to apply one.
pub async fn prepare(
    shared: &Arc<Shared>,
    request: &Arc<RunRequest>,
) -> Result<(RunTask, Option<ApprovedPlan>), Failure> {
    let arguments = read_arguments(shared, request)?;
    if request.user_backend().is_none() {
        check_managed_lock(shared, request)?;
    }
    let program = engine_version::find_program(request)?;
    let mut approved = None;
    let mut state = request.inputs.state.clone();
    // Decrypting needs the module. A module with encryption has no placeholder for its state.
    let is_encrypted = request.inputs.plan.as_ref().is_some_and(run_key::is_encrypted);
    if request.kind.loads_saved_plan() && !is_encrypted {
        let plan = approved.insert(ApprovedPlan::read(request.inputs.plan.clone())?);
        // A plan fits only the lineage that it was made with.
        state = state.or_else(|| plan.placeholder_state());
    }
    // A user's directory may have changed since its run crashed, so a fault in it does not prove that no lock is left.
    let recovers_folder = request.kind.is_recovery() && matches!(request.inputs.source, Source::Folder(_));
    let (mut engine, mut workdir) = match prepare_directory(shared, request, program, state).await {
        Err(fault) if recovers_folder && fault.kind() == Kind::Source => {
            return Err(failure(Kind::Recovery, fault.message));
        }
        prepared => prepared?,
    };
    if workdir.encrypts_state && approved.as_ref().is_some_and(|plan| plan.placeholder_state().is_some()) {
        return Err(encryption::switched());
    }
    engine.commands.arguments = arguments;
    give_variables(&mut engine, &mut workdir, request).await?;
    let mut task = RunTask {
        shared: Arc::clone(shared),
        request: Arc::clone(request),
        engine,
        workdir,
        source_watch: Default::default(),
        state: ObservedState::default(),
        result: RunResult::default(),
        key: None,
    };
    if is_encrypted {
        encryption::decrypt_inputs(&mut task).await?;
        engine_version::follow_plan(&mut task.engine, &task.request).await?;
        if request.kind.loads_saved_plan() {
            approved = Some(ApprovedPlan::read(task.request.inputs.plan.clone())?);
        }
    }
    Ok((task, approved))
}

async fn give_variables(
    engine: &mut Engine,
    workdir: &mut Workdir,
    request: &RunRequest,
) -> Result<(), Failure> {
    let files = workdir.variables.in_order();
    // The version decides which commands take variables. A plan states it, so it is asked for only if other commands
    // may come first.
    let plans_first = matches!(request.kind, RunKind::Plan(_))
        && !request.kind.loads_saved_plan()
        && request.user_backend().is_none()
        && !workdir.encrypts_state;
    let mut version = None;
    if !engine.commands.arguments.backend_variables.is_empty() || !(files.is_empty() || plans_first) {
        version = engine.version().await?;
    }
    // A server gets only the module's directory. And an apply that takes no variables may need one for its key.
    let must_be_in_module = engine.commands.cloud.is_some()
        || (workdir.encrypts_state && version.is_some_and(|version| !version.accepts_variables_on_apply()));
    if workdir.is_as_released {
        workdir.variables.add_as_released(request.inputs.variables.as_deref(), &workdir.module_dir)?;
    } else if must_be_in_module {
        workdir.added_files.extend(workdir.variables.add_to_module(&workdir.module_dir)?);
    } else {
        engine.commands.var_files = files;
    }
    Ok(())
}

fn read_arguments(shared: &Shared, request: &RunRequest) -> Result<Arguments, Failure> {
    let mode =
        if shared.environment.journal_sink == JournalSink::Controller { Mode::Pod } else { Mode::Once };
    let arguments = Arguments::read(&environment::of_this_process, &request.spec, mode);
    // The other kinds of run work on the state that earlier runs used, and those ran without the refused settings too.
    if matches!(request.kind, RunKind::Plan(_)) && !arguments.refusals.is_empty() {
        return Err(failure(Kind::Setup, arguments.refusals.join("\n")));
    }
    Ok(arguments)
}

fn check_managed_lock(shared: &Shared, request: &RunRequest) -> Result<(), Failure> {
    let lock = shared.lock_status();
    shared.environment.log.notice(format!("The state lock is {lock}"));
    if !request.spec.plan_without_lock && !matches!(lock.state, Some(State::HeldByThisRun(_))) {
        return Err(engine::locked(&lock));
    }
    Ok(())
}

async fn prepare_directory(
    shared: &Arc<Shared>,
    request: &Arc<RunRequest>,
    program: PathBuf,
    state: Option<Bytes>,
) -> Result<(Engine, Workdir), Failure> {
    let code =
        blocking(shared, request, |shared, request| Code::prepare(&shared.environment.work_dir, request))
            .await?;
    let mut engine = new_engine(shared, request, program, &code);
    engine_version::follow_plan(&mut engine, request).await?;
    let extensions = if code.has_tofu_files { engine.extensions().await? } else { Extensions::TfAndTofu };
    if extensions == Extensions::Tf {
        shared.environment.log.warn("The module has .tofu files, which this engine does not read");
    }
    let (workdir, cloud) = blocking(shared, request, move |shared, request| {
        let (workdir, module) =
            Workdir::prepare(&shared.environment.work_dir, request, state, code, extensions)?;
        shared.environment.log.learn(
            &sensitive::of_variables(&module, &workdir.module_dir, &workdir.variables.in_order())
                .map_err(unusable)?,
        );
        Ok((workdir, Cloud::of(&request.spec, &module)))
    })
    .await?;
    engine.commands.cloud = cloud;
    Ok((engine, workdir))
}

fn new_engine(shared: &Shared, request: &RunRequest, program: PathBuf, code: &Code) -> Engine {
    let environment = &shared.environment;
    let paths = Paths {
        program,
        module_dir: code.module_dir.clone(),
        plan_file: workdir::plan_file(&environment.work_dir),
        cli_config: code.cli_config.clone(),
    };
    let mut commands = Commands::new(&request.spec, paths);
    commands.checkout = environment.checkout.clone();
    let backend_lock = request.user_backend().map(|_| shared.lock.clone());
    let mut engine =
        Engine::new(commands, Arc::clone(&environment.supervisor), environment.log.clone(), backend_lock);
    engine.lock_id_sink = request.user_backend().map(|_| LockIdSink {
        status: shared.status.clone(),
        has_shared_hostname: environment.has_shared_hostname,
    });
    engine
}

async fn blocking<T: Send + 'static>(
    shared: &Arc<Shared>,
    request: &Arc<RunRequest>,
    work: impl FnOnce(&Shared, &RunRequest) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let shared = Arc::clone(shared);
    let request = Arc::clone(request);
    let done = tokio::task::spawn_blocking(move || work(&shared, &request)).await;
    done.map_err(|error| failure(Kind::Setup, error.to_string()))?
}
