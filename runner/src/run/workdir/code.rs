//! The user's code as the engine will find it, before Belay adds its own files.

use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::{Failure, clamp};

use super::variables::VariableFiles;
use super::{ERRORED_STATE_FILE, PRIVATE, create_dir, remove, replace, unusable};
use crate::failure;
use crate::module::{self, Extensions, Listing};
use crate::run::request::{RunKind, RunRequest};
use crate::run::{Source, files};
use crate::source::broken_links::BrokenLinks;
use crate::source::template::MissingKey;
use crate::source::{self, archive, template};

#[derive(Default)]
pub struct Code {
    pub module_dir: PathBuf,
    pub cli_config: Option<PathBuf>,
    /// True if the module has files that only OpenTofu reads.
    pub has_tofu_files: bool,
    pub(super) variables: VariableFiles,
    /// The files in the module's directory, except mapped ones.
    own_files: Vec<String>,
    broken_links: BrokenLinks,
}

impl Code {
    pub fn prepare(base: &Path, request: &RunRequest) -> Result<Self, Failure> {
        create_dir(&base.join(PRIVATE))?;
        let mut code = match &request.inputs.source {
            Source::Archive(source) => Self::unpack(source, base, request)?,
            Source::Folder(dir) => {
                template::refuse_unrendered(dir).map_err(|message| failure(Kind::Template, message))?;
                Self { module_dir: dir.clone(), own_files: names_in(dir)?, ..Self::default() }
            }
        };
        code.has_tofu_files =
            names_in(&code.module_dir)?.iter().any(|name| module::files::is_tofu_code(name));
        Ok(code)
    }

    /// Refuses code that the engine would read only in part, because the plan would destroy the rest. A recovery from
    /// an archive continues: it plans nothing, and must save what the crashed run did with that same code.
    pub(super) fn check(&self, request: &RunRequest, extensions: Extensions) -> Result<(), Failure> {
        let RunRequest { kind, spec, inputs } = request;
        self.broken_links.refuse_those_read(&self.module_dir, extensions).map_err(unusable)?;
        let (folder, remedy) = match &inputs.source {
            Source::Archive(_) if spec.path.is_empty() => ("The source's top folder".to_owned(), "spec.path"),
            Source::Archive(_) => (format!("The source's folder {:?}", spec.path), "spec.path"),
            Source::Folder(dir) => (dir.display().to_string(), "--dir"),
        };
        let is_lenient = kind.is_recovery() && matches!(inputs.source, Source::Archive(_));
        let extensions = if is_lenient { Extensions::TfAndTofu } else { extensions };
        match lack_of_code(&self.own_files, extensions, remedy) {
            Some(lack) => Err(failure(Kind::Source, format!("{folder} {lack}"))),
            None => Ok(()),
        }
    }

    fn unpack(source: &[u8], base: &Path, request: &RunRequest) -> Result<Self, Failure> {
        let RunRequest { kind, spec, .. } = request;
        let root = base.join(&spec.source_folder);
        create_dir(&root)?;
        let mut broken_links = archive::unpack(source, &root, archive::LIMITS)
            .map_err(|error| failure(Kind::Source, format!("The source archive is unusable: {error:#}.")))?;
        if kind.is_recovery() {
            broken_links.remove().map_err(unusable)?;
        }
        let module_dir = source::find_module(&root, &spec.path, &broken_links).map_err(unusable)?;
        broken_links.refuse_on_the_way(&module_dir, template::TEMPLATE.as_ref()).map_err(unusable)?;
        render_template(&module_dir, request)?;
        let own_files = names_in(&module_dir)?;

        let cli_config = files::write(&spec.files, &module_dir, &base.join(PRIVATE))?;
        for name in &spec.var_files {
            broken_links.refuse_on_the_way(&root, &clamp(name)).map_err(unusable)?;
        }
        let variables = VariableFiles::write(request, &root, &base.join(PRIVATE))?;
        remove(&module_dir.join(ERRORED_STATE_FILE))?;
        Ok(Self { module_dir, cli_config, has_tofu_files: false, variables, own_files, broken_links })
    }
}

/// Belay's own files would make a directory without code a valid, empty module, whose plan destroys everything.
fn lack_of_code(names: &[String], extensions: Extensions, setting: &str) -> Option<String> {
    if !module::files::code(names, extensions).is_empty() {
        return None;
    }
    Some(match names.iter().find(|name| module::files::is_tofu_code(name)) {
        Some(name) => format!(
            "has no .tf files, and this engine does not read {name}. Run it with OpenTofu 1.8 or later, or rename \
             the .tofu files to .tf."
        ),
        None => format!("has no .tf or .tofu files. Correct {setting}."),
    })
}

fn names_in(dir: &Path) -> Result<Vec<String>, Failure> {
    Ok(Listing::of(dir).map_err(unusable)?.names())
}

fn render_template(module_dir: &Path, request: &RunRequest) -> Result<(), Failure> {
    let RunRequest { kind, spec, inputs } = request;
    // A run that never applied may have crashed on this very template, and its recovery must not fail forever.
    let needs_no_code = kind.is_recovery() && inputs.plan.is_none() && inputs.errored_state.is_none();
    // All other runs finish or undo what an earlier one did, and release 775f34c ran with `<no value>` in the code.
    let plans_new_changes = matches!(kind, RunKind::Plan(_)) && !kind.loads_saved_plan() && !spec.destroy;
    let missing_key = if plans_new_changes { MissingKey::Refused } else { MissingKey::Printed };
    let code = match template::render(module_dir, &spec.files, inputs.variables.as_deref(), missing_key) {
        Ok(None) => return Ok(()),
        Ok(Some(code)) => code,
        Err(_) if needs_no_code => String::new(),
        Err(message) => return Err(failure(Kind::Template, message)),
    };
    replace(&module_dir.join(template::RESULT), code.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_without_code_for_this_engine_is_refused() {
        let lack = |name: &str, extensions| lack_of_code(&[name.to_owned()], extensions, "--dir");
        for name in ["README.md", ".hidden.tf", "MAIN.TF"] {
            assert_eq!(
                lack(name, Extensions::TfAndTofu).unwrap(),
                "has no .tf or .tofu files. Correct --dir."
            );
        }
        assert!(lack("main.tofu.json", Extensions::Tf).unwrap().contains("does not read main.tofu.json"));
        assert_eq!(lack("main.tofu", Extensions::TfAndTofu), None);
    }
}
