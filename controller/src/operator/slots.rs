//! The limit on runs at once. Objects get their turn in the order in which they asked.

use std::collections::{HashSet, VecDeque};

use super::{Key, Shared, Waker};
use crate::metrics::Load;

#[derive(Default)]
struct Queue {
    running: HashSet<Key>,
    waiting: VecDeque<Key>,
}

pub struct Slots {
    limit: usize,
    queue: Shared<Queue>,
    waker: Waker,
}

impl Slots {
    pub fn new(limit: usize, waker: Waker) -> Self {
        Self { limit, queue: Shared::default(), waker }
    }

    /// An object that is refused learns its place, from 1, and is woken when its turn comes.
    pub fn try_take(&self, key: &Key) -> Result<(), usize> {
        self.queue.with(|queue| {
            if queue.running.contains(key) {
                return Ok(());
            }
            let place = queue.waiting.iter().position(|waiting| waiting == key).unwrap_or_else(|| {
                queue.waiting.push_back(key.clone());
                queue.waiting.len() - 1
            });
            if queue.running.len() + place >= self.limit {
                return Err(place + 1);
            }
            queue.running.extend(queue.waiting.remove(place));
            Ok(())
        })
    }

    /// For a run that is under way, whatever the limit.
    pub fn hold(&self, key: &Key) {
        self.queue.with(|queue| queue.running.insert(key.clone()));
    }

    /// Gives up a slot, or a place in the queue.
    pub fn give_up(&self, key: &Key) {
        self.queue.with(|queue| {
            let place = queue.waiting.iter().position(|waiting| waiting == key);
            if queue.running.remove(key) | place.and_then(|place| queue.waiting.remove(place)).is_some() {
                let free = self.limit.saturating_sub(queue.running.len());
                queue.waiting.iter().take(free).for_each(|next| self.waker.wake(next));
            }
        });
    }

    pub fn load(&self) -> Load {
        self.queue.with(|queue| Load {
            active: queue.running.len(),
            queued: queue.waiting.len(),
            limit: self.limit,
        })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.queue.with(|queue| queue.running.iter().chain(&queue.waiting).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_slot_goes_to_whoever_asked_first() {
        let (waker, mut woken) = futures::channel::mpsc::unbounded();
        let slots = Slots::new(1, Waker(waker));
        let [a, b, c] = ["a", "b", "c"].map(Key::new);
        assert_eq!([&a, &a, &b, &c].map(|key| slots.try_take(key)), [Ok(()), Ok(()), Err(1), Err(2)]);
        slots.give_up(&a);
        assert_eq!(woken.try_recv().unwrap(), b);
        assert_eq!([&c, &a].map(|key| slots.try_take(key)), [Err(2), Err(3)]);
        slots.give_up(&b);
        assert_eq!(woken.try_recv().unwrap(), c);
        assert_eq!(slots.try_take(&c), Ok(()));
    }
}
