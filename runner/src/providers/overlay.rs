//! The directory of providers that one `init` sees, with links into the cache.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{LockFile, Package, Placeholders, ProviderCache, entries_in};

#[derive(Clone)]
pub struct CacheOverlay {
    pub folder: PathBuf,
    pub cache: ProviderCache,
    pub packages: Vec<Package>,
}

impl CacheOverlay {
    /// Replaces whatever the directory held with a placeholder for each package.
    pub fn create_placeholders(&self, module_dir: &Path) -> io::Result<Placeholders> {
        let _ = fs::remove_dir_all(&self.folder);
        fs::create_dir_all(&self.folder)?;
        Placeholders::create(&self.folder, &self.packages, module_dir)
    }

    /// Replaces each placeholder with a link to its package, to which the engine's own links then lead.
    pub fn link(&self, placeholders: Placeholders) -> io::Result<()> {
        placeholders.remove()?;
        let link = |it| std::os::unix::fs::symlink(self.cache.folder_of(it), self.folder.join(it.subpath()));
        self.packages.iter().try_for_each(link)
    }

    /// Verifies the packages that `lock` selects, and removes and returns those that fail. A package that cannot be read
    /// stays in the cache, because the fault may be this node's and other runners may be using it.
    pub fn drop_damaged(&mut self, lock: &LockFile) -> Vec<Package> {
        let is_unusable = |package: &mut Package| {
            let is_intact =
                if lock.selects(package) { self.cache.is_intact(package).ok() } else { Some(true) };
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
        for (subpath, download) in entries_in(&self.folder).iter().filter(|(_, it)| it.file_type().is_dir()) {
            self.cache.remove_unused();
            if !self.cache.packages().iter().any(|it| it.subpath() == *subpath && lock.pins(it)) {
                self.cache.add(download.path(), subpath, |package| lock.pins(package))?;
            }
        }
        Ok(())
    }
}
