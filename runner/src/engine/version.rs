//! Finds out which engine a run uses. The program's name is not enough, because `terraform` may be a link to
//! OpenTofu.

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::{Engine, OutputMode};
use crate::environment::FOR_ALL;
use crate::failure;
use crate::module::Extensions;

/// The product and version that the engine reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    is_tofu: bool,
    /// Major and minor.
    number: (u64, u64),
    /// Absent in a prerelease.
    patch: Option<u64>,
}

impl Version {
    pub fn new(is_tofu: bool, number: &str) -> Option<Self> {
        let mut parts = number.split('.').map(|part| part.parse().ok());
        Some(Self { is_tofu, number: (parts.next()??, parts.next()??), patch: parts.next().flatten() })
    }

    /// True if this is known to be another version than `number`.
    pub fn differs_from(self, number: &str) -> bool {
        Self::new(self.is_tofu, number).is_some_and(|other| other != self)
    }

    /// Parses a line of the `version` command's output.
    fn of_line(line: &str) -> Option<Self> {
        match line.trim().split_once(" v")? {
            ("OpenTofu", number) => Self::new(true, number),
            ("Terraform", number) => Self::new(false, number),
            _ => None,
        }
    }

    fn extensions(self) -> Extensions {
        if self.is_tofu && self.number >= (1, 8) { Extensions::TfAndTofu } else { Extensions::Tf }
    }

    pub fn can_encrypt(self) -> bool {
        self.is_tofu && self.number >= (1, 7)
    }

    /// Older engines refuse variables beside a saved plan.
    pub fn accepts_variables_on_apply(self) -> bool {
        self.number >= if self.is_tofu { (1, 11) } else { (1, 10) }
    }

    /// For a command other than `init`, `plan` and `apply`, by its first word.
    pub fn accepts_variables_on(self, command: &str) -> bool {
        let loads_modules = ["graph", "providers", "show", "state", "taint", "validate"].contains(&command);
        self.evaluates_backend() || (!self.is_tofu && self.number >= (1, 15) && loads_modules)
    }

    /// Whether a backend's settings are expressions. Only then does every command accept variables.
    pub fn evaluates_backend(self) -> bool {
        self.is_tofu && self.number >= (1, 8)
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_newer_engines_get_variables_beside_a_saved_plan() {
        let accepts = |line| Version::of_line(line).unwrap().accepts_variables_on_apply();
        assert!(accepts("Terraform v1.10.0") && accepts("OpenTofu v1.11.0-rc1"));
        assert!(!accepts("Terraform v1.9.8") && !accepts("OpenTofu v1.10.6"));
    }

    #[test]
    fn only_newer_versions_of_opentofu_evaluate_a_backend() {
        let evaluates = |line| Version::of_line(line).map(Version::evaluates_backend);
        assert_eq!(evaluates("OpenTofu v1.8.0\r"), Some(true));
        assert_eq!(evaluates("OpenTofu v1.7.9"), Some(false));
        assert_eq!(evaluates("Terraform v1.15.5"), Some(false));
        assert_eq!(evaluates("+ provider example.com/a/b v3.1.0"), None);
    }

    #[test]
    fn only_a_recent_opentofu_reads_tofu_files() {
        for (line, expected) in [
            ("OpenTofu v1.11.5\n", Some(Extensions::TfAndTofu)),
            ("OpenTofu v1.8.0-rc1", Some(Extensions::TfAndTofu)),
            ("OpenTofu v1.7.3", Some(Extensions::Tf)),
            ("Terraform v1.15.5", Some(Extensions::Tf)),
            ("+ provider registry.opentofu.org/hashicorp/random v3.9.0", None),
        ] {
            assert_eq!(Version::of_line(line).map(Version::extensions), expected, "{line}");
        }
    }
}
