//! Gives the run's files of variables to each command that takes them.
//!
//! They go on the command line, because a provisioner inherits the environment and may run an engine of its own. But
//! the engine reads that after the `TF_CLI_ARGS` variables, whose `-var` and `-var-file` have to win. So if the user has
//! any there, the files go to the start of the environment variable that the engine reads first.

use std::ffi::OsString;
use std::process::Command;

use super::{Commands, quoted};
use crate::environment::FOR_ALL;

/// The commands that a person may run in a shell, as they are spelled in `TF_CLI_ARGS_name`.
const SHELL_COMMANDS: &str = "init plan apply destroy refresh import console validate show output graph providers \
    providers_schema taint state_list state_show state_mv state_rm state_pull state_push force_unlock";

impl Commands {
    /// `name` is the command's first word. The program's name is used only if the engine has stated no version.
    pub(super) fn takes_variables(&self, name: &str) -> bool {
        match (name, self.version.get()) {
            ("init" | "plan", _) => true,
            // Whether an apply takes any depends on its plan.
            ("apply" | "version" | "", _) => false,
            (_, Some(version)) => version.accepts_variables_on(name),
            (_, None) => self.evaluates_backend(),
        }
    }

    pub(super) fn var_file_arguments(&self) -> Vec<String> {
        if self.arguments.sets_variables { Vec::new() } else { self.var_file_options() }
    }

    /// The value of a `TF_CLI_ARGS` variable with the user's `options`.
    pub(super) fn with_var_files(&self, options: &[String]) -> String {
        let files = if self.arguments.sets_variables { self.var_file_options() } else { Vec::new() };
        files.iter().map(|option| quoted(option)).chain(options.iter().cloned()).collect::<Vec<_>>().join(" ")
    }

    /// The directory and the environment in which a person's commands get the run's variables.
    pub fn shell(&self) -> Command {
        let mut shell = self.command(&[]);
        let files: String = self.var_file_options().iter().map(|option| quoted(option) + " ").collect();
        let takes_them = |name: &&str| {
            ["apply", "destroy", "refresh", "import", "console"].contains(name)
                || (self.takes_variables(name.split('_').next().unwrap_or_default())
                    && (self.evaluates_backend() || !["state_list", "state_show"].contains(name)))
        };
        for name in SHELL_COMMANDS.split_whitespace().filter(takes_them).filter(|_| !files.is_empty()) {
            let variable = format!("{FOR_ALL}_{name}");
            let mut options = OsString::from(&files);
            options.push(std::env::var_os(&variable).unwrap_or_default());
            shell.env(variable, options);
        }
        if self.evaluates_backend() && !self.arguments.backend_variables.is_empty() {
            shell.env(FOR_ALL, self.arguments.backend_variables.join(" "));
        }
        shell
    }

    fn var_file_options(&self) -> Vec<String> {
        self.var_files.iter().map(|file| format!("-var-file={}", file.display())).collect()
    }
}
