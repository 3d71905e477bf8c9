//! The limit on runs at once. Objects get their turn in the order in which they asked.

use std::collections::{HashSet, VecDeque};

use super::{Key, Shared, Waker};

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

    /// An object that is refused keeps its place, and is woken when its turn comes.
    pub fn try_take(&self, key: &Key) -> bool {
        self.queue.with(|queue| {
            if queue.running.contains(key) {
                return true;
            }
            let place = queue.waiting.iter().position(|waiting| waiting == key).unwrap_or_else(|| {
                queue.waiting.push_back(key.clone());
                queue.waiting.len() - 1
            });
            let is_turn = queue.running.len() + place < self.limit;
            if is_turn {
                queue.running.extend(queue.waiting.remove(place));
            }
            is_turn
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
        assert!(slots.try_take(&a) && slots.try_take(&a));
        assert!(!slots.try_take(&b) && !slots.try_take(&c));
        slots.give_up(&a);
        assert_eq!(woken.try_recv().unwrap(), b);
        assert!(!slots.try_take(&c) && !slots.try_take(&a));
        slots.give_up(&b);
        assert_eq!(woken.try_recv().unwrap(), c);
        assert!(slots.try_take(&c));
    }
}
