//! Tests the real takeover rules against a model. Its network loses, delays and reorders messages. Its two
//! controllers both think that they lead, crash at any time, and act on stale reads.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::model::{Record, Stage};
use crate::run::takeover::{self, LEASE, LeaseDecision, Move};
use crate::testing::run;

#[derive(Clone, Copy, Debug)]
enum ModelEvent {
    AdvanceTime(u64),
    RequestLease,
    /// This and the next two pick one of the messages in flight.
    ReadRecordForRequest(usize),
    DeliverGrant(usize),
    Lose(usize),
    /// This and the rest name a controller.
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
    /// The messages in flight, each as the time at which the runner requested the lease.
    requests: Vec<Duration>,
    grants: Vec<Duration>,
    runner_acts_until: Duration,
}

impl Model {
    fn apply(&mut self, event: ModelEvent, lease: Duration) {
        let pick = |messages: &mut Vec<Duration>, index: usize| {
            (!messages.is_empty()).then(|| messages.remove(index % messages.len()))
        };
        match event {
            ModelEvent::AdvanceTime(seconds) => self.now += Duration::from_secs(seconds),
            ModelEvent::RequestLease => self.requests.push(self.now),
            ModelEvent::ReadRecordForRequest(index) => {
                let requested_at = pick(&mut self.requests, index);
                self.grants.extend(requested_at.filter(|_| {
                    takeover::lease_decision(self.record.current.as_ref(), "id") == LeaseDecision::Grant
                }));
            }
            ModelEvent::DeliverGrant(index) => {
                let until = pick(&mut self.grants, index).map(|requested_at| requested_at + lease);
                self.runner_acts_until = self.runner_acts_until.max(until.unwrap_or_default());
            }
            ModelEvent::Lose(index) => {
                pick(if index % 2 == 0 { &mut self.requests } else { &mut self.grants }, index / 2);
            }
            ModelEvent::Observe(who) => self.observe(who),
            ModelEvent::Act(who) => match self.controllers[who].decided.take() {
                Some((version, Move::Mark)) => self.swap(version, Some(Some(format!("mark {version}")))),
                Some((version, Move::TakeOver)) => self.swap(version, None),
                _ => {}
            },
            ModelEvent::CancelTakeover(who) => {
                if let Some((version, _)) = self.controllers[who].decided.take() {
                    self.swap(version, Some(None));
                }
            }
            ModelEvent::Restart(who) => self.controllers[who] = Controller::default(),
        }
    }

    fn observe(&mut self, who: usize) {
        let Some(run) = &self.record.current else { return };
        let controller = &mut self.controllers[who];
        let now = self.now;
        let earlier =
            controller.mark_seen.take().filter(|(mark, _)| Some(mark) == run.takeover_mark.as_ref());
        controller.mark_seen = earlier.or(run.takeover_mark.clone().map(|mark| (mark, now)));
        let marked_for = controller.mark_seen.as_ref().map(|(_, since)| now - *since);
        // Either controller may find the runner unreachable, whatever the other one sees.
        controller.decided = Some((self.version, takeover::next_move(Duration::MAX, marked_for)));
    }

    /// Sets the mark, or with `None` takes the run over, if the record is unchanged since it was read.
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
fn play(events: &[ModelEvent], runners_lease: Duration) -> Result<bool, String> {
    let mut model = Model {
        record: Record { current: Some(run(Stage::Applying)), ..Record::default() },
        ..Model::default()
    };
    for &event in events {
        model.apply(event, runners_lease);
        if model.record.current.is_none() && model.runner_acts_until > model.now {
            return Err(format!("two actors at {:?}", model.now));
        }
    }
    Ok(model.record.current.is_none())
}

fn random_event(random: &mut TestRng) -> ModelEvent {
    let kind = random.next_u32() % 26;
    let detail = random.next_u32() as usize;
    match kind {
        0..4 => ModelEvent::AdvanceTime(1 + detail as u64 % 19),
        4..7 => ModelEvent::RequestLease,
        7..10 => ModelEvent::ReadRecordForRequest(detail),
        10..13 => ModelEvent::DeliverGrant(detail),
        13 => ModelEvent::Lose(detail),
        14..19 => ModelEvent::Observe(detail % 2),
        19..24 => ModelEvent::Act(detail % 2),
        24 => ModelEvent::CancelTakeover(detail % 2),
        _ => ModelEvent::Restart(detail % 2),
    }
}

fn outcomes(runners_lease: Duration) -> Vec<Result<bool, String>> {
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, b"the same history");
    (0..5000).map(|_| play(&[(); 150].map(|()| random_event(&mut random)), runners_lease)).collect()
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
fn the_model_catches_a_runner_that_acts_after_its_lease() {
    assert!(outcomes(LEASE * 2).iter().any(Result::is_err));
}
