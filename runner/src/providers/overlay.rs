//! The directory of providers that one `init` sees, with links into the cache.

use std::path::PathBuf;
use std::{fs, io};

use walkdir::WalkDir;

use super::{LockFile, Package, ProviderCache, SUBPATH_DEPTH};

#[derive(Clone)]
pub struct CacheOverlay {
    pub folder: PathBuf,
    pub cache: ProviderCache,
    pub packages: Vec<Package>,
}

impl CacheOverlay {
    /// Replaces whatever the directory held with a link to each package.
    pub fn create_links(&self) -> io::Result<()> {
        let _ = fs::remove_dir_all(&self.folder);
        fs::create_dir_all(&self.folder)?;
        for package in &self.packages {
            let link = self.folder.join(package.subpath());
            fs::create_dir_all(link.parent().unwrap_or(&self.folder))?;
            if !link.is_symlink() {
                std::os::unix::fs::symlink(self.cache.folder_of(package), link)?;
            }
        }
        Ok(())
    }

    /// Verifies the suspect packages, and removes and returns those that fail. A package that cannot be read stays in
    /// the cache, because the fault may be this node's and other runners may be using it.
    pub fn drop_damaged(&mut self, is_suspect: impl Fn(&Package) -> bool) -> Vec<Package> {
        let is_unusable = |package: &mut Package| {
            let is_intact = if is_suspect(package) { self.cache.is_intact(package).ok() } else { Some(true) };
            if is_intact == Some(false) {
                // This fails on a read-only volume, where each run finds the damage again.
                let _ = self.cache.remove(package);
            }
            is_intact != Some(true)
        };
        self.packages.extract_if(.., is_unusable).collect()
    }

    /// Adds to the cache the packages that the engine has downloaded and whose hashes it has written to `lock`.
    pub fn publish_downloads(&self, lock: &LockFile) -> io::Result<()> {
        self.packages.iter().filter(|package| lock.pins(package)).for_each(|it| self.cache.mark_used(it));
        let entries =
            WalkDir::new(&self.folder).min_depth(SUBPATH_DEPTH).max_depth(SUBPATH_DEPTH).into_iter();
        for download in entries.flatten().filter(|entry| entry.file_type().is_dir()) {
            let subpath =
                download.path().strip_prefix(&self.folder).map_err(io::Error::other)?.to_string_lossy();
            self.cache.remove_unused();
            if !self.cache.packages().iter().any(|it| it.subpath() == subpath && lock.pins(it)) {
                self.cache.add(download.path(), &subpath, |package| lock.pins(package))?;
            }
        }
        Ok(())
    }
}
