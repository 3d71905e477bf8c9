//! The keyring in memory, so that starting a run costs no request.
//!
//! Signing from a copy is safe because of two rules, which hold whatever validity each shard is configured with:
//!
//! - A copy is used for at most [`MAX_CACHE_AGE`], and not within [`CLOCK_MARGIN`] of the CA's stored end. So no copy is
//!   in use at a rotation that happens on time.
//! - A rotation that happens early keeps the old CA until every copy has expired. See [`Keyring::next`].
//!
//! [`CLOCK_MARGIN`]: super::keyring::CLOCK_MARGIN

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::keyring::{Keyring, MAX_CACHE_AGE};

#[derive(Default)]
pub struct KeyringCache {
    entry: Mutex<Option<Entry>>,
    /// Notified when a caller suspects that the copy is out of date.
    pub refresh: Notify,
}

struct Entry {
    keyring: Keyring,
    expires_at: Instant,
}

impl KeyringCache {
    /// `requested_at` is when the request that returned `keyring` was sent.
    pub fn store(&self, keyring: Keyring, requested_at: Instant) {
        *self.entry.lock() = Some(Entry { keyring, expires_at: requested_at + MAX_CACHE_AGE });
    }

    pub fn expire(&self) {
        if let Some(entry) = &mut *self.entry.lock() {
            entry.expires_at = Instant::now();
        }
    }

    /// Returns the copy if it may be used in place of the Secret.
    pub fn usable(&self, now: Timestamp) -> Option<Keyring> {
        let entry = self.entry.lock();
        let entry = entry.as_ref()?;
        let is_usable = Instant::now() < entry.expires_at && entry.keyring.is_cacheable(now);
        is_usable.then(|| entry.keyring.clone())
    }

    /// Returns the copy, even if it has expired. It must not be used to issue a runner's certificate.
    pub fn latest(&self) -> Option<Keyring> {
        self.entry.lock().as_ref().map(|entry| entry.keyring.clone())
    }
}
