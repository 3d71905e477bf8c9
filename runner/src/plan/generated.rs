//! The files that a saved plan needs in another pod, and that the source lacks: the modules that `init` fetched,
//! and what planning wrote, such as the archive of a data source.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use belay_proto::Blob;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use walkdir::{DirEntry, WalkDir};

use crate::module::installed;

const MODULES: &str = ".terraform/modules";
/// Belay's own directories, the history of a fetched module, and what `init` installs.
const SKIPPED: [&str; 6] =
    [".belay", ".belay-kept", ".git", MODULES, ".terraform/providers", ".terraform/providers.belay"];
/// With more local modules than this, the whole source is reported as one directory.
const MAX_FOLDERS: usize = 200;

/// The files under a directory, each with its size and the time of its last change.
#[derive(Clone, PartialEq)]
pub struct FileSnapshot(HashMap<PathBuf, (u64, Option<SystemTime>)>);

impl FileSnapshot {
    pub fn of(folder: &Path) -> Self {
        Self::without(folder, &SKIPPED)
    }

    /// Leaves out what has a path that ends in one of `skipped`.
    pub(super) fn without(folder: &Path, skipped: &'static [&str]) -> Self {
        let stamp = |entry: DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((entry.into_path(), (metadata.len(), metadata.modified().ok())))
        };
        Self(files_in(folder, skipped).filter_map(stamp).collect())
    }

    /// A snapshot of the files that `init` writes, except providers.
    pub fn of_init(module_dir: &Path) -> Self {
        Self([".terraform", MODULES].iter().flat_map(|folder| Self::of(&module_dir.join(folder)).0).collect())
    }

    /// A gzipped tar archive of the modules, and of what has been written under `base` since this snapshot of it.
    pub fn pack_changes(&self, base: &Path, module_dir: &Path) -> Result<Bytes> {
        let modules = files_in(&module_dir.join(MODULES), &SKIPPED).map(DirEntry::into_path);
        pack(self.changed_in(Self::of(base)).into_iter().chain(modules), base)
    }

    pub(super) fn changed_in(&self, later: Self) -> Vec<PathBuf> {
        later
            .0
            .into_iter()
            .filter(|(file, stamp)| self.0.get(file) != Some(stamp))
            .map(|(file, _)| file)
            .collect()
    }
}

pub(super) fn pack(files: impl IntoIterator<Item = PathBuf>, base: &Path) -> Result<Bytes> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.follow_symlinks(false);
    archive.sparse(false);
    for file in files {
        let room = Blob::Plan.limit().saturating_sub(archive.get_ref().get_ref().len());
        ensure!(fs::symlink_metadata(&file)?.len() <= room as u64, "{}", Blob::Plan.too_large());
        archive.append_path_with_name(&file, file.strip_prefix(base)?)?;
    }
    Ok(archive.into_inner()?.finish()?.into())
}

/// Unlike in a source, links may point anywhere, because `init` links to a module that is given by an absolute path.
pub fn restore(packed: &[u8], base: &Path) -> Result<()> {
    Ok(tar::Archive::new(GzDecoder::new(packed)).unpack(base)?)
}

/// Unreadable entries are skipped. The engine runs as the same user, so it did not write them.
fn files_in(folder: &Path, skipped: &'static [&str]) -> impl Iterator<Item = DirEntry> + use<> {
    let is_wanted = move |entry: &DirEntry| {
        entry.depth() == 0 || skipped.iter().all(|name| !entry.path().ends_with(name))
    };
    let entries = WalkDir::new(folder).into_iter().filter_entry(is_wanted).flatten();
    entries.filter(|entry| entry.file_type().is_file() || entry.file_type().is_symlink())
}

/// After `init`: the directories of the root module and of its local modules, from the top of the source.
pub fn module_folders(root: &Path, module_dir: &Path) -> Vec<String> {
    let called = installed::entries(&module_dir.join(MODULES));
    let local = called
        .iter()
        .filter(|entry| !entry.dir.starts_with(MODULES))
        .map(|entry| module_dir.join(&entry.dir));
    let within = |dir: PathBuf| Some(dir.canonicalize().ok()?.strip_prefix(root).ok()?.to_str()?.to_owned());
    let mut folders: Vec<String> = local.chain([module_dir.to_owned()]).filter_map(within).collect();
    folders.sort();
    folders.dedup();
    if folders.len() > MAX_FOLDERS { vec![String::new()] } else { folders }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(base: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            fs::create_dir_all(base.join(name).parent().unwrap()).unwrap();
            fs::write(base.join(name), text).unwrap();
        }
    }

    #[test]
    fn another_pod_gets_the_modules_and_what_planning_wrote_and_nothing_else() {
        let first = tempfile::tempdir().unwrap();
        let second = tempfile::tempdir().unwrap();
        let source = [("code/main.tf", "code"), ("code/build.zip", "old")];
        write(first.path(), &source);
        write(
            first.path(),
            &[("code/.terraform/modules/m/main.tf", "module"), ("code/.terraform/modules/m/.git/x", "")],
        );
        std::os::unix::fs::symlink("/opt/module", first.path().join("code/.terraform/modules/linked"))
            .unwrap();
        let before = FileSnapshot::of(first.path());
        write(
            first.path(),
            &[("code/build.zip", "rebuilt"), ("beside.zip", "new"), ("code/.terraform/a.zip", "tucked away")],
        );
        write(first.path(), &[(".belay/plan", ""), ("code/.terraform/providers/p", "")]);

        write(second.path(), &[("code/build.zip", "old")]);
        restore(&before.pack_changes(first.path(), &first.path().join("code")).unwrap(), second.path())
            .unwrap();
        let files = WalkDir::new(second.path()).sort_by_file_name().into_iter().flatten();
        let texts: Vec<_> = files.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
        assert_eq!(texts, ["new", "tucked away", "module", "rebuilt"]);
        assert!(second.path().join("code/.terraform/modules/linked").is_symlink());
    }
}
