//! Runs `init` in the run's workspace, in the user's own directory.
//!
//! The workspace decides which providers the state needs, and on OpenTofu it can choose a backend setting or a module's
//! source. The engine refuses to initialize in a workspace that does not exist, unless the backend has only the default one.

use std::path::PathBuf;
use std::{fs, io};

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Failure};

use super::command::Providers;
use super::{BackendRecord, Engine, OutputMode, lock};
use crate::providers::LOCK_FILE;
use crate::{cannot_write, data_dir};

const NO_SUCH_WORKSPACE: &str = "Currently selected workspace";

/// If the workspace does not exist and `may_create` is false, `init` runs without it.
pub async fn init_in_workspace(
    engine: &Engine,
    upgrade: bool,
    settings: &[BackendSetting],
    may_create: bool,
) -> Result<(), Failure> {
    let init = || {
        let mut init = engine.commands.init(upgrade, settings, Providers::AsConfigured);
        engine.commands.put_in_workspace(&mut init, &engine.commands.workspace);
        init
    };
    let first = engine.run_init(init(), OutputMode::Logged).await;
    if !first.as_ref().is_err_and(|failure| misses_workspace(&failure.message)) {
        return first;
    }
    engine.log.notice(format!("The workspace {} does not exist yet", engine.commands.workspace));
    if !may_create {
        return engine.init(upgrade, settings, Providers::AsConfigured).await;
    }
    let dir = &engine.commands.module_dir;
    let files = [BackendRecord::file(dir), data_dir::selection_file(dir), dir.join(LOCK_FILE)];
    let before = files.map(|file| (fs::read(&file).ok(), file));
    let created = create_workspace(engine, settings).await;
    before.into_iter().try_for_each(|(content, file)| put(file, content))?;
    // Another job may have created it meanwhile.
    match engine.run_init(init(), OutputMode::Logged).await {
        Err(failure) if misses_workspace(&failure.message) => created.and(Err(failure)),
        outcome => outcome,
    }
}

/// Runs in the module's directory, which has the keys of an encrypted state.
async fn create_workspace(engine: &Engine, settings: &[BackendSetting]) -> Result<(), Failure> {
    let dir = &engine.commands.module_dir;
    // This `init` only has to reach the backend. It may fail later, if a module's source exists only for the new
    // workspace.
    let init = engine.commands.init(false, settings, Providers::AsConfigured);
    let initialized = engine.run_init(init, OutputMode::Silent).await;
    if BackendRecord::read(dir).is_none() {
        return initialized;
    }
    // The engine opens no backend while a provider that the lock file names is missing.
    put(dir.join(LOCK_FILE), None)?;
    let new = engine.commands.workspace("new", &engine.commands.workspace);
    let created = engine.run(new, OutputMode::Silent).await?;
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
