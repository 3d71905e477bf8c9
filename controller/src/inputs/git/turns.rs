//! Bounds how many polls run at once, in a way that a dead server cannot use up.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::Semaphore;

use crate::operator::Shared;

const IN_ALL: usize = 16;
/// Of those, for polls that failed the last time.
const RETRIES: usize = 8;
/// For retries, and as many again for other polls. sshd starts to drop connections at 10.
const FOR_ONE_SERVER: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Line {
    pub host: String,
    pub port: u16,
    pub is_retry: bool,
}

pub struct Turns {
    all: Semaphore,
    retries: Semaphore,
    lines: Shared<HashMap<Line, Weak<Semaphore>>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { all: Semaphore::new(IN_ALL), retries: Semaphore::new(RETRIES), lines: Shared::default() }
    }
}

impl Turns {
    pub async fn in_turn<T>(&self, line: Line, work: impl Future<Output = T>) -> T {
        let is_retry = line.is_retry;
        let server = self.lines.with(|lines| {
            lines.retain(|_, server| server.strong_count() > 0);
            let server = lines.get(&line).and_then(Weak::upgrade);
            let server = server.unwrap_or_else(|| Arc::new(Semaphore::new(FOR_ONE_SERVER)));
            lines.insert(line, Arc::downgrade(&server));
            server
        });
        // From narrow to wide, so that whoever waits for a server holds nothing that others need.
        let _of_server = server.acquire().await;
        let _of_retries = if is_retry { Some(self.retries.acquire().await) } else { None };
        let _of_all = self.all.acquire().await;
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
        let mut stuck: Vec<_> =
            newly_dead.chain(long_dead).map(|line| Box::pin(turns.in_turn(line, pending::<()>()))).collect();
        assert!(stuck.iter_mut().all(|poll| poll.now_or_never().is_none()));

        let gets_a_turn = |line| turns.in_turn(line, ready(())).now_or_never().is_some();
        assert!(gets_a_turn(line(2, false)));
        assert!(!gets_a_turn(line(1, false)) && !gets_a_turn(line(100, true)));
        drop(stuck);
        assert!(gets_a_turn(line(1, false)));
    }
}
