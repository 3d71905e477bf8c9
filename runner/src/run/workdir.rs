//! Lays out the files of a run, and reads back the state that it leaves.

mod code;
mod leftovers;
mod pod_variables;
pub mod variables;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, RunSpec};
use bytes::Bytes;
use serde_json::{Map, Value, json};

pub use self::code::Code;
use self::variables::VariableFiles;
use super::request::{RunKind, RunRequest};
use super::{Source, warm};
use crate::module::{Extensions, File, Listing, Module};
use crate::plan::generated::FileSnapshot;
use crate::plan::{Bundle, key};
use crate::providers::LockFile;
use crate::{cannot_write, failure};

/// The directory for the plan and the state, within the work directory.
pub const PRIVATE: &str = ".belay";
/// Override files apply in the order of their names, and Belay's must be the last.
const OVERRIDE_FILE: &str = "zzz_belay_override.tf";
/// The override for managed state in release 775f34c.
const RELEASED_OVERRIDE_FILE: &str = "zzz_belay_override.tf.json";
/// Where the engine leaves a state that its backend refused.
pub const ERRORED_STATE_FILE: &str = "errored.tfstate";

pub struct Workdir {
    pub module_dir: PathBuf,
    /// Where the result of `init` is moved after the run, if it is to be kept.
    pub keep_in: Option<PathBuf>,
    /// The dependency lock file that came with the module. Empty if there is none.
    pub committed_lock_file: String,
    /// True if the source came with providers in its data directory.
    pub has_installed_providers: bool,
    /// True if an earlier run's `init` is reused.
    pub is_initialized: bool,
    /// Set if the result of `init` is to be kept.
    pub after_init: Option<FileSnapshot>,
    /// True if a block of the module or the environment configures encryption.
    pub encrypts_state: bool,
    /// The first syntax error in the root module, with its file and line.
    pub unreadable_file: Option<String>,
    pub variables: VariableFiles,
    /// The names of Belay's own files in the module's directory.
    pub added_files: Vec<String>,
    /// True if the run applies or recovers a plan of release 775f34c, and so needs the files that it was made with.
    pub is_as_released: bool,
    managed: Option<ManagedState>,
}

struct ManagedState {
    file: PathBuf,
    before: Bytes,
    is_placeholder: bool,
}

impl Workdir {
    /// `state` is the managed state, if there is one. Also returns the root module as the engine will load it.
    pub fn prepare(
        base: &Path,
        request: &RunRequest,
        state: Option<Bytes>,
        code: Code,
        extensions: Extensions,
    ) -> Result<(Self, Module), Failure> {
        code.check(request, extensions)?;
        let module_dir = code.module_dir;
        let spec = &request.spec;
        let private = base.join(PRIVATE);
        let committed_lock_file = LockFile::text_in(&module_dir).unwrap_or_default();
        let keep_in = warm::folder_for(base, request);
        let is_archive = matches!(request.inputs.source, Source::Archive(_));
        let makes_plan = matches!(request.kind, RunKind::Plan(_)) && !request.kind.loads_saved_plan();
        // A destroy is for the state that earlier runs used.
        if is_archive && makes_plan && !spec.destroy {
            leftovers::refuse_selected_workspace(&module_dir, spec)?;
        }
        let has_installed_providers = crate::tap::install::real_providers(&module_dir).exists();
        let is_initialized = is_archive
            && warm::restore_init(base, keep_in.as_deref().filter(|_| !spec.init_again), &module_dir)
                .map_err(disk_failure(base))?;
        let state_dir = private.join("states");
        let earlier_plan = request.inputs.plan.clone().and_then(|plan| Bundle::read(plan).ok());
        let is_as_released = is_archive && earlier_plan.is_some_and(|plan| !plan.has_private_variables);
        let override_file = write_override(&module_dir, spec, &state_dir, is_as_released)?;
        let module = Listing::of(&module_dir).and_then(|it| it.module(extensions)).map_err(unusable)?;
        let mut variables = code.variables;
        if is_archive {
            variables.add_from_pod(request, &module, &module_dir, &private)?;
        }
        let encrypts_state = module.encrypts_state()
            || std::env::var_os(key::SETTINGS_VARIABLE).is_some_and(|it| !it.is_empty());
        let mut managed = None;
        if let Some(Backend::Managed(backend)) = &spec.backend {
            // A recovery saves what the crashed run did to the managed state, whatever the module says.
            if !request.kind.is_recovery() {
                refuse_own_backend(&module, override_file.unwrap_or_default(), backend.may_override)?;
            }
            if makes_plan {
                leftovers::refuse_local_state(&module_dir, &spec.workspace)?;
            }
            leftovers::prevent_migration(&module_dir, managed_settings(&state_dir, &spec.workspace))?;
            let file = managed_state_file(&state_dir, &spec.workspace);
            managed = Some(ManagedState::prepare(file, encrypts_state, state)?);
        }
        let workdir = Self {
            module_dir,
            keep_in,
            committed_lock_file,
            has_installed_providers,
            is_initialized,
            after_init: None,
            encrypts_state,
            unreadable_file: module.files.iter().find_map(File::error),
            variables,
            added_files: override_file.into_iter().map(str::to_owned).collect(),
            is_as_released,
            managed,
        };
        Ok((workdir, module))
    }

    /// The empty state that stands in for a managed state that does not exist yet.
    pub fn placeholder_state(&self) -> Bytes {
        self.managed
            .as_ref()
            .filter(|state| state.is_placeholder)
            .map(|state| state.before.clone())
            .unwrap_or_default()
    }

    pub fn has_errored_state(&self) -> bool {
        self.module_dir.join(ERRORED_STATE_FILE).exists()
    }

