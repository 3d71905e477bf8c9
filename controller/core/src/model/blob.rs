//! A document's reference to a blob.

use std::fmt;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::naming::sha256_hex;

pub const CHUNK_BYTES: usize = 1_000_000;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlobRef {
    pub group: String,
    pub sha256: String,
    /// How many Secrets hold the blob. Zero if it is inline or has been released.
    pub chunks: usize,
    /// The content of a small blob, which is stored in the document itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline: Option<ByteString>,
}

impl std::hash::Hash for BlobRef {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.group, &self.sha256).hash(state);
    }
}

impl BlobRef {
    pub fn of(group: &str, content: &[u8]) -> Self {
        let chunks = content.len().div_ceil(CHUNK_BYTES);
        Self { group: group.to_owned(), sha256: sha256_hex(content), chunks, inline: None }
    }

    pub fn inline(content: &[u8]) -> Self {
        Self { chunks: 0, inline: Some(ByteString(content.to_vec())), ..Self::of("inline", content) }
    }

    /// Keeps the checksum, and lets the content be garbage collected.
    pub fn release(&mut self) {
        self.chunks = 0;
        self.inline = None;
    }

    pub fn chunk_names(&self) -> impl Iterator<Item = String> {
        (0..self.chunks).map(|index| self.chunk_name(index))
    }

    pub fn chunk_name(&self, index: usize) -> String {
        format!("belay-blob-{}-{:.12}-{index}", self.group, self.sha256)
    }
}

/// Leaves out the inline content, which can hold secrets.
impl fmt::Debug for BlobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "blob {:.12} in {}", self.sha256, self.group)
    }
}

/// The groups of all the blobs that a document refers to. It searches the serialized form, so a new field cannot be
/// missed.
pub fn blob_groups(document: &impl Serialize) -> Vec<String> {
    let mut groups = Vec::new();
    collect_groups(&serde_json::json!(document), &mut groups);
    groups
}

fn collect_groups(value: &Value, groups: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_groups(item, groups)),
        Value::Object(fields) => {
            let has_chunks = fields.get("chunks").and_then(Value::as_u64).is_some_and(|chunks| chunks > 0);
            if has_chunks && let Some(Value::String(group)) = fields.get("group") {
                groups.push(group.clone());
            }
            fields.values().for_each(|field| collect_groups(field, groups));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_found_at_any_depth() {
        let document =
            serde_json::json!({"new": [{"field": BlobRef::of("a", b"x")}], "old": BlobRef::of("b", b"y")});
        assert_eq!(blob_groups(&document), ["a", "b"]);
    }

    #[test]
    fn inline_and_released_blobs_keep_no_group() {
        let mut released = BlobRef::of("a", b"x");
        released.release();
        assert_eq!(blob_groups(&[released, BlobRef::inline(b"y")]), [""; 0]);
    }

    #[test]
    fn inline_content_stays_out_of_the_debug_form() {
        let blob = BlobRef::inline(b"hunter2");
        assert_eq!(format!("{blob:?}"), format!("blob {:.12} in inline", blob.sha256));
    }
}
