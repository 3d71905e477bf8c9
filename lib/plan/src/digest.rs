//! The hash of a plan's changes.

use crate::unredacted::Unredacted;

/// Stored digests and fingerprints depend on these, and on the serialized form of an entry.
const DIGEST_CONTEXT: &str = "belay plan digest 1";
const FINGERPRINT_CONTEXT: &str = "belay plan fingerprint 1";
const FINGERPRINT_DIGITS: usize = 32;

/// A hash without a key. Whoever has it can test a guess of a sensitive value, so it is as secret as the saved plan.
pub type Digest = [u8; 32];

impl Unredacted {
    /// Equal for two plans exactly if they have no [differences](Self::differences).
    pub fn digest(&self) -> Digest {
        let mut hasher = blake3::Hasher::new_derive_key(DIGEST_CONTEXT);
        for entry in self.entries() {
            // An entry has no key that JSON could refuse.
            hasher.update(&serde_json::to_vec(&entry).unwrap_or_default());
        }
        hasher.finalize().into()
    }
}

/// Stands for a digest wherever people can see it. Without `key` it says only whether two plans have the same changes.
pub fn fingerprint(key: &str, digest: &[u8]) -> String {
    let key = blake3::derive_key(FINGERPRINT_CONTEXT, key.as_bytes());
    format!("{:.FINGERPRINT_DIGITS$}", blake3::keyed_hash(&key, digest).to_hex().as_str())
}
