//! Which engine a run uses. The program's name does not tell, as `terraform` may be a link to OpenTofu.

use belay_proto::Failure;

use super::environment::FOR_ALL;
use super::{Engine, Output};
use crate::process::Patience;

/// As the engine states it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    is_tofu: bool,
    /// Major and minor.
    number: (u64, u64),
}

impl Version {
    pub fn new(is_tofu: bool, number: &str) -> Option<Self> {
        let mut parts = number.split('.').map(|part| part.parse().ok());
        Some(Self { is_tofu, number: (parts.next()??, parts.next()??) })
    }

    /// From a line that the `version` command prints.
    fn of_line(line: &str) -> Option<Self> {
        match line.trim().split_once(" v")? {
            ("OpenTofu", number) => Self::new(true, number),
            ("Terraform", number) => Self::new(false, number),
            _ => None,
        }
    }

    /// Older engines refuse variables beside a saved plan.
    pub fn accepts_variables_on_apply(self) -> bool {
        self.number >= if self.is_tofu { (1, 11) } else { (1, 10) }
    }

    /// Whether a backend's settings are expressions. Only then does every command accept variables.
    pub fn evaluates_backend(self) -> bool {
        self.is_tofu && self.number >= (1, 8)
    }
}

impl Engine {
    /// For what must be known before a plan has stated it. An ordinary run does without this call.
    pub async fn learn_version(&self) -> Result<(), Failure> {
        if self.commands.version.get().is_some() {
            return Ok(());
        }
        let mut command = self.commands.command(&["version"]);
        command.env_remove(FOR_ALL).env_remove("TF_CLI_ARGS_version");
        let mut text = String::new();
        self.run(command, Patience::Brief, Output::Captured(&mut text)).await?;
        if let Some(version) = text.lines().find_map(Version::of_line) {
            self.commands.version.get_or_init(|| version);
        }
        Ok(())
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
}
