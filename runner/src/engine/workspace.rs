//! Runs `init` in the run's workspace.
//!
//! The backend's credentials may reach no other workspace. The workspace also decides which providers the state needs,
//! and on OpenTofu it can choose a backend setting or a module's source. The engine refuses to initialize in a
//! workspace that does not exist, unless the backend has only the default one.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::{fs, io};

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::{BackendRecord, Engine, OutputMode, lock};
use crate::providers::LOCK_FILE;
use crate::{cannot_write, data_dir};

const NO_SUCH_WORKSPACE: &str = "Currently selected workspace";

/// If the workspace does not exist and `may_create` is false, `init` runs without it.
pub async fn init_in_workspace<F: Future<Output = Result<(), Failure>>>(
    engine: &Engine,
    may_create: bool,
    init: impl Fn() -> F,
) -> Result<(), Failure> {
    let first = init().await;
    let is_missing = first.as_ref().is_err_and(|failure| misses_workspace(&failure.message));
    if !is_missing || engine.commands.cloud.is_some() {
        return first;
    }
    engine.log.notice(format!("The workspace {} does not exist yet", engine.commands.workspace));
    let dir = &engine.commands.module_dir;
    let files = [BackendRecord::file(dir), data_dir::selection_file(dir), dir.join(LOCK_FILE)];
    let before = files.map(|file| (fs::read(&file).ok(), file));
    engine.commands.workspace_is_missing.store(true, Ordering::Relaxed);
    let initialized = init().await;
    engine.commands.workspace_is_missing.store(false, Ordering::Relaxed);
    if !may_create {
        return initialized;
    }
    // That `init` only had to reach the backend. It may have failed later, if the default workspace's state cannot be
    // read, or a module's source exists only for the new workspace.
    let created =
        if BackendRecord::read(dir).is_some() { create_workspace(engine).await } else { initialized };
    before.into_iter().try_for_each(|(content, file)| put(file, content))?;
    // Another job may have created it meanwhile.
    match init().await {
        Err(failure) if misses_workspace(&failure.message) => created.and(Err(failure)),
        outcome => outcome,
    }
}

/// Runs in the module's directory, which has the keys of an encrypted state.
async fn create_workspace(engine: &Engine) -> Result<(), Failure> {
    // The engine opens no backend while a provider that the lock file names is missing.
    put(engine.commands.module_dir.join(LOCK_FILE), None)?;
    let created = engine.run(engine.commands.new_workspace(), OutputMode::Silent).await?;
    engine.expect_success(&created, Kind::Workspace)
}

fn misses_workspace(errors: &str) -> bool {
    lock::unwrapped(errors).contains(NO_SUCH_WORKSPACE)
}

/// Writes the file, or removes it if there is no content.
fn put(file: PathBuf, content: Option<Vec<u8>>) -> Result<(), Failure> {
    match content.map_or_else(|| fs::remove_file(&file), |content| fs::write(&file, content)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot_write(&file, &error)),
        _ => Ok(()),
    }
}
