//! All that a runner is given, other than code and state.

use anyhow::Result;
use belay_proto::{RunSpec, limits};
use bytes::Bytes;
use prost::Message;

use crate::gzip;
use crate::store::vault::{BlobRef, Vault};

/// It is stored, so its fields only grow.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Bundle {
    #[prost(message, required, tag = "1")]
    pub spec: RunSpec,
    #[prost(bytes = "bytes", tag = "2")]
    pub variables: Bytes,
}

impl Bundle {
    pub async fn store(&self, vault: &Vault) -> Result<BlobRef> {
        vault.put(&gzip::compress(self.encode_to_vec().into()).await?).await
    }

    pub async fn load(vault: &Vault, blob: &BlobRef) -> Result<Self> {
        Ok(Self::decode(gzip::decompress(vault.get(blob).await?, 2 * limits::MESSAGE).await?)?)
    }
}
