//! The files that a run's spec brings, and those that it names in the source.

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

/// Links each file under a name that the engine loads automatically, after all others. With `plan -var-file`,
/// OpenTofu would refuse to apply, because the automatically loaded files would then disagree with the plan.
pub fn link_var_files(names: &[String], root: &Path, module_dir: &Path) -> Result<(), Failure> {
    for (index, name) in names.iter().enumerate() {
        let file = root.join(clamp(name));
        if !file.is_file() {
            let message = format!(
                "The source has no file {name:?}. The names in spec.tfVarsFiles start at its top, not at spec.path."
            );
            return Err(failure(Kind::Source, message));
        }
        let stem = file.file_prefix().unwrap_or_default().to_string_lossy();
        let json = if name.ends_with(".json") { ".json" } else { "" };
        let link = module_dir.join(format!("~{index:04}-{stem:.100}.auto.tfvars{json}"));
        // This is a hard link, because a symbolic link would be uploaded as a link for a remote run and be broken
        // there.
        fs::canonicalize(&file)
            .and_then(|file| fs::hard_link(file, &link))
            .map_err(|error| cannot_write(&link, &error))?;
    }
    Ok(())
}
