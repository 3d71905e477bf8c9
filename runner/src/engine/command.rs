//! Finds the engine's program, and builds its commands.

mod var_files;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use belay_git_access::{Access, OtherSettings};
use belay_proto::{BackendSetting, Engine, GitCredentials, RunSpec};
use nix::unistd::{AccessFlags, access};

use super::Checkout;
use super::cloud::{Cloud, PlanLocation};
use super::version::Version;
use crate::data_dir;
use crate::environment::{self, Arguments, FOR_ALL, FOR_APPLY, FOR_INIT, FOR_PLAN, without_variables};
use crate::plan::key::SETTINGS_VARIABLE;

const NO_LOCK: &str = "-lock=false";
const PARALLELISM: &str = "-parallelism=";

/// With these variables a prompt could wait forever, so they are removed unless `SSH_ASKPASS_REQUIRE` is `force`.
const ASK_PASS: [&str; 2] = ["SSH_ASKPASS", "SSH_ASKPASS_REQUIRE"];
const WORKSPACE: &str = "TF_WORKSPACE";
const SET: [(&str, &str); 4] =
    [("CHECKPOINT_DISABLE", "1"), ("GIT_TERMINAL_PROMPT", "0"), ("TF_INPUT", "0"), ("TF_IN_AUTOMATION", "1")];

pub fn find(engine: Engine) -> Result<PathBuf, String> {
    let names = names_of(engine);
    names.iter().find_map(|name| on_path(name)).ok_or_else(|| {
        format!(
            "The runner's image has no `{}` on its PATH. Choose an image that has it (runnerPodTemplate.spec.image), \
             or another engine (spec.engine).",
            names.join("` or `")
        )
    })
}

/// The programs that may be version `number` of `engine`, including those with a name such as `tofu-1.11.5`.
pub fn find_all(engine: Engine, number: &str) -> Vec<PathBuf> {
    let names = names_of(engine).iter().flat_map(|name| [(*name).to_owned(), format!("{name}-{number}")]);
    names.filter(|name| !name.contains('/')).filter_map(|name| on_path(&name)).collect()
}

