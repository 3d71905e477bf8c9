//! The results of the liveness and readiness probes. A standby replica is ready too, because it can take over.

use std::time::Duration;

use tokio::time::Instant;

/// The recent attempts to take or renew the Lease, which every replica makes continuously.
#[derive(Clone, Copy)]
pub struct ElectionHealth {
    /// When the last attempt ended, with any result.
    last_attempt: Instant,
    /// When the API server last answered an attempt.
    last_answer: Option<Instant>,
    /// Whether this replica held the Lease in that answer.
    is_leader: bool,
}

impl Default for ElectionHealth {
    fn default() -> Self {
        Self { last_attempt: Instant::now(), last_answer: None, is_leader: false }
    }
}

impl ElectionHealth {
    /// `is_leader` is `None` if the attempt failed.
    pub fn record_attempt(&mut self, is_leader: Option<bool>, now: Instant) {
        self.last_attempt = now;
        if let Some(is_leader) = is_leader {
            self.last_answer = Some(now);
            self.is_leader = is_leader;
        }
    }

    /// An unreachable API server does not fail this probe, because a restart would not help.
    pub fn liveness(self, stale_after: Duration, now: Instant) -> Result<(), &'static str> {
        if now.duration_since(self.last_attempt) > stale_after * 4 {
            return Err("the leader election is stuck");
        }
        Ok(())
    }

    pub fn readiness(
        self,
        is_reconciling: bool,
        stale_after: Duration,
        now: Instant,
    ) -> Result<(), &'static str> {
        if self.last_answer.is_none_or(|at| now.duration_since(at) > stale_after) {
            return Err(
                "cannot use the leader's Lease. Check the API server, and the controller's permissions",
            );
        }
        if self.is_leader && !is_reconciling {
            return Err("has lost the Lease, or has not listed the objects. See the log");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STALE_AFTER: Duration = Duration::from_secs(20);

    #[derive(Debug, PartialEq)]
    enum Probes {
        Ready,
        OnlyLive,
        Failing,
    }

    /// Each attempt is its time in seconds and its result.
    fn probes_at(second: u64, attempts: &[(u64, Option<bool>)], is_reconciling: bool) -> Probes {
        let start = Instant::now();
        let time = |second| start + Duration::from_secs(second);
        let mut health = ElectionHealth::default();
        for (second, is_leader) in attempts {
            health.record_attempt(*is_leader, time(*second));
        }
        match (
            health.liveness(STALE_AFTER, time(second)),
            health.readiness(is_reconciling, STALE_AFTER, time(second)),
        ) {
            (Ok(()), Ok(())) => Probes::Ready,
            (Ok(()), Err(_)) => Probes::OnlyLive,
            (Err(_), Err(_)) => Probes::Failing,
            (Err(_), Ok(())) => panic!("ready but not live"),
        }
    }

    #[test]
    fn a_standby_replica_is_ready() {
        assert_eq!(probes_at(1, &[(0, Some(false))], false), Probes::Ready);
    }

    #[test]
    fn a_leader_is_ready_only_while_it_reconciles() {
        assert_eq!(probes_at(1, &[(0, Some(true))], false), Probes::OnlyLive);
        assert_eq!(probes_at(1, &[(0, Some(true))], true), Probes::Ready);
    }

    #[test]
    fn an_unreachable_api_server_fails_only_the_readiness_probe() {
        assert_eq!(probes_at(1, &[(0, None)], false), Probes::OnlyLive);
        assert_eq!(probes_at(600, &[(0, Some(false)), (599, None)], false), Probes::OnlyLive);
    }

    #[test]
    fn a_stuck_election_fails_both_probes() {
        assert_eq!(probes_at(600, &[(0, Some(true))], true), Probes::Failing);
    }
}
