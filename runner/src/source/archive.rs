//! Unpacks a gzipped tar archive so that nothing in it can reach outside its directory or fill the disk.

use std::cell::Cell;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use belay_proto::limits::{MIB, TRIM_THE_SOURCE};
use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::broken_links::BrokenLinks;
use super::links;

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub entries: usize,
}

impl Limits {
    fn check(self, bytes: u64, entries: usize) -> Result<()> {
        let mebibytes = self.bytes / MIB as u64;
        ensure!(
            bytes <= self.bytes,
            "it unpacks to more than the limit of {mebibytes} MiB. {TRIM_THE_SOURCE}"
        );
        ensure!(
            entries <= self.entries,
            "it has more than the limit of {} files and folders. {TRIM_THE_SOURCE}",
            self.entries
        );
        Ok(())
    }
}

pub const LIMITS: Limits = Limits { bytes: 2048 * MIB as u64, entries: 200_000 };

/// The limit on one entry's names and attributes, which the tar reader holds in memory whatever their size.
const MAX_HEADER_BYTES: u64 = MIB as u64;

/// An entry's headers count as unpacked bytes beyond this size, which ordinary ones stay within.
const FREE_HEADER_BYTES: u64 = 4096;
/// Linux takes no longer path.
const MAX_PATH_BYTES: usize = 4095;
/// The limit on the names and targets of all links, which are held in memory until the files are written.
const MAX_LINK_BYTES: usize = 64 * MIB;

/// Fails once the tar reader has read more than the current entry can need.
struct LimitedReader<'a, R> {
    source: R,
    remaining: &'a Cell<u64>,
}

impl<R: io::Read> io::Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        let too_long =
            || io::Error::other("an entry's name and attributes are longer than the limit of 1 MiB");
        self.remaining.set(self.remaining.get().checked_sub(read as u64).ok_or_else(too_long)?);
        Ok(read)
    }
}

/// `root` must be a new, empty directory.
pub fn unpack(archive: &[u8], root: &Path, limits: Limits) -> Result<BrokenLinks> {
    let remaining = Cell::new(MAX_HEADER_BYTES);
    let mut archive =
        tar::Archive::new(LimitedReader { source: MultiGzDecoder::new(archive), remaining: &remaining });
    let mut links = Vec::new();
    let mut link_bytes = 0_usize;
    let mut bytes = 0_u64;
    let mut entries = 0_usize;
    for entry in archive.entries()? {
        let mut entry = entry.context("it is not a whole gzipped tar archive")?;
        let name = within_limit(&entry.path()?)?;
        let target = root.join(inside(&name)?);
        // One deep name can make a thousand directories.
        entries += 1 + target.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
        let header_bytes = MAX_HEADER_BYTES.saturating_sub(remaining.get());
        bytes =
            bytes.saturating_add(entry.size()).saturating_add(header_bytes.saturating_sub(FREE_HEADER_BYTES));
        limits.check(bytes, entries)?;
        remaining.set(entry.size() + MAX_HEADER_BYTES);

        let written = match entry.header().entry_type() {
            EntryType::Directory => fs::create_dir_all(&target),
            EntryType::Regular => write_file(&target, entry.header().mode()?, &mut entry),
            EntryType::Symlink => {
                let leads_to = within_limit(&entry.link_name()?.unwrap_or_default())?;
                link_bytes += name.as_os_str().len() + leads_to.as_os_str().len();
                ensure!(
                    link_bytes <= MAX_LINK_BYTES,
                    "the names and targets of its links exceed the limit of 64 MiB. {TRIM_THE_SOURCE}"
                );
                links.push((name.clone(), leads_to));
                create_parent(&target)
            }
            EntryType::XGlobalHeader => Ok(()),
            other => bail!(
                "{} is a {other:?} entry; only files, folders and symbolic links are allowed",
                name.display()
            ),
        };
        written.with_context(|| format!("cannot write {}", name.display()))?;
    }
    links::create(root, &links)
}

fn within_limit(path: &Path) -> Result<PathBuf> {
    ensure!(
        path.as_os_str().len() <= MAX_PATH_BYTES,
        "the path that begins with {:.100} is longer than the limit of 4,095 bytes. Shorten it",
        path.to_string_lossy()
    );
    Ok(path.to_owned())
}

