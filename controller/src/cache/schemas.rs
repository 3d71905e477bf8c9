//! The schema cache of each namespace, which its runs start with and add to.
//!
//! A runner runs a tenant's code, so what it adds is given only to the runs of its own namespace. Namespaces share only
//! the memory of equal answers.

use std::collections::{HashSet, VecDeque};

use belay_proto::SchemaCache;
use belay_proto::limits::MIB;
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};

const MAX_BYTES: usize = 16 * MIB;
const MAX_NAMESPACES: usize = 1000;
/// About what a name or an answer takes in memory, besides its bytes.
const OVERHEAD: usize = 64;

pub struct SchemaCaches {
    secret: String,
    /// The most recently used first. Its key identifies each.
    caches: Mutex<VecDeque<SchemaCache>>,
}

impl SchemaCaches {
    pub fn new(secret: String) -> Self {
        Self { secret, caches: Mutex::default() }
    }

    /// By UID, so that a later namespace of the same name starts with nothing.
    pub fn get(&self, namespace_uid: &str) -> SchemaCache {
        let mut caches = self.caches.lock();
        let cache = self.take(&mut caches, namespace_uid);
        if !cache.answers.is_empty() {
            caches.push_front(cache.clone());
        }
        cache
    }

    pub fn add(&self, namespace_uid: &str, added: SchemaCache) {
        let mut caches = self.caches.lock();
        let mut cache = self.take(&mut caches, namespace_uid);
        let mut own = SchemaCache { key: cache.key.clone(), answers: Vec::new() };
        own.merge(added);
        // Each part of a decoded message would keep all of the message in memory.
        for answer in &mut own.answers {
            let mut known = caches.iter().flat_map(|other| &other.answers).map(|known| &known.content);
            let shared = known.find(|content| **content == answer.content).cloned();
            answer.content = shared.unwrap_or_else(|| Bytes::copy_from_slice(&answer.content));
            answer.names.iter_mut().for_each(|name| *name = Bytes::copy_from_slice(name));
        }
        cache.merge(own);
        caches.push_front(cache);
        caches.truncate(MAX_NAMESPACES);

        let (mut bytes, mut counted) = (0, HashSet::new());
        caches.retain(|cache| {
            for answer in &cache.answers {
                let is_shared = !counted.insert(answer.content.as_ptr());
                bytes += answer.encoded_len() + OVERHEAD * (1 + answer.names.len());
                bytes -= if is_shared { answer.content.len() } else { 0 };
            }
            bytes <= MAX_BYTES
        });
    }

    fn take(&self, caches: &mut VecDeque<SchemaCache>, namespace_uid: &str) -> SchemaCache {
        let key = Bytes::copy_from_slice(&Sha256::digest(format!("{}\n{namespace_uid}", self.secret)));
        let position = caches.iter().position(|cache| cache.key == key);
        position
            .and_then(|position| caches.remove(position))
            .unwrap_or(SchemaCache { key, answers: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use belay_proto::CachedAnswer;

    use super::*;

    /// What a run in the namespace with this UID would return.
    fn learned(caches: &SchemaCaches, uid: &str, content: impl Into<Bytes>) -> SchemaCache {
        let answer = CachedAnswer { content: content.into(), names: vec!["name".into()] };
        SchemaCache { answers: vec![answer], ..caches.get(uid) }
    }

    #[test]
    fn a_run_changes_only_the_cache_of_its_own_namespace() {
        let caches = SchemaCaches::new("secret".to_owned());
        caches.add("victim", learned(&caches, "victim", "true"));
        caches.add("tenant", learned(&caches, "tenant", "false"));
        caches.add("tenant", learned(&caches, "victim", "forged"));
        let told = ["victim", "tenant", "new"].map(|uid| caches.get(uid).get(b"name").cloned());
        assert_eq!(told, [Some("true".into()), Some("false".into()), None]);
    }

    #[test]
    fn equal_answers_take_memory_once_and_the_least_recently_used_namespace_makes_room() {
        let caches = SchemaCaches::new("secret".to_owned());
        let add = |uid: u8, byte| {
            let uid = uid.to_string();
            caches.add(&uid, learned(&caches, &uid, vec![byte; MIB]));
        };
        let has = |uid: u8| caches.get(&uid.to_string()).get(b"name").is_some();
        (0..100).for_each(|uid| add(uid, 0));
        assert!((0..100).all(has));
        (100..120).for_each(|uid| add(uid, uid));
        assert_eq!([0, 104, 105, 119].map(has), [false, false, true, true]);
    }
}
