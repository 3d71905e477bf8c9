//! The dependency lock file: which cached packages it lets a run use.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::{LOCK_FILE, Package};
use crate::module::syntax::{Block, Document, Value};

#[derive(Default)]
pub struct LockFile(Vec<Selection>);

/// Identifies one build of a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Checksum([u8; 32]);

impl AsRef<[u8]> for Checksum {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub struct VersionChange {
    pub source: String,
    pub from: String,
    pub to: String,
}

struct Selection {
    source: String,
    version: String,
    hashes: Vec<String>,
}

impl LockFile {
    /// Ignores what does not parse, because the engine reports that.
    pub fn parse(text: &str) -> Self {
        let document = Document::native(text.as_bytes());
        Self(document.body().blocks("provider", 1).iter().filter_map(Selection::of).collect())
    }

    pub fn text_in(module_dir: &Path) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(module_dir.join(LOCK_FILE)).ok()?).into_owned())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|selection| selection.source.as_str())
    }

    /// True if `later` selects each of these providers, in the same version.
    pub fn is_kept_in(&self, later: &Self) -> bool {
        self.0.iter().all(|own| later.0.iter().any(|it| it.source == own.source && it.version == own.version))
    }

    /// The providers that both files select, in different versions.
    pub fn changes_to(&self, later: &Self) -> Vec<VersionChange> {
        let change = |Selection { source, version, .. }: &Selection| {
            let other = later.0.iter().find(|it| it.source == *source && it.version != *version)?;
            Some(VersionChange { source: source.clone(), from: version.clone(), to: other.version.clone() })
        };
        self.0.iter().filter_map(change).collect()
    }

    /// True if the lock file has the hash of exactly this package.
    pub fn pins(&self, package: &Package) -> bool {
        self.selection_of(package).is_some_and(|selection| selection.hashes.contains(&hash_of(&package.sum)))
    }

    /// Derived from the hashes that `init` has verified, because hashing a large provider again takes over a second.
    /// A provider that is not in the lock file, such as a built-in one, is identified by its address alone.
    pub fn checksum_of(&self, source: &str) -> Checksum {
        let mut parts = vec![source];
        if let Some(selection) = self.0.iter().find(|selection| selection.source == source) {
            parts.push(&selection.version);
            parts.extend(selection.hashes.iter().map(String::as_str).collect::<BTreeSet<_>>());
        }
        Checksum(Sha256::digest(parts.join("\n")).into())
    }

    /// The package that `init` has installed at `subpath`, if the lock file has the `h1` hash of no other.
    pub fn only_package_at(&self, subpath: &str) -> Option<Package> {
        let selection = self.selection_of(&Package::at(subpath, "")?)?;
        let mut hashes = selection.hashes.iter().filter_map(|hash| hash.strip_prefix("h1:"));
        let hash = hashes.next().filter(|_| hashes.next().is_none())?;
        Package::at(subpath, &hex::encode(BASE64_STANDARD.decode(hash).ok()?))
    }

    pub fn has_hashes_for(&self, package: &Package) -> bool {
        self.selection_of(package).is_some_and(|selection| !selection.hashes.is_empty())
    }

    pub fn selects(&self, package: &Package) -> bool {
        self.selection_of(package).is_some()
    }

    /// The cached packages that a run may use. If the lock file has no hashes, any build of a version is allowed,
    /// unless the cache has two different builds.
    pub fn allowed(&self, cached: &[Package]) -> Vec<Package> {
        let is_allowed = |package: &&Package| match self.selection_of(package) {
            Some(selection) if !selection.hashes.is_empty() => self.pins(package),
            _ => cached.iter().all(|other| other == *package || other.subpath() != package.subpath()),
        };
        let mut subpaths = BTreeSet::new();
        cached.iter().filter(is_allowed).filter(|it| subpaths.insert(it.subpath())).cloned().collect()
    }

    /// An older provider may not understand the state that a newer one wrote.
    pub fn is_newer_than(&self, package: &Package) -> bool {
        let version = |text: &str| semver::Version::parse(text).ok();
        self.0
            .iter()
            .any(|it| it.source == package.source && version(&it.version) > version(&package.version))
    }

    /// True if every provider in the lock file is among `packages`.
    pub fn is_met_by(&self, packages: &[Package]) -> bool {
        !self.0.is_empty() && self.0.iter().all(|selection| packages.iter().any(|it| selection.is_of(it)))
    }

    fn selection_of(&self, package: &Package) -> Option<&Selection> {
        self.0.iter().find(|selection| selection.is_of(package))
    }
}

impl Selection {
    fn of(block: &Block) -> Option<Self> {
        Some(Self {
            source: block.first_label().to_owned(),
            version: block.body.attribute("version")?.text()?,
            hashes: block.body.attribute("hashes").map(Value::strings).unwrap_or_default(),
        })
    }

    fn is_of(&self, package: &Package) -> bool {
        self.source == package.source && self.version == package.version
    }
}

