//! Holds an engine at a chosen point, in a provider call that no interrupt cancels: the read of a named pipe.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use tempfile::TempDir;

use super::eventually;

pub struct Gate {
    dir: TempDir,
    writer: Option<File>,
}

impl Gate {
    pub fn new() -> Self {
        let gate = Self { dir: tempfile::tempdir().unwrap(), writer: None };
        nix::unistd::mkfifo(&gate.pipe(), Mode::S_IRWXU).unwrap();
        gate
    }

    pub fn in_plan(&self) -> String {
        format!("data \"local_file\" \"gate\" {{\n filename = {:?}\n}}\n", self.pipe())
    }

    /// Creates `terraform_data.before`, waits, and creates `terraform_data.after`.
    pub fn in_apply(&self) -> String {
        format!(
            r#"
            resource "terraform_data" "before" {{}}
            data "local_file" "gate" {{
              filename   = {:?}
              depends_on = [terraform_data.before]
            }}
            resource "terraform_data" "after" {{ depends_on = [data.local_file.gate] }}
            "#,
            self.pipe()
        )
    }

    pub async fn reached(&mut self) {
        // This fails for as long as the pipe has no reader.
        let open = async || {
            OpenOptions::new().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(self.pipe()).ok()
        };
        self.writer = Some(eventually("the engine to reach the gate", open).await);
    }

    /// Lets the waiting engine through, and all later ones.
    pub fn open(&mut self) {
        fs::remove_file(self.pipe()).unwrap();
        fs::write(self.pipe(), "").unwrap();
        self.writer = None;
    }

    fn pipe(&self) -> PathBuf {
        self.dir.path().join("gate")
    }
}
