//! The limit on runs at once. It wakes each object as the queue gives it its turn.

use belay_core::model::NamespacedName;
use belay_core::object::queue::{Priority, Queue};
use belay_store::Shared;

use super::trigger::ReconcileTrigger;
use crate::telemetry::metrics::Load;

pub struct RunLimiter {
    limit: usize,
    queue: Shared<Queue>,
    trigger: ReconcileTrigger,
}

impl RunLimiter {
    pub fn new(limit: usize, trigger: ReconcileTrigger) -> Self {
        Self { limit, queue: Shared::new(Queue::new(limit)), trigger }
    }

    /// An object that is refused learns its place, from 1, and is woken when its turn comes.
    pub fn try_take(&self, key: &NamespacedName, priority: Priority) -> Result<(), usize> {
        self.queue.with(|queue| {
            queue.ask(key, priority);
            self.admit(queue, key);
            queue.place(key).map_or(Ok(()), Err)
        })
    }

    /// For a run that is under way, whatever the limit.
    pub fn hold(&self, key: &NamespacedName) {
        self.queue.with(|queue| queue.hold(key));
    }

    /// Gives up a slot, or a place in the queue.
    pub fn release(&self, key: &NamespacedName) {
        self.queue.with(|queue| {
            queue.leave(key);
            self.admit(queue, key);
        });
    }

    pub fn load(&self, to_review: usize) -> Load {
        let (active, queued) = self.queue.with(|queue| queue.load());
        Load { active, queued, limit: self.limit, to_review }
    }

    pub fn keys(&self) -> Vec<NamespacedName> {
        self.queue.with(|queue| queue.names())
    }

    fn admit(&self, queue: &mut Queue, awake: &NamespacedName) {
        queue.admit().iter().filter(|name| *name != awake).for_each(|name| self.trigger.wake(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_slot_is_kept_for_the_next_who_is_woken() {
        let (trigger, mut woken) = futures::channel::mpsc::unbounded();
        let slots = RunLimiter::new(1, ReconcileTrigger(trigger));
        let [a, b, c] = ["a", "b", "c"].map(|name| NamespacedName::new("team", name));
        let take = |key| slots.try_take(key, Priority::Change);
        assert_eq!([&a, &a, &b, &c].map(take), [Ok(()), Ok(()), Err(1), Err(2)]);
        slots.release(&a);
        assert_eq!((woken.try_recv().unwrap(), [&c, &a].map(take)), (b.clone(), [Err(1), Err(2)]));
        slots.release(&b);
        assert_eq!((woken.try_recv().unwrap(), take(&c)), (c.clone(), Ok(())));
    }
}
