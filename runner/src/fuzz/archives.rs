//! The input is a gzipped tar archive, or the list of entries that `packed` takes.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use walkdir::WalkDir;

use super::keep;
use crate::source::archive::{self, Limits};
use crate::source::find_module;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BLOCK_BYTES: usize = 512;
/// Small enough for the fuzzer to exceed.
const SMALL: Limits = Limits { bytes: 1 << 16, entries: 40 };

pub fn run(input: &[u8]) -> Option<()> {
    let archive = if input.starts_with(&GZIP_MAGIC) { input.to_vec() } else { packed(input)? };
    let scratch = tempfile::tempdir().ok()?;
    let root = scratch.path().canonicalize().ok()?.join("root");
    fs::create_dir(&root).ok()?;
    let unpacked = archive::unpack(&archive, &root, SMALL);
    assert_eq!(fs::read_dir(&scratch).ok()?.count(), 1, "something was written outside the source");

    let broken_links = unpacked.ok()?;
    let entries: Vec<_> = WalkDir::new(&root).min_depth(1).into_iter().flatten().collect();
    assert!(entries.len() <= SMALL.entries, "the source has more entries than the limit");
    for end in entries.iter().filter_map(|entry| entry.path().canonicalize().ok()) {
        assert!(end.starts_with(&root), "a link leads out of the source");
    }
    keep(find_module(&root, "env/prod", &broken_links));
    Some(())
}

/// Makes an archive with right checksums, which mutations of a real one would break. Each line is an entry. Its fields,
/// between tabs, are the type's letter, the name, the link's target, the content with `;` for a newline, and a size to
/// state in place of the true one.
fn packed(entries: &[u8]) -> Option<Vec<u8>> {
    let mut tar = Vec::new();
    for line in entries.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let mut fields = line.split(|byte| *byte == b'\t');
        let [kind, name, target, content, size] = [(); 5].map(|()| fields.next().unwrap_or_default());
        let mut header = tar::Header::new_gnu();
        let old = header.as_old_mut();
        for (field, text) in
            [(&mut old.linkflag[..], kind), (&mut old.name, name), (&mut old.linkname, target)]
        {
            field.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
        }
        header.set_size(String::from_utf8_lossy(size).parse().unwrap_or(content.len() as u64));
        header.set_mode(0o644);
        header.set_cksum();
        tar.extend(header.as_bytes());
        tar.extend(content.iter().map(|byte| if *byte == b';' { b'\n' } else { *byte }));
        tar.resize(tar.len().next_multiple_of(BLOCK_BYTES), 0);
        // No more entries are ever read, but each may have one before it for its name and one for its target.
        if tar.len() > 6 * BLOCK_BYTES * SMALL.entries {
            break;
        }
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(&tar).ok()?;
    gzip.finish().ok()
}
