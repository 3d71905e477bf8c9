//! Which files of a directory an engine loads, and in what order.

use std::collections::HashSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extensions {
    Tf,
    /// `x.tofu` takes the place of `x.tf`, and `x.tofu.json` that of `x.tf.json`.
    TfAndTofu,
}

struct Name<'a> {
    stem: &'a str,
    is_tofu: bool,
    /// `.json` or nothing.
    suffix: &'a str,
}

impl<'a> Name<'a> {
    /// Returns `None` for hidden files, and for an editor's `x.tf~` and `#x.tf#`.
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

/// True if either engine loads a file of this name.
pub fn is_code(name: &str) -> bool {
    Name::of_code(name).is_some()
}

pub fn is_tofu_code(name: &str) -> bool {
    Name::of_code(name).is_some_and(|name| name.is_tofu)
}

/// The files that the engine loads, in order. Override files come last, so a later file always wins.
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

/// The `.tofu` files that have no `.tf` file of the same name.
pub fn tofu_only(names: &[String]) -> Vec<&str> {
    let present: HashSet<&str> = names.iter().map(String::as_str).collect();
    let is_alone =
        |name: Name| name.is_tofu && !present.contains(format!("{}.tf{}", name.stem, name.suffix).as_str());
    names.iter().map(String::as_str).filter(|name| Name::of_code(name).is_some_and(is_alone)).collect()
}

/// True if the engine loads variables from this file automatically. Unlike code, such a file may be hidden.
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
}
