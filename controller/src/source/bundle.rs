//! Everything that a runner is given, other than code and state.

use belay_core::model::{BlobRef, Error, Result};
use belay_proto::{RunSpec, limits};
use belay_store::blobs::BlobStore;
use belay_store::gzip;
use bytes::Bytes;
use prost::Message;

/// This message is stored, so fields may be added but never changed or removed.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Bundle {
    #[prost(message, required, tag = "1")]
    pub spec: RunSpec,
    #[prost(bytes = "bytes", tag = "2")]
    pub variables: Bytes,
}

impl Bundle {
    pub async fn store(&self, blobs: &BlobStore) -> Result<BlobRef> {
        blobs.put_for_record(&gzip::compress(self.encode_to_vec().into()).await?).await
    }

    pub async fn load(blobs: &BlobStore, blob: &BlobRef) -> Result<Self> {
        Self::decode(gzip::decompress(blobs.get(blob).await?, 2 * limits::MESSAGE).await?)
            .map_err(Error::other)
    }
}
