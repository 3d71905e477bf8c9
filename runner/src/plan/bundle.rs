//! `BLOB_PLAN`: the saved plan, and all else that recovering its apply needs.

use anyhow::{Context, Result, ensure};
use belay_proto::PlanSummary;
use bytes::Bytes;
use prost::Message;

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
        Self { format: FORMAT, plan, lock_file, protected, portable }
    }

    pub fn read(bytes: Bytes) -> Result<Self> {
        let bundle = Self::decode(bytes).context("the stored plan is damaged")?;
        let format = bundle.format;
        ensure!(
            format == FORMAT,
            "the stored plan has format {format}, and this runner reads format {FORMAT}"
        );
        Ok(bundle)
    }
}
