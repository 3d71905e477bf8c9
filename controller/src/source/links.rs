//! Resolves the symbolic links of an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use belay_proto::limits::MIB;
use belay_store::memory::MemoryReservation;

use super::archive;

/// The maximum number of components in one path, including those in the targets of its links.
const MAX_STEPS: usize = 256;
const MAX_NAMES_BYTES: usize = 64 * MIB;

/// Each link's target, as it is written.
#[derive(Default)]
pub struct Links(pub BTreeMap<PathBuf, PathBuf>);

impl Links {
    /// Resolves every link in `path`, which need not exist. Returns `None` if the path leaves the archive.
    ///
    /// A path that is too long to follow, as in a cycle, resolves to the root directory, because it may lead anywhere.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let mut resolved = PathBuf::new();
        let mut remaining: Vec<Component> = path.components().rev().collect();
        let mut steps = remaining.len();
        while let Some(part) = remaining.pop() {
            match part {
                _ if steps > MAX_STEPS => return Some(PathBuf::new()),
                Component::CurDir => {}
                Component::Normal(name) => resolved.push(name),
                Component::ParentDir if resolved.pop() => {}
                _ => return None,
            }
            if let Some(target) = self.0.get(&resolved) {
                resolved.pop();
                steps += target.components().take(MAX_STEPS).count().max(1);
                remaining.extend(target.components().rev().take(MAX_STEPS));
            }
        }
        Some(resolved)
    }

    /// Each link at or below `paths`, or below what such a link leads to, with where it leads.
    pub fn followed_from(&self, paths: &[PathBuf]) -> BTreeMap<&Path, Option<PathBuf>> {
        let mut followed = BTreeMap::new();
        let mut seen = BTreeSet::new();
        let mut queue = paths.to_vec();
        while let Some(path) = queue.pop() {
            if !seen.insert(path.clone()) {
                continue;
            }
            for (link, _) in at_or_below(&self.0, &path) {
                let target = followed.entry(link.as_path()).or_insert_with(|| self.resolve(link));
                queue.extend(target.clone());
            }
        }
        followed
    }
}

pub fn at_or_below<'m, T>(
    map: &'m BTreeMap<PathBuf, T>,
    path: &Path,
) -> impl Iterator<Item = (&'m PathBuf, &'m T)> {
    map.range(path.to_owned()..).take_while(move |(name, _)| name.starts_with(path))
}

/// Bounds the memory of the names that are kept from one archive.
#[derive(Default)]
pub struct NameBudget {
    bytes: usize,
    reservation: MemoryReservation,
}

impl NameBudget {
    pub fn reserve<'p>(&mut self, paths: impl IntoIterator<Item = &'p PathBuf>) -> io::Result<()> {
        let bytes: usize = paths.into_iter().map(|path| size_of::<PathBuf>() + path.as_os_str().len()).sum();
        self.bytes += bytes;
        if self.bytes > MAX_NAMES_BYTES {
            let limit = MAX_NAMES_BYTES / MIB;
            return Err(archive::too_large(format!("has more than the limit of {limit} MiB of paths")));
        }
        self.reservation.add(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_followed_as_the_kernel_would() {
        let links = [("a/now", "../v/2"), ("a/chain", "now/x"), ("a/out", "/dev/null"), ("a/loop", "loop")];
        let links = Links(links.into_iter().map(|(link, target)| (link.into(), target.into())).collect());
        for (path, resolved) in [
            ("./a/plain", Some("a/plain")),
            ("a/chain/y", Some("v/2/x/y")),
            ("a/now/../1", Some("v/1")),
            ("a/out", None),
            ("a/../../x", None),
            ("a/loop", Some("")),
        ] {
            assert_eq!(links.resolve(Path::new(path)), resolved.map(PathBuf::from), "{path}");
        }
    }
}
