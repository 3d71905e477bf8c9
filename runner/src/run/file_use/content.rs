//! Finds the files of a source that lack their real content, because Git's filter for them has not run.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use belay_proto::lfs;

const GIT_CRYPT_MAGIC: &[u8] = b"\0GITCRYPT\0";

/// Sentences that name the first such file among `files`, and the way out.
pub fn first_unusable<'p>(root: &Path, files: impl IntoIterator<Item = &'p PathBuf>) -> Option<String> {
    files.into_iter().find_map(|file| {
        let beginning = beginning_of(&root.join(file))?;
        let fault = if beginning.starts_with(GIT_CRYPT_MAGIC) {
            "which git-crypt has encrypted, and Belay does not decrypt it. Put its content into a Secret, and pass that \
             with spec.varsFrom or spec.fileMappings"
        } else if beginning.len() as u64 <= lfs::MAX_POINTER_BYTES && lfs::is_pointer(&beginning) {
            "which is a Git LFS pointer, and Belay does not fetch its content. Commit the file without LFS"
        } else {
            return None;
        };
        Some(format!("The module reads {file:?}, {fault}."))
    })
}

/// One byte more than a pointer can have. Opening anything but a regular file could block.
fn beginning_of(path: &Path) -> Option<Vec<u8>> {
    fs::metadata(path).ok().filter(|it| it.is_file())?;
    let mut beginning = Vec::new();
    File::open(path).ok()?.take(lfs::MAX_POINTER_BYTES + 1).read_to_end(&mut beginning).ok()?;
    Some(beginning)
}
