//! Lays out the files of a run, and reads back the state that it leaves.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, ManagedBackend, RunSpec};
use bytes::Bytes;
use serde_json::json;

use super::{Inputs, Source, files, warm};
use crate::failure;
use crate::plan::generated::Snapshot;
use crate::source::module::{self, Module};
use crate::source::{archive, template};

/// Under the work folder, for the plan and the state.
pub const PRIVATE: &str = ".belay";
const VARIABLES_FILE: &str = "generated.auto.tfvars.json";
/// Override files apply in the order of their names, and ours must have the last word.
const OVERRIDE_FILE: &str = "zzz_belay_override.tf";
/// Where the engine leaves a state that its backend refused.
pub const ERRORED_STATE_FILE: &str = "errored.tfstate";

pub struct Workdir {
    pub module_dir: PathBuf,
    pub plan_file: PathBuf,
    pub cli_config: Option<PathBuf>,
    /// Where the work of `init` goes after the run, if it is to be kept.
    pub keep_in: Option<PathBuf>,
    /// By an earlier run.
    pub is_initialized: bool,
    /// Taken if the work of `init` is to be kept.
    pub after_init: OnceLock<Snapshot>,
    managed: Option<ManagedState>,
}

struct ManagedState {
    file: PathBuf,
    before: Bytes,
    is_made_up: bool,
}

impl Workdir {
    pub fn prepare(base: &Path, spec: &RunSpec, inputs: Inputs) -> Result<Self, Failure> {
        let (private, root) = (base.join(PRIVATE), base.join(&spec.source_folder));
        let plan_file = private.join("plan");
        let create = |dir| DirBuilder::new().mode(0o700).create(dir).map_err(disk_failure(dir));
        create(&private)?;
        let source = match &inputs.source {
            Source::Archive(source) => source,
            Source::Folder(module_dir) => {
                if !module::has_code(module_dir) {
                    let message = format!("{} has no .tf or .tofu files", module_dir.display());
                    return Err(failure(Kind::Source, message));
                }
                template::refuse_unrendered(module_dir)
                    .map_err(|message| failure(Kind::Template, message))?;
                return Ok(Self {
                    module_dir: module_dir.clone(),
                    plan_file,
                    cli_config: None,
                    keep_in: None,
                    is_initialized: false,
                    after_init: OnceLock::new(),
                    managed: None,
                });
            }
        };
        create(&root)?;
        archive::unpack(source, &root, archive::LIMITS)
            .map_err(|error| failure(Kind::Source, format!("The source archive is unusable: {error:#}.")))?;
        let unusable = |error: anyhow::Error| failure(Kind::Source, error.to_string());
        render_template(&Module::find(&root, &spec.path).map_err(unusable)?, spec, &inputs)?;
        let module = Module::open(&root, &spec.path).map_err(unusable)?;

        let cli_config = files::write(&spec.files, &module.dir, &private)?;
        files::link_var_files(&spec.var_files, &root, &module.dir)?;
        remove(&module.dir.join(ERRORED_STATE_FILE))?;
        if let Some(variables) = &inputs.variables {
            replace(&module.dir.join(VARIABLES_FILE), variables)?;
        }
        let keep_in = warm::folder_for(base, spec, &inputs);
        let is_initialized =
            warm::take_up(base, keep_in.as_deref(), &module.dir).map_err(disk_failure(base))?;
        let managed = match &spec.backend {
            Some(Backend::Managed(backend)) => {
                Some(ManagedState::prepare(&private, &module, backend, &spec.workspace, inputs.state)?)
            }
            Some(Backend::Own(backend)) if !backend.configuration.is_empty() => {
                let block =
                    format!("terraform {{\n{}\n}}\n", backend.configuration.trim_start_matches('\u{feff}'));
                replace(&module.dir.join(OVERRIDE_FILE), block.as_bytes())?;
                None
            }
            _ => None,
        };
        Ok(Self {
            module_dir: module.dir,
            plan_file,
            cli_config,
            keep_in,
            is_initialized,
            after_init: OnceLock::new(),
            managed,
        })
    }

