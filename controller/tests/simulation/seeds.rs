//! Runs many seeds. `SEED` is the first, and `SEEDS` is their number, which is 1 if only `SEED` is set.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;

use crate::random;
use crate::world::{Report, Setup, simulate};

const DEFAULT_SEEDS: u64 = 20;

#[derive(Default)]
pub struct Summary {
    failures: Vec<(u64, Report)>,
    pub effects: BTreeSet<&'static str>,
}

pub static SUMMARY: LazyLock<Summary> = LazyLock::new(run_all);

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("SEED and SEEDS are numbers"))
}

fn run_all() -> Summary {
    let first = variable("SEED");
    let count = variable("SEEDS").unwrap_or(if first.is_some() { 1 } else { DEFAULT_SEEDS });
    let taken = AtomicU64::new(0);
    let summary = Mutex::new(Summary::default());
    let work = || {
        while let Some(index) = Some(taken.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count) {
            let seed = first.unwrap_or(1) + index;
            let report = simulate(Setup { seed, is_verbose: count == 1, ..Setup::default() }, random::play);
            let mut summary = summary.lock();
            summary.effects.extend(&report.effects);
            if report.violation.is_some() {
                summary.failures.push((seed, report));
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    let mut summary = summary.into_inner();
    summary.failures.sort_by_key(|(seed, _)| *seed);
    summary
}

#[test]
fn the_promises_hold_for_every_seed() {
    let Some((_, first)) = SUMMARY.failures.first() else { return };
    let describe =
        |(seed, report): &(u64, Report)| format!("SEED={seed}: {}\n", report.violation.as_ref().unwrap());
    panic!("{}\n\n{}", first.trace.join("\n"), SUMMARY.failures.iter().map(describe).collect::<String>());
}

#[test]
fn a_seed_repeats_exactly() {
    let setup = Setup { seed: variable("SEED").unwrap_or(2), ..Setup::default() };
    let [first, second] = [(); 2].map(|()| simulate(setup, random::play).trace);
    assert_eq!(first.iter().zip(&second).find(|(first, second)| first != second), None);
    assert_eq!(first.len(), second.len());
}
