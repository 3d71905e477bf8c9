//! The provider cache. docs/operations.md describes it for users.
//!
//! The engines fill their own cache in place, so two engines that share one can run half-written programs. Here the
//! engine gets its own `overlay`, with links to the packages that the `lock_file` allows. What it downloads into the
//! overlay is copied to the `cache` afterwards. No runner waits for another.

pub mod archive;
mod cache;
mod lock_file;
mod overlay;

pub use self::cache::{ProviderCache, checksum};
pub use self::lock_file::{Checksum, LockFile, VersionChange, with_hash, without_hashes};
pub use self::overlay::CacheOverlay;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
/// The number of parts in `HOST/NAMESPACE/TYPE/VERSION/PLATFORM`.
pub const SUBPATH_DEPTH: usize = 5;
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.opentofu.org", "registry.terraform.io"];

/// `NAMESPACE/TYPE`, if `source` is in one of the engines' own registries.
pub fn public_name(source: &str) -> Option<&str> {
    source.split_once('/').filter(|(host, _)| PUBLIC_REGISTRIES.contains(host)).map(|(_, name)| name)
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

    /// The engines' messages leave out the host of their default registry.
    pub fn is_named_in(&self, message: &str) -> bool {
        self.source.split_once('/').is_some_and(|(_, name)| message.contains(name))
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
