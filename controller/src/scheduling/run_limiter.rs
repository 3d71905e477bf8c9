//! Limits the number of concurrent runs, and triggers a reconcile of each object that gets a slot.

use belay_core::model::NamespacedName;
use belay_core::object::queue::{Priority, Queue};
use parking_lot::Mutex;

use super::trigger::ReconcileTrigger;
use crate::telemetry::metrics::Load;

pub struct RunLimiter {
    limit: usize,
    queue: Mutex<Queue>,
    trigger: ReconcileTrigger,
}

impl RunLimiter {
    pub fn new(limit: usize, trigger: ReconcileTrigger) -> Self {
        Self { limit, queue: Mutex::new(Queue::new(limit)), trigger }
    }

    /// If no slot is free, the object is queued, and the error is its position, counted from 1.
    pub fn try_take(&self, key: &NamespacedName, priority: Priority) -> Result<(), usize> {
        let mut queue = self.queue.lock();
        queue.enqueue(key, priority);
        self.admit(&mut queue, key);
        queue.position(key).map_or(Ok(()), Err)
    }

    /// Takes a slot for a run that is already active, even if that exceeds the limit.
    pub fn hold(&self, key: &NamespacedName) {
        self.queue.lock().hold(key);
    }

    /// Releases the object's slot, or removes the object from the queue.
    pub fn release(&self, key: &NamespacedName) {
        let mut queue = self.queue.lock();
        queue.release(key);
        self.admit(&mut queue, key);
    }

    pub fn load(&self, pending_resyncs: usize) -> Load {
        let (active, queued) = self.queue.lock().load();
        Load { active, queued, limit: self.limit, pending_resyncs }
    }

    pub fn keys(&self) -> Vec<NamespacedName> {
        self.queue.lock().names()
    }

    /// `caller` is being reconciled already, so it needs no trigger.
    fn admit(&self, queue: &mut Queue, caller: &NamespacedName) {
        for name in queue.admit().iter().filter(|name| *name != caller) {
            self.trigger.wake(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_slot_is_reserved_for_the_next_object_which_is_woken() {
        let (trigger, mut woken) = futures::channel::mpsc::unbounded();
        let limiter = RunLimiter::new(1, ReconcileTrigger(trigger));
        let [a, b, c] = ["a", "b", "c"].map(|name| NamespacedName::new("team", name));
        let take = |key| limiter.try_take(key, Priority::Change);
        assert_eq!([&a, &a, &b, &c].map(take), [Ok(()), Ok(()), Err(1), Err(2)]);
        limiter.release(&a);
        assert_eq!(woken.try_recv().unwrap(), b);
        assert_eq!([&c, &a].map(take), [Err(1), Err(2)]);
        limiter.release(&b);
        assert_eq!(woken.try_recv().unwrap(), c);
        assert_eq!(take(&c), Ok(()));
    }
}
