//! The provider cache. docs/operations.md describes it for users.
//!
//! The engines fill their own cache in place, so two engines that share one can run half-written programs. Here the
//! engine gets its own `overlay`, with links to the packages that the `lock_file` allows. What it downloads into the
//! overlay is copied to the `cache` afterwards. No runner waits for another.

mod cache;
mod lock_file;
mod overlay;

pub use self::cache::ProviderCache;
pub use self::lock_file::{Checksum, LockFile, VersionChange, without_hashes};
pub use self::overlay::CacheOverlay;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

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
    fn subpath(&self) -> String {
        format!("{}/{}/{}", self.source, self.version, self.platform)
    }

    /// The engines' messages leave out the host of their default registry.
    pub fn is_named_in(&self, message: &str) -> bool {
        self.source.split_once('/').is_some_and(|(_, name)| message.contains(name))
    }

    fn at(subpath: &str, sum: &str) -> Option<Self> {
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
