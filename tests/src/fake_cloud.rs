//! The infrastructure that tests manage: files in a directory that pods mount at `/fake-cloud`. Tests count resources
//! here, on the provider's side, and never from Belay's own records.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use tempfile::TempDir;

use crate::until;

/// Three files, then the gated one, then a last. All but the gated one have random names, so a resource that
/// is missing from the state shows up as a duplicate file.
pub const GATED: &str = r#"
resource "random_id" "early" {
  count       = 3
  byte_length = 4
}
resource "local_file" "early" {
  count    = 3
  filename = "/fake-cloud/early${count.index}-${random_id.early[count.index].hex}"
  content  = "early"
}
resource "local_file" "gated" {
  filename   = "/fake-cloud/gated"
  content    = format("%100000s", "")
  depends_on = [local_file.early]
}
resource "random_id" "late" {
  byte_length = 4
  depends_on  = [local_file.gated]
}
resource "local_file" "late" {
  filename = "/fake-cloud/late-${random_id.late.hex}"
  content  = "late"
}
"#;
pub const GATED_FILES: [&str; 5] = ["early0", "early1", "early2", "gated", "late"];

/// One file with a random name, whose text is a variable.
pub const ONE_FILE: &str = r#"
variable "text" { default = "first" }
resource "random_id" "name" { byte_length = 4 }
resource "local_file" "it" {
  filename = "/fake-cloud/it-${random_id.name.hex}"
  content  = var.text
}
output "text" { value = var.text }
"#;

pub struct FakeCloud(TempDir);

impl FakeCloud {
    pub(crate) fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("belay-fake-cloud-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();
        Self(dir)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            fs::read_dir(self.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    /// The files' names without their random suffixes.
    pub fn resources(&self) -> Vec<String> {
        self.files()
            .iter()
            .map(|file| file.file_name().unwrap().to_str().unwrap().split('-').next().unwrap().to_owned())
            .collect()
    }

    pub fn texts(&self) -> Vec<String> {
        self.files().iter().filter_map(|file| fs::read_to_string(file).ok()).collect()
    }

    /// Makes the next creation of [`GATED`]'s `local_file.gated` hang in the provider, where nothing can cancel it.
    pub fn gate(&self) -> Gate {
        let path = self.path().join("gated");
        nix::unistd::mkfifo(&path, Mode::empty()).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        let pipe = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&path).unwrap();
        Gate { path, pipe }
    }
}

/// A named pipe at the file's path. The file is larger than a pipe's buffer, so the write blocks until the test reads.
pub struct Gate {
    path: PathBuf,
    pipe: File,
}

impl Gate {
    /// Waits until the provider is in the write. The pipe is then unlinked, so a later attempt does not block.
    pub async fn reached(&mut self) {
        until("the provider to reach the gate", async || {
            matches!(self.pipe.read(&mut [0]), Ok(1)).then_some(())
        })
        .await;
        fs::remove_file(&self.path).unwrap();
    }

    /// Lets the write finish, with the file in place as if it had been an ordinary one.
    pub async fn open(mut self) {
        fs::write(&self.path, " ".repeat(100_000)).unwrap();
        until("the provider to finish its write", async || self.pipe.read_to_end(&mut Vec::new()).ok()).await;
    }

    /// True if the writing process has exited. This drains the pipe, so a writer that is still running can finish.
    pub fn is_abandoned(&self) -> bool {
        (&self.pipe).read_to_end(&mut Vec::new()).is_ok()
    }
}
