//! `BLOB_PLAN`: the saved plan, and all else that recovering its apply needs.

use std::env::consts::ARCH;

use anyhow::{Context, Result, ensure};
use belay_proto::PlanSummary;
use bytes::Bytes;
use prost::Message;

use crate::providers::without_hashes;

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
    pub portable: Option<Portable>,
    /// Of the runner that made it. Empty if that is not known.
    #[prost(string, tag = "6")]
    architecture: String,
    /// Of the objects in the state as it was stored. Empty if the run did not read the state.
    #[prost(bytes = "bytes", tag = "7")]
    pub state_checksums: Bytes,
}

/// What else it takes to apply the plan in another pod.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Portable {
    #[prost(message, required, tag = "1")]
    pub summary: PlanSummary,
    /// As `generated` packs them.
    #[prost(bytes = "bytes", tag = "2")]
    pub files: Bytes,
    /// The empty state that the plan was made with, where there was none.
    #[prost(bytes = "bytes", tag = "3")]
    pub made_up_state: Bytes,
    /// Where OpenTofu has encrypted the plan: its file as it was, and our key.
    #[prost(bytes = "bytes", tag = "4")]
    pub sealed_plan: Bytes,
    #[prost(string, tag = "5")]
    pub passphrase: String,
    /// A checksum of what the plan does to which resources.
    #[prost(uint64, tag = "6")]
    pub outline: u64,
}

impl Bundle {
    pub fn new(plan: Bytes, lock_file: Bytes, protected: bool, portable: Option<Portable>) -> Self {
        Self {
            format: FORMAT,
            plan,
            lock_file,
            protected,
            portable,
            architecture: ARCH.to_owned(),
            state_checksums: Bytes::new(),
        }
    }

    pub fn read(bytes: Bytes) -> Result<Self> {
        let mut bundle = Self::decode(bytes).context("the stored plan is damaged")?;
        let format = bundle.format;
        ensure!(
            format == FORMAT,
            "the stored plan has format {format}, and this runner reads format {FORMAT}"
        );
        // A package from a cache or a mirror leaves only its own hash, which no other architecture's can match.
        if !["", ARCH].contains(&bundle.architecture.as_str()) {
            let lock_file = String::from_utf8_lossy(&bundle.lock_file);
            bundle.lock_file = without_hashes(&lock_file, |count| count == 1)?.into();
        }
        Ok(bundle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_another_architecture_a_lone_hash_goes_and_the_versions_stay() {
        let provider = |name, hashes| format!("provider \"{name}\" {{\n  version = \"1.0.0\"\n{hashes}}}\n");
        let signed = provider("signed", "  hashes = [\"h1:a\", \"zh:b\"]\n");
        let (whole, bare) = (provider("cached", "  hashes = [\"h1:a\"]\n"), provider("cached", ""));
        for (architecture, expected) in [(ARCH, &whole), ("", &whole), ("another", &bare)] {
            let bundle = Bundle::new(Bytes::new(), format!("{signed}{whole}").into(), true, None);
            let stored = Bundle { architecture: architecture.to_owned(), ..bundle }.encode_to_vec();
            assert_eq!(Bundle::read(stored.into()).unwrap().lock_file, format!("{signed}{expected}"));
        }
    }
}
