//! Limits concurrent polls, so that neither an unreachable server nor a single namespace can take all the capacity.

use tokio::sync::Semaphore;

use crate::key_limits::KeyLimits;

const MAX_POLLS: usize = 16;
/// How many of all polls may be retries, which are polls that failed the last time.
const MAX_RETRIES: usize = 8;
/// Retries and other polls are counted separately. sshd starts to drop connections at 10.
const MAX_POLLS_PER_SERVER: usize = 4;
const MAX_POLLS_PER_NAMESPACE: usize = 6;
/// Unpacking is what takes memory, which the controller shares with git.
const MAX_DOWNLOADS: usize = 4;
const MAX_DOWNLOADS_PER_NAMESPACE: usize = 3;
const MAX_DOWNLOADS_PER_SERVER: usize = 2;
/// The servers that keep failing share these, and each has one at a time.
const MAX_RETRIED_DOWNLOADS: usize = 2;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerKey {
    pub host: String,
    pub port: u16,
    pub is_retry: bool,
}

pub struct PollLimiter {
    all: Semaphore,
    retries: Semaphore,
    servers: KeyLimits<ServerKey>,
    /// Keyed by the namespace and by whether the poll is a retry.
    namespaces: KeyLimits<(String, bool)>,
    downloads: Semaphore,
    namespace_downloads: KeyLimits<String>,
    /// Keyed by the host and the port.
    server_downloads: KeyLimits<(String, u16)>,
    retried_downloads: Semaphore,
    retried_server_downloads: KeyLimits<ServerKey>,
}

impl Default for PollLimiter {
    fn default() -> Self {
        Self {
            all: Semaphore::new(MAX_POLLS),
            retries: Semaphore::new(MAX_RETRIES),
            servers: KeyLimits::new(MAX_POLLS_PER_SERVER),
            namespaces: KeyLimits::new(MAX_POLLS_PER_NAMESPACE),
            downloads: Semaphore::new(MAX_DOWNLOADS),
            namespace_downloads: KeyLimits::new(MAX_DOWNLOADS_PER_NAMESPACE),
            server_downloads: KeyLimits::new(MAX_DOWNLOADS_PER_SERVER),
            retried_downloads: Semaphore::new(MAX_RETRIED_DOWNLOADS),
            retried_server_downloads: KeyLimits::new(1),
        }
    }
}

impl PollLimiter {
    pub async fn poll<T>(&self, namespace: &str, server: &ServerKey, work: impl Future<Output = T>) -> T {
        let is_retry = server.is_retry;
        // The narrowest permit comes first, so that a poll that waits for its server holds no permit that others need.
        let _server_permit = self.servers.acquire(server.clone()).await;
        let _namespace_permit = self.namespaces.acquire((namespace.to_owned(), is_retry)).await;
        let _retry_permit = if is_retry { Some(self.retries.acquire().await) } else { None };
        let _permit = self.all.acquire().await;
        work.await
    }

    pub async fn download<T>(&self, namespace: &str, server: &ServerKey, work: impl Future<Output = T>) -> T {
        let _retry_permits = if server.is_retry {
            Some((
                self.retried_server_downloads.acquire(server.clone()).await,
                self.retried_downloads.acquire().await,
            ))
        } else {
            None
        };
        let _server_permit = self.server_downloads.acquire((server.host.clone(), server.port)).await;
        let _namespace_permit = self.namespace_downloads.acquire(namespace.to_owned()).await;
        let _permit = self.downloads.acquire().await;
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    async fn poll(limiter: &PollLimiter, namespace: &str, server: ServerKey, work: impl Future<Output = ()>) {
        limiter.poll(namespace, &server, work).await;
    }

    /// Port 0 answers, and all others hang.
    async fn download(limiter: &PollLimiter, namespace: &str, port: u16, is_retry: bool) {
        let server = ServerKey { host: "a.example".into(), port, is_retry };
        let work = async {
            if port > 0 {
                pending().await
            }
        };
        limiter.poll(namespace, &server, limiter.download(namespace, &server, work)).await;
    }

    #[test]
    fn dead_servers_leave_room_for_a_live_one() {
        let limiter = PollLimiter::default();
        let server = |port, is_retry| ServerKey { host: "a.example".into(), port, is_retry };
        let newly_dead = (0..100).map(|_| server(1, false));
        let long_dead = (2..100).map(|port| server(port, true));
        let mut stuck: Vec<_> = newly_dead
            .chain(long_dead)
            .map(|server| Box::pin(poll(&limiter, "team", server, pending::<()>())))
            .collect();
        assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));

        let is_admitted = |server| limiter.poll("team", &server, ready(())).now_or_never().is_some();
        assert!(is_admitted(server(2, false)));
        assert!(!is_admitted(server(1, false)) && !is_admitted(server(100, true)));
        drop(stuck);
        assert!(is_admitted(server(1, false)));
    }

    #[test]
    fn one_namespace_leaves_room_for_another() {
        let limiter = PollLimiter::default();
        let poll = |namespace, port| download(&limiter, namespace, port, false);
        let mut stuck: Vec<_> = (1..100).map(|port| Box::pin(poll("noisy", port))).collect();
        assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));
        assert_eq!([poll("noisy", 0).now_or_never(), poll("other", 0).now_or_never()], [None, Some(())]);
    }

    #[test]
    fn servers_that_hang_in_downloads_leave_room_for_another() {
        let one_namespace = [("team", 1, false); 4];
        let with_retries = [("team", 1, true), ("b", 1, true), ("team", 1, false), ("c", 1, false)];
        let long_dead = [("team", 1, true), ("team", 2, true), ("team", 3, true), ("b", 4, true)];
        for hanging in [one_namespace, with_retries, long_dead] {
            let limiter = PollLimiter::default();
            let mut stuck = hanging
                .map(|(namespace, port, is_retry)| Box::pin(download(&limiter, namespace, port, is_retry)));
            assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));
            assert_eq!(download(&limiter, "team", 0, false).now_or_never(), Some(()), "{hanging:?}");
        }
    }
}
