//! Passes that are owed to many objects at once, as after a start or a change of an input that they share. They are
//! let in a few at a time, so that the news of a run or a new object never waits behind thousands of them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use belay_core::model::NamespacedName;
use belay_store::Shared;
use futures::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::trigger::ReconcileTrigger;

const AT_ONCE: usize = 8;
/// An input that keeps changing must not keep other objects from their first pass.
const LAST_LINES_TURN: usize = 4;
/// A pass that takes longer is waiting for something else than the API server.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Likelihood {
    /// There is something to do, as far as we can tell.
    Work,
    Nothing,
}

#[derive(Default)]
struct Owed {
    /// The lines may also have keys that have had their pass since.
    keys: HashSet<NamespacedName>,
    first: VecDeque<NamespacedName>,
    in_first: HashSet<NamespacedName>,
    last: VecDeque<NamespacedName>,
    taken: usize,
}

impl Owed {
    fn add(&mut self, key: NamespacedName, likelihood: Likelihood) {
        let is_new = self.keys.insert(key.clone());
        match likelihood {
            Likelihood::Work if self.in_first.insert(key.clone()) => self.first.push_back(key),
            Likelihood::Nothing if is_new => self.last.push_back(key),
            _ => {}
        }
    }

    fn next(&mut self) -> Option<NamespacedName> {
        loop {
            self.taken += 1;
            let overdue =
                if self.taken.is_multiple_of(LAST_LINES_TURN) { self.last.pop_front() } else { None };
            let Some(key) = overdue.or_else(|| self.first.pop_front()).or_else(|| self.last.pop_front())
            else {
                *self = Self::default();
                return None;
            };
            self.in_first.remove(&key);
            if self.keys.remove(&key) {
                return Some(key);
            }
        }
    }
}

#[derive(Default)]
pub struct ResyncQueue {
    owed: watch::Sender<Owed>,
    let_in: Shared<HashMap<NamespacedName, Turn>>,
}

/// Lets the next one in when it is dropped.
pub type Turn = oneshot::Sender<()>;

impl ResyncQueue {
    pub fn add(&self, keys: impl IntoIterator<Item = NamespacedName>, likelihood: Likelihood) {
        self.owed.send_modify(|owed| keys.into_iter().for_each(|key| owed.add(key, likelihood)));
    }

    /// For a pass that is about to read the object, whatever has caused it.
    pub fn take(&self, key: &NamespacedName) -> Option<Turn> {
        self.owed.send_if_modified(|owed| owed.keys.remove(key));
        self.let_in.with(|all| all.remove(key))
    }

    pub fn size(&self) -> usize {
        self.owed.borrow().keys.len() + self.let_in.with(|all| all.len())
    }

    pub async fn emptied(&self) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.owed.subscribe().wait_for(|owed| owed.keys.is_empty()).await;
    }

    pub async fn work_off(&self, trigger: &ReconcileTrigger) {
        join_all((0..AT_ONCE).map(|_| self.one_by_one(trigger))).await;
    }

    async fn one_by_one(&self, trigger: &ReconcileTrigger) {
        while self.owed.subscribe().wait_for(|owed| !owed.keys.is_empty()).await.is_ok() {
            let mut next = None;
            self.owed.send_modify(|owed| next = owed.next());
            let Some(key) = next else { continue };
            let (turn, passed) = oneshot::channel();
            self.let_in.with(|all| all.insert(key.clone(), turn));
            trigger.wake(&key);
            let _ = timeout(PATIENCE, passed).await;
            self.let_in.with(|all| all.remove(&key));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    fn keys(numbers: std::ops::Range<usize>) -> Vec<NamespacedName> {
        numbers.map(|number| NamespacedName::new("", &number.to_string())).collect()
    }

    #[test]
    fn endless_work_starves_nobody() {
        let (mut owed, mut seen) = (Owed::default(), HashSet::new());
        keys(0..10).into_iter().for_each(|key| owed.add(key, Likelihood::Nothing));
        for _ in 0..10 * LAST_LINES_TURN {
            keys(10..12).into_iter().for_each(|key| owed.add(key, Likelihood::Work));
            seen.extend(owed.next());
        }
        assert_eq!(seen, HashSet::from_iter(keys(0..12)));
    }

    #[tokio::test]
    async fn a_few_go_at_a_time_likely_work_first_and_none_twice() {
        let (backlog, (trigger, mut woken)) = (ResyncQueue::default(), futures::channel::mpsc::unbounded());
        backlog.add(keys(0..20), Likelihood::Nothing);
        backlog.add([keys(18..20), keys(18..20)].concat(), Likelihood::Work);
        assert!(backlog.take(&NamespacedName::new("", "0")).is_none());
        let trigger = ReconcileTrigger(trigger);
        let mut working = Box::pin(backlog.work_off(&trigger));
        let mut order = Vec::new();
        while backlog.size() > 0 {
            working.as_mut().now_or_never();
            let round: Vec<_> = std::iter::from_fn(|| woken.next().now_or_never().flatten()).collect();
            assert!((1..=AT_ONCE).contains(&round.len()));
            assert!(round.iter().all(|key| backlog.take(key).is_some()));
            order.extend(round);
        }
        assert_eq!(order, [keys(18..20), keys(1..18)].concat());
    }
}
