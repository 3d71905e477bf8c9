//! A directory with a saved plan's providers and code, in which a recovery reads their schemas and their graph.
//!
//! It is used if the user's own directory has other code by the time of a recovery. `graph -plan` is no way out, because it
//! refuses a plan whose state has been written since.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use belay_proto::Failure;
use belay_proto::failure::Kind;
use bytes::Bytes;
use serde_json::{Map, json};

use super::memory_file::MemoryFile;
use super::{Engine, OutputMode, SUCCESS};
use crate::data_dir::{self, DEFAULT_WORKSPACE};
use crate::environment::FOR_ALL;
use crate::module::files::{is_code, is_variables};
use crate::plan::key::SETTINGS_VARIABLE;
use crate::plan::{Bundle, modules, variables};
use crate::providers::{LOCK_FILE, LockFile};
use crate::{cannot_write, failure};

/// Stands in for the code until that is added. Unlike the code, it needs no variable and no key.
const REQUIREMENTS: &str = "belay_stand_in.tf.json";
const BACKEND_OVERRIDE: &str = "zzzz_belay_backend_override.tf.json";
const VARIABLES: &str = "belay.auto.tfvars.json";
const BUILT_IN_PROVIDER: &str = "terraform.io/builtin/terraform";

pub struct PlanModule {
    dir: PathBuf,
    users_dir: PathBuf,
    plan: Bytes,
}

impl PlanModule {
    /// Installs the providers from the run's own directory if that has them all, and otherwise as configured.
    pub async fn initialize(engine: &Engine, bundle: &Bundle) -> Result<Self, Failure> {
        let module = Self {
            dir: engine.commands.plan_file.with_file_name("plan-module"),
            users_dir: engine.commands.module_dir.clone(),
            plan: bundle.plan.clone(),
        };
        module.require(&bundle.lock_file).map_err(|error| cannot_write(&module.dir, &error))?;
        let init = || engine.command_in(Some(&module), &["init", "-no-color", "-input=false"]);
        let mut offline = init();
        offline.arg("-plugin-dir").arg(data_dir::of(&engine.commands.module_dir).join("providers"));
        if engine.run(offline, OutputMode::Silent).await?.ended.exit == SUCCESS {
            return Ok(module);
        }
        // The engine would keep to the directory that it has recorded.
        let _ = fs::remove_file(data_dir::of(&module.dir).join("plugin_path"));
        let finished = engine.run(init(), OutputMode::Logged).await?;
        engine.expect_success(&finished, Kind::Init).map_err(|mut failure| {
            failure.message += "\nThese are the crashed run's providers. To recover with your own options for init, run \
                                `once plan` with the code and the lock file that it had.";
            failure
        })?;
        Ok(module)
    }

    fn require(&self, lock_file: &[u8]) -> std::io::Result<()> {
        let locked = LockFile::parse(&String::from_utf8_lossy(lock_file));
        let sources = locked.sources().chain([BUILT_IN_PROVIDER]).enumerate();
        let required: Map<_, _> =
            sources.map(|(number, source)| (format!("p{number}"), json!({ "source": source }))).collect();
        fs::create_dir_all(&self.dir)?;
        fs::write(self.dir.join(LOCK_FILE), lock_file)?;
        fs::write(
            self.dir.join(BACKEND_OVERRIDE),
            json!({"terraform": {"backend": {"local": {}}}}).to_string(),
        )?;
        fs::write(
            self.dir.join(REQUIREMENTS),
            json!({"terraform": {"required_providers": required}}).to_string(),
        )
    }

    /// The engine can read the plan's variables for as long as the result is held.
    pub(super) fn add_code(&self) -> Result<MemoryFile, Failure> {
        let add = || -> Result<MemoryFile> {
            fs::remove_file(self.dir.join(REQUIREMENTS))?;
            modules::extract(&self.plan, &self.dir)?;
            // OpenTofu may read a file while it loads the code.
            for file in fs::read_dir(&self.users_dir)?.flatten() {
                let name = file.file_name().to_string_lossy().into_owned();
                if !(is_code(&name)
                    || is_variables(&name)
                    || name.contains("terraform.tfstate")
                    || name.starts_with(".terraform"))
                {
                    symlink(file.path(), self.dir.join(file.file_name()))?;
                }
            }
            let variables = MemoryFile::new(variables::as_json(&self.plan)?.as_bytes())?;
            symlink(&variables.path, self.dir.join(VARIABLES))?;
            Ok(variables)
        };
        add().map_err(|error| failure(Kind::Recovery, format!("Cannot write the plan's code: {error:#}.")))
    }
}

impl Engine {
    /// In `module`, a command has none of the user's options, which belong to the user's directory.
    pub(super) fn command_in(&self, module: Option<&PlanModule>, arguments: &[&str]) -> Command {
        let mut command = self.commands.command(arguments);
        if let Some(module) = module {
            command.current_dir(&module.dir).env("TF_WORKSPACE", DEFAULT_WORKSPACE);
            let for_command = arguments.iter().take_while(|word| !word.starts_with('-'));
            let for_command = for_command.fold(FOR_ALL.to_owned(), |name, word| format!("{name}_{word}"));
            command.env_remove(FOR_ALL).env_remove(for_command);
            // These settings may refer to blocks of the code.
            if module.dir.join(REQUIREMENTS).exists() {
                command.env_remove(SETTINGS_VARIABLE);
            }
        }
        command
    }
}
