//! The takeover rules, against a runner and a network that loses, delays and reorders, with two controllers that
//! both think they lead, crash at will, and act on stale reads. The rules are the real ones; the rest is a model.

use std::time::Duration;

use proptest::prelude::*;

use crate::decide::takeover::{self, Answer, LEASE, Move};
use crate::store::record::{Record, Stage};
use crate::testing::{run, seeded};

#[derive(Clone, Copy, Debug)]
enum Happening {
    Pass(u64),
    Ask,
    /// Each of these picks one of the messages under way.
    ReadRecordForAsk(usize),
    DeliverGrant(usize),
    Lose(usize),
    /// Each of these names a controller.
    Observe(usize),
    Act(usize),
    Reinstate(usize),
    Restart(usize),
}

#[derive(Clone, Default)]
struct Controller {
    /// The record's version as last read, and what was decided from it.
    decided: Option<(u64, Move)>,
    mark_seen: Option<(String, Duration)>,
}

#[derive(Default)]
struct Model {
    now: Duration,
    record: Record,
    version: u64,
    controllers: [Controller; 2],
    /// Messages under way, each as the time of its ask.
    asks: Vec<Duration>,
    grants: Vec<Duration>,
    runner_acts_until: Duration,
}

impl Model {
    fn happen(&mut self, happening: Happening, lease: Duration) {
        let pick = |messages: &mut Vec<Duration>, index: usize| {
            (!messages.is_empty()).then(|| messages.remove(index % messages.len()))
        };
        match happening {
            Happening::Pass(seconds) => self.now += Duration::from_secs(seconds),
            Happening::Ask => self.asks.push(self.now),
            Happening::ReadRecordForAsk(index) => {
                let asked_at = pick(&mut self.asks, index);
                self.grants
                    .extend(asked_at.filter(|_| takeover::answer(&self.record, "id") == Answer::Grant));
            }
            Happening::DeliverGrant(index) => {
                let until = pick(&mut self.grants, index).map(|asked_at| asked_at + lease);
                self.runner_acts_until = self.runner_acts_until.max(until.unwrap_or_default());
            }
            Happening::Lose(index) => {
                drop(pick(if index % 2 == 0 { &mut self.asks } else { &mut self.grants }, index / 2))
            }
            Happening::Observe(who) => self.observe(who),
            Happening::Act(who) => match self.controllers[who].decided.take() {
                Some((version, Move::Mark)) => self.swap(version, Some(Some(format!("mark {version}")))),
                Some((version, Move::TakeOver)) => self.swap(version, None),
                _ => {}
            },
            Happening::Reinstate(who) => {
                if let Some((version, _)) = self.controllers[who].decided.take() {
                    self.swap(version, Some(None));
                }
            }
            Happening::Restart(who) => self.controllers[who] = Controller::default(),
        }
    }

    fn observe(&mut self, who: usize) {
        let Some(run) = &self.record.current else { return };
        let (controller, now) = (&mut self.controllers[who], self.now);
        let earlier =
            controller.mark_seen.take().filter(|(mark, _)| Some(mark) == run.takeover_mark.as_ref());
        controller.mark_seen = earlier.or(run.takeover_mark.clone().map(|mark| (mark, now)));
        let marked_for = controller.mark_seen.as_ref().map(|(_, since)| now - *since);
        // Any controller may think the runner silent, whatever the other hears.
        controller.decided = Some((self.version, takeover::next_move(Duration::MAX, marked_for)));
    }

    /// Sets the mark, or with `None` gives the run up, if the record is still as it was read.
    fn swap(&mut self, read_version: u64, mark: Option<Option<String>>) {
        if read_version == self.version {
            self.version += 1;
            self.record.current = self.record.current.take().zip(mark).map(|(mut run, mark)| {
                run.takeover_mark = mark;
                run
            });
        }
    }
}

/// Returns whether a takeover happened, or an error if the runner could act after it.
fn play(happenings: &[Happening], runners_lease: Duration) -> Result<bool, String> {
    let mut model = Model {
        record: Record { current: Some(run(Stage::Applying)), ..Record::default() },
        ..Model::default()
    };
    for &happening in happenings {
        model.happen(happening, runners_lease);
        if model.record.current.is_none() && model.runner_acts_until > model.now {
            return Err(format!("two actors at {:?}", model.now));
        }
    }
    Ok(model.record.current.is_none())
}

fn histories() -> impl Strategy<Value = Vec<Happening>> {
    let happening = prop_oneof![
        4 => (1..20u64).prop_map(Happening::Pass),
        3 => Just(Happening::Ask),
        3 => (0..8usize).prop_map(Happening::ReadRecordForAsk),
        3 => (0..8usize).prop_map(Happening::DeliverGrant),
        1 => (0..8usize).prop_map(Happening::Lose),
        5 => (0..2usize).prop_map(Happening::Observe),
        5 => (0..2usize).prop_map(Happening::Act),
        1 => (0..2usize).prop_map(Happening::Reinstate),
        1 => (0..2usize).prop_map(Happening::Restart),
    ];
    proptest::collection::vec(happening, 150)
}

fn outcomes(runners_lease: Duration) -> Vec<Result<bool, String>> {
    let mut runner = proptest::test_runner::TestRunner::new(seeded(0));
    let mut next = || proptest::strategy::ValueTree::current(&histories().new_tree(&mut runner).unwrap());
    (0..2000).map(|_| play(&next(), runners_lease)).collect()
}

#[test]
fn there_are_never_two_actors() {
    let takeovers: Result<Vec<bool>, _> = outcomes(LEASE).into_iter().collect();
    assert!(
        takeovers.unwrap().iter().filter(|happened| **happened).count() > 1000,
        "too few histories reach a takeover"
    );
}

#[test]
fn the_model_catches_a_runner_that_outstays_its_lease() {
    assert!(outcomes(LEASE * 2).iter().any(Result::is_err));
}