fn inside(name: &Path) -> Result<&Path> {
    let stays = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays, "{} lies outside the archive's folder", name.display());
    Ok(name)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn write_file(path: &Path, mode: u32, content: &mut impl io::Read) -> io::Result<()> {
    create_parent(path)?;
    let mode = if mode & 0o111 == 0 { 0o644 } else { 0o755 };
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)?;
    io::copy(content, &mut file).map(drop)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use flate2::write::GzEncoder;
    use tempfile::TempDir;

    use super::*;

    /// Each entry is a type, a name, and its content or link target. Names bypass the builder's own checks.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for &(kind, name, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(if name.ends_with(".sh") { 0o4500 } else { 0o400 });
            let content = if kind == EntryType::Regular { text } else { "" };
            if matches!(kind, EntryType::Symlink | EntryType::Link) {
                header.set_link_name(text).unwrap();
            }
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    fn unpack_in_new_folder(archive: &[u8], limits: Limits) -> (TempDir, Result<()>) {
        let outer = TempDir::new().unwrap();
        fs::create_dir(outer.path().join("root")).unwrap();
        let result = unpack(archive, &outer.path().join("root"), limits).map(drop);
        assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1, "something was written outside");
        (outer, result)
    }

    fn refusal(entries: &[(EntryType, &str, &str)], limits: Limits) -> String {
        format!("{:#}", unpack_in_new_folder(&archive(entries), limits).1.unwrap_err())
    }

    #[test]
    fn files_scripts_and_inner_links_are_unpacked() {
        let entries = [
            (EntryType::Directory, "./", ""),
            (EntryType::Symlink, "env/shared.tf", "../main.tf"),
            (EntryType::Symlink, "dangling", "made/later"),
            (EntryType::Regular, "./main.tf", "code"),
            (EntryType::Regular, "bin/run.sh", "script"),
        ];
        let (outer, result) = unpack_in_new_folder(&archive(&entries), LIMITS);
        result.unwrap();
        let root = outer.path().join("root");
        assert_eq!(fs::read_to_string(root.join("env/shared.tf")).unwrap(), "code");
        assert_eq!(fs::metadata(root.join("bin/run.sh")).unwrap().permissions().mode() & 0o7700, 0o700);
        assert_eq!(fs::read_link(root.join("dangling")).unwrap(), Path::new("made/later"));
    }

    #[test]
    fn nothing_escapes_the_folder() {
        use EntryType::{Link, Regular, Symlink};
        assert!(refusal(&[(Regular, "../evil", "x")], LIMITS).contains("lies outside"));
        assert!(refusal(&[(Regular, "/evil", "x")], LIMITS).contains("lies outside"));
        assert!(
            refusal(&[(Symlink, "up", ".."), (Regular, "up/evil", "x")], LIMITS).contains("cannot write up")
        );
        assert!(
            refusal(&[(Symlink, "up", ".."), (Symlink, "up/evil", "x")], LIMITS).contains("cannot write up")
        );
        assert!(refusal(&[(Link, "hard", "../other")], LIMITS).contains("only files"));
        assert!(refusal(&[(EntryType::Fifo, "pipe", "")], LIMITS).contains("only files"));
    }

    #[test]
    fn a_link_that_leads_out_stays_and_can_be_neither_read_nor_written() {
        for target in ["..", "../new", "a/here/..", "a/here/../new", "missing/../../new", "/dev/null", "up"] {
            let entries = [(EntryType::Symlink, "a/here", ".."), (EntryType::Symlink, "./up", target)];
            let (outer, result) = unpack_in_new_folder(&archive(&entries), LIMITS);
            result.unwrap();
            let link = outer.path().join("root/up");
            assert!(link.is_symlink() && !link.exists() && fs::write(&link, "").is_err(), "{target}");
        }
    }

    #[test]
    fn limits_on_size_and_count_hold() {
        let two = [(EntryType::Regular, "a", "12345"), (EntryType::Regular, "b", "12345")];
        assert!(refusal(&two, Limits { bytes: 9, ..LIMITS }).contains("unpacks to more than"));
        assert!(refusal(&two, Limits { entries: 1, ..LIMITS }).contains("limit of 1 files and folders"));
        let deep = [(EntryType::Regular, "a/b/c", "")];
        assert!(refusal(&deep, Limits { entries: 2, ..LIMITS }).contains(".sourceignore"));
        assert!(unpack_in_new_folder(&archive(&two), Limits { bytes: 10, entries: 2 }).1.is_ok());
    }

    #[test]
    fn the_limit_on_a_header_applies_to_a_name_and_not_to_content() {
        let long = "x".repeat(2 * MIB);
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        builder.append_data(&mut tar::Header::new_gnu(), &long, io::empty()).unwrap();
        let named = builder.into_inner().unwrap().finish().unwrap();
        let error = unpack_in_new_folder(&named, LIMITS).1.unwrap_err();
        assert!(format!("{error:#}").contains("longer than the limit of 1 MiB"));
        let large = [(EntryType::Regular, "a", long.as_str()), (EntryType::Regular, "b", long.as_str())];
        unpack_in_new_folder(&archive(&large), LIMITS).1.unwrap();
    }

    #[test]
    fn something_that_is_no_archive_is_named_as_such() {
        let error = unpack_in_new_folder(b"<html>502</html>", LIMITS).1.unwrap_err();
        assert!(error.to_string().contains("gzipped tar"), "{error}");
    }
}
