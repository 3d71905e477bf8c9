//! What a warm runner keeps from one run for the next: the files that `init` wrote, and nothing else.
//!
//! The source is unpacked again for each run, so that a warm runner makes the same plan as a new pod.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use belay_proto::run_spec::Backend;
use belay_proto::{OwnBackend, RunSpec};
use prost::Message;
use sha2::{Digest, Sha256};

use super::request::RunRequest;
use super::workdir::{PRIVATE, Workdir};
use super::{Source, files};
use crate::engine::Engine;
use crate::plan::generated::FileSnapshot;
use crate::providers::LOCK_FILE;
use crate::tap::install;

pub const KEPT: &str = ".belay-kept";
const FOLDERS: &str = "initialized";
const DATA_DIR: &str = ".terraform";

/// The directory that keeps the result of an `init` with these inputs. Absent for a run that brings its own providers
/// or modules.
pub fn folder_for(base: &Path, request: &RunRequest) -> Option<PathBuf> {
    let RunRequest { kind, spec, inputs } = request;
    let Source::Archive(source) = &inputs.source else { return None };
    if !spec.keep_folder || kind.loads_saved_plan() || kind.is_recovery() {
        return None;
    }
    let backend = match &spec.backend {
        Some(Backend::Own(own)) => {
            Some(Backend::Own(OwnBackend { expected_state: None, expected_identity: None, ..own.clone() }))
        }
        _ => None,
    };
    let read_by_init = RunSpec {
        engine: spec.engine,
        source_folder: spec.source_folder.clone(),
        path: spec.path.clone(),
        workspace: spec.workspace.clone(),
        upgrade_on_init: spec.upgrade_on_init,
        var_files: spec.var_files.clone(),
        files: spec.files.clone(),
        git_credentials: spec.git_credentials.clone(),
        backend,
        ..RunSpec::default()
    };
    // Variables can choose a module or a backend, through a template or in OpenTofu.
    let parts =
        [&read_by_init.encode_to_vec(), source.as_ref(), inputs.variables.as_deref().unwrap_or_default()];
    let sum = Sha256::digest(parts.map(Sha256::digest).concat());
    Some(base.join(KEPT).join(FOLDERS).join(hex::encode(sum)))
}

/// Moves the result of the last `init` into the module if it is in `folder`, and otherwise discards it.
pub fn restore_init(base: &Path, folder: Option<&Path>, module_dir: &Path) -> io::Result<bool> {
    fs::DirBuilder::new().mode(0o700).recursive(true).create(base.join(KEPT))?;
    let folder = folder.filter(|folder| folder.exists());
    if let Some(folder) = folder {
        // The kept directory already includes any `.terraform` that came with the source.
        remove(&module_dir.join(DATA_DIR))?;
        move_init(folder, module_dir)?;
    }
    remove(&base.join(KEPT).join(FOLDERS))?;
    Ok(folder.is_some())
}

/// The files that a run has left on the disk.
#[derive(Default)]
pub struct WorkdirResidue {
    module_dir: PathBuf,
    keep_in: Option<PathBuf>,
    after_init: Option<FileSnapshot>,
    paths: Vec<PathBuf>,
}

impl WorkdirResidue {
    pub fn of(base: &Path, spec: &RunSpec, workdir: &Workdir, engine: &Engine) -> Self {
        let folders = [PRIVATE, &spec.source_folder].map(|name| base.join(name));
        Self {
            module_dir: workdir.module_dir.clone(),
            // Only `init` reports providers that bypass the tap, so a run with such providers never skips it.
            keep_in: workdir.keep_in.clone().filter(|_| !engine.overrides_providers()),
            after_init: workdir.after_init.clone(),
            paths: files::outside(&spec.files).chain(folders).collect(),
        }
    }

    pub fn clear(&self) -> io::Result<()> {
        // A fetched module can write into its own directory. A new pod would not have those files, so then nothing is
        // kept.
        if let Some(folder) = &self.keep_in
            && self.after_init == Some(FileSnapshot::of_init(&self.module_dir))
        {
            install::remove(&self.module_dir)?;
            fs::create_dir_all(folder)?;
            move_init(&self.module_dir, folder)?;
        }
        self.paths.iter().try_for_each(|path| remove(path))
    }
}

fn move_init(from: &Path, to: &Path) -> io::Result<()> {
    let mut present = [DATA_DIR, LOCK_FILE].into_iter().filter(|name| from.join(name).exists());
    present.try_for_each(|name| fs::rename(from.join(name), to.join(name)))
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
