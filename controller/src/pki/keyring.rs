//! When to replace the CA, and how long to keep an old one. Nothing here does I/O or reads a clock.
//!
//! No run loses the CA that signed its certificate. A run is in its record before it gets its files, so a list of runs
//! that is made once the old CA has stopped signing has every unfinished run that needs that CA. A CA stops signing
//! when its rotation is stored and no controller uses a cached copy of it any longer.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::certificates::Signer;

/// How long after reading the keyring a controller may sign with its copy.
pub const MAX_CACHE_AGE: Duration = Duration::from_hours(1);
/// Covers the difference between two controllers' clocks, and the duration of a check.
pub const CLOCK_MARGIN: Duration = Duration::from_hours(1);

/// The IDs of the active runs, listed after the keyring was read.
#[derive(Default)]
pub struct Runs {
    pub all: BTreeSet<String>,
    /// The runs that already have their files, and will not get new ones.
    pub launched: BTreeSet<String>,
}

#[derive(Clone, PartialEq)]
pub struct Keyring {
    pub current: Signer,
    pub rotation: Rotation,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    since: Timestamp,
    /// The end of the current CA's validity when it was created. A longer validity applies from the next CA.
    until: Timestamp,
    /// The runs that had their files before the current CA was created. Without this list, one long run would retain
    /// every CA that was created while it ran.
    older_runs: BTreeSet<String>,
    retired: Vec<Retired>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retired {
    signer: Signer,
    needed_by: RetainedFor,
    /// Set if the CA was replaced early. Until this time, a controller may still sign with its cached copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cached_until: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RetainedFor {
    /// Used until the CA has stopped signing, because a run that was not listed can still get its files from it.
    AllBut(BTreeSet<String>),
    Only(BTreeSet<String>),
}

impl RetainedFor {
    fn includes(&self, run_id: &str) -> bool {
        match self {
            Self::AllBut(runs) => !runs.contains(run_id),
            Self::Only(runs) => runs.contains(run_id),
        }
    }
}

impl Retired {
    /// Keeps the CA only for the listed runs that may need it. Returns `None` if there is no such run.
    fn narrowed(self, runs: &Runs, now: Timestamp) -> Option<Self> {
        if self.cached_until.is_some_and(|until| now < until) {
            return Some(self);
        }
        let users: BTreeSet<_> = runs.all.iter().filter(|id| self.needed_by.includes(id)).cloned().collect();
        if users.is_empty() {
            return None;
        }
        Some(Self { signer: self.signer, needed_by: RetainedFor::Only(users), cached_until: None })
    }
}

impl Keyring {
    pub fn new(current: Signer, validity: Duration, now: Timestamp) -> Result<Self> {
        let until = now.checked_add(validity)?;
        let rotation = Rotation { since: now, until, older_runs: BTreeSet::new(), retired: Vec::new() };
        Ok(Self { current, rotation })
    }

    /// Returns the keyring as it should be at `now`, which must be a time before `runs` were listed.
    pub fn next(
        self,
        runs: &Runs,
        validity: Duration,
        now: Timestamp,
        new_signer: impl FnOnce() -> Result<Signer>,
    ) -> Result<Self> {
        let is_due = self.time_left(validity, now).is_zero();
        let Self { current, mut rotation } = self;
        rotation.retired = rotation.retired.into_iter().filter_map(|old| old.narrowed(runs, now)).collect();
        if !is_due {
            return Ok(Self { current, rotation });
        }
        let copies_expire_at = rotation.until.min(now.checked_add(MAX_CACHE_AGE + CLOCK_MARGIN)?);
        let may_be_cached = now < rotation.until && rotation.is_cacheable(rotation.since);
        rotation.retired.push(Retired {
            signer: current,
            needed_by: RetainedFor::AllBut(rotation.older_runs),
            cached_until: may_be_cached.then_some(copies_expire_at),
        });
        let rotation = Rotation {
            since: now,
            until: now.checked_add(validity)?,
            older_runs: runs.launched.clone(),
            retired: rotation.retired,
        };
        Ok(Self { current: new_signer()?, rotation })
    }

    /// Whether the result of [`Self::next`] depends on the runs. Listing them reads every record.
    pub fn needs_runs(&self, validity: Duration, now: Timestamp) -> bool {
        !self.rotation.retired.is_empty() || self.time_left(validity, now).is_zero()
    }

    /// The time until the current CA is due to be replaced.
    pub fn time_left(&self, validity: Duration, now: Timestamp) -> Duration {
        let Rotation { since, until, .. } = self.rotation;
        let end = since.checked_add(validity).map_or(until, |end| end.min(until));
        end.duration_since(now).try_into().unwrap_or_default()
    }

    /// Whether the current CA's stored end is far enough away for a controller to sign with a cached copy.
    pub fn is_cacheable(&self, now: Timestamp) -> bool {
        self.rotation.is_cacheable(now)
    }

    /// The CAs that may have signed the run's certificate. No other CA is trusted for that run.
    pub fn signers_for(&self, run_id: &str) -> impl Iterator<Item = &Signer> {
        let current = (!self.rotation.older_runs.contains(run_id)).then_some(&self.current);
        let retired = self.rotation.retired.iter().filter(move |old| old.needed_by.includes(run_id));
        current.into_iter().chain(retired.map(|old| &old.signer))
    }
}

impl Rotation {
    fn is_cacheable(&self, now: Timestamp) -> bool {
        // A clock that is behind must not make a short-lived CA cacheable.
        now.max(self.since).checked_add(CLOCK_MARGIN).is_ok_and(|later| later < self.until)
    }
}

#[cfg(test)]
mod tests;