pub(super) fn hash_of(sum: &str) -> String {
    format!("h1:{}", BASE64_STANDARD.encode(hex::decode(sum).unwrap_or_default()))
}

/// Adds the package's hash to those of its version, as `init` does once it has verified a download against another of
/// them. Absent if there is nothing to add.
pub fn with_hash(lock_file: &str, package: &Package) -> Option<String> {
    let (document, hash) = (Document::native(lock_file.as_bytes()), hash_of(&package.sum));
    let lacks_it = |it: Selection| it.is_of(package) && !it.hashes.is_empty() && !it.hashes.contains(&hash);
    let providers = document.body().blocks("provider", 1);
    let provider = providers.iter().find(|provider| Selection::of(provider).is_some_and(lacks_it))?;
    let (before, rest) = document.text.split_at_checked(provider.body.spans_of("hashes").first()?.start)?;
    Some(format!("{before}{}", rest.replacen('[', &format!("[\n    \"{hash}\","), 1)))
}

/// `should_remove` is asked for each provider, with the number of its hashes.
pub fn without_hashes(lock_file: &str, should_remove: impl Fn(usize) -> bool) -> Result<String> {
    let document = Document::native(lock_file.as_bytes());
    if let Some(error) = document.error.clone() {
        return Err(error).context("cannot read the lock file");
    }
    let providers = document.body().blocks("provider", 1);
    let chosen =
        providers.iter().filter(|it| should_remove(Selection::of(it).map_or(0, |it| it.hashes.len())));
    Ok(document.without(chosen.flat_map(|provider| provider.body.spans_of("hashes"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn package(version: &str, sum: &str) -> Package {
        Package::at(&format!("host/team/it/{version}/linux_amd64"), sum).unwrap()
    }

    fn lock(hashes: &str) -> String {
        format!("provider \"host/team/it\" {{\n  version = \"1.0.0\"\n  hashes = [\n{hashes}\n]\n}}\n")
    }

    #[test]
    fn a_locked_version_is_taken_from_the_cache_only_with_its_hash_however_the_file_was_saved() {
        let cached = [package("1.0.0", "00"), package("1.0.0", "01"), package("2.0.0", "02")];
        let clean = lock("\"zh:00\",\n\"h1:AQ==\",");
        for text in [clean.clone(), format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n"))] {
            let lock = LockFile::parse(&text);
            assert_eq!(lock.allowed(&cached), cached[1..]);
            assert!(lock.is_met_by(&cached[1..]) && !lock.is_met_by(&cached[2..]));
        }
        assert_eq!(LockFile::parse(&lock("\"zh:00\",")).allowed(&cached), cached[2..]);
    }

    #[test]
    fn hashes_are_taken_out_however_the_file_was_saved() {
        let saved = format!("\u{feff}{}", lock("\"h1:AQ==\",").replace('\n', "\r\n"));
        let expected = "provider \"host/team/it\" {\r\n  version = \"1.0.0\"\r\n}\r\n";
        assert_eq!(without_hashes(&saved, |count| count == 1).unwrap(), expected);
    }

    #[test]
    fn a_hash_is_added_only_to_other_hashes_of_its_version() {
        let saved = format!("\u{feff}{}", lock("\"zh:00\",").replace('\n', "\r\n"));
        let added = with_hash(&saved, &package("1.0.0", "01")).unwrap();
        assert_eq!(LockFile::parse(&added).0[0].hashes, ["h1:AQ==", "zh:00"]);
        for (text, version) in [(&added, "1.0.0"), (&saved, "2.0.0"), (&lock(""), "1.0.0")] {
            assert_eq!(with_hash(text, &package(version, "01")), None);
        }
    }

    #[test]
    fn two_builds_of_a_provider_have_different_checksums() {
        let checksum = |hashes| LockFile::parse(&lock(hashes)).checksum_of("host/team/it");
        assert_eq!(checksum("\"h1:AQ==\","), checksum("\"h1:AQ==\""));
        assert_ne!(checksum("\"h1:AQ==\""), checksum("\"h1:Ag==\""));
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        let lock = LockFile::parse(&lock("").replace("1.0.0", "1.10.0"));
        let versions = ["1.9.0", "1.10.0-rc1", "1.10.0", "2.0.0"];
        assert_eq!(versions.map(|it| lock.is_newer_than(&package(it, "00"))), [true, true, false, false]);
    }

    #[test]
    fn without_hashes_two_builds_of_one_version_are_both_skipped() {
        let cached = [package("1.0.0", "00"), package("1.0.0", "01"), package("2.0.0", "02")];
        for lock in [LockFile::default(), LockFile::parse(&lock(""))] {
            assert_eq!(lock.allowed(&cached), cached[2..]);
            assert_eq!(lock.allowed(&cached[1..]), cached[1..]);
        }
        assert!(!LockFile::default().is_met_by(&cached));
    }
}
