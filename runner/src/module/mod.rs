//! The one reader of a module's files. It picks the `files` that the engine would, and finds the blocks in them by
//! their `syntax`. Every check that runs before the engine uses this reader.

pub mod files;
pub mod installed;
pub mod listings;
pub mod lookups;
pub mod paths;
mod settings;
pub mod syntax;
pub mod unloaded;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use belay_proto::limits::MIB;

pub use self::files::Extensions;
use self::syntax::{Block, Document};

const MAX_FILE_BYTES: u64 = 256 * MIB as u64;

pub struct Module {
    /// In the order in which the engine merges them.
    pub files: Vec<File>,
}

pub struct File {
    pub name: String,
    pub document: Document,
}

/// The entries of a directory, except subdirectories. Like the engine, this treats every symbolic link as a file.
pub struct Listing {
    /// Sorted. A byte that is not UTF-8 is replaced in the name, and not in the path.
    entries: Vec<(String, PathBuf)>,
}

impl Listing {
    pub fn of(dir: &Path) -> Result<Self> {
        let list = || -> io::Result<_> {
            let mut entries = Vec::new();
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                if !entry.file_type()?.is_dir() {
                    entries.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
                }
            }
            entries.sort();
            Ok(Self { entries })
        };
        list().with_context(|| format!("Cannot list {}", dir.display()))
    }

    pub fn names(&self) -> Vec<String> {
        self.entries.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn module(&self, extensions: Extensions) -> Result<Module> {
        let names = self.names();
        let mut order = files::code(&names, extensions);
        order.dedup();
        let entries = order.into_iter().flat_map(|name| self.named(name));
        Ok(Module { files: entries.map(|(name, path)| File::read(name, path)).collect::<Result<_>>()? })
    }

    /// Reads each file whose name `is_wanted`.
    pub fn read(&self, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = Result<File>> {
        self.entries
            .iter()
            .filter(move |(name, _)| is_wanted(name))
            .map(|(name, path)| File::read(name, path))
    }

    /// Leaves out broken links, and named pipes, whose content only one reader gets.
    pub fn regular_files(mut self) -> Self {
        self.entries.retain(|(_, path)| path.is_file());
        self
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &(String, PathBuf)> {
        let first = self.entries.partition_point(|(other, _)| other.as_str() < name);
        self.entries.iter().skip(first).take_while(move |(other, _)| other == name)
    }
}

impl File {
    pub fn read(name: &str, path: &Path) -> Result<Self> {
        let read = || {
            let metadata = fs::metadata(path)?;
            // A link to /dev/null is an empty file to the engine. Other devices may never end.
            if !metadata.is_file() && fs::canonicalize(path)? == Path::new("/dev/null") {
                return Ok(Vec::new());
            }
            ensure!(metadata.is_file(), "it is not a file");
            ensure!(metadata.len() <= MAX_FILE_BYTES, "it is larger than the limit of 256 MiB");
            Ok(fs::read(path)?)
        };
        let bytes = read().with_context(|| match fs::read_link(path) {
            Ok(target) => format!("Cannot read {name}, which is a link to {}", target.display()),
            Err(_) => format!("Cannot read {name}"),
        })?;
        Ok(Self { name: name.to_owned(), document: Document::of_file(name, &bytes) })
    }

    /// The file's syntax error, with its name and line.
    pub fn error(&self) -> Option<String> {
        self.document.error.as_ref().map(|error| format!("{} {error}", self.name))
    }
}

impl Module {
    pub fn blocks(&self, kind: &str, label_count: usize) -> Vec<Block<'_>> {
        self.files.iter().flat_map(|file| file.document.body().blocks(kind, label_count)).collect()
    }

    #[cfg(test)]
    pub fn of(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
        Listing::of(dir.path()).unwrap().module(Extensions::TfAndTofu).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_and_one_that_leads_nowhere_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let module = || Listing::of(dir.path()).unwrap().module(Extensions::Tf);
        fs::create_dir(dir.path().join("folder.tf")).unwrap();
        fs::write(dir.path().join(OsStr::from_bytes(b"caf\xe9.tf")), "a {}").unwrap();
        symlink("/dev/null", dir.path().join("off.tf")).unwrap();
        symlink("nowhere", dir.path().join(".#db.tf")).unwrap();
        symlink("folder.tf/db", dir.path().join("db.tf")).unwrap();
        assert_eq!(module().err().unwrap().to_string(), "Cannot read db.tf, which is a link to folder.tf/db");
        fs::write(dir.path().join("folder.tf/db"), "a {}").unwrap();
        assert_eq!(module().unwrap().blocks("a", 0).len(), 2);
    }
}
