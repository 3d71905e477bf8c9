//! The shared cache directory: `v1/HOST/NAMESPACE/TYPE/VERSION/PLATFORM/SUM`.
//!
//! A package is added or removed by one rename and never changes in between, so a runner can safely die at any
//! moment.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{Context, SHA256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{Package, archive};

/// The version of the layout.
const PACKAGES: &str = "v1";
const SCRATCH: &str = "scratch";
const PACKAGE_DEPTH: usize = 6;
/// Far longer than any run or any warm runner lasts.
const MAX_UNUSED_AGE: Duration = Duration::from_hours(30 * 24);
const MAX_SCRATCH_AGE: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub struct ProviderCache(pub PathBuf);

impl ProviderCache {
    pub fn packages(&self) -> Vec<Package> {
        let top = self.0.join(PACKAGES);
        let entries =
            WalkDir::new(&top).min_depth(PACKAGE_DEPTH).max_depth(PACKAGE_DEPTH).into_iter().flatten();
        let package =
            |entry: walkdir::DirEntry| Package::named(entry.path().strip_prefix(&top).ok()?.to_str()?);
        entries.filter_map(package).collect()
    }

    pub fn folder_of(&self, package: &Package) -> PathBuf {
        self.0.join(PACKAGES).join(package.name())
    }

    /// Copies the package in `from` to `subpath`, if `is_expected` accepts the copy.
    pub fn add(&self, from: &Path, subpath: &str, is_expected: impl Fn(&Package) -> bool) -> io::Result<()> {
        let scratch = self.scratch()?;
        let copy = scratch.path().join("package");
        for name in files_in(from)? {
            let original = from.join(&name);
            let target = copy.join(&name);
            fs::create_dir_all(target.parent().unwrap_or(&copy))?;
            fs::copy(&original, &target)?;
            File::open(&target)?.sync_all()?;
            // Read-only, so that no engine can write through its link.
            let mode = if original.metadata()?.permissions().mode() & 0o100 == 0 { 0o444 } else { 0o555 };
            fs::set_permissions(&target, Permissions::from_mode(mode))?;
        }
        let package = Package::at(subpath, &checksum(&copy)?).filter(is_expected);
        self.move_in(&copy, &package.ok_or_else(|| io::Error::other("the lock file lacks its hash"))?)
    }

    /// Does not check the package's hash, since a run that uses it does.
    pub fn add_archive(&self, archive: impl io::Read, package: &Package) -> io::Result<()> {
        let scratch = self.scratch()?;
        let copy = scratch.path().join("package");
        archive::unpack(archive, &copy)?;
        self.move_in(&copy, package)
    }

    /// As [`Self::add_archive`], for a package that is in the pod already.
    pub fn add_link(&self, target: &Path, package: &Package) -> io::Result<()> {
        let folder = self.folder_of(package);
        fs::create_dir_all(folder.parent().unwrap_or(&folder))?;
        std::os::unix::fs::symlink(target, folder)
    }

    fn move_in(&self, copy: &Path, package: &Package) -> io::Result<()> {
        let folder = self.folder_of(package);
        fs::create_dir_all(folder.parent().unwrap_or(&folder))?;
        // Another runner may have been quicker, with the same content.
        fs::rename(copy, &folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
    }

    pub fn is_intact(&self, package: &Package) -> io::Result<bool> {
        Ok(checksum(&self.folder_of(package))? == package.sum)
    }

    pub fn remove(&self, package: &Package) -> io::Result<()> {
        fs::rename(self.folder_of(package), self.scratch()?.path().join("package"))
    }

    /// Errors are ignored. On a read-only volume nothing is removed either.
    pub fn mark_used(&self, package: &Package) {
        let _ = File::open(self.folder_of(package)).and_then(|folder| folder.set_modified(SystemTime::now()));
    }

    /// Removes packages that have long been unused, and the temporary files of crashed runners. Failures are left for
    /// the next time.
    pub fn remove_unused(&self) {
        let is_older = |path: &Path, age| {
            path.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| at.elapsed().unwrap_or_default() > age)
        };
        for package in
            self.packages().iter().filter(|package| is_older(&self.folder_of(package), MAX_UNUSED_AGE))
        {
            let _ = self.remove(package);
        }
        let leftovers = fs::read_dir(self.0.join(SCRATCH)).into_iter().flatten().flatten();
        for folder in leftovers.map(|entry| entry.path()).filter(|folder| is_older(folder, MAX_SCRATCH_AGE)) {
            let _ = fs::remove_dir_all(folder);
        }
    }

    fn scratch(&self) -> io::Result<TempDir> {
        fs::create_dir_all(self.0.join(SCRATCH))?;
        TempDir::new_in(self.0.join(SCRATCH))
    }
}

pub(super) fn files_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1) {
        let entry = entry?;
        let name = entry.path().strip_prefix(folder).map_err(io::Error::other)?;
        names.extend((!entry.file_type().is_dir()).then(|| name.to_string_lossy().into_owned()));
    }
    names.sort();
    Ok(names)
}

/// The engines' `h1`: the SHA-256 of what `sha256sum` prints for the files, in the order of their names.
pub fn checksum(folder: &Path) -> io::Result<String> {
    let mut listing = Context::new(&SHA256);
    for name in files_in(folder)? {
        let mut file = BufReader::with_capacity(1 << 16, File::open(folder.join(&name))?);
        let mut sum = Context::new(&SHA256);
        while let part @ [_, ..] = file.fill_buf()? {
            let length = part.len();
            sum.update(part);
            file.consume(length);
        }
        listing.update(format!("{}  {name}\n", hex::encode(sum.finish())).as_bytes());
    }
    Ok(hex::encode(listing.finish()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_packages_and_abandoned_copies_are_removed() {
        let dir = TempDir::new().unwrap();
        let download = TempDir::new().unwrap();
        let cache = ProviderCache(dir.path().to_owned());
        fs::write(download.path().join("program"), "text").unwrap();
        assert!(cache.add(download.path(), "a/b/c/0/linux", |_| false).is_err());
        assert!(cache.packages().is_empty());
        for subpath in ["a/b/c/1/linux", "a/b/c/2/linux", "a/b/c/2/linux"] {
            cache.add(download.path(), subpath, |_| true).unwrap();
        }
        let packages = cache.packages();
        let abandoned = cache.scratch().unwrap();
        let busy = cache.scratch().unwrap();
        assert!(packages.len() == 2 && packages.iter().all(|package| cache.is_intact(package).unwrap()));

        for folder in packages.iter().map(|it| cache.folder_of(it)).chain([abandoned.path().to_owned()]) {
            File::open(folder).unwrap().set_modified(SystemTime::now() - MAX_UNUSED_AGE * 2).unwrap();
        }
        cache.mark_used(&packages[0]);
        cache.remove_unused();
        assert_eq!(cache.packages(), packages[..1]);
        assert!(busy.path().exists() && !abandoned.path().exists());
    }
}
