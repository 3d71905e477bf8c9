//! The garbage collector, the namespace controller and the controller of default service accounts.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::store::{FOREGROUND_FINALIZER, Store, finalizers};
use crate::{FakeApi, Key, is_deleting};

/// How far the controllers run behind a change.
const DELAY: Duration = Duration::from_millis(200);

impl FakeApi {
    /// Never returns.
    pub async fn run_control_plane(self) {
        let mut revision = 0;
        loop {
            self.changed_since(revision).await;
            tokio::time::sleep(DELAY).await;
            revision = self.revision();
            self.write(collect_garbage);
            for (key, namespace) in self.list("namespaces") {
                if is_deleting(&namespace) {
                    self.write(|store| terminate(store, &key));
                } else {
                    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount"});
                    let _ = self.create(&Key::new("serviceaccounts", &key.name, "default"), account);
                }
            }
        }
    }
}

/// Deletes the objects whose owners have all gone, or are being deleted in the foreground. It takes no owner reference
/// to have `blockOwnerDeletion`.
fn collect_garbage(store: &mut Store) {
    let is_waiting =
        |object: &Value| is_deleting(object) && finalizers(object).contains(&json!(FOREGROUND_FINALIZER));
    let solid = store.objects.values().filter(|object| !is_waiting(object));
    let uids: BTreeSet<_> = solid.map(|object| object["metadata"]["uid"].as_str()).collect();
    let is_orphan = |object: &Value| {
        let owners = object["metadata"]["ownerReferences"].as_array();
        owners.is_some_and(|owners| owners.iter().all(|owner| !uids.contains(&owner["uid"].as_str())))
    };
    let orphans =
        store.objects.iter().filter(|(_, object)| is_orphan(object)).map(|(key, _)| key.clone()).collect();
    delete_all(store, orphans);

    let waiting = store.objects.iter().filter(|(_, object)| is_waiting(object));
    for (key, old) in waiting.map(|(key, object)| (key.clone(), object.clone())).collect::<Vec<_>>() {
        let mut new = Value::clone(&old);
        new["metadata"]["finalizers"] =
            finalizers(&old).iter().filter(|it| *it != FOREGROUND_FINALIZER).cloned().collect();
        store.commit(&key, &old, new);
    }
}

fn terminate(store: &mut Store, namespace: &Key) {
    let content: Vec<Key> =
        store.objects.keys().filter(|key| key.namespace == namespace.name).cloned().collect();
    if content.is_empty() {
        store.remove(namespace);
    }
    delete_all(store, content);
}

fn delete_all(store: &mut Store, keys: Vec<Key>) {
    for key in keys {
        let _ = store.delete(&key, &Value::Null);
    }
}
