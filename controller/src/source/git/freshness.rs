//! How long the answer of a poll serves, when to ask again, and how long to wait for one.

use std::time::Duration;

use belay_core::model::ConditionError;
use belay_core::spec::{DesiredSpec, Schedule};
use tokio::time::Instant;

use super::Commit;

const MIN_PAUSE: Duration = Duration::from_secs(1);
const PATIENCE_OF_A_DESTROY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Answer {
    pub result: Result<Commit, ConditionError>,
    pub at: Instant,
    /// In a row, this one included.
    pub failures: u32,
}

impl Answer {
    /// `named` are the vault's groups that the object's record names.
    pub fn next_poll_in(&self, schedule: &Schedule, named: &[String], now: Instant) -> Duration {
        let pause = match &self.result {
            Err(_) => schedule.backoff(self.failures),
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

/// How much longer an object that has no answer waits before it turns to stored code. Absent if it never does.
pub fn patience(desired: &DesiredSpec, has_wreck: bool, waited: Duration) -> Option<Duration> {
    match has_wreck {
        true => Some(Duration::ZERO),
        false => desired.deleting.then(|| PATIENCE_OF_A_DESTROY.saturating_sub(waited)),
    }
}

#[cfg(test)]
mod tests {
    use belay_core::model::invalid;

    use super::*;
    use crate::testing::{blob, object};

    /// The seconds to the next poll, and whether the answer serves, under an interval of 600 s.
    fn after(seconds: u64, result: Result<(), ConditionError>, is_named: bool) -> (u64, bool) {
        let commit = Commit { revision: String::new(), digest: String::new(), archive: blob(), pin: None };
        let answer = Answer { result: result.map(|()| commit), at: Instant::now(), failures: 2 };
        let (named, now) =
            (Vec::from_iter(is_named.then(|| blob().group)), answer.at + Duration::from_secs(seconds));
        (answer.next_poll_in(&Schedule::default(), &named, now).as_secs(), answer.serves(&named))
    }

    #[test]
    fn a_commit_is_polled_each_interval_and_failures_back_off() {
        assert_eq!(after(100, Ok(()), true), (500, true));
        assert_eq!(after(9000, Ok(()), true), (0, true));
        assert_eq!(after(5, Err(invalid("")), false), (25, true));
        assert_eq!(after(9000, Err(invalid("")), false), (0, true));
    }

    #[test]
    fn a_recovery_waits_for_no_poll_and_a_destroy_only_briefly() {
        let seconds_left = |deleting, has_wreck, waited| {
            let desired = DesiredSpec { deleting, ..DesiredSpec::of(&object(serde_json::json!({}))) };
            patience(&desired, has_wreck, Duration::from_secs(waited)).map(|left| left.as_secs())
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
