//! The provider cache. docs/operations.md has it from the user's side.
//!
//! The engines' own cache is filled in place, so two that share one can run half-written programs. Here the engine
//! gets a `view` of its own, with links to the packages that the `lock_file` allows. What it downloads into that is
//! copied to the `shelf` afterwards. No runner waits for another.

mod lock_file;
mod shelf;
mod view;

pub use self::lock_file::{LockFile, without_hashes};
pub use self::shelf::Shelf;
pub use self::view::View;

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
    /// Where the engines keep it in any folder of providers.
    fn place(&self) -> String {
        format!("{}/{}/{}", self.source, self.version, self.platform)
    }

    /// The engines leave out their own registry's host.
    pub fn is_named_in(&self, message: &str) -> bool {
        self.source.split_once('/').is_some_and(|(_, name)| message.contains(name))
    }

    fn at(place: &str, sum: &str) -> Option<Self> {
        let (rest, platform) = place.rsplit_once('/')?;
        let (source, version) = rest.rsplit_once('/')?;
        Some(Self {
            source: source.into(),
            version: version.into(),
            platform: platform.into(),
            sum: sum.into(),
        })
    }
}
