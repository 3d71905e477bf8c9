//! How long the answer of a poll serves, when to ask again, and how long to wait for one.

use std::time::Duration;

use tokio::time::Instant;

use super::Commit;
use crate::decide::Wishes;
use crate::decide::schedule::Schedule;
use crate::problem::Problem;

/// The vault keeps a blob that no record names for 10 minutes. If no run has begun by these times, the archive
/// is stored again, and then no longer trusted to be there.
const STORE_AGAIN: Duration = Duration::from_secs(4 * 60);
const MAY_BE_COLLECTED: Duration = Duration::from_secs(8 * 60);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PATIENCE_OF_A_DESTROY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Answer {
    pub result: Result<Commit, Problem>,
    pub at: Instant,
    /// False if the poll found the archive in the object's record.
    pub stored_archive: bool,
}

impl Answer {
    /// `named` are the vault's groups that the object's record names.
    pub fn next_poll_in(&self, schedule: &Schedule, named: &[String], now: Instant) -> Duration {
        let pause = match &self.result {
            Err(_) => schedule.retry,
            Ok(commit) if named.contains(&commit.archive.group) => schedule.interval,
            Ok(_) if self.stored_archive => schedule.interval.min(STORE_AGAIN),
            Ok(_) => return Duration::ZERO,
        };
        pause.max(MIN_PAUSE).saturating_sub(now - self.at)
    }

    /// An answer goes on serving while the next poll runs, so that status does not flap.
    pub fn serves(&self, named: &[String], now: Instant) -> bool {
        let is_new = self.stored_archive && now - self.at < MAY_BE_COLLECTED;
        self.result.as_ref().map_or(true, |commit| is_new || named.contains(&commit.archive.group))
    }
}

/// How much longer an object that has no answer waits before it turns to stored code. Absent if it never does.
pub fn patience(wishes: &Wishes, has_wreck: bool, waited: Duration) -> Option<Duration> {
    match has_wreck {
        true => Some(Duration::ZERO),
        false => wishes.deleting.then(|| PATIENCE_OF_A_DESTROY.saturating_sub(waited)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inputs::invalid;
    use crate::testing::{blob, object};

    /// The seconds to the next poll, and whether the answer serves, under an interval of 600 s.
    fn after(seconds: u64, result: Result<(), Problem>, stored_archive: bool, is_named: bool) -> (u64, bool) {
        let commit = Commit { revision: String::new(), digest: String::new(), archive: blob() };
        let answer = Answer { result: result.map(|()| commit), at: Instant::now(), stored_archive };
        let (named, now) =
            (Vec::from_iter(is_named.then(|| blob().group)), answer.at + Duration::from_secs(seconds));
        (answer.next_poll_in(&Schedule::default(), &named, now).as_secs(), answer.serves(&named, now))
    }

    #[test]
    fn a_commit_is_polled_each_interval_and_a_failure_each_retry_interval() {
        assert_eq!(after(100, Ok(()), true, true), (500, true));
        assert_eq!(after(9000, Ok(()), false, true), (0, true));
        assert_eq!(after(5, Err(invalid("")), false, false), (10, true));
        assert_eq!(after(9000, Err(invalid("")), false, false), (0, true));
    }

    #[test]
    fn a_recovery_waits_for_no_poll_and_a_destroy_only_briefly() {
        let seconds_left = |deleting, has_wreck, waited| {
            let wishes = Wishes { deleting, ..Wishes::of(&object(serde_json::json!({}))) };
            patience(&wishes, has_wreck, Duration::from_secs(waited)).map(|left| left.as_secs())
        };
        assert_eq!(seconds_left(false, false, 9000), None);
        assert_eq!(seconds_left(false, true, 0), Some(0));
        assert_eq!([seconds_left(true, false, 3), seconds_left(true, false, 11)], [Some(7), Some(0)]);
    }

    #[test]
    fn an_archive_that_no_record_names_is_stored_again_before_it_can_be_collected() {
        assert_eq!(after(100, Ok(()), true, false), (140, true));
        assert_eq!(after(300, Ok(()), true, false), (0, true));
        assert_eq!(after(480, Ok(()), true, false), (0, false));
        assert_eq!(after(0, Ok(()), false, false), (0, false));
    }
}
