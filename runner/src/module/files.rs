//! Which files of a folder an engine loads, and in what order.

use std::collections::HashSet;

/// The first release of OpenTofu that reads `.tofu` files.
const FIRST_WITH_TOFU_FILES: (u64, u64) = (1, 8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extensions {
    Tf,
    /// `x.tofu` takes the place of `x.tf`, and `x.tofu.json` that of `x.tf.json`.
    TfAndTofu,
}

impl Extensions {
    /// From a line that the engine's `version` command prints.
    pub fn of_version(line: &str) -> Option<Self> {
        let (product, version) = line.trim().split_once(" v")?;
        let mut numbers = version.split('.').map(|number| number.parse::<u64>().ok());
        let version = (numbers.next()??, numbers.next()??);
        match product {
            "OpenTofu" if version >= FIRST_WITH_TOFU_FILES => Some(Self::TfAndTofu),
            "OpenTofu" | "Terraform" => Some(Self::Tf),
            _ => None,
        }
    }
}

struct Name<'a> {
    stem: &'a str,
    is_tofu: bool,
    /// `.json` or nothing.
    suffix: &'a str,
}

impl<'a> Name<'a> {
    /// An editor's `x.tf~` and `#x.tf#` have no extension that counts.
    fn of_code(name: &'a str) -> Option<Self> {
        let suffix = if name.ends_with(".json") { ".json" } else { "" };
        let (stem, extension) = name.strip_suffix(suffix)?.rsplit_once('.')?;
        let is_code = !name.starts_with('.') && ["tf", "tofu"].contains(&extension);
        is_code.then_some(Self { stem, is_tofu: extension == "tofu", suffix })
    }

    fn is_override(&self) -> bool {
        self.stem == "override" || self.stem.ends_with("_override")
    }
}

/// For either engine.
pub fn is_code(name: &str) -> bool {
    Name::of_code(name).is_some()
}

pub fn is_tofu_code(name: &str) -> bool {
    Name::of_code(name).is_some_and(|name| name.is_tofu)
}

/// Overrides come last, so that a later file always has the last word.
pub fn code(names: &[String], extensions: Extensions) -> Vec<&str> {
    let present: HashSet<&str> = names.iter().map(String::as_str).collect();
    let is_loaded = |name: &Name| match extensions {
        Extensions::Tf => !name.is_tofu,
        Extensions::TfAndTofu => {
            name.is_tofu || !present.contains(format!("{}.tofu{}", name.stem, name.suffix).as_str())
        }
    };
    let loaded =
        names.iter().filter_map(|name| Some((Name::of_code(name).filter(is_loaded)?.is_override(), name)));
    let mut loaded: Vec<_> = loaded.collect();
    loaded.sort();
    loaded.into_iter().map(|(_, name)| name.as_str()).collect()
}

/// The `.tofu` files that take the place of no `.tf` file.
pub fn tofu_only(names: &[String]) -> Vec<&str> {
    let present: HashSet<&str> = names.iter().map(String::as_str).collect();
    let is_alone =
        |name: Name| name.is_tofu && !present.contains(format!("{}.tf{}", name.stem, name.suffix).as_str());
    names.iter().map(String::as_str).filter(|name| Name::of_code(name).is_some_and(is_alone)).collect()
}

/// Whether the engine loads variables from it unasked. Unlike code, such a file may be hidden.
pub fn is_variables(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engine_gets_its_own_files_with_overrides_last() {
        let names = "z.tf override.tf a_override.tofu a_override.tf a.tf a.tofu a.tf.json b.tf.json b.tofu.json \
                     .hidden.tf a.tf~ #a.tf# MAIN.TF tf a.json a.tftest.hcl nooverride.tf";
        let names: Vec<String> = names.split(' ').map(str::to_owned).collect();
        assert_eq!(
            code(&names, Extensions::Tf).join(" "),
            "a.tf a.tf.json b.tf.json nooverride.tf z.tf a_override.tf override.tf"
        );
        assert_eq!(
            code(&names, Extensions::TfAndTofu).join(" "),
            "a.tf.json a.tofu b.tofu.json nooverride.tf z.tf a_override.tofu override.tf"
        );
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
            assert_eq!(Extensions::of_version(line), expected, "{line}");
        }
    }
}
