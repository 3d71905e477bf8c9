//! Which objects to wake when something that they read changes.

use std::collections::{HashMap, HashSet};

use belay_api::{DataKind, SourceKind};
use belay_core::model::NamespacedName;
use belay_store::Shared;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Data(DataKind),
    Source(SourceKind),
    Lease,
    ServiceAccount,
    Terraform,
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

#[derive(Default)]
struct Index {
    readers: HashMap<WatchKey, HashSet<NamespacedName>>,
    read: HashMap<NamespacedName, Vec<WatchKey>>,
}

impl Index {
    fn add(&mut self, key: &NamespacedName, all: impl IntoIterator<Item = WatchKey>) {
        for watched in all {
            self.readers.entry(watched.clone()).or_default().insert(key.clone());
            self.read.entry(key.clone()).or_default().push(watched);
        }
    }
}

#[derive(Default)]
pub struct WatchIndex(Shared<Index>);

impl WatchIndex {
    pub fn replace(&self, key: &NamespacedName, all: impl IntoIterator<Item = WatchKey>) {
        self.0.with(|index| {
            for watched in index.read.remove(key).unwrap_or_default() {
                if index
                    .readers
                    .get_mut(&watched)
                    .is_some_and(|readers| readers.remove(key) && readers.is_empty())
                {
                    index.readers.remove(&watched);
                }
            }
            index.add(key, all);
        });
    }

    pub fn add(&self, key: &NamespacedName, more: impl IntoIterator<Item = WatchKey>) {
        self.0.with(|index| index.add(key, more));
    }

    pub fn referrers_of_any(&self, kind: Kind) -> Vec<NamespacedName> {
        self.0.with(|index| {
            index
                .readers
                .iter()
                .filter(|(watched, _)| watched.kind == kind)
                .flat_map(|(_, keys)| keys)
                .cloned()
                .collect()
        })
    }

    pub fn referrers_of(&self, watched: &WatchKey) -> Vec<NamespacedName> {
        self.0.with(|index| index.readers.get(watched).into_iter().flatten().cloned().collect())
    }
}
