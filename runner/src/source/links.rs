//! Makes the symbolic links of a source. None is left out, and none leads out of the source.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::broken_links::{BrokenLink, BrokenLinks};

/// As many as Linux follows in one path.
const MAX_HOPS: usize = 40;
/// The limit on the parts of paths that following all links may visit. One link can lead through 80,000.
const MAX_VISITS: usize = 1_000_000;
const MORE_VISITS_PER_LINK: usize = 50;

/// Each of `links` is a name and a target. They are created last, when every directory exists, so nothing is ever
/// written through a link. They are checked only once all exist, because one link can lead out through another.
///
/// A link whose target is missing is kept, as in a checkout. A link that leads out of the source is pointed at
/// itself, so that reading or writing through it fails.
pub fn create(root: &Path, links: &[(PathBuf, PathBuf)]) -> Result<BrokenLinks> {
    let root = root.canonicalize()?;
    for (name, target) in links {
        symlink(target, root.join(name)).with_context(|| format!("cannot write {}", name.display()))?;
    }
    let mut visits = 0;
    let mut broken = Vec::new();
    for (name, target) in links {
        let name: PathBuf = name.iter().filter(|part| *part != ".").collect();
        let escapes_source = !resolve(&root, &name, &mut visits).is_some_and(|end| end.starts_with(&root));
        ensure!(
            visits <= MAX_VISITS + MORE_VISITS_PER_LINK * links.len(),
            "its links lead through more folders and links than the limit of 1,000,000, plus 50 for each link. Point \
             them directly at their files"
        );
        if escapes_source || !root.join(&name).exists() {
            broken.push(BrokenLink { name, target: target.clone(), escapes_source });
        }
    }
    for link in broken.iter().filter(|link| link.escapes_source) {
        let path = root.join(&link.name);
        fs::remove_file(&path)?;
        symlink(path.file_name().unwrap_or_default(), &path)?;
    }
    Ok(BrokenLinks::new(root, broken))
}

/// Where a path would lead if its missing parts existed. Returns `None` for a loop.
fn resolve(root: &Path, name: &Path, visits: &mut usize) -> Option<PathBuf> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut ahead = reversed(name);
    let mut reached = root.to_owned();
    let mut hops = 0;
    while let Some(part) = ahead.pop() {
        *visits += 1;
        if part == ".." {
            reached.pop();
        } else if part != "." {
            reached.push(part);
        }
        if let Ok(target) = fs::read_link(&reached) {
            hops += 1;
            if hops > MAX_HOPS {
                return None;
            }
            reached.pop();
            ahead.extend(reversed(&target));
        }
    }
    Some(reached)
}
