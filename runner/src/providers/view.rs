//! What one `init` sees of the shelf.

use std::fs;
use std::io;
use std::path::PathBuf;

use walkdir::WalkDir;

use super::{LockFile, Package, Shelf};

const PLACE_DEPTH: usize = 5;

#[derive(Clone)]
pub struct View {
    pub folder: PathBuf,
    pub shelf: Shelf,
    pub packages: Vec<Package>,
}

impl View {
    /// Replaces whatever the folder held with a link to each package.
    pub fn lay_out(&self) -> io::Result<()> {
        let _ = fs::remove_dir_all(&self.folder);
        fs::create_dir_all(&self.folder)?;
        for package in &self.packages {
            let link = self.folder.join(package.place());
            fs::create_dir_all(link.parent().unwrap_or(&self.folder))?;
            if !link.is_symlink() {
                std::os::unix::fs::symlink(self.shelf.folder_of(package), link)?;
            }
        }
        Ok(())
    }

    /// Takes out those suspects that are not what their names say. One that cannot be read stays on the shelf, as
    /// the fault may be this node's, and others may be running it.
    pub fn drop_damaged(&mut self, is_suspect: impl Fn(&Package) -> bool) -> Vec<Package> {
        let is_unusable = |package: &mut Package| {
            let is_intact = if is_suspect(package) { self.shelf.is_intact(package).ok() } else { Some(true) };
            if is_intact == Some(false) {
                // On a read-only volume each run finds it anew.
                let _ = self.shelf.remove(package);
            }
            is_intact != Some(true)
        };
        self.packages.extract_if(.., is_unusable).collect()
    }

    /// Adds to the shelf what the engine has downloaded, and has vouched for in `lock`.
    pub fn share(&self, lock: &LockFile) -> io::Result<()> {
        self.packages.iter().filter(|package| lock.pins(package)).for_each(|it| self.shelf.note_use(it));
        let entries = WalkDir::new(&self.folder).min_depth(PLACE_DEPTH).max_depth(PLACE_DEPTH).into_iter();
        for download in entries.flatten().filter(|entry| entry.file_type().is_dir()) {
            let place =
                download.path().strip_prefix(&self.folder).map_err(io::Error::other)?.to_string_lossy();
            self.shelf.tidy();
            if !self.shelf.packages().iter().any(|it| it.place() == place && lock.pins(it)) {
                self.shelf.add(download.path(), &place, |package| lock.pins(package))?;
            }
        }
        Ok(())
    }
}
