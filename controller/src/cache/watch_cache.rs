//! A copy of all the objects of one kind, which a watch keeps current.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::model::NamespacedName;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use kube::api::ObjectMeta;
use parking_lot::Mutex;

pub struct WatchCache<V>(Mutex<Items<V>>);

struct Items<V> {
    by_name: BTreeMap<NamespacedName, V>,
    /// False until the watch has listed everything, and again after it fails.
    is_synced: bool,
}

impl<V> Default for WatchCache<V> {
    fn default() -> Self {
        Self(Mutex::new(Items { by_name: BTreeMap::new(), is_synced: false }))
    }
}

impl<V: Clone> WatchCache<V> {
    /// The outer `None` means that the cache cannot tell, and the inner one that the object does not exist.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Option<V>> {
        let items = self.0.lock();
        items.is_synced.then(|| items.by_name.get(&NamespacedName::new(namespace, name)).cloned())
    }

    /// The names and the values in one namespace. Absent if the cache cannot tell.
    pub fn list(&self, namespace: &str) -> Option<Vec<(String, V)>> {
        let items = self.0.lock();
        let from_first = items.by_name.range(NamespacedName::new(namespace, "")..);
        let in_namespace = from_first.take_while(|(key, _)| key.namespace == namespace);
        items.is_synced.then(|| in_namespace.map(|(key, value)| (key.name.clone(), value.clone())).collect())
    }

    pub fn insert(&self, key: NamespacedName, value: V) {
        self.0.lock().by_name.insert(key, value);
    }

    pub fn remove(&self, key: &NamespacedName) {
        self.0.lock().by_name.remove(key);
    }

    /// For when the watch begins a list, or has failed.
    pub fn clear(&self) {
        let mut items = self.0.lock();
        items.by_name.clear();
        items.is_synced = false;
    }

    pub fn mark_synced(&self) {
        self.0.lock().is_synced = true;
    }
}

/// What the controller takes from watches in place of reads.
#[derive(Default)]
pub struct WatchCaches {
    pub namespaces: Arc<WatchCache<ObjectMeta>>,
    pub service_accounts: WatchCache<ObjectMeta>,
    pub network_policies: WatchCache<Option<NetworkPolicySpec>>,
    pub leases: Arc<WatchCache<Lease>>,
    pub pods: WatchCache<CachedPod>,
}

#[derive(Clone)]
pub struct CachedPod {
    /// The UID of its Terraform object.
    pub owner_uid: String,
    pub is_deleted: bool,
    /// Kept only while the pod has a run, as there can be a warm runner for every object.
    pub running: Option<Arc<Pod>>,
}
