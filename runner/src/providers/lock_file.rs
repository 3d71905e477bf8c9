//! The dependency lock file: which cached packages it lets a run use.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Package;
use crate::module::syntax::{Block, Document, Value};

#[derive(Default)]
pub struct LockFile(Vec<Selection>);

struct Selection {
    source: String,
    version: String,
    hashes: Vec<String>,
}

impl LockFile {
    /// The engine says what is wrong with one that does not parse.
    pub fn parse(text: &str) -> Self {
        let document = Document::native(text.as_bytes());
        Self(document.body().blocks("provider", 1).iter().filter_map(Selection::of).collect())
    }

    /// Whether it has the hash of this very package.
    pub fn pins(&self, package: &Package) -> bool {
        let hash = format!("h1:{}", BASE64_STANDARD.encode(hex::decode(&package.sum).unwrap_or_default()));
        self.selection_of(package).is_some_and(|selection| selection.hashes.contains(&hash))
    }

    pub fn selects(&self, package: &Package) -> bool {
        self.selection_of(package).is_some()
    }

    /// Where it has no hashes, any build of a version will do, unless the cache has two that differ.
    pub fn allowed(&self, cached: &[Package]) -> Vec<Package> {
        let is_allowed = |package: &&Package| match self.selection_of(package) {
            Some(selection) if !selection.hashes.is_empty() => self.pins(package),
            _ => cached.iter().all(|other| other == *package || other.place() != package.place()),
        };
        cached.iter().filter(is_allowed).cloned().collect()
    }

    /// An older provider may not understand the state that a newer one wrote.
    pub fn is_newer_than(&self, package: &Package) -> bool {
        let version = |text: &str| semver::Version::parse(text).ok();
        self.0
            .iter()
            .any(|it| it.source == package.source && version(&it.version) > version(&package.version))
    }

    /// Whether all that it selects is among `packages`.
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

/// `goes` is asked for each provider, with the number of its hashes.
pub fn without_hashes(lock_file: &str, goes: impl Fn(usize) -> bool) -> Result<String> {
    let document = Document::native(lock_file.as_bytes());
    document.error.clone().map_or(Ok(()), Err).context("cannot read the lock file")?;
    let providers = document.body().blocks("provider", 1);
    let chosen = providers.iter().filter(|it| goes(Selection::of(it).map_or(0, |it| it.hashes.len())));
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
    fn versions_are_compared_as_numbers() {
        let lock = LockFile::parse(&lock("").replace("1.0.0", "1.10.0"));
        let versions = ["1.9.0", "1.10.0-rc1", "1.10.0", "2.0.0"];
        assert_eq!(versions.map(|it| lock.is_newer_than(&package(it, "00"))), [true, true, false, false]);
    }

    #[test]
    fn without_hashes_two_builds_of_one_version_are_both_passed_over() {
        let cached = [package("1.0.0", "00"), package("1.0.0", "01"), package("2.0.0", "02")];
        for lock in [LockFile::default(), LockFile::parse(&lock(""))] {
            assert_eq!(lock.allowed(&cached), cached[2..]);
            assert_eq!(lock.allowed(&cached[1..]), cached[1..]);
        }
        assert!(!LockFile::default().is_met_by(&cached));
    }
}
