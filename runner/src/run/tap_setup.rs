//! Puts the tap between the engine and its providers. This comes after `init` and before `plan`.

use std::path::Path;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use bytes::Bytes;

use super::encryption;
use super::task::RunTask;
use crate::engine::BackendRecord;
use crate::failure;
use crate::plan::key::{self, PlanKey};
use crate::providers::LOCK_FILE;
use crate::schema::SchemaStore;
use crate::tap::{SOCKET_DIR_VARIABLE, Tap, install};

/// These backends can run the engine on another machine, and would upload the lock file without its hashes.
const REMOTE_BACKENDS: [&str; 2] = ["cloud", "remote"];

/// What the plan's bundle needs from this step.
#[derive(Clone)]
pub struct TapSetup {
    /// The dependency lock file as `init` left it.
    pub lock_file: Bytes,
    /// Set if the engine encrypts the plan file with a key of the runner's.
    pub plan_key: Option<PlanKey>,
}

/// `passphrase` is that of a plan which an earlier run made.
pub async fn set_up(task: &mut RunTask, passphrase: Option<&str>) -> Result<TapSetup, Failure> {
    refuse_unreadable_file(task)?;
    let dir = task.workdir.module_dir.clone();
    let lock_file = std::fs::read(dir.join(LOCK_FILE)).unwrap_or_default().into();
    let mut setup = TapSetup { lock_file, plan_key: None };
    if !task.request.spec.tap {
        report_unprotected(task, "The tap is turned off");
        return Ok(setup);
    }
    if is_remote(&dir) {
        report_unprotected(task, "The backend may run the engine remotely, out of the tap's reach");
        return Ok(setup);
    }
    open(task, &setup.lock_file).await?;
    if task.engine.overrides_providers() {
        report_unprotected(task, "Providers from dev_overrides or TF_REATTACH_PROVIDERS bypass the tap");
    }
    if task.workdir.encrypts_state {
        setup.plan_key = encrypt_plan(task, passphrase);
    }
    if passphrase.is_some_and(|passphrase| passphrase.is_empty() == setup.plan_key.is_some()) {
        return Err(encryption::switched());
    }
    Ok(setup)
}

pub fn may_use_cache(task: &RunTask) -> bool {
    task.request.spec.tap && !task.request.spec.no_schema_cache && !is_remote(&task.workdir.module_dir)
}

fn is_remote(module_dir: &Path) -> bool {
    REMOTE_BACKENDS.contains(&BackendRecord::in_use(module_dir).kind.as_str())
}

pub async fn open(task: &mut RunTask, lock_file: &[u8]) -> Result<(), Failure> {
    let dir = task.workdir.module_dir.clone();
    // It follows links into the provider cache, which may be on a network volume.
    let installed = task.on_volume(move || install::install(&dir)).await?;
    let has_providers = installed
        .map_err(|error| failure(Kind::Setup, format!("Cannot put the tap in place: {error:#}.")))?;
    if has_providers {
        let cache = (!task.request.spec.no_schema_cache).then(|| task.request.inputs.schema_cache.clone());
        let tap =
            Tap::open(SchemaStore::new(lock_file), cache, task.environment().profile, task.log().clone());
        task.engine.tap = Some(tap.map_err(cannot_open)?);
    }
    Ok(())
}

fn cannot_open(error: std::io::Error) -> Failure {
    let message = format!(
        "Cannot open the tap: {error}. Set {SOCKET_DIR_VARIABLE} to a writable directory with a short, absolute path."
    );
    failure(Kind::Setup, message)
}

/// True if every change of this run passes through the tap.
pub fn is_protected(task: &RunTask) -> bool {
    task.shared.status.borrow().unprotected.is_empty()
}

/// Only the first cause is reported.
pub fn report_unprotected(task: &RunTask, cause: &str) {
    if is_protected(task) {
        let sentence =
            format!("{cause}, so changes that a killed run has not saved can be named but not rebuilt.");
        task.log().warn(&sentence);
        task.shared.status.send_modify(|status| status.unprotected = sentence);
    }
}

/// Terraform refuses an `encryption` block and ignores the variable, so this need not know which engine runs.
fn encrypt_plan(task: &mut RunTask, passphrase: Option<&str>) -> Option<PlanKey> {
    let key = passphrase.map_or_else(PlanKey::random, PlanKey::new);
    let users_settings = std::env::var(key::SETTINGS_VARIABLE).unwrap_or_default();
    task.engine.commands.plan_encryption = Some(key.add_to(&users_settings)?);
    Some(key)
}

/// This comes after `init`, because the engine explains a syntax error better than the runner can.
fn refuse_unreadable_file(task: &RunTask) -> Result<(), Failure> {
    let Some(error) = &task.workdir.unreadable_file else { return Ok(()) };
    let message = format!(
        "Cannot tell whether the module has a backend or sensitive variables, because of {error}. Correct that line."
    );
    Err(failure(Kind::Source, message))
}
