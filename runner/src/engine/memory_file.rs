//! A file for the engine to read that is never on a disk, so that a kill cannot leave it behind.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};

pub struct MemoryFile {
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
