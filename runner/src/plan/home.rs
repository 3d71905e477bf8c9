//! What planning writes in the home directory, and the apply in another pod may need.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;
use flate2::read::GzDecoder;

use super::generated::{self, FileSnapshot};

/// Tools keep credentials and downloads here, and fetch them again when they are missing.
const CACHES: [&str; 15] = [
    ".aws/cli/cache",
    ".aws/sso",
    ".azure",
    ".cache/go-build",
    ".cache/helm",
    ".cache/pip",
    ".cache/uv",
    ".cache/yarn",
    ".config/gcloud",
    ".kube/cache",
    ".kube/http-cache",
    ".m2/repository",
    ".npm",
    ".terraform.d",
    "go/pkg",
];

pub struct HomeSnapshot {
    home: PathBuf,
    files: FileSnapshot,
}

impl HomeSnapshot {
    /// Absent if the home directory is within `work_dir`, or is so general that it contains that.
    pub fn take(work_dir: &Path) -> Option<Self> {
        let home = directory().filter(|home| !home.starts_with(work_dir) && !work_dir.starts_with(home))?;
        Some(Self { files: FileSnapshot::without(&home, &CACHES), home })
    }

    /// An archive of what has been written since the snapshot. Empty if nothing has.
    pub fn pack_changes(&self) -> Result<Bytes> {
        let written = self.files.changed_in(FileSnapshot::without(&self.home, &CACHES));
        if written.is_empty() { Ok(Bytes::new()) } else { generated::pack(written, &self.home) }
    }
}

/// Replaces no file, because the directory may be a volume that others have written to since.
pub fn restore(packed: &[u8]) -> Result<()> {
    let Some(home) = directory().filter(|_| !packed.is_empty()) else { return Ok(()) };
    for entry in tar::Archive::new(GzDecoder::new(packed)).entries()? {
        let mut entry = entry?;
        if home.join(entry.path()?).symlink_metadata().is_err() {
            entry.unpack_in(&home)?;
        }
    }
    Ok(())
}

fn directory() -> Option<PathBuf> {
    PathBuf::from(std::env::var_os("HOME")?).canonicalize().ok()
}
