//! Keeps the schema cache in the journal directory: its SHA-256, and then the cache.

use anyhow::Result;
use belay_proto::SchemaCache;
use prost::Message;
use sha2::{Digest, Sha256};

use super::store::Store;
use crate::schema_cache::RunCache;

const FILE: &str = "schema-cache";

/// An unreadable or damaged file gives an empty cache.
pub fn load(store: &Store) -> RunCache {
    let read = || {
        let mut content = store.read(FILE).ok()??;
        let sum = content.split_to(content.len().min(Sha256::output_size()));
        SchemaCache::decode(content.clone()).ok().filter(|_| *Sha256::digest(content) == *sum)
    };
    RunCache::new(read().unwrap_or_default())
}

pub fn save(store: &Store, cache: &RunCache) -> Result<()> {
    if cache.added().is_none() {
        return Ok(());
    }
    let content = cache.known().encode_to_vec();
    store.write(FILE, &[Sha256::digest(&content).as_slice(), &content].concat())
}
