//! Limits concurrent polls, so that neither an unreachable server nor a single namespace can take all the capacity.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const MAX_POLLS: usize = 16;
/// How many of all polls may be retries, which are polls that failed the last time.
const MAX_RETRIES: usize = 8;
/// Retries and other polls are counted separately. sshd starts to drop connections at 10.
const MAX_POLLS_PER_SERVER: usize = 4;
const MAX_POLLS_PER_NAMESPACE: usize = 6;
/// Unpacking is what takes memory, which the controller shares with git.
const MAX_DOWNLOADS: usize = 3;
const MAX_DOWNLOADS_PER_NAMESPACE: usize = 2;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerKey {
    pub host: String,
    pub port: u16,
    pub is_retry: bool,
}

/// A semaphore for each key, for as long as anyone uses it.
struct PerKey<K> {
    permits: usize,
    semaphores: Mutex<BTreeMap<K, Weak<Semaphore>>>,
}

impl<K: Ord> PerKey<K> {
    fn new(permits: usize) -> Self {
        Self { permits, semaphores: Mutex::default() }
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

pub struct PollLimiter {
    all: Semaphore,
    retries: Semaphore,
    servers: PerKey<ServerKey>,
    /// Keyed by the namespace and by whether the poll is a retry.
    namespaces: PerKey<(String, bool)>,
    downloads: Semaphore,
    namespace_downloads: PerKey<String>,
}

impl Default for PollLimiter {
    fn default() -> Self {
        Self {
            all: Semaphore::new(MAX_POLLS),
            retries: Semaphore::new(MAX_RETRIES),
            servers: PerKey::new(MAX_POLLS_PER_SERVER),
            namespaces: PerKey::new(MAX_POLLS_PER_NAMESPACE),
            downloads: Semaphore::new(MAX_DOWNLOADS),
            namespace_downloads: PerKey::new(MAX_DOWNLOADS_PER_NAMESPACE),
        }
    }
}

impl PollLimiter {
    pub async fn poll<T>(&self, namespace: &str, server: ServerKey, work: impl Future<Output = T>) -> T {
        let is_retry = server.is_retry;
        // The narrowest permit comes first, so that a poll that waits for its server holds no permit that others need.
        let _server_permit = self.servers.of(server).acquire_owned().await;
        let _namespace_permit = self.namespaces.of((namespace.to_owned(), is_retry)).acquire_owned().await;
        let _retry_permit = if is_retry { Some(self.retries.acquire().await) } else { None };
        let _permit = self.all.acquire().await;
        work.await
    }

    pub async fn download<T>(&self, namespace: &str, work: impl Future<Output = T>) -> T {
        let _namespace_permit = self.namespace_downloads.of(namespace.to_owned()).acquire_owned().await;
        let _permit = self.downloads.acquire().await;
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    #[test]
    fn dead_servers_leave_room_for_a_live_one() {
        let limiter = PollLimiter::default();
        let server = |port, is_retry| ServerKey { host: "a.example".into(), port, is_retry };
        let newly_dead = (0..100).map(|_| server(1, false));
        let long_dead = (2..100).map(|port| server(port, true));
        let mut stuck: Vec<_> = newly_dead
            .chain(long_dead)
            .map(|server| Box::pin(limiter.poll("team", server, pending::<()>())))
            .collect();
        assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));

        let is_admitted = |server| limiter.poll("team", server, ready(())).now_or_never().is_some();
        assert!(is_admitted(server(2, false)));
        assert!(!is_admitted(server(1, false)) && !is_admitted(server(100, true)));
        drop(stuck);
        assert!(is_admitted(server(1, false)));
    }

    #[test]
    fn one_namespace_leaves_room_for_another() {
        let limiter = PollLimiter::default();
        let poll = |namespace, port| {
            let server = ServerKey { host: "a.example".into(), port, is_retry: false };
            limiter.poll(
                namespace,
                server,
                limiter.download(namespace, async move {
                    if port > 0 {
                        pending().await
                    }
                }),
            )
        };
        let mut stuck: Vec<_> = (1..100).map(|port| Box::pin(poll("noisy", port))).collect();
        assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));
        assert_eq!([poll("noisy", 0).now_or_never(), poll("other", 0).now_or_never()], [None, Some(())]);
    }
}
