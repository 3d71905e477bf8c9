//! The schema cache of each namespace, which its runs start with and add to.
//!
//! A runner runs a tenant's code, so what it adds is given only to the runs of its own namespace. Namespaces share only
//! the memory of equal answers.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use belay_proto::limits::MIB;
use belay_proto::{CachedAnswer, SchemaCache};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

const MAX_BYTES: usize = 16 * MIB;
const MAX_NAMESPACES: usize = 1000;
/// What a run has added must not outlast the code that it ran for long.
const MAX_AGE: Duration = Duration::from_hours(24);
const MAX_ANSWERS_PER_RUN: usize = 32;
const MAX_NAMES_PER_ADDED_ANSWER: usize = 1024;
const NAME_BYTES: usize = 32;
/// About what a name or an answer takes in memory, besides its bytes.
const OVERHEAD: usize = 64;

pub struct SchemaCaches {
    secret: String,
    /// The most recently used first, each with the time at which it began. Its key identifies each.
    caches: Mutex<VecDeque<(SchemaCache, Instant)>>,
}

impl SchemaCaches {
    pub fn new(secret: String) -> Self {
        Self { secret, caches: Mutex::default() }
    }

    /// By UID, so that a later namespace of the same name starts with nothing.
    pub fn get(&self, namespace_uid: &str) -> SchemaCache {
        let mut caches = self.caches.lock();
        let (cache, began) = self.take(&mut caches, namespace_uid);
        if !cache.answers.is_empty() {
            caches.push_front((cache.clone(), began));
        }
        cache
    }

    pub fn add(&self, namespace_uid: &str, added: &SchemaCache) {
        let mut caches = self.caches.lock();
        // Each part of a decoded message would keep all of the message in memory.
        let copy = |answer: &CachedAnswer| {
            let mut known = caches.iter().flat_map(|(other, _)| &other.answers).map(|known| &known.content);
            let shared = known.find(|content| **content == answer.content).cloned();
            let names =
                answer.names.iter().filter(|name| name.len() == NAME_BYTES).take(MAX_NAMES_PER_ADDED_ANSWER);
            CachedAnswer {
                content: shared.unwrap_or_else(|| Bytes::copy_from_slice(&answer.content)),
                names: names.map(|name| Bytes::copy_from_slice(name)).collect(),
            }
        };
        let answers = added.answers.iter().take(MAX_ANSWERS_PER_RUN).map(copy).collect();
        let (mut cache, began) = self.take(&mut caches, namespace_uid);
        cache.merge(SchemaCache { key: added.key.clone(), answers });
        caches.push_front((cache, began));
        caches.truncate(MAX_NAMESPACES);

        let (mut bytes, mut counted) = (0, HashSet::new());
        caches.retain(|(cache, _)| {
            for answer in &cache.answers {
                let is_shared = !counted.insert(answer.content.as_ptr());
                bytes += answer.encoded_len() + OVERHEAD * (1 + answer.names.len());
                bytes -= if is_shared { answer.content.len() } else { 0 };
            }
            bytes <= MAX_BYTES
        });
    }

    fn take(
        &self,
        caches: &mut VecDeque<(SchemaCache, Instant)>,
        namespace_uid: &str,
    ) -> (SchemaCache, Instant) {
        let key = Bytes::copy_from_slice(&Sha256::digest(format!("{}\n{namespace_uid}", self.secret)));
        let position = caches.iter().position(|(cache, _)| cache.key == key);
        let kept = position.and_then(|position| caches.remove(position));
        kept.filter(|(_, began)| began.elapsed() < MAX_AGE)
            .unwrap_or((SchemaCache { key, answers: Vec::new() }, Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &[u8] = &[7; NAME_BYTES];

    /// What a run in the namespace with this UID would return.
    fn learned(caches: &SchemaCaches, uid: &str, content: impl Into<Bytes>) -> SchemaCache {
        let answer = CachedAnswer { content: content.into(), names: vec![NAME.into()] };
        SchemaCache { answers: vec![answer], ..caches.get(uid) }
    }

    #[test]
    fn a_run_changes_only_the_cache_of_its_own_namespace() {
        let caches = SchemaCaches::new("secret".to_owned());
        caches.add("victim", &learned(&caches, "victim", "true"));
        caches.add("tenant", &learned(&caches, "tenant", "false"));
        caches.add("tenant", &learned(&caches, "victim", "forged"));
        let told = ["victim", "tenant", "new"].map(|uid| caches.get(uid).get(NAME).cloned());
        assert_eq!(told, [Some("true".into()), Some("false".into()), None]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_that_is_in_use_still_ends_after_a_day() {
        let caches = SchemaCaches::new("secret".to_owned());
        caches.add("it", &learned(&caches, "it", "answer"));
        for is_kept in [true, false] {
            tokio::time::advance(MAX_AGE / 2).await;
            assert_eq!(caches.get("it").get(NAME).is_some(), is_kept);
        }
    }

    #[test]
    fn equal_answers_take_memory_once_and_the_least_recently_used_namespace_makes_room() {
        let caches = SchemaCaches::new("secret".to_owned());
        let add = |uid: u8, byte| {
            let uid = uid.to_string();
            caches.add(&uid, &learned(&caches, &uid, vec![byte; MIB]));
        };
        let has = |uid: u8| caches.get(&uid.to_string()).get(NAME).is_some();
        (0..100).for_each(|uid| add(uid, 0));
        assert!((0..100).all(has));
        (100..120).for_each(|uid| add(uid, uid));
        assert_eq!([0, 104, 105, 119].map(has), [false, false, true, true]);
    }
}
