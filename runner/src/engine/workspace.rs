//! Runs `init` in the run's workspace, in the user's own folder.
//!
//! The workspace decides which providers the state needs, and on OpenTofu it can choose a backend setting or a module's
//! source. The engine refuses to initialize in a workspace that does not exist, unless the backend has only the default one.

use std::path::PathBuf;
use std::{fs, io};

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Failure};

use super::command::Providers;
use super::{BackendRecord, Engine, Output, data_dir, lock};
use crate::failure;
use crate::process::Patience;
use crate::tap::install::LOCK_FILE;

const NO_SUCH_WORKSPACE: &str = "Currently selected workspace";

impl Engine {
    /// Without `may_create`, a workspace that the engine misses is left out of `init`.
    pub async fn init_in_workspace(
        &self,
        upgrade: bool,
        settings: &[BackendSetting],
        may_create: bool,
    ) -> Result<(), Failure> {
        let init = || {
            let mut init = self.commands.init(upgrade, settings, Providers::AsConfigured);
            self.commands.put_in_workspace(&mut init, &self.commands.workspace);
            init
        };
        let first = self.run_init(init(), Output::Logged).await;
        if !first.as_ref().is_err_and(|failure| misses_workspace(&failure.message)) {
            return first;
        }
        self.log.notice(format!("The workspace {} does not exist yet", self.commands.workspace));
        if !may_create {
            return self.init(upgrade, settings, Providers::AsConfigured).await;
        }
        let dir = &self.commands.module_dir;
        let files = [BackendRecord::file(dir), data_dir::selection_file(dir), dir.join(LOCK_FILE)];
        let before = files.map(|file| (fs::read(&file).ok(), file));
        let created = self.create_workspace(settings).await;
        before.into_iter().try_for_each(|(content, file)| put(file, content))?;
        // Another job may have created it meanwhile.
        match self.run_init(init(), Output::Logged).await {
            Err(failure) if misses_workspace(&failure.message) => created.and(Err(failure)),
            outcome => outcome,
        }
    }

    /// From the module's folder, which has the keys of an encrypted state.
    async fn create_workspace(&self, settings: &[BackendSetting]) -> Result<(), Failure> {
        let dir = &self.commands.module_dir;
        // It need only get as far as the backend, as a module's source may not exist for the selected workspace.
        let init = self.commands.init(false, settings, Providers::AsConfigured);
        let initialized = self.run_init(init, Output::Silent).await;
        if BackendRecord::read(dir).is_none() {
            return initialized;
        }
        // The engine opens no backend while a provider that the lock file names is missing.
        put(dir.join(LOCK_FILE), None)?;
        let new = self.commands.workspace("new", &self.commands.workspace);
        let created = self.run(new, Patience::Brief, Output::Silent).await?;
        self.expect_success(&created, Kind::Workspace)
    }
}

fn misses_workspace(errors: &str) -> bool {
    lock::unwrapped(errors).contains(NO_SUCH_WORKSPACE)
}

/// Writes the file, or removes it if there is no content.
fn put(file: PathBuf, content: Option<Vec<u8>>) -> Result<(), Failure> {
    match content.map_or_else(|| fs::remove_file(&file), |content| fs::write(&file, content)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(failure(Kind::Setup, format!("Cannot write {}: {error}", file.display())))
        }
        _ => Ok(()),
    }
}
