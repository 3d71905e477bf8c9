//! Versioned JSON that is too large or too secret for a record, gzipped, as a blob.

use anyhow::{Result, ensure};
use belay_core::model::BlobRef;
use belay_proto::limits::MIB;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::blobs::BlobStore;
use crate::gzip;

const MAX_BYTES: usize = 64 * MIB;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    content: T,
}

pub trait CompressedDocument: Serialize + DeserializeOwned {
    /// Raised with any change that an older controller would misread. Each earlier format still decodes.
    const FORMAT: u32;
}

/// Writes nothing where `known` has the same content.
pub async fn store<T: CompressedDocument>(
    blobs: &BlobStore,
    content: &T,
    known: Option<&BlobRef>,
) -> Result<BlobRef> {
    let json = serde_json::to_vec(&Envelope { format: T::FORMAT, content })?;
    blobs.put_unless(known, &gzip::compress(json.into()).await?).await
}

pub async fn load<T: CompressedDocument>(blobs: &BlobStore, blob: &BlobRef) -> Result<T> {
    decode(&gzip::decompress(blobs.get(blob).await?, MAX_BYTES).await?)
}

pub fn decode<T: CompressedDocument>(json: &[u8]) -> Result<T> {
    let Envelope::<&RawValue> { format, content } = serde_json::from_slice(json)?;
    ensure!(format <= T::FORMAT, "a stored copy has format {format}; run the release that wrote it");
    // The library's message could quote a secret.
    serde_json::from_str(content.get()).map_err(|_| anyhow::anyhow!("a stored copy is damaged"))
}
