//! The provider cache. docs/operations.md describes it for users.
//!
//! The engines fill their own cache in place, so two engines that share one can run half-written programs. Here the
//! engine gets its own `overlay`, with links to the packages that the `lock_file` allows. What it downloads into the
//! overlay is copied to the `cache` afterwards. No runner waits for another.

pub mod archive;
mod cache;
mod lock_file;
mod overlay;
mod placeholders;

use std::path::Path;

use walkdir::{DirEntry, WalkDir};

pub use self::cache::{ProviderCache, checksum};
pub use self::lock_file::{Checksum, LockFile, VersionChange, with_hash, without_hashes};
pub use self::overlay::CacheOverlay;
pub use self::placeholders::Placeholders;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
/// The number of parts in `HOST/NAMESPACE/TYPE/VERSION/PLATFORM`.
const SUBPATH_DEPTH: usize = 5;
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.opentofu.org", "registry.terraform.io"];

/// `NAMESPACE/TYPE`, if `source` is in one of the engines' own registries.
pub fn public_name(source: &str) -> Option<&str> {
    source.split_once('/').filter(|(host, _)| PUBLIC_REGISTRIES.contains(host)).map(|(_, name)| name)
}

/// The subpath and the entry of each package in a directory of providers. An entry may be a link.
pub fn entries_in(top: &Path) -> Vec<(String, DirEntry)> {
    let entries = WalkDir::new(top).min_depth(SUBPATH_DEPTH).max_depth(SUBPATH_DEPTH).into_iter().flatten();
    let with_subpath = |entry: DirEntry| {
        let subpath = entry.path().strip_prefix(top).ok()?.to_str()?.to_owned();
        entry.path().is_dir().then_some((subpath, entry))
    };
    entries.filter_map(with_subpath).collect()
}

/// One build of a provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    /// HOST/NAMESPACE/TYPE.
    pub source: String,
    pub version: String,
    pub platform: String,
    /// The lock file's `h1` hash, in hex.
    pub sum: String,
}

impl Package {
    /// The package's path within any directory of providers.
    pub fn subpath(&self) -> String {
        format!("{}/{}/{}", self.source, self.version, self.platform)
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.subpath(), self.sum)
    }

    /// Absent unless `name` is safe as a relative path.
    pub fn named(name: &str) -> Option<Self> {
        let is_safe = name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
        let (subpath, sum) = name.rsplit_once('/')?;
        Self::at(subpath, sum).filter(|_| is_safe && subpath.split('/').count() == SUBPATH_DEPTH)
    }

    pub fn at(subpath: &str, sum: &str) -> Option<Self> {
        let (rest, platform) = subpath.rsplit_once('/')?;
        let (source, version) = rest.rsplit_once('/')?;
        Some(Self {
            source: source.into(),
            version: version.into(),
            platform: platform.into(),
            sum: sum.into(),
        })
    }
}
