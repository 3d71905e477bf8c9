//! The garbage collector, the namespace controller and the controller of default service accounts.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::store::Store;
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

/// Deletes the objects whose owners have all gone.
fn collect_garbage(store: &mut Store) {
    let uids: BTreeSet<_> = store.objects.values().map(|object| object["metadata"]["uid"].as_str()).collect();
    let is_orphan = |object: &Value| {
        let owners = object["metadata"]["ownerReferences"].as_array();
        owners.is_some_and(|owners| owners.iter().all(|owner| !uids.contains(&owner["uid"].as_str())))
    };
    let orphans =
        store.objects.iter().filter(|(_, object)| is_orphan(object)).map(|(key, _)| key.clone()).collect();
    delete_all(store, orphans);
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
