//! The files that a run's spec brings.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::file::Place;
use belay_proto::{Failure, File, clamp};

use crate::{cannot_write, failure};

/// Returns the CLI configuration, if that is among them.
pub fn write(files: &[File], module_dir: &Path, private: &Path) -> Result<Option<PathBuf>, Failure> {
    let mut cli_config = None;
    for file in files {
        let target = match file.place() {
            Place::Home => at_home(file),
            Place::Module => module_dir.join(clamp(&file.path)),
            Place::CliConfig => cli_config.insert(private.join("cli.tfrc")).clone(),
            Place::Unspecified => {
                return Err(failure(Kind::Setup, format!("The file {:?} has no place.", file.path)));
            }
        };
        write_private(&target, &file.content).map_err(|error| cannot_write(&target, &error))?;
    }
    Ok(cli_config)
}

/// The files that [`write`] puts outside the run's own directories.
pub fn outside(files: &[File]) -> impl Iterator<Item = PathBuf> {
    files.iter().filter(|file| file.place() == Place::Home).map(at_home)
}

fn at_home(file: &File) -> PathBuf {
    PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(clamp(&file.path))
}

/// An existing file of that name may be a link, or readable by everyone, so it is replaced.
fn write_private(file: &Path, content: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?;
    let _ = fs::remove_file(file);
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(file)?.write_all(content)
}
