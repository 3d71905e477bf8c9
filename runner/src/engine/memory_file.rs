//! Gives the engine a state in a file that is not on a disk, so that a kill cannot leave it behind.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use belay_proto::Failure;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Engine, Finished, OutputMode, SUCCESS};
use crate::cannot_write;

/// How the engine's error begins if it cannot open a [`MemoryFile`].
const CANNOT_OPEN: &str = "open /proc/";

impl Engine {
    /// Runs `command` with a file that has `state` as its last argument.
    ///
    /// The engine cannot open the runner's descriptors if the runner is not dumpable, or if a wrapper starts it in a
    /// sandbox. The state is then in the run's private directory for as long as the command runs.
    pub(super) async fn run_on_state(
        &self,
        command: Command,
        state: &[u8],
        mode: fn() -> OutputMode<'static>,
    ) -> Result<Finished, Failure> {
        if let Ok(file) = MemoryFile::new(state) {
            let finished = self.run(with_argument(&command, &file.path), mode()).await?;
            if finished.ended.exit == SUCCESS || !finished.output.errors().contains(CANNOT_OPEN) {
                return Ok(finished);
            }
            self.log.notice("The engine cannot read from the runner's memory, so it gets a temporary file");
        }
        let file = self.commands.plan_file.with_file_name("push.tfstate");
        fs::write(&file, state).map_err(|error| cannot_write(&file, &error))?;
        let finished = self.run(with_argument(&command, &file), mode()).await;
        // The directory is removed after the run in any case.
        let _ = fs::remove_file(&file);
        finished
    }
}

fn with_argument(command: &Command, file: &Path) -> Command {
    let mut copy = Command::new(command.get_program());
    copy.args(command.get_args()).arg(file);
    if let Some(dir) = command.get_current_dir() {
        copy.current_dir(dir);
    }
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => copy.env(name, value),
            None => copy.env_remove(name),
        };
    }
    copy
}

pub(super) struct MemoryFile {
    /// Valid until this is dropped.
    pub path: PathBuf,
    _file: File,
}

impl MemoryFile {
    pub fn new(content: &[u8]) -> io::Result<Self> {
        let mut file = File::from(memfd_create("belay", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(content)?;
        let process = Path::new("/proc").join(fs::read_link("/proc/self")?);
        Ok(Self { path: process.join(format!("fd/{}", file.as_raw_fd())), _file: file })
    }
}
