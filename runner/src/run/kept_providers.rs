//! The provider packages that the controller keeps between an object's pods: those that it has uploaded for this run,
//! and those that it may download afterwards. docs/operations.md has the rules.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use belay_proto::InstalledProvider;

use super::task::RunTask;
use super::warm;
use crate::providers::{self, LockFile, Package, ProviderCache};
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
    init_began: SystemTime,
}

struct Folder {
    subpath: String,
    /// Without links.
    path: PathBuf,
    /// False if the engine has linked it from a mirror or the user's own cache.
    is_downloaded: bool,
}

/// The cache that lasts as long as the pod.
pub fn private_cache(work_dir: &Path) -> ProviderCache {
    ProviderCache(work_dir.join(warm::KEPT).join("providers"))
}

impl InstalledProviders {
    pub(super) fn of(task: &RunTask, init_began: SystemTime) -> Self {
        let module_dir = task.workdir.module_dir.clone();
        Self {
            work_dir: task.environment().work_dir.clone(),
            committed: LockFile::parse(&task.workdir.committed_lock_file),
            selected: LockFile::parse(&LockFile::text_in(&module_dir).unwrap_or_default()),
            uploaded: task.request.inputs.providers.iter().map(|it| it.package.clone()).collect(),
            module_dir,
            init_began,
        }
    }

    /// May read each package.
    pub fn list(&self) -> io::Result<Vec<InstalledProvider>> {
        let cache = private_cache(&self.work_dir);
        let mut listed = Vec::new();
        for folder in self.folders() {
            let is_it =
                |it: &&Package| cache.folder_of(it).canonicalize().is_ok_and(|path| path == folder.path);
            let uploaded = self.uploaded.iter().find(is_it).cloned();
            let package = match uploaded.or_else(|| self.selected.only_package_at(&folder.subpath)) {
                Some(package) => Some(package),
                None => Package::at(&folder.subpath, &providers::checksum(&folder.path)?),
            };
            let Some(package) = package.filter(|package| self.selected.pins(package)) else { continue };

            let link_target =
                folder.path.to_str().filter(|_| !folder.is_downloaded && self.predates_init(&folder));
            // In any other registry, a build can be replaced and keep its version. A link shows the new build.
            let is_fixed =
                self.committed.has_hashes_for(&package) || providers::public_name(&package.source).is_some();
            if link_target.is_some() || (folder.is_downloaded && is_fixed) {
                let is_locked = self.committed.pins(&package);
                let was_damaged = self.uploaded.contains(&package) && !cache.folder_of(&package).exists();
                let link_target = link_target.unwrap_or_default().to_owned();
                listed.push(InstalledProvider { name: package.name(), is_locked, was_damaged, link_target });
            }
        }
        Ok(listed)
    }

    pub fn folder_of(&self, package: &Package) -> Option<PathBuf> {
        self.folders().find(|folder| folder.subpath == package.subpath()).map(|folder| folder.path)
    }

    /// False if the engine has just downloaded it into the user's own cache, which it would do again.
    fn predates_init(&self, folder: &Folder) -> bool {
        let is_older = |entry: walkdir::DirEntry| {
            let file = entry.metadata().ok()?;
            let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
            Some(SystemTime::UNIX_EPOCH + changed < self.init_began)
        };
        walkdir::WalkDir::new(&folder.path)
            .into_iter()
            .all(|entry| entry.ok().and_then(is_older) == Some(true))
    }

    fn folders(&self) -> impl Iterator<Item = Folder> {
        let entries = providers::entries_in(&install::real_providers(&self.module_dir));
        entries.into_iter().filter_map(|(subpath, entry)| {
            let path = entry.path().canonicalize().ok()?;
            let is_downloaded =
                entry.file_type().is_dir() || path.starts_with(self.work_dir.join(warm::KEPT));
            Some(Folder { subpath, path, is_downloaded })
        })
    }
}
