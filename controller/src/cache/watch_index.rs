//! What each object has read. When a watch sees one of those things change, the object is woken. Until then, the reply
//! that was made from them is still true, and is used again.
//!
//! A read is registered before it is made, so that no change can fall between a read and its watch. Only checksums and
//! versions are kept here, and never the content of a Secret.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use belay_api::{DataKind, SourceKind};
use belay_core::model::NamespacedName;
use belay_core::protocol::{Query, Reply};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Data(DataKind),
    Source(SourceKind),
    Lease,
    ServiceAccount,
    Terraform,
    Namespace,
    /// All those of one namespace, under an empty name.
    NetworkPolicies,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WatchKey {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl WatchKey {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// An object has about ten queries, and their copies would be a third of the controller's memory.
#[derive(Clone, Copy, PartialEq)]
struct QueryHash(u64);

impl QueryHash {
    fn of(query: &Query) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(KEY.hash_one(query))
    }
}

/// One query of one object.
struct Read {
    query: QueryHash,
    keys: Box<[Arc<WatchKey>]>,
    reply: Option<Reply>,
    /// The resource version that the reply is from, if it rests on one object.
    resource_version: Option<String>,
    last_event: LastEvent,
}

#[derive(Clone, PartialEq)]
enum LastEvent {
    None,
    Changed(String),
    /// A deletion, or a time in which the watch may have missed events.
    Unknown,
}

impl Read {
    /// An event with the reply's own resource version is the echo of what was read or written.
    fn is_current(&self) -> bool {
        match &self.last_event {
            LastEvent::None => true,
            LastEvent::Changed(version) => self.resource_version.as_ref() == Some(version),
            LastEvent::Unknown => false,
        }
    }
}

#[derive(Default)]
struct Index {
    reads: HashMap<Arc<NamespacedName>, Vec<Read>>,
    referrers: HashMap<Arc<WatchKey>, HashSet<Arc<NamespacedName>>>,
}

impl Index {
    fn remove(&mut self, object: &NamespacedName, is_removed: impl Fn(QueryHash) -> bool) {
        let Some(reads) = self.reads.get_mut(object) else { return };
        let removed: Vec<Read> = reads.extract_if(.., |read| is_removed(read.query)).collect();
        let still_watched: HashSet<&Arc<WatchKey>> = reads.iter().flat_map(|read| &read.keys).collect();
        for key in removed.iter().flat_map(|read| &read.keys).filter(|key| !still_watched.contains(key)) {
            let Some(referrers) = self.referrers.get_mut(key) else { continue };
            referrers.remove(object);
            if referrers.is_empty() {
                self.referrers.remove(key);
            }
        }
        if reads.is_empty() {
            self.reads.remove(object);
        }
    }

    /// Returns the objects for which the event is a change.
    fn note_event(&mut self, key: &WatchKey, event: &LastEvent) -> BTreeSet<NamespacedName> {
        let mut changed = BTreeSet::new();
        for object in self.referrers.get(key).into_iter().flatten() {
            for read in self
                .reads
                .get_mut(object)
                .into_iter()
                .flatten()
                .filter(|read| read.keys.iter().any(|it| **it == *key))
            {
                read.last_event = event.clone();
                if !read.is_current() {
                    changed.insert(NamespacedName::clone(object));
                }
            }
        }
        changed
    }
}

/// The map's own copy of `key`, if it has one.
fn shared_key<K: Eq + Hash, V>(map: &HashMap<Arc<K>, V>, key: K) -> Arc<K> {
    map.get_key_value(&key).map_or_else(|| Arc::new(key), |(known, _)| Arc::clone(known))
}

#[derive(Default)]
pub struct WatchIndex(Mutex<Index>);

impl WatchIndex {
    /// For before a read or a write of `keys`. It drops the earlier reply to `query`.
    pub fn watch(&self, object: &NamespacedName, query: &Query, keys: impl IntoIterator<Item = WatchKey>) {
        let query = QueryHash::of(query);
        let mut index = self.0.lock();
        index.remove(object, |other| other == query);
        let object = shared_key(&index.reads, object.clone());
        let keys: Box<[_]> = keys.into_iter().map(|key| shared_key(&index.referrers, key)).collect();
        for key in &keys {
            index.referrers.entry(Arc::clone(key)).or_default().insert(Arc::clone(&object));
        }
        let read = Read { query, keys, reply: None, resource_version: None, last_event: LastEvent::None };
        let reads = index.reads.entry(object).or_default();
        reads.reserve_exact(1);
        reads.push(read);
    }

    /// Keeps the reply to a query that is watched.
    pub fn remember(
        &self,
        object: &NamespacedName,
        query: &Query,
        reply: Reply,
        resource_version: Option<String>,
    ) {
        let query = QueryHash::of(query);
        let mut index = self.0.lock();
        if let Some(read) = index.reads.get_mut(object).into_iter().flatten().find(|read| read.query == query)
        {
            read.reply = Some(reply);
            read.resource_version = resource_version;
        }
    }

    /// The last reply to `query`, if nothing that it rests on has changed.
    pub fn cached(&self, object: &NamespacedName, query: &Query) -> Option<Reply> {
        let query = QueryHash::of(query);
        let index = self.0.lock();
        index.reads.get(object)?.iter().find(|read| read.query == query && read.is_current())?.reply.clone()
    }

    pub fn unwatch(&self, object: &NamespacedName, query: &Query) {
        let query = QueryHash::of(query);
        self.0.lock().remove(object, |other| other == query);
    }

    pub fn forget(&self, object: &NamespacedName) {
        self.0.lock().remove(object, |_| true);
    }

    /// Returns the objects to wake. `resource_version` is absent for a deletion.
    pub fn note_change(&self, key: &WatchKey, resource_version: Option<&str>) -> Vec<NamespacedName> {
        let event =
            resource_version.map_or(LastEvent::Unknown, |version| LastEvent::Changed(version.to_owned()));
        self.0.lock().note_event(key, &event).into_iter().collect()
    }

    /// For when a watch may have missed events. Returns the objects that have read anything of this kind.
    pub fn note_resync(&self, kind: Kind) -> Vec<NamespacedName> {
        let mut index = self.0.lock();
        let keys: Vec<_> = index.referrers.keys().filter(|key| key.kind == kind).cloned().collect();
        let objects: BTreeSet<_> =
            keys.iter().flat_map(|key| index.note_event(key, &LastEvent::Unknown)).collect();
        objects.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::name;

    fn secret() -> WatchKey {
        WatchKey::new(Kind::Data(DataKind::Secret), "team", "state")
    }

    fn index_with_reply_at(version: &str) -> WatchIndex {
        let index = WatchIndex::default();
        index.watch(&name("app"), &Query::Inputs, [secret()]);
        index.remember(&name("app"), &Query::Inputs, true.into(), Some(version.into()));
        index
    }

    fn is_cached(index: &WatchIndex) -> bool {
        index.cached(&name("app"), &Query::Inputs).is_some()
    }

    #[test]
    fn the_echo_of_a_write_wakes_nobody_and_keeps_the_reply() {
        let index = index_with_reply_at("7");
        assert_eq!(index.note_change(&secret(), Some("7")), []);
        assert!(is_cached(&index));
    }

    #[test]
    fn a_change_or_a_deletion_wakes_the_reader_and_drops_the_reply() {
        for version in [Some("8"), None] {
            let index = index_with_reply_at("7");
            assert_eq!(index.note_change(&secret(), version), [name("app")]);
            assert!(!is_cached(&index));
        }
    }

    #[test]
    fn a_change_during_a_read_drops_the_reply_of_that_read() {
        let index = WatchIndex::default();
        index.watch(&name("app"), &Query::Inputs, [secret()]);
        index.note_change(&secret(), Some("8"));
        index.remember(&name("app"), &Query::Inputs, true.into(), Some("7".into()));
        assert!(!is_cached(&index));
    }

    #[test]
    fn a_resync_drops_only_the_replies_of_its_kind() {
        let index = index_with_reply_at("7");
        assert_eq!(index.note_resync(Kind::Lease), []);
        assert!(is_cached(&index));
        assert_eq!(index.note_resync(secret().kind), [name("app")]);
        assert!(!is_cached(&index));
    }

    #[test]
    fn a_key_stays_watched_while_another_query_rests_on_it() {
        let index = index_with_reply_at("7");
        index.watch(&name("app"), &Query::PodReferences, [secret()]);
        index.unwatch(&name("app"), &Query::PodReferences);
        assert_eq!(index.note_change(&secret(), Some("8")), [name("app")]);
    }
}
