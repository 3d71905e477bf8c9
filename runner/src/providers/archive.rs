//! A package as a compressed tar archive, which is how the controller keeps it. Equal packages give equal archives.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};

use super::cache::files_in;

const MAX_BYTES: u64 = 4 << 30;
const MAX_FILES: usize = 10_000;
const COMPRESSION_LEVEL: i32 = 1;

pub fn pack(folder: &Path, out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(zstd::Encoder::new(out, COMPRESSION_LEVEL)?);
    for name in files_in(folder)? {
        let file = File::open(folder.join(&name))?;
        let mut header = tar::Header::new_gnu();
        header.set_size(file.metadata()?.len());
        archive.append_data(&mut header, name, io::BufReader::with_capacity(1 << 17, file))?;
    }
    archive.into_inner()?.finish()?.flush()
}

/// Another object's runner may have made the archive, so it yields only plain files inside `folder`.
pub fn unpack(archive: impl Read, folder: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(archive)?.take(MAX_BYTES));
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let name = entry.path()?;
        let is_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        if count >= MAX_FILES || !is_inside || !entry.header().entry_type().is_file() {
            return Err(io::Error::other("the archive is not a provider's package"));
        }
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        // The package's hash does not cover modes, so the archive has none.
        let file = File::options().write(true).create_new(true).mode(0o555).open(path)?;
        let mut file = io::BufWriter::with_capacity(1 << 20, file);
        io::copy(&mut entry, &mut file)?;
        file.flush()?;
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn archive_of(files: &[(&str, &str)]) -> Vec<u8> {
        let (folder, mut archive) = (TempDir::new().unwrap(), Vec::new());
        fs::create_dir(folder.path().join("docs")).unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        pack(folder.path(), &mut archive).unwrap();
        archive
    }

    #[test]
    fn equal_packages_give_one_archive_which_unpacks_only_if_it_is_whole() {
        let archive = archive_of(&[("program", "a"), ("docs/é", "b")]);
        assert_eq!(archive, archive_of(&[("docs/é", "b"), ("program", "a")]));
        let folder = TempDir::new().unwrap();
        unpack(archive.as_slice(), folder.path()).unwrap();
        assert_eq!(files_in(folder.path()).unwrap(), ["docs/é", "program"]);
        assert_eq!(fs::read(folder.path().join("program")).unwrap(), b"a");
        assert!(unpack(&archive[..archive.len() - 1], TempDir::new().unwrap().path()).is_err());
    }

    #[test]
    fn links_and_paths_outside_the_package_are_refused() {
        for (name, kind) in [("../it", tar::EntryType::Regular), ("it", tar::EntryType::Symlink)] {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_cksum();
            let archive = zstd::encode_all(header.as_bytes().as_slice(), 1).unwrap();
            let top = TempDir::new().unwrap();
            let error = unpack(archive.as_slice(), &top.path().join("package")).unwrap_err();
            assert!(error.to_string().contains("not a provider's package"), "{error}");
            assert_eq!(files_in(top.path()).unwrap(), [""; 0]);
        }
    }
}
