//! A run's schema cache: the answers of providers that depend only on the provider's binary, its environment and the
//! request. docs/operations.md describes it for users.
//!
//! Each answer is stored under a keyed hash of those three. Whatever is missing or damaged is asked of the provider.

mod environment;
mod providers;

use std::io::{Read, Write};
use std::sync::Arc;

use aws_lc_rs::hmac;
use belay_proto::limits::MIB;
use belay_proto::{CachedAnswer, SchemaCache};
use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use parking_lot::Mutex;

pub use self::environment::checksum_of_process;
use crate::cipher::{Cipher, KEY_BYTES};
use crate::providers::Checksum;

/// The engines accept no larger message.
const MAX_ANSWER_BYTES: u64 = 256 * MIB as u64;

/// All that a run knows, and the part of it that the run has added.
#[derive(Clone)]
pub struct RunCache(Arc<Caches>);

struct Caches {
    key: hmac::Key,
    known: Mutex<SchemaCache>,
    added: Mutex<SchemaCache>,
}

/// The part of the cache for one provider binary in one environment.
#[derive(Clone)]
pub struct ProviderAnswers {
    cache: RunCache,
    provider: hmac::Tag,
}

/// The place of one answer.
pub struct Entry {
    cache: RunCache,
    name: hmac::Tag,
    /// Only whoever knows the request and the environment can derive it.
    encryption_key: hmac::Tag,
}

impl RunCache {
    /// A cache without a key is replaced with an empty one.
    pub fn new(mut known: SchemaCache) -> Self {
        if known.key.len() != KEY_BYTES {
            let key = [uuid::Uuid::new_v4().into_bytes(), uuid::Uuid::new_v4().into_bytes()].concat();
            known = SchemaCache { key: key.into(), answers: Vec::new() };
        }
        let added = SchemaCache { key: known.key.clone(), answers: Vec::new() };
        let key = hmac::Key::new(hmac::HMAC_SHA256, &known.key);
        Self(Arc::new(Caches { key, known: known.into(), added: added.into() }))
    }

    pub fn known(&self) -> SchemaCache {
        self.0.known.lock().clone()
    }

    pub fn added(&self) -> Option<SchemaCache> {
        Some(self.0.added.lock().clone()).filter(|added| !added.answers.is_empty())
    }

    /// `process` is the shim's [`checksum_of_process`]. Absent for a provider that may not be cached.
    pub fn for_provider(&self, source: &str, binary: Checksum, process: &str) -> Option<ProviderAnswers> {
        // Another release of Belay may store its answers differently.
        let parts = [env!("CARGO_PKG_VERSION").as_bytes(), binary.as_ref(), process.as_bytes()];
        providers::is_cached(source)
            .then(|| ProviderAnswers { cache: self.clone(), provider: self.hash(&parts) })
    }

    fn hash(&self, parts: &[&[u8]]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.0.key);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        context.sign()
    }
}

impl ProviderAnswers {
    pub fn entry(&self, method: &str, request: &[u8]) -> Entry {
        let hash =
            |usage: &[u8]| self.cache.hash(&[usage, self.provider.as_ref(), method.as_bytes(), request]);
        Entry { cache: self.cache.clone(), name: hash(b"name"), encryption_key: hash(b"encryption") }
    }
}

impl Entry {
    pub fn get(&self) -> Option<Vec<u8>> {
        let mut answer = Vec::new();
        GzDecoder::new(self.content()?.as_ref()).take(MAX_ANSWER_BYTES).read_to_end(&mut answer).ok()?;
        Some(answer)
    }

    pub fn put(&self, answer: &[u8]) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
        self.set_content(encoder.write_all(answer).and_then(|()| encoder.finish()).ok());
    }

    pub fn get_encrypted(&self) -> Option<Vec<u8>> {
        match self.content()? {
            content if content.is_empty() => Some(Vec::new()),
            content => Cipher::new(self.encryption_key.as_ref())?.decrypt(&[], &content),
        }
    }

    /// For an answer that may quote its request or the environment. Most are empty, and share their content.
    pub fn put_encrypted(&self, answer: Vec<u8>) {
        let encrypt = |answer| Cipher::new(self.encryption_key.as_ref())?.encrypt(&[], answer);
        self.set_content(if answer.is_empty() { Some(answer) } else { encrypt(answer) });
    }

    fn content(&self) -> Option<Bytes> {
        self.cache.0.known.lock().get(self.name.as_ref()).cloned()
    }

    fn set_content(&self, content: Option<Vec<u8>>) {
        let Some(content) = content else { return };
        let names = vec![Bytes::copy_from_slice(self.name.as_ref())];
        let answer = CachedAnswer { content: content.into_boxed_slice().into(), names };
        self.cache.0.known.lock().add(answer.clone());
        self.cache.0.added.lock().add(answer);
    }
}
