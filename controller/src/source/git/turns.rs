//! Bounds how many polls run at once, in a way that no dead server and no one namespace can use up.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use belay_store::Shared;
use tokio::sync::Semaphore;

const IN_ALL: usize = 16;
/// Of those, for polls that failed the last time.
const RETRIES: usize = 8;
/// For retries, and as many again for other polls. sshd starts to drop connections at 10.
const FOR_ONE_SERVER: usize = 4;
const FOR_ONE_NAMESPACE: usize = 6;
/// Unpacking is what takes memory, which the controller shares with git.
const DOWNLOADS: usize = 3;
const DOWNLOADS_FOR_ONE_NAMESPACE: usize = 2;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Line {
    pub host: String,
    pub port: u16,
    pub is_retry: bool,
}

/// A semaphore for each key, for as long as anyone uses it.
struct PerKey<K>(usize, Shared<HashMap<K, Weak<Semaphore>>>);

impl<K: Eq + Hash> PerKey<K> {
    fn new(permits: usize) -> Self {
        Self(permits, Shared::default())
    }

    fn of(&self, key: K) -> Arc<Semaphore> {
        self.1.with(|all| {
            all.retain(|_, semaphore| semaphore.strong_count() > 0);
            let semaphore =
                all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(self.0)));
            all.insert(key, Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

pub struct Turns {
    all: Semaphore,
    retries: Semaphore,
    lines: PerKey<Line>,
    /// Retries apart, as for servers.
    namespaces: PerKey<(String, bool)>,
    downloads: Semaphore,
    downloaders: PerKey<String>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            all: Semaphore::new(IN_ALL),
            retries: Semaphore::new(RETRIES),
            lines: PerKey::new(FOR_ONE_SERVER),
            namespaces: PerKey::new(FOR_ONE_NAMESPACE),
            downloads: Semaphore::new(DOWNLOADS),
            downloaders: PerKey::new(DOWNLOADS_FOR_ONE_NAMESPACE),
        }
    }
}

impl Turns {
    pub async fn in_turn<T>(&self, namespace: &str, line: Line, work: impl Future<Output = T>) -> T {
        let is_retry = line.is_retry;
        // From narrow to wide, so that whoever waits for a server holds nothing that others need.
        let _of_server = self.lines.of(line).acquire_owned().await;
        let _of_namespace = self.namespaces.of((namespace.to_owned(), is_retry)).acquire_owned().await;
        let _of_retries = if is_retry { Some(self.retries.acquire().await) } else { None };
        let _of_all = self.all.acquire().await;
        work.await
    }

    pub async fn to_download<T>(&self, namespace: &str, work: impl Future<Output = T>) -> T {
        let _of_namespace = self.downloaders.of(namespace.to_owned()).acquire_owned().await;
        let _of_all = self.downloads.acquire().await;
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
        let turns = Turns::default();
        let line = |port, is_retry| Line { host: "a.example".into(), port, is_retry };
        let newly_dead = (0..100).map(|_| line(1, false));
        let long_dead = (2..100).map(|port| line(port, true));
        let mut stuck: Vec<_> = newly_dead
            .chain(long_dead)
            .map(|line| Box::pin(turns.in_turn("team", line, pending::<()>())))
            .collect();
        assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));

        let gets_a_turn = |line| turns.in_turn("team", line, ready(())).now_or_never().is_some();
        assert!(gets_a_turn(line(2, false)));
        assert!(!gets_a_turn(line(1, false)) && !gets_a_turn(line(100, true)));
        drop(stuck);
        assert!(gets_a_turn(line(1, false)));
    }

    #[test]
    fn one_namespace_leaves_room_for_another() {
        let turns = Turns::default();
        let poll = |namespace, port| {
            let line = Line { host: "a.example".into(), port, is_retry: false };
            turns.in_turn(
                namespace,
                line,
                turns.to_download(namespace, async move {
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
