//! When to replace the authority, and how long to keep an old one. Nothing here does I/O or reads a clock.
//!
//! A run is in its record before it reads the keyring for its files. So a list of runs that is made after a rotation
//! was stored has every unfinished run that the old authority signed for. No clock decides that a key may go.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::certificates::Signer;

/// The ids of the runs under way, listed after the keyring was read.
#[derive(Default)]
pub struct Runs {
    pub all: BTreeSet<String>,
    /// Those that will be given no more files.
    pub launched: BTreeSet<String>,
}

#[derive(Clone, PartialEq)]
pub struct Keyring {
    pub current: Signer,
    /// Absent in the Secret of a release that did not rotate.
    pub rotation: Option<Rotation>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    since: Timestamp,
    /// The end that the current authority was made for. A longer validity applies from the next one.
    until: Timestamp,
    /// Runs that had their files before the current authority was made. Without this, one long run would keep every
    /// authority of its time.
    older_runs: BTreeSet<String>,
    retired: Vec<Retired>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retired {
    signer: Signer,
    needed_by: Need,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Need {
    /// Until the rotation is stored, a run that we have not listed can still get its files from this authority.
    AllBut(BTreeSet<String>),
    Only(BTreeSet<String>),
}

impl Need {
    fn includes(&self, run_id: &str) -> bool {
        match self {
            Need::AllBut(runs) => !runs.contains(run_id),
            Need::Only(runs) => runs.contains(run_id),
        }
    }
}

impl Keyring {
    pub fn new(current: Signer, validity: Duration, now: Timestamp) -> Result<Self> {
        let until = now.checked_add(validity)?;
        let rotation = Rotation { since: now, until, older_runs: BTreeSet::new(), retired: Vec::new() };
        Ok(Self { current, rotation: Some(rotation) })
    }

    /// The keyring as it should be now. `make` is called if a new authority is due.
    pub fn next(
        self,
        runs: &Runs,
        validity: Duration,
        now: Timestamp,
        make: impl FnOnce() -> Result<Signer>,
    ) -> Result<Self> {
        let is_due = self.time_left(validity, now).is_zero();
        // An inherited authority gets a whole term, so that replicas of both releases agree during the upgrade.
        let Some(mut rotation) = self.rotation else { return Self::new(self.current, validity, now) };
        rotation.retired.retain_mut(|old| {
            let left: BTreeSet<_> =
                runs.all.iter().filter(|id| old.needed_by.includes(id)).cloned().collect();
            let is_needed = !left.is_empty();
            old.needed_by = Need::Only(left);
            is_needed
        });
        if !is_due {
            return Ok(Self { current: self.current, rotation: Some(rotation) });
        }
        let outgoing = Retired { signer: self.current, needed_by: Need::AllBut(rotation.older_runs) };
        let rotation = Rotation {
            since: now,
            until: now.checked_add(validity)?,
            older_runs: runs.launched.clone(),
            retired: rotation.retired.into_iter().chain([outgoing]).collect(),
        };
        Ok(Self { current: make()?, rotation: Some(rotation) })
    }

    /// Whether [`Self::next`] would change nothing, whatever runs there are. Listing those reads every record.
    pub fn is_at_rest(&self, validity: Duration, now: Timestamp) -> bool {
        self.rotation.as_ref().is_some_and(|it| it.retired.is_empty())
            && !self.time_left(validity, now).is_zero()
    }

    /// Until the current authority is to be replaced.
    pub fn time_left(&self, validity: Duration, now: Timestamp) -> Duration {
        let Some(Rotation { since, until, .. }) = &self.rotation else { return validity };
        let end = since.checked_add(validity).map_or(*until, |end| end.min(*until));
        end.duration_since(now).try_into().unwrap_or_default()
    }

    /// The authorities that may have signed the run's certificate, and so the only ones that are trusted for it.
    pub fn signers_for(&self, run_id: &str) -> impl Iterator<Item = &Signer> {
        let is_older = self.rotation.as_ref().is_some_and(|rotation| rotation.older_runs.contains(run_id));
        let retired = self.rotation.iter().flat_map(|rotation| &rotation.retired);
        let retired = retired.filter(move |old| old.needed_by.includes(run_id)).map(|old| &old.signer);
        (!is_older).then_some(&self.current).into_iter().chain(retired)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{at, seeded};

    const MINUTE: Duration = Duration::from_secs(60);

    fn made_at(second: i64) -> Signer {
        Signer { certificate: second.to_string(), key: String::new() }
    }

    fn first() -> Keyring {
        Keyring::new(made_at(0), MINUTE, at(0)).unwrap()
    }

    fn checked(keyring: Keyring, runs: &Runs, second: i64) -> Keyring {
        keyring.next(runs, MINUTE, at(second), || Ok(made_at(second))).unwrap()
    }

    fn names<'a>(signers: impl Iterator<Item = &'a Signer>) -> Vec<&'a str> {
        signers.map(|signer| signer.certificate.as_str()).collect()
    }

    fn retired(keyring: &Keyring) -> Vec<&str> {
        names(keyring.rotation.iter().flat_map(|rotation| &rotation.retired).map(|old| &old.signer))
    }

    #[test]
    fn an_authority_is_replaced_when_its_term_ends_and_goes_if_no_run_needs_it() {
        assert!(checked(first(), &Runs::default(), 59) == first());
        let rotated = checked(first(), &Runs::default(), 60);
        assert_eq!(names(rotated.signers_for("unlisted")), ["60", "0"]);
        assert!(retired(&checked(rotated, &Runs::default(), 60)).is_empty());
    }

    #[test]
    fn a_long_run_keeps_only_its_own_authority_which_no_later_run_trusts() {
        let runs = Runs { all: ["long".into()].into(), launched: ["long".into()].into() };
        let keyring = (1..=601).fold(first(), |keyring, second| checked(keyring, &runs, second));
        assert_eq!(retired(&keyring), ["0"]);
        assert_eq!(names(keyring.signers_for("long")), ["0"]);
        assert_eq!(names(keyring.signers_for("later")), ["600"]);
        assert!(retired(&checked(keyring, &Runs::default(), 602)).is_empty());
    }

    #[test]
    fn a_shorter_validity_applies_at_once_and_a_longer_one_from_the_next_authority() {
        assert_eq!(first().time_left(MINUTE / 2, at(10)), Duration::from_secs(20));
        assert_eq!(first().time_left(MINUTE * 2, at(10)), Duration::from_secs(50));
    }

    #[test]
    fn an_inherited_authority_serves_a_whole_term() {
        let adopted = checked(Keyring { current: made_at(-1), rotation: None }, &Runs::default(), 1000);
        assert!(adopted.current == made_at(-1));
        assert_eq!(adopted.time_left(MINUTE, at(1000)), MINUTE);
    }

    /// Runs, and controllers whose checks are cut into their read, list and write.
    #[derive(Default)]
    struct Model {
        version: u32,
        /// Each slot's run: its id, its authority once it has files, and whether it is launched.
        runs: BTreeMap<usize, (String, Option<Signer>, bool)>,
        checks: BTreeMap<usize, (u32, Keyring, Option<Runs>)>,
    }

    impl Model {
        fn step_run(&mut self, slot: usize, stored: &Keyring, step: i64) {
            let next = match self.runs.remove(&slot) {
                None => (step.to_string(), None, false),
                Some((id, None, _)) => (id, Some(stored.current.clone()), false),
                Some((id, signer, false)) => (id, signer, true),
                Some(_) => return,
            };
            self.runs.insert(slot, next);
        }

        fn step_check(&mut self, controller: usize, stored: &mut Keyring, step: i64, now: Timestamp) {
            let next = match self.checks.remove(&controller) {
                None => (self.version, stored.clone(), None),
                Some((version, read, None)) => (version, read, Some(self.list())),
                Some((version, read, Some(runs))) if version == self.version => {
                    *stored = read.next(&runs, MINUTE, now, || Ok(made_at(step))).unwrap();
                    self.version += 1;
                    return;
                }
                Some(_) => return,
            };
            self.checks.insert(controller, next);
        }

        fn list(&self) -> Runs {
            let runs = || self.runs.values();
            Runs {
                all: runs().map(|run| run.0.clone()).collect(),
                launched: runs().filter(|run| run.2).map(|run| run.0.clone()).collect(),
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn no_run_loses_its_authority_however_controllers_interleave_and_their_clocks_differ(
            steps in prop::collection::vec((0..9_usize, -100..100_i64), 0..300),
        ) {
            let (mut model, mut stored) = (Model::default(), first());
            for (step, (actor, skew)) in (1..).zip(steps) {
                match actor {
                    0..3 => model.step_run(actor, &stored, step),
                    _ => model.step_check(usize::from(actor == 3), &mut stored, step, at(step * 10 + skew)),
                }
                for (id, signer, _) in model.runs.values() {
                    prop_assert!(signer.iter().all(|own| stored.signers_for(id).any(|kept| kept == own)));
                }
            }
        }
    }
}
