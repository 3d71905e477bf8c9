//! The takeover rules, against a runner and a network that loses, delays and reorders, with two controllers that
//! both think they lead, crash at will, and act on stale reads. The rules are the real ones; the rest is a model.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::model::{Record, Stage};
use crate::run::takeover::{self, LEASE, LeaseDecision, Move};
use crate::testing::run;

#[derive(Clone, Copy, Debug)]
enum Happening {
    Reconciler(u64),
    Ask,
    /// Each of these picks one of the messages under way.
    ReadRecordForAsk(usize),
    DeliverGrant(usize),
    Lose(usize),
    /// Each of these names a controller.
    Observe(usize),
    Act(usize),
    CancelTakeover(usize),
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
            Happening::Reconciler(seconds) => self.now += Duration::from_secs(seconds),
            Happening::Ask => self.asks.push(self.now),
            Happening::ReadRecordForAsk(index) => {
                let asked_at = pick(&mut self.asks, index);
                self.grants.extend(asked_at.filter(|_| {
                    takeover::lease_decision(self.record.current.as_ref(), "id") == LeaseDecision::Grant
                }));
            }
            Happening::DeliverGrant(index) => {
                let until = pick(&mut self.grants, index).map(|asked_at| asked_at + lease);
                self.runner_acts_until = self.runner_acts_until.max(until.unwrap_or_default());
            }
            Happening::Lose(index) => {
                pick(if index % 2 == 0 { &mut self.asks } else { &mut self.grants }, index / 2);
            }
            Happening::Observe(who) => self.observe(who),
            Happening::Act(who) => match self.controllers[who].decided.take() {
                Some((version, Move::Mark)) => self.swap(version, Some(Some(format!("mark {version}")))),
                Some((version, Move::TakeOver)) => self.swap(version, None),
                _ => {}
            },
            Happening::CancelTakeover(who) => {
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

fn happening(random: &mut TestRng) -> Happening {
    let (kind, detail) = (random.next_u32() % 26, random.next_u32() as usize);
    match kind {
        0..4 => Happening::Reconciler(1 + detail as u64 % 19),
        4..7 => Happening::Ask,
        7..10 => Happening::ReadRecordForAsk(detail),
        10..13 => Happening::DeliverGrant(detail),
        13 => Happening::Lose(detail),
        14..19 => Happening::Observe(detail % 2),
        19..24 => Happening::Act(detail % 2),
        24 => Happening::CancelTakeover(detail % 2),
        _ => Happening::Restart(detail % 2),
    }
}

fn outcomes(runners_lease: Duration) -> Vec<Result<bool, String>> {
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, b"the same history");
    (0..5000).map(|_| play(&[(); 150].map(|()| happening(&mut random)), runners_lease)).collect()
}

#[test]
fn there_are_never_two_actors() {
    let takeovers: Result<Vec<bool>, _> = outcomes(LEASE).into_iter().collect();
    assert!(
        takeovers.unwrap().iter().filter(|happened| **happened).count() > 2500,
        "too few histories reach a takeover"
    );
}

#[test]
fn the_model_catches_a_runner_that_outstays_its_lease() {
    assert!(outcomes(LEASE * 2).iter().any(Result::is_err));
}
