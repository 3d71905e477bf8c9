use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::testing::{at, seeded};

const MINUTE: Duration = Duration::from_secs(60);

fn signer(second: i64) -> Signer {
    Signer { certificate: second.to_string(), key: String::new() }
}

fn first() -> Keyring {
    Keyring::new(signer(0), MINUTE, at(0)).unwrap()
}

fn checked(keyring: Keyring, runs: &Runs, second: i64) -> Keyring {
    keyring.next(runs, MINUTE, at(second), || Ok(signer(second))).unwrap()
}

fn names<'a>(signers: impl Iterator<Item = &'a Signer>) -> Vec<&'a str> {
    signers.map(|signer| signer.certificate.as_str()).collect()
}

fn retired(keyring: &Keyring) -> Vec<&str> {
    names(keyring.rotation.retired.iter().map(|old| &old.signer))
}

#[test]
fn a_ca_is_replaced_when_it_is_due_and_removed_if_no_run_needs_it() {
    assert!(checked(first(), &Runs::default(), 59) == first());
    let rotated = checked(first(), &Runs::default(), 60);
    assert_eq!(names(rotated.signers_for("unlisted")), ["60", "0"]);
    assert!(retired(&checked(rotated, &Runs::default(), 60)).is_empty());
}

#[test]
fn a_long_run_retains_only_its_own_ca_which_no_later_run_trusts() {
    let runs = Runs { all: ["long".into()].into(), launched: ["long".into()].into() };
    let keyring = (1..=601).fold(first(), |keyring, second| checked(keyring, &runs, second));
    assert_eq!(retired(&keyring), ["0"]);
    assert_eq!(names(keyring.signers_for("long")), ["0"]);
    assert_eq!(names(keyring.signers_for("later")), ["600"]);
    assert!(retired(&checked(keyring, &Runs::default(), 602)).is_empty());
}

#[test]
fn a_shorter_validity_applies_at_once_and_a_longer_one_from_the_next_ca() {
    assert_eq!(first().time_left(MINUTE / 2, at(10)), Duration::from_secs(20));
    assert_eq!(first().time_left(MINUTE * 2, at(10)), Duration::from_secs(50));
}

#[test]
fn a_ca_that_is_replaced_early_is_kept_until_every_copy_has_expired() {
    let weekly = Keyring::new(signer(0), Duration::from_hours(168), at(0)).unwrap();
    let rotated = checked(weekly, &Runs::default(), 60);
    let is_kept_at = |second| retired(&checked(rotated.clone(), &Runs::default(), second)).contains(&"0");
    assert!(is_kept_at(60 + 7199));
    assert!(!is_kept_at(60 + 7200));
}

#[test]
fn a_ca_that_was_never_cacheable_is_removed_at_once_even_if_it_is_replaced_early() {
    let hourly = Keyring::new(signer(0), CLOCK_MARGIN, at(0)).unwrap();
    assert!(!hourly.is_cacheable(at(-100)));
    let rotated = checked(hourly, &Runs::default(), 60);
    assert!(retired(&checked(rotated, &Runs::default(), 60)).is_empty());
}

/// Runs and controllers, where each check is split into its read, its list and its write.
#[derive(Default)]
struct Model {
    version: u32,
    /// Each slot's run: its id, its CA once it has files, and whether it is launched.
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
                *stored = read.next(&runs, MINUTE, now, || Ok(signer(step))).unwrap();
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
    fn no_run_loses_its_ca_however_controllers_interleave_and_their_clocks_differ(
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
