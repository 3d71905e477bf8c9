//! An engine's product and version, which of them Belay supports, and what each can do.

use std::cmp::Ordering;
use std::fmt;
use std::ops::RangeInclusive;

use crate::module::Extensions;

/// The oldest and the newest minor release that Belay supports. docs/engines.md states them.
const SUPPORTED_OPENTOFU: RangeInclusive<(u64, u64)> = (1, 6)..=(1, 12);
const SUPPORTED_TERRAFORM: RangeInclusive<(u64, u64)> = (1, 3)..=(1, 15);
const MAX_PRERELEASE_BYTES: usize = 24;

/// The product and version that the engine reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    is_tofu: bool,
    /// Major and minor.
    number: (u64, u64),
    patch: u64,
    /// Such as `rc1`, padded with zeros.
    prerelease: [u8; MAX_PRERELEASE_BYTES],
}

impl Version {
    pub fn new(is_tofu: bool, number: &str) -> Option<Self> {
        let semver::Version { major, minor, patch, pre, .. } = number.parse().ok()?;
        let prerelease = std::array::from_fn(|index| pre.as_bytes().get(index).copied().unwrap_or_default());
        Some(Self { is_tofu, number: (major, minor), patch, prerelease })
    }

    /// Reads what `to_string` returns.
    pub fn parse(text: &str) -> Option<Self> {
        Self::of_line(&text.replacen(' ', " v", 1))
    }

    pub fn is_tofu(self) -> bool {
        self.is_tofu
    }

    /// Such as `1.12.6`.
    pub fn number(self) -> String {
        let Self { number: (major, minor), patch, .. } = self;
        match String::from_utf8_lossy(&self.prerelease).trim_end_matches('\0') {
            "" => format!("{major}.{minor}.{patch}"),
            prerelease => format!("{major}.{minor}.{patch}-{prerelease}"),
        }
    }

    /// True if this is known to be another version than `number`.
    pub fn differs_from(self, number: &str) -> bool {
        Self::new(self.is_tofu, number).is_some_and(|other| other != self)
    }

    /// `Less` if it is older than those that Belay supports, and `Greater` if it is newer.
    pub fn compare_to_supported(self) -> Ordering {
        let supported = if self.is_tofu { SUPPORTED_OPENTOFU } else { SUPPORTED_TERRAFORM };
        self.number.cmp(&self.number.clamp(*supported.start(), *supported.end()))
    }

    /// In words.
    pub fn supported() -> String {
        let words = |range: RangeInclusive<(u64, u64)>| {
            let ((from_major, from_minor), (to_major, to_minor)) = range.into_inner();
            format!("{from_major}.{from_minor} to {to_major}.{to_minor}")
        };
        format!("OpenTofu {} and Terraform {}", words(SUPPORTED_OPENTOFU), words(SUPPORTED_TERRAFORM))
    }

    /// Parses a line of the `version` command's output.
    pub fn of_line(line: &str) -> Option<Self> {
        let (product, rest) = line.trim().split_once(" v")?;
        let number = rest.split_whitespace().next()?;
        match product {
            "OpenTofu" => Self::new(true, number),
            "Terraform" => Self::new(false, number),
            _ => None,
        }
    }

    pub fn extensions(self) -> Extensions {
        if self.is_tofu && self.number >= (1, 8) { Extensions::TfAndTofu } else { Extensions::Tf }
    }

    pub fn can_encrypt(self) -> bool {
        self.is_tofu && self.number >= (1, 7)
    }

    /// Older engines store only the paths that the code marks, and plan an update if the state has others.
    pub fn stores_sensitive_paths_of_schema(self) -> bool {
        self.number >= (1, 8)
    }

    /// In the apply of an older engine, a resource that has no change does not pass its dependencies on.
    pub fn orders_across_unchanged_resources(self) -> bool {
        self.number >= (1, 6)
    }

    /// In the apply of other engines, only a resource that is created or updated forces `create_before_destroy` on
    /// what it depends on.
    pub fn forces_create_before_destroy_from_every_block(self) -> bool {
        !self.is_tofu && self.number >= (1, 10)
    }

    /// An older engine forgets during the apply that the plan has forced `create_before_destroy` on a replacement.
    pub fn keeps_forced_create_before_destroy(self) -> bool {
        self.number >= (1, 10)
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

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_tofu { "OpenTofu" } else { "Terraform" }, self.number())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_survives_as_text() {
        for text in ["OpenTofu 1.12.6", "Terraform 1.16.0-alpha20260101", "OpenTofu 1.13.0-rc1"] {
            assert_eq!(Version::parse(text).unwrap().to_string(), text);
        }
        assert!(Version::parse("OpenTofu 1.13.0-rc1").unwrap().differs_from("1.13.0-rc2"));
        assert_eq!(Version::parse(""), None);
    }

    #[test]
    fn each_product_has_its_own_supported_versions() {
        let compare = |text| Version::parse(text).unwrap().compare_to_supported();
        for supported in ["OpenTofu 1.6.0", "OpenTofu 1.12.99", "Terraform 1.3.0", "Terraform 1.15.5"] {
            assert_eq!(compare(supported), Ordering::Equal, "{supported}");
        }
        assert_eq!(["Terraform 1.2.9", "Terraform 0.15.5"].map(compare), [Ordering::Less; 2]);
        assert_eq!(["OpenTofu 1.13.0-rc1", "Terraform 2.3.0"].map(compare), [Ordering::Greater; 2]);
    }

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
