//! The files that hold a run's variables. They lie outside the module's directory, so that the module cannot find them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::{Failure, clamp};
use serde_json::value::RawValue;

use super::{pod_variables, remove, replace, unusable};
use crate::module::Module;
use crate::run::request::RunRequest;
use crate::{cannot_write, environment, failure};

const PRIVATE_FILE: &str = "variables.tfvars.json";
const POD_FILE: &str = "pod.tfvars";
/// The name under which release 775f34c put the variables in the module's directory.
pub const RELEASED_FILE: &str = "generated.auto.tfvars.json";
/// Sorts after the module's own files, and before the links to `tfVarsFiles`.
const LOADED_FILE: &str = "~-belay.auto.tfvars";

#[derive(Clone, Default)]
pub struct VariableFiles {
    /// The variables from the pod that have to override a file of the module, in the native syntax.
    pub from_pod: Option<PathBuf>,
    /// The uploaded variables, as JSON.
    pub given: Option<PathBuf>,
    /// `spec.tfVarsFiles`.
    pub named: Vec<PathBuf>,
}

impl VariableFiles {
    pub fn write(request: &RunRequest, root: &Path, private: &Path) -> Result<Self, Failure> {
        let mut files = Self::default();
        if let Some(json) = request.inputs.variables.as_ref().filter(|json| json.as_ref() != b"{}") {
            replace(files.given.insert(private.join(PRIVATE_FILE)), json)?;
        }
        for name in &request.spec.var_files {
            let file = root.join(clamp(name));
            if !file.is_file() {
                let message = format!(
                    "The source has no file {name:?}. The names in spec.tfVarsFiles start at its top, not at spec.path."
                );
                return Err(failure(Kind::Source, message));
            }
            files.named.push(file);
        }
        Ok(files)
    }

    pub fn add_from_pod(
        &mut self,
        request: &RunRequest,
        module: &Module,
        module_dir: &Path,
        private: &Path,
    ) -> Result<(), Failure> {
        let given = self.given.as_deref();
        let text = match pod_variables::overrides(&environment::of_this_process, module, module_dir, given) {
            // A recovery must save what the crashed run did, whatever this pod's values are.
            Err(_) if request.kind.is_recovery() => String::new(),
            text => text.map_err(unusable)?,
        };
        if text.is_empty() {
            Ok(())
        } else {
            replace(self.from_pod.insert(private.join(POD_FILE)), text.as_bytes())
        }
    }

    /// A later file wins.
    pub fn in_order(&self) -> Vec<PathBuf> {
        self.from_pod.iter().chain(&self.given).chain(&self.named).cloned().collect()
    }

    /// For an engine that cannot be given `-var-file`: adds files that it loads by itself, after all others, and returns
    /// their names. The variables are in the native syntax, as modules list `*.json` far more often than `*.tfvars`.
    pub fn add_to_module(&self, module_dir: &Path) -> Result<Vec<String>, Failure> {
        let mut names = self.link_named(module_dir)?;
        let convert = || {
            let mut text = self.from_pod.as_ref().map_or(Ok(String::new()), fs::read_to_string)?;
            if let Some(file) = &self.given {
                text += &in_native_syntax(&fs::read(file)?)?;
            }
            anyhow::Ok(text)
        };
        let text = convert().map_err(|_| failure(Kind::Setup, "The variables are not a JSON object."))?;
        if !text.is_empty() {
            replace(&module_dir.join(LOADED_FILE), text.as_bytes())?;
            names.push(LOADED_FILE.to_owned());
        }
        Ok(names)
    }

    /// The engine applies a saved plan only among the files and values that it was made with.
    pub fn add_as_released(&self, given: Option<&[u8]>, module_dir: &Path) -> Result<(), Failure> {
        given.map(|json| replace(&module_dir.join(RELEASED_FILE), json)).transpose()?;
        self.link_named(module_dir).map(drop)
    }

    fn link_named(&self, module_dir: &Path) -> Result<Vec<String>, Failure> {
        let link = |(index, file): (usize, &PathBuf)| {
            let name = link_name(index, file);
            let link = module_dir.join(&name);
            remove(&link)?;
            // This is a hard link, because a symbolic link would be uploaded as a link for a remote run and be broken
            // there.
            let linked = fs::canonicalize(file).and_then(|file| fs::hard_link(file, &link));
            linked.map(|()| name).map_err(|error| cannot_write(&link, &error))
        };
        self.named.iter().enumerate().map(link).collect()
    }
}

pub fn link_name(index: usize, file: &Path) -> String {
    let stem = file.file_prefix().unwrap_or_default().to_string_lossy();
    let json = if file.extension().is_some_and(|it| it == "json") { ".json" } else { "" };
    format!("~{index:04}-{stem:.100}.auto.tfvars{json}")
}

/// Leaves out the names that no variable can have.
fn in_native_syntax(json: &[u8]) -> serde_json::Result<String> {
    let is_identifier = |name: &str| {
        name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && name.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
    };
    let variables: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
    let valid = variables.iter().filter(|(name, _)| is_identifier(name));
    Ok(valid.map(|(name, value)| format!("{name} = {}\n", as_expression(value.get()))).collect())
}

/// Compact JSON is an expression of the native syntax, except for templates and three escapes.
pub(super) fn as_expression(json: &str) -> String {
    let escapes = |part: &str| part.replace(r"\b", r"\u0008").replace(r"\f", r"\u000c").replace(r"\/", "/");
    let text = json.split(r"\\").map(escapes).collect::<Vec<_>>().join(r"\\");
    text.replace("${", r"\u0024{").replace("%{", r"\u0025{")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_the_native_syntax() {
        let json = br#"{"a": "$${x} %{y} \\b\b", "b": {"c":[1.10,null]}, "not.a.name": 1}"#;
        let expected = "a = \"$\\u0024{x} \\u0025{y} \\\\b\\u0008\"\nb = {\"c\":[1.10,null]}\n";
        assert_eq!(in_native_syntax(json).unwrap(), expected);
    }
}
