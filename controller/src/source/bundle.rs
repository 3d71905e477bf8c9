//! Everything that a runner is given, other than code and state.

use belay_core::model::naming::short_checksum;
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
    /// The values from Secrets that need no redaction. They are moved here from `spec.secrets` once the fingerprint is
    /// taken, so that a mark on a Secret is no change of the inputs.
    #[prost(string, repeated, tag = "3")]
    pub non_sensitive: Vec<String>,
}

impl Bundle {
    /// Empty if there are no such values.
    pub fn non_sensitive_checksum(&self) -> String {
        match self.non_sensitive.as_slice() {
            [] => String::new(),
            values => short_checksum(serde_json::json!(values).to_string()),
        }
    }

    pub async fn store(&self, blobs: &BlobStore) -> Result<BlobRef> {
        blobs.put_for_record(&gzip::compress(self.encode_to_vec().into()).await?).await
    }

    pub async fn load(blobs: &BlobStore, blob: &BlobRef) -> Result<Self> {
        Self::decode(gzip::decompress(blobs.get(blob).await?, 2 * limits::MESSAGE).await?)
            .map_err(Error::other)
    }
}
