//! Keeps an initialized folder for a person to work in. What they do to managed state is handed over like any change.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use belay_proto::failure::Kind;
use belay_proto::{Failure, Phase, RunSpec};

use super::Run;
use super::workdir::Workdir;
use crate::engine::Engine;
use crate::failure;

const LOOK_EVERY: Duration = Duration::from_millis(250);

impl Run {
    /// It never succeeds, as nothing was planned.
    pub(super) async fn hold(&self, engine: &Engine, workdir: &Workdir, spec: &RunSpec) -> Failure {
        match self.initialize(engine, workdir, spec).await {
            Err(failure) if matches!(failure.kind(), Kind::Stopped | Kind::StateMismatch) => return failure,
            Err(_) => self.host.log.warn("Initializing failed, which may be what you have come to look into"),
            Ok(()) => {}
        }
        let file = Path::new(&spec.hold_file);
        if let Err(error) = std::fs::write(file, script(&engine.commands.command(&[]))) {
            return failure(Kind::Setup, format!("Cannot write {}: {error}", file.display()));
        }
        self.enter(Phase::Held, &format!("Waiting until {} is removed", file.display()));
        while file.exists() {
            tokio::select! {
                () = self.host.supervisor.stop.thrown() => return engine.stopped(),
                () = tokio::time::sleep(LOOK_EVERY) => {}
            }
        }
        failure(Kind::Held, "The run was held for a person, and planned nothing.")
    }
}

/// Gives a shell the folder and the settings of `engine`, but for those that would keep it from asking.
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
