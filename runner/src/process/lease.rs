//! The lease that a run needs in order to act.
//!
//! The controller cannot tell a dead node from a partitioned one. So a run may act only while it has a grant, counted
//! from when it asked. The controller waits for the last grant to expire before it lets another run begin.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Valid,
    Expired,
    Revoked,
}

#[derive(Clone, Copy, Default)]
struct LeaseGrant {
    /// Zero if no lease is needed.
    length: Duration,
    until: Option<Instant>,
    revoked: bool,
    thaw_forbidden: bool,
}

impl LeaseGrant {
    fn state(&self, now: Instant) -> LeaseState {
        if self.revoked {
            LeaseState::Revoked
        } else if self.length.is_zero() || self.until.is_some_and(|until| now < until) {
            LeaseState::Valid
        } else {
            LeaseState::Expired
        }
    }
}

#[derive(Default)]
pub struct Lease(watch::Sender<LeaseGrant>);

impl Lease {
    pub fn require(&self, length: Duration) {
        self.0.send_modify(|grant| grant.length = length);
    }

    pub fn length(&self) -> Duration {
        self.0.borrow().length
    }

    pub fn grant(&self, asked_at: Instant) {
        self.0.send_modify(|grant| grant.until = grant.until.max(asked_at.checked_add(grant.length)));
    }

    pub fn revoke(&self) {
        self.0.send_modify(|grant| grant.revoked = true);
    }

    pub fn forbid_thaw(&self) {
        self.0.send_modify(|grant| grant.thaw_forbidden = true);
    }

    pub fn state(&self) -> LeaseState {
        self.0.borrow().state(Instant::now())
    }

    pub fn may_thaw(&self) -> bool {
        !self.0.borrow().thaw_forbidden
    }

    /// Returns the new state as soon as it differs from `known`.
    pub async fn changed_from(&self, known: LeaseState) -> LeaseState {
        let mut changes = self.0.subscribe();
        loop {
            let grant = *changes.borrow_and_update();
            let state = grant.state(Instant::now());
            if state != known {
                return state;
            }
            let expiry = grant.until.filter(|_| state == LeaseState::Valid && !grant.length.is_zero());
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_counts_from_its_request_and_a_late_one_shortens_nothing() {
        let lease = Lease::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let state = |seconds| lease.0.borrow().state(at(seconds));
        lease.require(Duration::from_secs(40));
        assert_eq!(state(0), LeaseState::Expired);
        lease.grant(at(10));
        lease.grant(at(5));
        assert_eq!((state(49), state(50)), (LeaseState::Valid, LeaseState::Expired));
        lease.revoke();
        lease.grant(at(20));
        assert_eq!(state(21), LeaseState::Revoked);
    }
}
