//! What the probes say. A replica that does not lead is ready too: it is there to take over.

use std::time::Duration;

use tokio::time::Instant;

/// How the leader election goes, which every replica is always at.
#[derive(Clone, Copy)]
pub struct ElectionHealth {
    /// When an attempt last ended, however it did.
    pub attempted: Instant,
    /// When the API server last answered one, and whether this replica then led.
    pub answered: Option<(Instant, bool)>,
}

impl Default for ElectionHealth {
    fn default() -> Self {
        Self { attempted: Instant::now(), answered: None }
    }
}

impl ElectionHealth {
    /// An API server that is down fails no liveness probe, as a restart would not help.
    pub fn liveness(self, patience: Duration, now: Instant) -> Result<(), &'static str> {
        let is_stuck = now.duration_since(self.attempted) > patience * 4;
        if is_stuck { Err("the leader election is stuck") } else { Ok(()) }
    }

    pub fn readiness(self, is_at_work: bool, patience: Duration, now: Instant) -> Result<(), &'static str> {
        match self.answered.filter(|(at, _)| now.duration_since(*at) <= patience) {
            None => Err("cannot use the leader's Lease. Check the API server, and the controller's rights"),
            Some((_, true)) if !is_at_work => {
                Err("has lost the Lease, or has not listed the objects. See the log")
            }
            Some(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_api_server_or_an_idle_leader_is_unready_and_only_a_stuck_election_is_dead() {
        let (start, patience) = (Instant::now(), Duration::from_secs(20));
        let after = |seconds| start + Duration::from_secs(seconds);
        let probes = |attempted, leads: Option<bool>, is_at_work, now| {
            let pulse =
                ElectionHealth { attempted: after(attempted), answered: leads.map(|leads| (start, leads)) };
            (
                pulse.liveness(patience, after(now)).is_ok(),
                pulse.readiness(is_at_work, patience, after(now)).is_ok(),
            )
        };
        assert_eq!(probes(0, None, false, 1), (true, false));
        assert_eq!(probes(0, Some(false), false, 1), (true, true));
        assert_eq!(probes(0, Some(true), false, 1), (true, false));
        assert_eq!(probes(0, Some(true), true, 1), (true, true));
        assert_eq!(probes(599, Some(false), false, 600), (true, false));
        assert_eq!(probes(0, Some(true), true, 600), (false, false));
    }
}