    /// The empty state that stands in for a managed state that does not exist yet.
    pub fn made_up_state(&self) -> Bytes {
        self.managed
            .as_ref()
            .filter(|state| state.is_made_up)
            .map(|state| state.before.clone())
            .unwrap_or_default()
    }

    pub fn has_errored_state(&self) -> bool {
        self.module_dir.join(ERRORED_STATE_FILE).exists()
    }

    /// The file that [`Self::state_to_hand_over`] reads.
    pub fn state_file(&self) -> PathBuf {
        let managed = self.managed.as_ref().filter(|_| !self.has_errored_state());
        managed.map_or_else(|| self.module_dir.join(ERRORED_STATE_FILE), |managed| managed.file.clone())
    }

    /// The state that the run changed and that no backend holds.
    pub fn state_to_hand_over(&self) -> Result<Option<Bytes>, String> {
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
    fn prepare(
        private: &Path,
        module: &Module,
        backend: &ManagedBackend,
        workspace: &str,
        stored: Option<Bytes>,
    ) -> Result<Self, Failure> {
        if let Some(file) = module.backend_file.as_ref().filter(|_| !backend.may_override) {
            return Err(failure(
                Kind::OwnBackend,
                format!(
                    "The module declares a backend in {file}, which may already hold its resources. Set \
                     spec.backendConfig.disable to use that backend, or spec.backendConfig.secretSuffix to let Belay \
                     keep a separate state."
                ),
            ));
        }
        let dir = private.join("states").join(workspace);
        fs::create_dir_all(&dir).map_err(disk_failure(&dir))?;
        let file = dir.join("terraform.tfstate");
        let settings = json!({ "path": file, "workspace_dir": private.join("states") });
        let block = json!({ "terraform": { "backend": { "local": settings } } });
        replace(&module.dir.join(OVERRIDE_FILE).with_extension("tf.json"), block.to_string().as_bytes())?;

        let encrypted = module.encrypts_state || std::env::var_os("TF_ENCRYPTION").is_some();
        let is_made_up = stored.is_none();
        let before = stored.unwrap_or_else(|| if encrypted { Bytes::new() } else { empty_state() });
        replace(&file, &before)?;
        Ok(Self { file, before, is_made_up })
    }
}

fn render_template(module_dir: &Path, spec: &RunSpec, inputs: &Inputs) -> Result<(), Failure> {
    // A dead run that never applied may have died of this very template, and its recovery must not fail for ever.
    let needs_no_code = spec.recovery.is_some() && inputs.plan.is_none() && inputs.errored_state.is_none();
    let code = match template::render(module_dir, &spec.files, inputs.variables.as_deref()) {
        Ok(None) => return Ok(()),
        Ok(Some(code)) => code,
        Err(_) if needs_no_code => String::new(),
        Err(message) => return Err(failure(Kind::Template, message)),
    };
    replace(&module_dir.join(template::RESULT), code.as_bytes())
}

/// Without a state to start from, OpenTofu's snapshots during an apply hold only the latest resource, so a
/// forced stop would forget the others. An encrypting module refuses a plain state and has to do without.
fn empty_state() -> Bytes {
    let lineage = uuid::Uuid::new_v4().to_string();
    json!({ "version": 4, "serial": 0, "lineage": lineage, "outputs": {}, "resources": [] })
        .to_string()
        .into()
}

/// The engine rewrites its state in place, so a kill can leave half of one.
fn read_state(file: &Path) -> Result<Bytes, String> {
    let state = fs::read(file).map_err(|error| error.to_string())?;
    serde_json::from_slice::<serde::de::IgnoredAny>(&state)
        .map_err(|_| "it was only partly written".to_owned())?;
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

fn disk_failure(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| failure(Kind::Setup, format!("Cannot write {}: {error}", path.display()))
}
