//! Finds out which engine a run uses. The program's name is not enough, because `terraform` may be a link to
//! OpenTofu.

use std::path::PathBuf;
use std::sync::OnceLock;

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::{Engine, OutputMode};
use crate::environment::FOR_ALL;
use crate::failure;
use crate::module::Extensions;
pub use crate::version::Version;

impl Engine {
    /// Runs `version`, unless an earlier command has stated the version. An ordinary run never needs to.
    /// Returns `None` if the program names neither engine.
    pub async fn version(&self) -> Result<Option<Version>, Failure> {
        if let Some(version) = self.commands.version.get() {
            return Ok(Some(*version));
        }
        let mut command = self.commands.command(&["version"]);
        command.env_remove(FOR_ALL);
        let mut text = String::new();
        // How this command ends says nothing of the state or its lock.
        let flags = self.flags();
        let lock = self.backend_lock.as_ref().map(|lock| lock.borrow().clone());
        let finished = self.run(command, OutputMode::CapturedSilently(&mut text)).await?;
        *self.flags.lock() = flags;
        if let Some(lock) = lock.filter(|_| !finished.cleaned_up()) {
            self.report_lock(lock);
        }
        let version = text.lines().chain(finished.output.errors().lines()).find_map(Version::of_line);
        Ok(version.map(|version| *self.commands.version.get_or_init(|| version)))
    }

    /// Later commands run `program`, which has stated `version`.
    pub fn use_program(&mut self, program: PathBuf, version: Option<Version>) {
        self.commands.program = program;
        self.commands.version = version.map_or_else(OnceLock::new, OnceLock::from);
    }

    /// Which of a module's files the engine reads.
    pub async fn extensions(&self) -> Result<Extensions, Failure> {
        if let Some(version) = self.version().await? {
            return Ok(version.extensions());
        }
        if self.supervisor.stop.current().is_some() {
            return Err(self.stopped());
        }
        let message = format!(
            "Cannot tell whether the engine reads the module's .tofu files, as `{} version` names neither \
             OpenTofu nor Terraform. Let that command print the engine's version, or rename the files to .tf.",
            self.commands.program.display()
        );
        Err(failure(Kind::Setup, message))
    }
}
