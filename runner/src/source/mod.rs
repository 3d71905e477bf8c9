//! The user's code on disk: unpacked, checked, and joined by the files that Belay generates.

pub mod archive;
pub mod broken_links;
mod links;
pub mod template;
pub mod watch;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use belay_proto::clamp;

use self::broken_links::BrokenLinks;

pub fn find_module(root: &Path, path: &str, broken: &BrokenLinks) -> Result<PathBuf> {
    broken.refuse_on_the_way(root, &clamp(path))?;
    let dir = root.join(clamp(path));
    ensure!(dir.is_dir(), "The source has no folder {path:?}. Correct spec.path.");
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_source() {
        for (path, expected) in
            [("", ""), ("./a/", "a"), ("/a//b", "a/b"), ("a/../b", "b"), ("../../etc", "etc")]
        {
            assert_eq!(clamp(path), Path::new(expected), "{path}");
        }
    }
}
