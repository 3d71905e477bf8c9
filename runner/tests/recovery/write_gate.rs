//! Holds a create or a provisioner in flight until the test lets it go.

use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use tempfile::TempDir;

use crate::support::until;

/// More than a pipe holds, so that the writer waits for us.
const CONTENT_BYTES: usize = 100_000;

pub struct WriteGate {
    dir: TempDir,
    pipe: File,
    drained: usize,
}

impl WriteGate {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&dir.path().join("pipe"), Mode::S_IRWXU).unwrap();
        let mut options = OpenOptions::new();
        let pipe =
            options.read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(dir.path().join("pipe")).unwrap();
        Self { dir, pipe, drained: 0 }
    }

    /// `local_file.held`, whose create writes into the pipe.
    pub fn resource(&self, depends_on: &str) -> String {
        let content = format!("format(\"%{CONTENT_BYTES}s\", \"\")");
        format!(
            "resource \"local_file\" \"held\" {{\n filename = {:?}\n content = {content}\n depends_on = [{depends_on}]\n}}\n",
            self.path()
        )
    }

    pub fn provisioner(&self, when: &str) -> String {
        let command = format!("head -c {CONTENT_BYTES} /dev/zero > {}", self.path().display());
        format!("provisioner \"local-exec\" {{\n when = {when}\n command = {command:?}\n}}\n")
    }

    pub async fn reached(&mut self) {
        until("a write to the gate", || self.pipe.read(&mut [0]).is_ok_and(|count| count == 1)).await;
        self.drained += 1;
    }

    /// Lets the writer finish.
    pub async fn open(&mut self) {
        let mut buffer = vec![0; CONTENT_BYTES];
        until("the gate to drain", || {
            self.drained += self.pipe.read(&mut buffer).unwrap_or(0);
            self.drained == CONTENT_BYTES
        })
        .await;
    }

    /// Later runs find no pipe, and write a plain file.
    pub fn remove(&self) {
        fs::remove_file(self.path()).unwrap();
    }

    fn path(&self) -> PathBuf {
        self.dir.path().join("pipe")
    }
}
