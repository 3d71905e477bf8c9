//! Initializes the working directory, checks which backend that led to, and which workspace.

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Failure, Phase};

use super::task::RunTask;
use super::{identity, provider_cache};
use crate::data_dir::selected_workspace;
use crate::engine::{BackendRecord, workspace};
use crate::failure;

/// These backends tie their lock to a session, which a frozen engine cannot keep alive.
const SELF_EXPIRING_LOCKS: [&str; 2] = ["consul", "pg"];

/// Initializes with the spec's setting for `-upgrade`.
pub async fn initialize(task: &RunTask) -> Result<(), Failure> {
    initialize_with(task, task.request.spec.upgrade_on_init).await
}

pub async fn initialize_with(task: &RunTask, upgrade: bool) -> Result<(), Failure> {
    task.shared.enter(Phase::Initializing, "Initializing");
    let Some(backend) = task.request.user_backend() else { return run_init(task, upgrade, &[]).await };
    let module_dir = &task.workdir.module_dir;
    let initialized = run_init(task, upgrade, &backend.settings).await;
    // An `init` that fails may have recorded the backend first.
    let record = match &initialized {
        Ok(()) => Some(BackendRecord::in_use(module_dir)),
        Err(failure) if failure.kind() == Kind::Stopped => None,
        Err(_) => BackendRecord::read(module_dir),
    };
    if let Some(record) = record {
        identity::check(task, backend, &record)?;
    }
    initialized?;
    if task.request.inputs.lineage_to_confirm.is_none() {
        identity::wait_until_stored(task).await?;
    }
    let record = BackendRecord::in_use(module_dir);
    refuse_state_in_scratch_space(task, &record)?;
    if SELF_EXPIRING_LOCKS.contains(&record.kind.as_str()) {
        task.environment().supervisor.lease.forbid_thaw();
    }
    let cloud = task.engine.commands.cloud.as_ref();
    cloud.map_or(Ok(()), |it| {
        it.check_workspace(&task.request.spec.workspace, &selected_workspace(module_dir))
    })
}

async fn run_init(task: &RunTask, upgrade: bool, settings: &[BackendSetting]) -> Result<(), Failure> {
    if task.workdir.is_initialized {
        task.log().notice("Nothing that init reads has changed, so the last run's folder is used");
        return Ok(());
    }
    let may_create = !task.request.kind.is_recovery();
    workspace::init_in_workspace(&task.engine, may_create, || provider_cache::init(task, upgrade, settings))
        .await
}

/// With such a state, every run would start from nothing and create everything again.
fn refuse_state_in_scratch_space(task: &RunTask, record: &BackendRecord) -> Result<(), Failure> {
    let file = record.local_file(&task.workdir.module_dir, &task.request.spec.workspace);
    if file.is_some_and(|file| file.starts_with(&task.environment().work_dir)) {
        return Err(failure(
            Kind::OwnBackend,
            "The state would be a local file that is lost with the pod. Give the module a remote backend, or remove \
             spec.backendConfig to let Belay keep the state.",
        ));
    }
    Ok(())
}
