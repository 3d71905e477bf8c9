//! `BLOB_PLAN`: the saved plan, and everything else that a recovery of its apply needs.

use std::collections::BTreeMap;
use std::env::consts::ARCH;

use anyhow::{Context, Result, ensure};
use belay_proto::{PlanReport, PlanSummary};
use bytes::Bytes;
use prost::Message;

use super::{Members, file};
use crate::providers::without_hashes;
use crate::version::Version;

const FORMAT: u32 = 1;

#[derive(Message)]
#[prost(skip_debug)]
pub struct Bundle {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(bytes = "bytes", tag = "2")]
    pub plan: Bytes,
    /// The dependency lock file as `init` left it, which names the exact providers. Empty if there is none.
    #[prost(bytes = "bytes", tag = "3")]
    pub lock_file: Bytes,
    /// Whether every call to a provider had to pass the tap.
    #[prost(bool, tag = "4")]
    pub protected: bool,
    #[prost(message, optional, tag = "5")]
    pub portable: Option<PortablePlanFiles>,
    /// The CPU architecture of the runner that made the plan.
    #[prost(string, tag = "6")]
    architecture: String,
    /// Checksums of the objects in the state as it was stored. Empty if the run did not read the state.
    #[prost(bytes = "bytes", tag = "7")]
    pub state_checksums: Bytes,
    /// By address, the instance of the provider for each create whose [`super::ProviderKey`] is computed. Empty for a
    /// provider that has no instances.
    #[prost(btree_map = "string, string", tag = "8")]
    pub provider_keys: BTreeMap<String, String>,
    /// False for a plan that was made with the files that release 775f34c put in the module's directory.
    #[prost(bool, tag = "20")]
    pub has_private_variables: bool,
    /// The engine that made the plan, such as `OpenTofu 1.12.6`. Empty in a plan of a level 2 runner.
    #[prost(string, tag = "60")]
    pub made_by: String,
}

/// What else it takes to apply the plan in another pod.
#[derive(Message)]
#[prost(skip_debug)]
pub struct PortablePlanFiles {
    #[prost(message, required, tag = "1")]
    pub summary: PlanSummary,
    /// The archive from `generated`.
    #[prost(bytes = "bytes", tag = "2")]
    pub files: Bytes,
    /// The empty state that the plan was made with, if there was no state.
    #[prost(bytes = "bytes", tag = "3")]
    pub placeholder_state: Bytes,
    /// If OpenTofu encrypted the plan: the file as it was written. `passphrase` is its key.
    #[prost(bytes = "bytes", tag = "4")]
    pub encrypted_plan: Bytes,
    #[prost(string, tag = "5")]
    pub passphrase: String,
    /// A checksum of the plan's actions and their addresses, by which a plan without JSON is compared.
    #[prost(uint64, tag = "6")]
    pub changes_checksum: u64,
    /// Absent in a plan of a level 2 runner.
    #[prost(message, optional, tag = "40")]
    pub report: Option<PlanReport>,
    /// The archive from `home`.
    #[prost(bytes = "bytes", tag = "20")]
    pub home_files: Bytes,
}

impl Bundle {
    pub fn new(plan: Bytes, lock_file: Bytes, protected: bool, portable: Option<PortablePlanFiles>) -> Self {
        Self {
            format: FORMAT,
            plan,
            lock_file,
            protected,
            portable,
            architecture: ARCH.to_owned(),
            state_checksums: Bytes::new(),
            provider_keys: BTreeMap::new(),
            has_private_variables: true,
            made_by: String::new(),
        }
    }

    /// The engine that made the plan, if that is recorded.
    pub fn engine_version(&self) -> Option<Version> {
        Version::parse(&self.made_by)
    }

    /// The version that the plan file states. Absent for a plan that was made on a server.
    pub fn engine_number(&self) -> Option<String> {
        let plan = Members::of(&self.plan).ok()?.read("tfplan").ok()?;
        Some(file::PlanEngine::decode(plan.as_slice()).ok()?.version)
    }

    pub fn read(bytes: Bytes) -> Result<Self> {
        let mut bundle = Self::decode(bytes).context("the stored plan is damaged")?;
        let format = bundle.format;
        ensure!(
            format == FORMAT,
            "the stored plan has format {format}, and this runner reads format {FORMAT}"
        );
        // For a package from a cache or a mirror the lock file has one hash, which cannot match another
        // architecture's package.
        if !bundle.is_of_this_architecture() {
            let lock_file = String::from_utf8_lossy(&bundle.lock_file);
            bundle.lock_file = without_hashes(&lock_file, |count| count == 1)?.into();
        }
        Ok(bundle)
    }

    pub fn is_of_this_architecture(&self) -> bool {
        self.architecture == ARCH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_another_architecture_a_single_hash_is_removed_and_the_versions_stay() {
        let provider = |name, hashes| format!("provider \"{name}\" {{\n  version = \"1.0.0\"\n{hashes}}}\n");
        let signed = provider("signed", "  hashes = [\"h1:a\", \"zh:b\"]\n");
        let whole = provider("cached", "  hashes = [\"h1:a\"]\n");
        let bare = provider("cached", "");
        for (architecture, expected) in [(ARCH, &whole), ("another", &bare)] {
            let bundle = Bundle::new(Bytes::new(), format!("{signed}{whole}").into(), true, None);
            let stored = Bundle { architecture: architecture.to_owned(), ..bundle }.encode_to_vec();
            assert_eq!(Bundle::read(stored.into()).unwrap().lock_file, format!("{signed}{expected}"));
        }
    }
}
