//! Versioned JSON that is too large or too sensitive for a record. It is stored as a gzipped blob.

use belay_core::model::{BlobRef, Error, Result};
use belay_proto::limits::MIB;
use bytes::Bytes;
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
    /// Increase this with any change that an older controller would misread. Every earlier format must still decode.
    const FORMAT: u32;
}

/// The bytes of the blob.
pub async fn encode<T: CompressedDocument>(content: &T) -> Result<Bytes> {
    let json = serde_json::to_vec(&Envelope { format: T::FORMAT, content }).map_err(Error::other)?;
    Ok(gzip::compress(json.into()).await?)
}

pub async fn load<T: CompressedDocument>(blobs: &BlobStore, blob: &BlobRef) -> Result<T> {
    decode(&gzip::decompress(blobs.get(blob).await?, MAX_BYTES).await?)
}

pub fn decode<T: CompressedDocument>(json: &[u8]) -> Result<T> {
    let Envelope::<&RawValue> { format, content } = serde_json::from_slice(json).map_err(Error::other)?;
    if format > T::FORMAT {
        return Err(Error::other(format!(
            "a stored copy has format {format}; run the release that wrote it"
        )));
    }
    // The library's message could quote a secret.
    serde_json::from_str(content.get()).map_err(|_| Error::other("a stored copy is damaged"))
}