    /// The file that [`Self::unsaved_state`] reads.
    pub fn state_file(&self) -> PathBuf {
        let managed = self.managed.as_ref().filter(|_| !self.has_errored_state());
        managed.map_or_else(|| self.module_dir.join(ERRORED_STATE_FILE), |managed| managed.file.clone())
    }

    /// The state that the run changed and that no backend holds.
    pub fn unsaved_state(&self) -> Result<Option<Bytes>, String> {
        let errored = self.module_dir.join(ERRORED_STATE_FILE);
        if errored.exists() {
            return read_state(&errored).map(Some);
        }
        let Some(managed) = &self.managed else { return Ok(None) };
        let untouched = fs::read(&managed.file).unwrap_or_default() == managed.before;
        if untouched { Ok(None) } else { read_state(&managed.file).map(Some) }
    }
}

impl ManagedState {
    fn prepare(file: PathBuf, encrypts_state: bool, stored: Option<Bytes>) -> Result<Self, Failure> {
        let dir = file.parent().unwrap_or(&file);
        fs::create_dir_all(dir).map_err(disk_failure(dir))?;
        let is_placeholder = stored.is_none();
        let before = stored.unwrap_or_else(|| if encrypts_state { Bytes::new() } else { empty_state() });
        replace(&file, &before)?;
        Ok(Self { file, before, is_placeholder })
    }
}

pub fn plan_file(base: &Path) -> PathBuf {
    base.join(PRIVATE).join("plan")
}

fn managed_state_file(state_dir: &Path, workspace: &str) -> PathBuf {
    state_dir.join(workspace).join("terraform.tfstate")
}

fn managed_settings(state_dir: &Path, workspace: &str) -> Map<String, Value> {
    let settings =
        [("path", managed_state_file(state_dir, workspace)), ("workspace_dir", state_dir.to_owned())];
    settings.into_iter().map(|(name, path)| (name.to_owned(), path.to_string_lossy().into())).collect()
}

/// Returns the file's name. It is in the native syntax, as modules list `*.json` far more often than `*.tf`.
fn write_override(
    module_dir: &Path,
    spec: &RunSpec,
    state_dir: &Path,
    is_as_released: bool,
) -> Result<Option<&'static str>, Failure> {
    let settings = managed_settings(state_dir, &spec.workspace);
    let (name, text) = match &spec.backend {
        Some(Backend::Managed(_)) if is_as_released => {
            (RELEASED_OVERRIDE_FILE, json!({ "terraform": { "backend": { "local": settings } } }).to_string())
        }
        Some(Backend::Managed(_)) => {
            let lines: String =
                settings.iter().map(|(name, path)| format!("    {name} = {path}\n")).collect();
            let lines = lines.replace("${", "$${").replace("%{", "%%{");
            (OVERRIDE_FILE, format!("terraform {{\n  backend \"local\" {{\n{lines}  }}\n}}\n"))
        }
        Some(Backend::Own(backend)) if !backend.configuration.is_empty() => {
            let configuration = backend.configuration.trim_start_matches('\u{feff}');
            (OVERRIDE_FILE, format!("terraform {{\n{configuration}\n}}\n"))
        }
        _ => return Ok(None),
    };
    replace(&module_dir.join(name), text.as_bytes()).map(|()| Some(name))
}

/// Refuses a backend in the module that conflicts with managed state. `module` includes Belay's override.
fn refuse_own_backend(module: &Module, override_file: &str, may_override: bool) -> Result<(), Failure> {
    let is_theirs = |file: &&File| file.name != override_file;
    let declared = module.files.iter().filter(is_theirs).find(|file| file.backend().is_some());
    let in_effect = module.backend().map(|backend| backend.file).filter(is_theirs);
    let message = match (declared, in_effect) {
        (Some(file), _) if !may_override => format!(
            "The module declares a backend in {}, which may already hold its resources. Set \
             spec.backendConfig.disable to use that backend, or spec.backendConfig.secretSuffix to let Belay keep a \
             separate state.",
            file.name
        ),
        (_, Some(file)) => format!(
            "The backend in {} would override Belay's, as that name sorts after {override_file}. Rename the \
             file, or set spec.backendConfig.disable to use that backend.",
            file.name
        ),
        _ => return Ok(()),
    };
    Err(failure(Kind::OwnBackend, message))
}

/// Without a state to start from, OpenTofu's snapshots during an apply hold only the latest resource, so a forced
/// stop would lose the others. A module with encryption refuses an unencrypted state, and so gets none.
fn empty_state() -> Bytes {
    belay_tfstate::empty(&uuid::Uuid::new_v4().to_string(), 0).into()
}

/// The engine rewrites its state in place, so a kill can leave half of one.
fn read_state(file: &Path) -> Result<Bytes, String> {
    let state = fs::read(file).map_err(|error| error.to_string())?;
    if !belay_tfstate::is_complete(&state) {
        return Err("it was only partly written".to_owned());
    }
    Ok(state.into())
}

/// Removes first, since the source may have a link by that name.
fn replace(file: &Path, content: &[u8]) -> Result<(), Failure> {
    remove(file)?;
    fs::write(file, content).map_err(disk_failure(file))
}

fn remove(file: &Path) -> Result<(), Failure> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(disk_failure(file)(error)),
        _ => Ok(()),
    }
}

fn create_dir(dir: &Path) -> Result<(), Failure> {
    DirBuilder::new().mode(0o700).create(dir).map_err(disk_failure(dir))
}

pub fn unusable(error: anyhow::Error) -> Failure {
    failure(Kind::Source, format!("{error:#}"))
}

fn disk_failure(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| cannot_write(path, &error)
}
