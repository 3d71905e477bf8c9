//! The right to act.
//!
//! The controller cannot tell a dead node from one that is cut off. So a run may act only while it has a grant,
//! counted from when it asked, and the controller waits out the last grant before it lets another run begin.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Valid,
    Lapsed,
    Revoked,
}

#[derive(Clone, Copy, Default)]
struct Terms {
    /// Zero where no lease is needed.
    length: Duration,
    until: Option<Instant>,
    revoked: bool,
    thaw_forbidden: bool,
}

impl Terms {
    fn standing(&self, now: Instant) -> Standing {
        if self.revoked {
            Standing::Revoked
        } else if self.length.is_zero() || self.until.is_some_and(|until| now < until) {
            Standing::Valid
        } else {
            Standing::Lapsed
        }
    }
}

#[derive(Default)]
pub struct Lease(watch::Sender<Terms>);

impl Lease {
    pub fn require(&self, length: Duration) {
        self.0.send_modify(|terms| terms.length = length);
    }

    pub fn length(&self) -> Duration {
        self.0.borrow().length
    }

    pub fn grant(&self, asked_at: Instant) {
        self.0.send_modify(|terms| terms.until = terms.until.max(asked_at.checked_add(terms.length)));
    }

    pub fn revoke(&self) {
        self.0.send_modify(|terms| terms.revoked = true);
    }

    pub fn forbid_thaw(&self) {
        self.0.send_modify(|terms| terms.thaw_forbidden = true);
    }

    pub fn may_thaw(&self) -> bool {
        !self.0.borrow().thaw_forbidden
    }

    /// Resolves with the new standing as soon as it is not `known`.
    pub async fn leaves(&self, known: Standing) -> Standing {
        let mut changes = self.0.subscribe();
        loop {
            let terms = *changes.borrow_and_update();
            let standing = terms.standing(Instant::now());
            if standing != known {
                return standing;
            }
            let lapse = terms.until.filter(|_| standing == Standing::Valid && !terms.length.is_zero());
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(lapse.unwrap_or_else(Instant::now)), if lapse.is_some() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_counts_from_the_ask_and_a_late_one_shortens_nothing() {
        let (lease, start) = (Lease::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let standing = |seconds| lease.0.borrow().standing(at(seconds));
        lease.require(Duration::from_secs(40));
        assert_eq!(standing(0), Standing::Lapsed);
        lease.grant(at(10));
        lease.grant(at(5));
        assert_eq!((standing(49), standing(50)), (Standing::Valid, Standing::Lapsed));
        lease.revoke();
        lease.grant(at(20));
        assert_eq!(standing(21), Standing::Revoked);
    }
}
