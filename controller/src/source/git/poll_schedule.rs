//! How long a poll's result stays usable, when to poll again, and how long to wait for a first result.

use std::time::Duration;

use belay_core::model::ConditionError;
use belay_core::spec::{DesiredSpec, Schedule};
use tokio::time::Instant;

use super::Commit;

const MIN_PAUSE: Duration = Duration::from_secs(1);
const DESTROY_POLL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct PollResult {
    pub result: Result<Commit, ConditionError>,
    pub at: Instant,
    /// The number of consecutive failures, including this one.
    pub failures: u32,
}

impl PollResult {
    /// `named` are the blob groups that the object's record names.
    pub fn next_poll_in(&self, schedule: &Schedule, named: &[String], now: Instant) -> Duration {
        let pause = match &self.result {
            Err(_) => schedule.backoff(self.failures),
            Ok(_) if self.is_usable(named) => schedule.interval,
            Ok(_) => return Duration::ZERO,
        };
        pause.max(MIN_PAUSE).saturating_sub(now - self.at)
    }

    /// A result stays usable while the next poll runs, so that status does not flap.
    pub fn is_usable(&self, named: &[String]) -> bool {
        match &self.result {
            Ok(commit) => commit.pin.is_some() || named.contains(&commit.archive.group),
            Err(_) => true,
        }
    }
}

/// How much longer an object without a result waits before it falls back to its stored code. `None` if it never does.
pub fn time_until_fallback(
    desired: &DesiredSpec,
    needs_recovery: bool,
    waited: Duration,
) -> Option<Duration> {
    if needs_recovery {
        return Some(Duration::ZERO);
    }
    desired.deleting.then(|| DESTROY_POLL_TIMEOUT.saturating_sub(waited))
}

#[cfg(test)]
mod tests {
    use belay_core::model::invalid;

    use super::*;
    use crate::testing::{blob, object};

    /// The seconds to the next poll, and whether the result is usable, with an interval of 600 s.
    fn after(seconds: u64, result: Result<(), ConditionError>, is_named: bool) -> (u64, bool) {
        let commit = Commit { revision: String::new(), digest: String::new(), archive: blob(), pin: None };
        let poll = PollResult { result: result.map(|()| commit), at: Instant::now(), failures: 2 };
        let named = Vec::from_iter(is_named.then(|| blob().group));
        let now = poll.at + Duration::from_secs(seconds);
        (poll.next_poll_in(&Schedule::default(), &named, now).as_secs(), poll.is_usable(&named))
    }

    #[test]
    fn a_repository_is_polled_at_each_interval() {
        assert_eq!(after(100, Ok(()), true), (500, true));
        assert_eq!(after(9000, Ok(()), true), (0, true));
    }

    #[test]
    fn a_failed_poll_is_retried_with_backoff() {
        assert_eq!(after(5, Err(invalid("")), false), (25, true));
        assert_eq!(after(9000, Err(invalid("")), false), (0, true));
    }

    #[test]
    fn a_recovery_waits_for_no_poll_and_a_destroy_only_briefly() {
        let seconds_left = |deleting, needs_recovery, waited| {
            let desired = DesiredSpec { deleting, ..DesiredSpec::of(&object(serde_json::json!({}))) };
            time_until_fallback(&desired, needs_recovery, Duration::from_secs(waited))
                .map(|left| left.as_secs())
        };
        assert_eq!(seconds_left(false, false, 9000), None);
        assert_eq!(seconds_left(false, true, 0), Some(0));
        assert_eq!([seconds_left(true, false, 3), seconds_left(true, false, 11)], [Some(7), Some(0)]);
    }

    #[test]
    fn an_archive_that_is_neither_pinned_nor_named_is_fetched_again() {
        assert_eq!(after(0, Ok(()), false), (0, false));
    }
}
