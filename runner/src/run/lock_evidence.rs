//! What `once` of release 775f34c stored in place of its lock's id: the host, and the time in which the engine asked for
//! the lock.
//!
//! An engine that began to wait for the lock in that time fits too. So the first lock that fits becomes the crashed run's
//! id, and no later one counts.

use belay_proto::LockInfo;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct LockEvidence {
    pub hostname: String,
    pub began: Timestamp,
    pub seen_holding: Timestamp,
}

impl LockEvidence {
    pub fn covers(&self, lock: &LockInfo) -> bool {
        let created =
            Timestamp::strptime("%F %T%.f %z", lock.created.trim_end_matches(char::is_alphabetic).trim_end());
        lock.host() == Some(&self.hostname)
            && created.is_ok_and(|created| (self.began..=self.seen_holding).contains(&created))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_from_the_same_host_at_another_time_is_not_covered() {
        let began = "2026-01-02T03:04:05Z".parse().unwrap();
        let seen_holding = "2026-01-02T03:04:06Z".parse().unwrap();
        let evidence = LockEvidence { hostname: "ci".into(), began, seen_holding };
        let covers = |who: &str, time: &str| {
            evidence.covers(&LockInfo {
                who: who.into(),
                created: format!("2026-01-02 {time} +0000 UTC"),
                ..LockInfo::default()
            })
        };
        assert!(covers("me@ci", "03:04:05.123456789") && covers("me@ci", "03:04:06"));
        assert!(!covers("me@ci", "03:04:04.9") && !covers("me@ci", "03:04:06.1"));
        assert!(!covers("me@other", "03:04:05.5") && !covers("me@ci", ""));
    }
}
