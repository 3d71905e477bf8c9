//! What a runner keeps from one run for the next: the work of `init`, and nothing else.
//!
//! The source is unpacked anew for each run, so that a plan on a warm runner is the plan of a new pod.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use belay_proto::run_spec::Backend;
use belay_proto::{OwnBackend, RunSpec};
use prost::Message;
use sha2::{Digest, Sha256};

use super::workdir::{PRIVATE, Workdir};
use super::{Inputs, Run, Source, files};
use crate::engine::Engine;
use crate::plan::generated::Snapshot;
use crate::tap::install::{self, LOCK_FILE};

pub const KEPT: &str = ".belay-kept";
const FOLDERS: &str = "initialized";
const DATA_DIR: &str = ".terraform";

/// Where the work of an `init` with these inputs is kept. Absent for a run that brings providers or modules of its own.
pub fn folder_for(base: &Path, spec: &RunSpec, inputs: &Inputs) -> Option<PathBuf> {
    let Source::Archive(source) = &inputs.source else { return None };
    if !spec.keep_folder || spec.apply_saved || spec.recovery.is_some() {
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

/// Moves the work of the last `init` into the module if it is in `folder`, and else discards it.
pub fn take_up(base: &Path, folder: Option<&Path>, module_dir: &Path) -> io::Result<bool> {
    fs::DirBuilder::new().mode(0o700).recursive(true).create(base.join(KEPT))?;
    let folder = folder.filter(|folder| folder.exists());
    if let Some(folder) = folder {
        // The source's own were there before `init` too.
        remove(&module_dir.join(DATA_DIR))?;
        move_init(folder, module_dir)?;
    }
    remove(&base.join(KEPT).join(FOLDERS))?;
    Ok(folder.is_some())
}

/// What a run has put on the disk.
#[derive(Default)]
pub struct Leavings {
    module_dir: PathBuf,
    keep_in: Option<PathBuf>,
    after_init: Option<Snapshot>,
    paths: Vec<PathBuf>,
}

impl Leavings {
    pub fn of(base: &Path, spec: &RunSpec, workdir: &Workdir, engine: &Engine) -> Self {
        let folders = [PRIVATE, &spec.source_folder].map(|name| base.join(name));
        Self {
            module_dir: workdir.module_dir.clone(),
            // Only `init` tells of providers that bypass the tap, so a run with those never skips it.
            keep_in: workdir.keep_in.clone().filter(|_| !engine.overrides_providers()),
            after_init: workdir.after_init.get().cloned(),
            paths: files::outside(&spec.files).chain(folders).collect(),
        }
    }

    fn clear(&self) -> io::Result<()> {
        // A fetched module can write into its own folder, and a new pod would not find that.
        if let Some(folder) = &self.keep_in
            && self.after_init == Some(Snapshot::of_init(&self.module_dir))
        {
            install::remove(&self.module_dir)?;
            fs::create_dir_all(folder)?;
            move_init(&self.module_dir, folder)?;
        }
        self.paths.iter().try_for_each(|path| remove(path))
    }
}

impl Run {
    /// Removes the run's code, variables, plan and state. Returns whether another run may follow, which it may only
    /// after a success that left no work behind.
    pub async fn make_way(&self) -> bool {
        let is_clean = self.status().result.is_some_and(|it| it.failure.is_none() && !it.needs_recovery);
        // Held to the end, so that a second caller waits for the first, and finds the same answer.
        let mut leavings = self.leavings.lock().await;
        let Some(known) = leavings.take().filter(|_| is_clean) else { return false };
        drop(self.engine.lock().await.take());
        match tokio::task::spawn_blocking(move || known.clear()).await.unwrap_or_else(|it| Err(it.into())) {
            Ok(()) => *leavings = Some(Leavings::default()),
            Err(error) => self.host.log.warn(format!("Cannot make way for another run: {error}")),
        }
        leavings.is_some()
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