fn names_of(engine: Engine) -> &'static [&'static str] {
    match engine {
        Engine::Unspecified => &["terraform", "tofu"],
        Engine::Tofu => &["tofu"],
        Engine::Terraform => &["terraform"],
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|dir| dir.join(name));
    candidates.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

fn plan_options(spec: &RunSpec) -> Vec<String> {
    let mut options = Vec::new();
    if spec.destroy {
        options.push("-destroy".to_owned());
    }
    if spec.plan_without_lock {
        options.push(NO_LOCK.to_owned());
    }
    options.extend(spec.targets.iter().map(|target| format!("-target={target}")));
    options.extend(lock_timeout(spec));
    options
}

fn apply_options(spec: &RunSpec) -> Vec<String> {
    let parallelism = (spec.parallelism > 0).then(|| format!("{PARALLELISM}{}", spec.parallelism));
    parallelism.into_iter().chain(lock_timeout(spec)).collect()
}

fn lock_timeout(spec: &RunSpec) -> Option<String> {
    (spec.lock_timeout_millis > 0).then(|| format!("-lock-timeout={}ms", spec.lock_timeout_millis))
}

/// Where `init` gets providers from.
#[derive(Clone, Copy)]
pub enum Providers<'a> {
    AsConfigured,
    /// From this directory, and from no registry.
    Only(&'a Path),
    /// From this directory if it has the version that the registry names. Others are downloaded into it.
    Preferably(&'a Path),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShowFormat {
    Text,
    Json,
}

#[derive(Default)]
pub struct Commands {
    pub program: PathBuf,
    /// Set once the engine has stated it.
    pub version: OnceLock<Version>,
    pub module_dir: PathBuf,
    pub plan_file: PathBuf,
    pub workspace: String,
    /// True while the workspace is known not to exist, so that `init` cannot run in it.
    pub workspace_is_missing: AtomicBool,
    pub cloud: Option<Cloud>,
    pub git_credentials: Option<GitCredentials>,
    pub cli_config: Option<PathBuf>,
    /// The value of `TF_ENCRYPTION` for the commands that write and read the plan file.
    pub plan_encryption: Option<String>,
    pub plan_options: Vec<String>,
    pub apply_options: Vec<String>,
    /// The options from the user's `TF_CLI_ARGS` variables.
    pub arguments: Arguments,
    /// Absolute paths. A later file wins, and each wins over the module's own.
    pub var_files: Vec<PathBuf>,
    /// Set where other jobs may work in the module's directory.
    pub checkout: Option<Arc<Checkout>>,
}

pub struct Paths {
    pub program: PathBuf,
    pub module_dir: PathBuf,
    pub plan_file: PathBuf,
    pub cli_config: Option<PathBuf>,
}

impl Commands {
    pub fn new(spec: &RunSpec, paths: Paths) -> Self {
        let Paths { program, module_dir, plan_file, cli_config } = paths;
        Self {
            program,
            module_dir,
            plan_file,
            cli_config,
            workspace: spec.workspace.clone(),
            plan_options: plan_options(spec),
            apply_options: apply_options(spec),
            git_credentials: spec.git_credentials.clone(),
            ..Self::default()
        }
    }

    /// Lets `init` fetch modules with git for as long as the result is held.
    pub fn give_git_access(&self, init: &mut Command) -> io::Result<Access> {
        let private = std::path::absolute(self.plan_file.with_file_name(""))?;
        let access = Access::new(&private, self.git_credentials.as_ref(), OtherSettings::Kept)?;
        init.envs(access.environment());
        Ok(access)
    }

    pub fn init(&self, upgrade: bool, settings: &[BackendSetting], providers: Providers<'_>) -> Command {
        let mut command = self.command(&["init", "-no-color", "-input=false"]);
        command.arg(format!("-upgrade={upgrade}")).env(FOR_ALL, self.arguments.init.join(" "));
        if self.workspace_is_missing.load(Ordering::Relaxed) {
            self.put_in_workspace(&mut command, data_dir::DEFAULT_WORKSPACE);
        }
        match providers {
            Providers::AsConfigured => &mut command,
            Providers::Only(folder) => command.arg("-plugin-dir").arg(folder),
            // Without the second variable, a module with no lock file would download everything again. It is safe,
            // because the directory has only packages that the lock file allows.
            Providers::Preferably(folder) => command
                .env("TF_PLUGIN_CACHE_DIR", folder)
                .env("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1"),
        };
        // Settings can be credentials, so they stay out of the process's arguments. A file would not work: only for
        // `key=value` does the engine use the backend's schema to decide whether a value is text or HCL.
        let mut arguments = self.with_var_files(&[String::new()]).into_bytes();
        arguments.extend(std::env::var_os(FOR_INIT).unwrap_or_default().into_vec());
        arguments.extend(settings.iter().flat_map(|setting| backend_argument(setting).into_bytes()));
        command.env(FOR_INIT, OsString::from_vec(arguments));
        command
    }

    pub fn new_workspace(&self) -> Command {
        let mut command = self.command(&["workspace", "new", "-no-color", "--", &self.workspace]);
        command.env_remove(WORKSPACE);
        command
    }

    pub fn plan(&self) -> Command {
        let mut command = self.unsaved_plan();
        if self.cloud.as_ref().is_none_or(|cloud| cloud.needs_plan_file) {
            command.arg("-out").arg(&self.plan_file);
        }
        self.add_plan_key(&mut command);
        command
    }

    pub fn unsaved_plan(&self) -> Command {
        self.plan_with(&["-json", "-detailed-exitcode"])
    }

    /// Reads no resource and takes no lock. The engine's own trace goes to stderr.
    pub fn traced_plan(&self) -> Command {
        let mut command = self.plan_with(&[]);
        command.args(["-refresh=false", NO_LOCK]);
        command.env("TF_LOG", "trace").env("TF_LOG_PROVIDER", "off").env_remove("TF_LOG_PATH");
        command
    }

    fn plan_with(&self, options: &[&str]) -> Command {
        let mut command = self.command(&[&["plan", "-no-color", "-input=false"], options].concat());
        command
            .args(&self.plan_options)
            .env_remove(FOR_ALL)
            .env(FOR_PLAN, self.with_var_files(&self.arguments.plan));
        command
    }

    pub fn apply(&self) -> Command {
        let mut command = self.command(&["apply", "-json", "-no-color", "-input=false"]);
        self.add_user_options(&mut command);
        match PlanLocation::of(&self.plan_file) {
            PlanLocation::Local => command.args(&self.apply_options).arg(&self.plan_file),
            // The engine refuses a parallelism for a run on the server.
            PlanLocation::OnServer => command
                .args(self.apply_options.iter().filter(|option| !option.starts_with(PARALLELISM)))
                .arg(&self.plan_file),
            PlanLocation::Unsaved => command
                .arg("-auto-approve")
                .args(self.plan_options.iter().filter(|option| *option != NO_LOCK)),
        };
        self.add_plan_key(&mut command);
        command
    }

    fn add_plan_key(&self, command: &mut Command) {
        if let Some(settings) = &self.plan_encryption {
            command.env(SETTINGS_VARIABLE, settings);
        }
    }

    fn add_user_options(&self, apply: &mut Command) {
        let accepts_variables =
            self.version.get().is_some_and(|version| version.accepts_variables_on_apply());
        let Arguments { plan, apply: options, apply_variables, .. } = &self.arguments;
        let options = match PlanLocation::of(&self.plan_file) {
            PlanLocation::Local if accepts_variables => {
                apply.args(self.var_file_arguments());
                vec![self.with_var_files(&[apply_variables.as_slice(), options].concat())]
            }
            // The plan has their values.
            PlanLocation::Local => without_variables(&options.join(" ")).into_iter().collect(),
            PlanLocation::OnServer => options.clone(),
            // This apply plans again.
            PlanLocation::Unsaved => {
                plan.iter().chain(options.iter().filter(|it| !plan.contains(it))).cloned().collect()
            }
        };
        apply.env_remove(FOR_ALL).env(FOR_APPLY, options.join(" "));
    }

    /// The program's name is used only if the engine has stated no version.
    pub fn evaluates_backend(&self) -> bool {
        self.version
            .get()
            .map_or_else(|| self.program.ends_with("tofu"), |version| version.evaluates_backend())
    }

    pub fn is_refresh_only(&self) -> bool {
        self.arguments.plan.iter().any(|option| option.contains("-refresh-only"))
    }

    pub fn sets_parallelism(&self) -> bool {
        self.apply_options.iter().any(|option| option.starts_with(PARALLELISM))
    }

    pub fn show(&self, format: ShowFormat) -> Command {
        let option = if format == ShowFormat::Json { "-json" } else { "-no-color" };
        let mut command = self.command(&["show", option]);
        self.add_plan_key(&mut command);
        command.arg(&self.plan_file);
        command
    }

    pub fn outputs(&self) -> Command {
        self.command(&["output", "-json", "-no-color"])
    }

    pub fn pull(&self) -> Command {
        self.command(&["state", "pull", "-no-color"])
    }

    /// The cheapest command that takes the lock. It changes nothing.
    pub fn probe_lock(&self) -> Command {
        let mut command = self.command(&["state", "rm", "-no-color", "-dry-run", "-lock=true"]);
        command.args(self.cloud.as_ref().map(|_| "-ignore-remote-version")).arg("belay_lock.probe");
        command
    }

    /// Call this after `init`, which may have chosen the workspace for a cloud block.
    pub fn workspace_in_use(&self) -> String {
        match &self.cloud {
            Some(cloud) if cloud.workspace.is_none() => data_dir::selected_workspace(&self.module_dir),
            _ => self.workspace.clone(),
        }
    }

    /// Does nothing with a cloud block, where every command already runs in the run's only workspace.
    pub fn put_in_workspace(&self, command: &mut Command, workspace: &str) {
        if self.cloud.is_none() {
            command.env(WORKSPACE, workspace);
        }
    }

    /// Any directory other than the module's has only a backend block, so the options for variables are removed
    /// there.
    pub fn put_in_folder(&self, command: &mut Command, dir: &Path) {
        command.current_dir(dir);
        if dir == self.module_dir {
            return;
        }
        for variable in [FOR_ALL, FOR_INIT] {
            let value = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value);
            if let Some(options) = value.and_then(|value| without_variables(value.to_str()?)) {
                command.env(variable, options);
            }
        }
    }

    pub fn force_unlock(&self, id: &str) -> Command {
        self.command(&["force-unlock", "-no-color", "-force", "--", id])
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        let takes_variables = self.takes_variables(arguments.first().unwrap_or(&""));
        let is_word = |argument: &&&str| !argument.starts_with('-');
        command.args(arguments.iter().take_while(is_word));
        command.args(if takes_variables { self.var_file_arguments() } else { Vec::new() });
        command.args(arguments.iter().skip_while(is_word)).current_dir(&self.module_dir).envs(SET);
        if std::env::var_os("SSH_ASKPASS_REQUIRE").is_none_or(|when| when != "force") {
            for name in ASK_PASS {
                command.env_remove(name);
            }
        }
        data_dir::pin(&mut command);
        if let Some((variable, options)) =
            environment::for_own_command(&environment::of_this_process, arguments)
        {
            command.env(variable, options);
        }
        command.envs(self.cli_config.iter().map(|file| ("TF_CLI_CONFIG_FILE", file)));
        match self.with_var_files(&self.arguments.backend_variables) {
            variables if takes_variables && !variables.is_empty() => command.env(FOR_ALL, variables),
            _ => command.env_remove(FOR_ALL),
        };
        match self.cloud.as_ref().map_or(Some(&self.workspace), |cloud| cloud.workspace.as_ref()) {
            Some(workspace) => command.env(WORKSPACE, workspace),
            None => command.env_remove(WORKSPACE),
        };
        command
    }
}

fn backend_argument(setting: &BackendSetting) -> String {
    format!(" {}", quoted(&format!("-backend-config={}={}", setting.key, setting.value)))
}

/// The engine splits `TF_CLI_ARGS_*` as a shell would.
fn quoted(argument: &str) -> String {
    format!("'{}'", argument.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backend_settings_stay_out_of_the_arguments() {
        let commands = Commands::default();
        let init = commands.init(
            true,
            &[BackendSetting { key: "password".into(), value: "it's $(x)".into() }],
            Providers::AsConfigured,
        );
        assert_eq!(
            init.get_args().collect::<Vec<_>>(),
            ["init", "-no-color", "-input=false", "-upgrade=true"]
        );
        let (_, arguments) = init.get_envs().find(|(name, _)| *name == "TF_CLI_ARGS_init").unwrap();
        assert_eq!(arguments.unwrap(), r" '-backend-config=password=it'\''s $(x)'");
    }
}
