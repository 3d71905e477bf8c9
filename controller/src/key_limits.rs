//! A limit on concurrent work for each key, such as a server, so that one key cannot take all of a shared limit.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use reqwest::Url;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore for each key, for as long as anyone uses it.
pub struct KeyLimits<K> {
    permits: usize,
    semaphores: Mutex<BTreeMap<K, Weak<Semaphore>>>,
}

/// Lets the next one in when it is dropped.
pub type KeyPermit = Option<OwnedSemaphorePermit>;

impl<K: Ord> KeyLimits<K> {
    pub const fn new(permits: usize) -> Self {
        Self { permits, semaphores: Mutex::new(BTreeMap::new()) }
    }

    /// Take this before any shared permit, so that work that waits for its key holds nothing that others need.
    pub async fn acquire(&self, key: K) -> KeyPermit {
        self.of(key).acquire_owned().await.ok()
    }

    fn of(&self, key: K) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        if let Some(semaphore) = semaphores.get(&key).and_then(Weak::upgrade) {
            return semaphore;
        }
        let semaphore = Arc::new(Semaphore::new(self.permits));
        semaphores.insert(key, Arc::downgrade(&semaphore));
        semaphore
    }
}

/// `HOST:PORT` for a URL. Any other text is its own key.
pub fn server_of(address: &str) -> String {
    let url = Url::parse(address.trim()).ok();
    let server = url.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?)));
    server.unwrap_or_else(|| address.trim().to_lowercase())
}
