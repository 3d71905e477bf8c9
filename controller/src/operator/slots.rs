//! The limit on runs at once. It wakes each object as the queue gives it its turn.

use super::peers::key_of;
use super::{Key, Shared, Waker};
use crate::decide::dependencies::Name;
use crate::decide::queue::{Queue, Urgency};
use crate::metrics::Load;

pub struct Slots {
    limit: usize,
    queue: Shared<Queue>,
    waker: Waker,
}

impl Slots {
    pub fn new(limit: usize, waker: Waker) -> Self {
        Self { limit, queue: Shared(Queue::new(limit).into()), waker }
    }

    /// An object that is refused learns its place, from 1, and is woken when its turn comes.
    pub fn try_take(&self, key: &Key, urgency: Urgency) -> Result<(), usize> {
        let name = name_of(key);
        self.queue.with(|queue| {
            queue.ask(&name, urgency);
            self.admit(queue, &name);
            queue.place(&name).map_or(Ok(()), Err)
        })
    }

    /// For a run that is under way, whatever the limit.
    pub fn hold(&self, key: &Key) {
        self.queue.with(|queue| queue.hold(&name_of(key)));
    }

    /// Gives up a slot, or a place in the queue.
    pub fn give_up(&self, key: &Key) {
        let name = name_of(key);
        self.queue.with(|queue| {
            queue.leave(&name);
            self.admit(queue, &name);
        });
    }

    pub fn load(&self, to_review: usize) -> Load {
        let (active, queued) = self.queue.with(|queue| queue.load());
        Load { active, queued, limit: self.limit, to_review }
    }

    pub fn keys(&self) -> Vec<Key> {
        self.queue.with(|queue| queue.names()).iter().map(key_of).collect()
    }

    fn admit(&self, queue: &mut Queue, awake: &Name) {
        queue.admit().iter().filter(|name| *name != awake).for_each(|name| self.waker.wake(&key_of(name)));
    }
}

fn name_of(key: &Key) -> Name {
    Name { namespace: key.namespace.clone().unwrap_or_default(), name: key.name.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_slot_is_kept_for_the_next_who_is_woken() {
        let (waker, mut woken) = futures::channel::mpsc::unbounded();
        let slots = Slots::new(1, Waker(waker));
        let [a, b, c] = ["a", "b", "c"].map(|name| Key::new(name).within("team"));
        let take = |key| slots.try_take(key, Urgency::Change);
        assert_eq!([&a, &a, &b, &c].map(take), [Ok(()), Ok(()), Err(1), Err(2)]);
        slots.give_up(&a);
        assert_eq!((woken.try_recv().unwrap(), [&c, &a].map(take)), (b.clone(), [Err(1), Err(2)]));
        slots.give_up(&b);
        assert_eq!((woken.try_recv().unwrap(), take(&c)), (c.clone(), Ok(())));
    }
}
