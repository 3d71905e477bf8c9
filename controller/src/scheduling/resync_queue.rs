//! Queues the reconciles that many objects need at once, as after a start or a change to a shared input. Only a few are
//! released at a time, so that an active run or a new object never waits behind thousands of them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use belay_core::model::NamespacedName;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::trigger::ReconcileTrigger;

const CONCURRENCY: usize = 8;
/// One in this many reconciles has low priority, so that an input that keeps changing cannot starve other objects.
const LOW_PRIORITY_RATIO: usize = 4;
/// A reconcile that takes longer is not waiting for the API server, so the next one is released.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum ResyncPriority {
    /// The object probably needs work, so it has high priority.
    High,
    /// The object is probably up to date, so it has low priority.
    Low,
}

#[derive(Default)]
struct Pending {
    /// The objects that still need a reconcile. The two queues may also hold objects that no longer do.
    keys: HashSet<NamespacedName>,
    high: VecDeque<NamespacedName>,
    in_high: HashSet<NamespacedName>,
    low: VecDeque<NamespacedName>,
    taken: usize,
}

impl Pending {
    fn add(&mut self, key: NamespacedName, priority: ResyncPriority) {
        let is_new = self.keys.insert(key.clone());
        match priority {
            ResyncPriority::High if self.in_high.insert(key.clone()) => self.high.push_back(key),
            ResyncPriority::Low if is_new => self.low.push_back(key),
            _ => {}
        }
    }

    fn next(&mut self) -> Option<NamespacedName> {
        loop {
            self.taken += 1;
            let prefers_low = self.taken.is_multiple_of(LOW_PRIORITY_RATIO) && !self.low.is_empty();
            let queue = if prefers_low || self.high.is_empty() { &mut self.low } else { &mut self.high };
            let Some(key) = queue.pop_front() else {
                *self = Self::default();
                return None;
            };
            self.in_high.remove(&key);
            if self.keys.remove(&key) {
                return Some(key);
            }
        }
    }
}

#[derive(Default)]
pub struct ResyncQueue {
    pending: watch::Sender<Pending>,
    permits: Mutex<HashMap<NamespacedName, Permit>>,
}

/// Dropping a permit releases the next object.
pub type Permit = oneshot::Sender<()>;

impl ResyncQueue {
    pub fn add(&self, keys: impl IntoIterator<Item = NamespacedName>, priority: ResyncPriority) {
        self.pending.send_modify(|pending| keys.into_iter().for_each(|key| pending.add(key, priority)));
    }

    /// Removes the object from the queue. Every reconcile calls this before it reads the object, whatever triggered it.
    pub fn take(&self, key: &NamespacedName) -> Option<Permit> {
        self.pending.send_if_modified(|pending| pending.keys.remove(key));
        self.permits.lock().remove(key)
    }

    pub fn size(&self) -> usize {
        self.pending.borrow().keys.len() + self.permits.lock().len()
    }

    pub async fn emptied(&self) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.pending.subscribe().wait_for(|pending| pending.keys.is_empty()).await;
    }

    pub async fn drain(&self, trigger: &ReconcileTrigger) {
        join_all((0..CONCURRENCY).map(|_| self.worker(trigger))).await;
    }

    async fn worker(&self, trigger: &ReconcileTrigger) {
        while self.pending.subscribe().wait_for(|pending| !pending.keys.is_empty()).await.is_ok() {
            let mut next = None;
            self.pending.send_modify(|pending| next = pending.next());
            let Some(key) = next else { continue };
            let (permit, reconciled) = oneshot::channel();
            self.permits.lock().insert(key.clone(), permit);
            trigger.wake(&key);
            let _ = timeout(RECONCILE_TIMEOUT, reconciled).await;
            self.permits.lock().remove(&key);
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
    fn high_priority_objects_do_not_starve_the_others() {
        let mut pending = Pending::default();
        let mut seen = HashSet::new();
        keys(0..10).into_iter().for_each(|key| pending.add(key, ResyncPriority::Low));
        for _ in 0..10 * LOW_PRIORITY_RATIO {
            keys(10..12).into_iter().for_each(|key| pending.add(key, ResyncPriority::High));
            seen.extend(pending.next());
        }
        assert_eq!(seen, HashSet::from_iter(keys(0..12)));
    }

    #[tokio::test]
    async fn objects_are_released_once_each_in_small_batches_and_by_priority() {
        let queue = ResyncQueue::default();
        let (trigger, mut woken) = futures::channel::mpsc::unbounded();
        queue.add(keys(0..20), ResyncPriority::Low);
        queue.add([keys(18..20), keys(18..20)].concat(), ResyncPriority::High);
        assert!(queue.take(&NamespacedName::new("", "0")).is_none());
        let trigger = ReconcileTrigger(trigger);
        let mut working = Box::pin(queue.drain(&trigger));
        let mut order = Vec::new();
        while queue.size() > 0 {
            working.as_mut().now_or_never();
            let round: Vec<_> = std::iter::from_fn(|| woken.next().now_or_never().flatten()).collect();
            assert!((1..=CONCURRENCY).contains(&round.len()));
            assert!(round.iter().all(|key| queue.take(key).is_some()));
            order.extend(round);
        }
        assert_eq!(order, [keys(18..20), keys(1..18)].concat());
    }
}
