//! Reads and joins gzipped tar archives, within a runner's limits and without unpacking them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use belay_proto::limits::MIB;
use belay_proto::{Blob, clamp};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tar::EntryType;

/// A runner unpacks no more.
const MAX_UNPACKED_BYTES: u64 = 2048 * MIB as u64;
const MAX_FILES: usize = 200_000;
/// Each file may have a header of its own for a long name, and one for a long target.
const MAX_ENTRIES: usize = 3 * MAX_FILES;

/// A file or a symbolic link.
pub struct Entry<'a> {
    /// Relative to the root of the archive.
    pub path: PathBuf,
    /// Set only for a link.
    pub target: Option<PathBuf>,
    pub is_executable: bool,
    pub size: u64,
    pub content: &'a mut dyn Read,
}

impl Entry<'_> {
    /// In lower case.
    pub fn extension(&self) -> String {
        self.path.extension().and_then(OsStr::to_str).unwrap_or_default().to_lowercase()
    }

    /// Empty at the end of the file.
    pub fn read_up_to(&mut self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        self.content.take(max_bytes).read_to_end(&mut chunk)?;
        Ok(chunk)
    }
}

/// Visits each file and link, until `visit` returns `Break`.
pub fn walk(
    archive: &[u8],
    mut visit: impl FnMut(Entry<'_>) -> io::Result<ControlFlow<()>>,
) -> io::Result<ControlFlow<()>> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(archive));
    let mut totals = Totals::default();
    let mut long = LongNames::default();
    // In raw mode, a long name is a separate entry. Otherwise the reader would load it into memory whatever its size.
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        totals.add(entry.size())?;
        let kind = entry.header().entry_type();
        if kind.is_gnu_longname() || kind.is_gnu_longlink() || kind.is_pax_local_extensions() {
            long.read(kind, &mut entry)?;
            continue;
        }
        let LongNames { path, target } = std::mem::take(&mut long);
        if !kind.is_file() && !kind.is_symlink() {
            continue;
        }
        let header = entry.header();
        let target = target.unwrap_or_else(|| path_of(&header.link_name_bytes().unwrap_or_default()));
        let visited = visit(Entry {
            path: clamp(path.unwrap_or_else(|| path_of(&header.path_bytes()))),
            target: kind.is_symlink().then_some(target),
            is_executable: header.mode().is_ok_and(|mode| mode & 0o111 != 0),
            size: entry.size(),
            content: &mut entry,
        })?;
        if visited.is_break() {
            return Ok(visited);
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// One archive with the entries of all `parts`, in their order.
pub fn join(parts: Vec<Bytes>) -> io::Result<Bytes> {
    let mut joined = tar::Builder::new(GzEncoder::new(Output::default(), Compression::default()));
    let mut totals = Totals::default();
    for part in parts {
        for entry in tar::Archive::new(MultiGzDecoder::new(&*part)).entries()?.raw(true) {
            let entry = entry?;
            totals.add(entry.size())?;
            let header = entry.header().clone();
            joined.append(&header, entry)?;
        }
    }
    let Output { content, reservation } = joined.into_inner()?.finish()?;
    Ok(reservation.attach(content))
}

/// A copy of an archive from git, without the files of those names.
pub fn without(archive: &[u8], files: &BTreeSet<PathBuf>) -> io::Result<Bytes> {
    let mut copy = tar::Builder::new(GzEncoder::new(Output::default(), Compression::default()));
    // git writes a long name as a PAX extension, just before the entry of its file.
    let mut extension: Option<(tar::Header, Vec<u8>)> = None;
    for entry in tar::Archive::new(MultiGzDecoder::new(archive)).entries()?.raw(true) {
        let entry = entry?;
        let header = entry.header().clone();
        if header.entry_type().is_pax_local_extensions() {
            let mut text = Vec::new();
            entry.take(MIB as u64).read_to_end(&mut text)?;
            extension = Some((header, text));
            continue;
        }
        let extension = extension.take();
        let mut long = LongNames::default();
        extension.iter().try_for_each(|(header, text)| long.read(header.entry_type(), text.as_slice()))?;
        if !files.contains(&clamp(long.path.unwrap_or_else(|| path_of(&header.path_bytes())))) {
            extension.iter().try_for_each(|(header, text)| copy.append(header, text.as_slice()))?;
            copy.append(&header, entry)?;
        }
    }
    let Output { content, reservation } = copy.into_inner()?.finish()?;
    Ok(reservation.attach(content))
}

pub fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The error for an archive that exceeds a limit. `predicate` completes a sentence that begins with "it".
pub fn too_large(predicate: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, predicate)
}

#[derive(Default)]
struct Totals {
    entries: usize,
    bytes: u64,
}

impl Totals {
    fn add(&mut self, size: u64) -> io::Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        if self.entries > MAX_ENTRIES {
            return Err(too_large(format!("has more than the limit of {MAX_FILES} files and folders")));
        }
        if self.bytes > MAX_UNPACKED_BYTES {
            return Err(too_large(format!(
                "unpacks to more than the limit of {} MiB",
                MAX_UNPACKED_BYTES >> 20
            )));
        }
        Ok(())
    }
}

/// What does not fit in the header of the next entry.
#[derive(Default)]
struct LongNames {
    path: Option<PathBuf>,
    target: Option<PathBuf>,
}

impl LongNames {
    fn read(&mut self, kind: EntryType, entry: impl Read) -> io::Result<()> {
        let mut text = Vec::new();
        entry.take(MIB as u64).read_to_end(&mut text)?;
        let name = || text.split(|byte| *byte == 0).next().map(path_of);
        if kind.is_gnu_longname() {
            self.path = name();
        } else if kind.is_gnu_longlink() {
            self.target = name();
        } else {
            for extension in tar::PaxExtensions::new(&text).flatten() {
                match extension.key_bytes() {
                    b"path" => self.path = Some(path_of(extension.value_bytes())),
                    b"linkpath" => self.target = Some(path_of(extension.value_bytes())),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// A buffer that enforces the size limit of a source and the controller's memory budget.
#[derive(Default)]
struct Output {
    content: Vec<u8>,
    reservation: MemoryReservation,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.content.len() + bytes.len() > Blob::Source.limit() {
            return Err(too_large(format!("is larger than the limit of {} MiB", Blob::Source.limit() / MIB)));
        }
        self.reservation.add(bytes.len())?;
        self.content.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
