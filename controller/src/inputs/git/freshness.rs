//! How long the answer of a poll serves, and when to ask again.

use std::time::Duration;

use tokio::time::Instant;

use super::Commit;
use crate::decide::schedule::Schedule;
use crate::problem::Problem;

const MIN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Answer {
    pub result: Result<Commit, Problem>,
    pub at: Instant,
}

impl Answer {
    /// `named` are the vault's groups that the object's record names.
    pub fn next_poll_in(&self, schedule: &Schedule, named: &[String], now: Instant) -> Duration {
        let pause = match &self.result {
            Err(_) => schedule.retry,
            Ok(_) if self.serves(named) => schedule.interval,
            Ok(_) => return Duration::ZERO,
        };
        pause.max(MIN_PAUSE).saturating_sub(now - self.at)
    }

    /// An answer goes on serving while the next poll runs, so that status does not flap.
    pub fn serves(&self, named: &[String]) -> bool {
        self.result
            .as_ref()
            .map_or(true, |commit| commit.pin.is_some() || named.contains(&commit.archive.group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inputs::invalid;
    use crate::testing::blob;

    /// The seconds to the next poll, and whether the answer serves, under an interval of 600 s.
    fn after(seconds: u64, result: Result<(), Problem>, is_named: bool) -> (u64, bool) {
        let commit = Commit { revision: String::new(), digest: String::new(), archive: blob(), pin: None };
        let answer = Answer { result: result.map(|()| commit), at: Instant::now() };
        let (named, now) =
            (Vec::from_iter(is_named.then(|| blob().group)), answer.at + Duration::from_secs(seconds));
        (answer.next_poll_in(&Schedule::default(), &named, now).as_secs(), answer.serves(&named))
    }

    #[test]
    fn a_commit_is_polled_each_interval_and_a_failure_each_retry_interval() {
        assert_eq!(after(100, Ok(()), true), (500, true));
        assert_eq!(after(9000, Ok(()), true), (0, true));
        assert_eq!(after(5, Err(invalid("")), false), (10, true));
        assert_eq!(after(9000, Err(invalid("")), false), (0, true));
    }

    #[test]
    fn an_archive_that_is_neither_pinned_nor_named_is_fetched_again() {
        assert_eq!(after(0, Ok(()), false), (0, false));
    }
}
