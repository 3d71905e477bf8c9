//! The provider packages that the controller keeps between an object's pods: those that it has uploaded for this run,
//! and those that it may download afterwards. docs/operations.md has the rules.

use std::io;
use std::path::{Path, PathBuf};

use belay_proto::InstalledProvider;
use walkdir::WalkDir;

use super::task::RunTask;
use super::warm;
use crate::providers::{self, LockFile, Package, ProviderCache, SUBPATH_DEPTH};
use crate::tap::install;

#[derive(Clone)]
pub struct UploadedProvider {
    pub package: Package,
    /// Whether the engine has installed this very package for the same object, code and settings.
    pub has_same_inputs: bool,
}

/// What a run's `init` has installed.
pub struct InstalledProviders {
    work_dir: PathBuf,
    module_dir: PathBuf,
    committed: LockFile,
    selected: LockFile,
    uploaded: Vec<Package>,
}

/// The cache that lasts as long as the pod.
pub fn private_cache(work_dir: &Path) -> ProviderCache {
    ProviderCache(work_dir.join(warm::KEPT).join("providers"))
}

impl InstalledProviders {
    pub(super) fn of(task: &RunTask) -> Self {
        let module_dir = task.workdir.module_dir.clone();
        Self {
            work_dir: task.environment().work_dir.clone(),
            committed: LockFile::parse(&task.workdir.committed_lock_file),
            selected: LockFile::parse(&LockFile::text_in(&module_dir).unwrap_or_default()),
            uploaded: task.request.inputs.providers.iter().map(|it| it.package.clone()).collect(),
            module_dir,
        }
    }

    /// Reads each package that the engine has downloaded.
    pub fn list(&self) -> io::Result<Vec<InstalledProvider>> {
        let cache = private_cache(&self.work_dir);
        let mut listed = Vec::new();
        for (subpath, folder) in self.folders() {
            let uploaded = self.uploaded.iter().find(|package| cache.folder_of(package) == folder);
            let package = match uploaded {
                Some(package) => Some(package.clone()),
                None => Package::at(&subpath, &providers::checksum(&folder)?),
            };
            let Some(package) = package.filter(|package| self.selected.pins(package)) else { continue };

            // In any other registry, a build can be replaced and keep its version.
            if self.committed.has_hashes_for(&package) || providers::public_name(&package.source).is_some() {
                let is_locked = self.committed.pins(&package);
                let was_damaged = self.uploaded.contains(&package) && !cache.folder_of(&package).exists();
                listed.push(InstalledProvider { name: package.name(), is_locked, was_damaged });
            }
        }
        Ok(listed)
    }

    pub fn folder_of(&self, package: &Package) -> Option<PathBuf> {
        self.folders().find(|(subpath, _)| *subpath == package.subpath()).map(|(_, folder)| folder)
    }

    /// Each package's subpath and real directory. One that is linked from a mirror or the user's own cache needs no download.
    fn folders(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let top = install::real_providers(&self.module_dir);
        let entries = WalkDir::new(&top).min_depth(SUBPATH_DEPTH).max_depth(SUBPATH_DEPTH).into_iter();
        entries.flatten().filter_map(move |entry| {
            let folder = entry.path().canonicalize().ok()?;
            let subpath = entry.path().strip_prefix(&top).ok()?.to_str()?.to_owned();
            let is_downloaded =
                entry.file_type().is_dir() || folder.starts_with(self.work_dir.join(warm::KEPT));
            is_downloaded.then_some((subpath, folder))
        })
    }
}
