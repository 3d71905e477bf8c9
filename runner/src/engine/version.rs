//! Finds out which engine a run uses. The program's name is not enough, because `terraform` may be a link to
//! OpenTofu.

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
        let finished = self.run(command, OutputMode::Captured(&mut text)).await?;
        let version = text.lines().chain(finished.output.errors().lines()).find_map(Version::of_line);
        Ok(version.map(|version| *self.commands.version.get_or_init(|| version)))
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
