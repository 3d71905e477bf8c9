//! Keeps an initialized directory for a person to work in. Their changes to managed state are stored like a run's.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use belay_proto::failure::Kind;
use belay_proto::{Failure, Phase};

use super::init;
use super::task::RunTask;
use crate::{cannot_write, data_dir, failure};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The run always ends in a failure, because it plans nothing.
pub async fn run(task: &RunTask, file: &Path) -> Failure {
    match init::initialize(task).await {
        Err(failure) if matches!(failure.kind(), Kind::Stopped | Kind::StateMismatch) => return failure,
        Err(_) => task.log().warn("Initializing failed. The break-glass session starts anyway"),
        Ok(()) => {}
    }
    // Runs name their workspace in each command. A person may skip the script, and must not reach another state then.
    let selection = data_dir::selection_file(&task.workdir.module_dir);
    let _ = std::fs::write(selection, task.engine.commands.workspace_in_use());
    if let Err(error) = std::fs::write(file, script(&task.engine.commands.shell())) {
        return cannot_write(file, &error);
    }
    task.shared.enter(Phase::Held, &format!("Waiting until {} is removed", file.display()));
    while file.exists() {
        if let Err(stopped) = task.unless_stopped(tokio::time::sleep(POLL_INTERVAL)).await {
            return stopped;
        }
    }
    failure(Kind::Held, "The run was a break-glass session, and planned nothing.")
}

/// A script that gives a shell the directory and the environment of `engine`, except the variables that disable
/// prompts.
fn script(engine: &Command) -> String {
    let quoted = |text: &std::ffi::OsStr| format!("'{}'", text.to_string_lossy().replace('\'', r"'\''"));
    let mut lines = vec!["# Source this file to work on the module. Remove it to end the run.".to_owned()];
    lines.extend(engine.get_current_dir().map(|dir| format!("cd {}", quoted(dir.as_os_str()))));
    for (name, value) in
        engine.get_envs().filter(|(name, _)| *name != "TF_INPUT" && *name != "TF_IN_AUTOMATION")
    {
        let name = name.display();
        lines.push(
            value.map_or_else(|| format!("unset {name}"), |value| format!("export {name}={}", quoted(value))),
        );
    }
    lines.join("\n") + "\n"
}
