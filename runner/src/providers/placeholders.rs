//! Tiny packages that take the place of providers during `init`.
//!
//! `init` hashes each package up to four times, which takes a second each time for a large one, and it starts no
//! provider. So it gets a placeholder and a lock file with the placeholder's hash, and the runner hashes the real package
//! once.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::lock_file::hash_of;
use super::{LOCK_FILE, LockFile, Package, checksum};

#[must_use]
pub struct Placeholders {
    module_dir: PathBuf,
    placeholders: Vec<Placeholder>,
}

struct Placeholder {
    folder: PathBuf,
    own_hash: String,
    real_hash: String,
}

impl Placeholders {
    /// `top` is a directory of providers that has none of these packages.
    pub fn create(top: &Path, packages: &[Package], module_dir: &Path) -> io::Result<Self> {
        let placeholders =
            packages.iter().map(|it| Placeholder::create(top, it)).collect::<io::Result<_>>()?;
        let created = Self { module_dir: module_dir.to_owned(), placeholders };
        created.edit_lock_file(|text, it| text.replace(&it.real_hash, &it.own_hash))?;
        Ok(created)
    }

    /// Leaves the lock file as `init` would have written it for the real packages.
    pub fn remove(self) -> io::Result<()> {
        self.edit_lock_file(|text, it| text.replace(&it.own_hash, &it.real_hash))?;
        self.placeholders.iter().try_for_each(|it| fs::remove_dir_all(&it.folder))
    }

    fn edit_lock_file(&self, edit: impl Fn(String, &Placeholder) -> String) -> io::Result<()> {
        let Some(text) = LockFile::text_in(&self.module_dir) else { return Ok(()) };
        // The source may have a link by that name.
        fs::remove_file(self.module_dir.join(LOCK_FILE))?;
        fs::write(self.module_dir.join(LOCK_FILE), self.placeholders.iter().fold(text, edit))
    }
}

impl Placeholder {
    fn create(top: &Path, package: &Package) -> io::Result<Self> {
        let folder = top.join(package.subpath());
        let name = package.source.rsplit('/').next().unwrap_or_default();
        fs::create_dir_all(&folder)?;
        // The content gives each placeholder a hash of its own.
        fs::write(folder.join(format!("terraform-provider-{name}_placeholder")), package.name())?;
        Ok(Self { own_hash: hash_of(&checksum(&folder)?), real_hash: hash_of(&package.sum), folder })
    }
}
