//! Recognizes the file that Git stores in place of one that is in Git LFS.

/// Git LFS does not treat a longer file as a pointer.
pub const MAX_POINTER_BYTES: u64 = 1024;
/// Git LFS still reads the two older ones.
const POINTER_VERSIONS: [&str; 3] = [
    "version https://git-lfs.github.com/spec/v1",
    "version https://hawser.github.com/spec/v1",
    "version http://git-media.io/v/2",
];

/// Decides by the content, because Flux leaves `.gitattributes` out of an artifact.
pub fn is_pointer(content: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(content) else { return false };
    let mut lines = text.trim_start_matches('\u{feff}').trim().lines();
    lines.next().is_some_and(|first| POINTER_VERSIONS.contains(&first.trim()))
        && lines.any(|line| line.starts_with("oid sha256:"))
}
