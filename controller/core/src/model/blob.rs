//! How a document names a blob.

use serde::{Deserialize, Serialize};

use super::naming::sha256_hex;

pub const CHUNK_BYTES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlobRef {
    pub group: String,
    pub sha256: String,
    pub chunks: usize,
}

impl BlobRef {
    pub fn of(group: &str, content: &[u8]) -> Self {
        Self {
            group: group.to_owned(),
            sha256: sha256_hex(content),
            chunks: content.len().div_ceil(CHUNK_BYTES),
        }
    }

    pub fn chunk_names(&self) -> impl Iterator<Item = String> {
        (0..self.chunks).map(|index| self.chunk_name(index))
    }

    pub fn chunk_name(&self, index: usize) -> String {
        format!("belay-blob-{}-{:.12}-{index}", self.group, self.sha256)
    }
}
