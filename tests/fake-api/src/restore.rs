//! A restore of etcd from a snapshot.

use std::collections::BTreeMap;

use crate::FakeApi;

impl FakeApi {
    /// Puts every object back to what it was at `revision`, under its old UID. Resource versions go on growing, and
    /// watches expire, as after `etcdutl snapshot restore --bump-revision --mark-compacted`.
    pub fn restore(&self, revision: usize) {
        let mut snapshot = BTreeMap::new();
        for change in self.changes_since(revision) {
            snapshot.entry(change.key.clone()).or_insert_with(|| change.old.clone());
        }
        self.write(|store| {
            for (key, object) in snapshot {
                match object {
                    Some(object) => drop(store.put(&key, object.as_ref().clone())),
                    None if store.objects.contains_key(&key) => store.remove(&key),
                    None => {}
                }
            }
        });
        self.compact();
    }
}
