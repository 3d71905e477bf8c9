//! Decides which object runs next when more runs are due than the limit allows.
//!
//! Recoveries go first, then runs that a person is waiting for, and then all others. Within each of those classes, the
//! next slot goes to the namespace with the fewest active runs, and then to the one that was served longest ago. So
//! neither a thousand objects nor endless retries in one namespace keep another namespace waiting for long.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use belay_api::Trigger;

use crate::model::NamespacedName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The crashed run holds the state lock until it is recovered.
    Recovery,
    /// A person is waiting for the run.
    Request,
    Change,
    Routine,
}

impl Priority {
    /// `is_requested` is true if a person requested the run, whatever its trigger. `is_retry` is true after a failure.
    pub fn of(trigger: Trigger, is_requested: bool, is_retry: bool) -> Self {
        match trigger {
            Trigger::Recovery => Self::Recovery,
            Trigger::Command | Trigger::BreakGlass => Self::Request,
            _ if is_requested => Self::Request,
            Trigger::Approval if !is_retry => Self::Request,
            Trigger::DriftCheck | Trigger::Interval | Trigger::PlanCheck => Self::Routine,
            _ => Self::Change,
        }
    }

    /// The priority that is compared between namespaces. A change beats a routine run only within its own namespace.
    fn rank(self) -> Self {
        self.min(Self::Change)
    }
}

#[derive(Default)]
struct NamespaceQueue {
    running: BTreeSet<String>,
    last_served: u64,
    /// Each queue holds sequence numbers and object names in ascending order, and is never empty.
    queues: BTreeMap<Priority, VecDeque<(u64, String)>>,
}

impl NamespaceQueue {
    /// The namespace with the lowest value is served next.
    fn fairness_key(&self) -> (usize, u64) {
        (self.running.len(), self.last_served)
    }

    fn waiting(&self, counts: impl Fn(Priority) -> bool) -> usize {
        self.queues.iter().filter(|(priority, _)| counts(**priority)).map(|(_, queue)| queue.len()).sum()
    }
}

#[derive(Default)]
pub struct Queue {
    limit: usize,
    running: usize,
    /// Only the namespaces with a running or waiting object.
    namespaces: BTreeMap<String, NamespaceQueue>,
    /// The priority and the sequence number of each waiting object.
    waiting: BTreeMap<NamespacedName, (Priority, u64)>,
    /// Increases each time an object is queued or gets a slot.
    sequence: u64,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Queues the object, which keeps its position if it is queued with that priority already. Call [`Self::admit`] next.
    pub fn enqueue(&mut self, name: &NamespacedName, priority: Priority) {
        if self.is_running(name) || self.waiting.get(name).is_some_and(|(earlier, _)| *earlier == priority) {
            return;
        }
        self.dequeue(name);
        self.sequence += 1;
        self.waiting.insert(name.clone(), (priority, self.sequence));
        // A new namespace joins at the back. Otherwise a stream of new namespaces would starve those that are waiting.
        let entry = self
            .namespaces
            .entry(name.namespace.clone())
            .or_insert(NamespaceQueue { last_served: self.sequence, ..NamespaceQueue::default() });
        entry.queues.entry(priority).or_default().push_back((self.sequence, name.name.clone()));
    }

    /// Takes a slot for a run that is already active, even if that exceeds the limit.
    pub fn hold(&mut self, name: &NamespacedName) {
        self.dequeue(name);
        let entry = self.namespaces.entry(name.namespace.clone()).or_default();
        if entry.running.insert(name.name.clone()) {
            self.sequence += 1;
            self.running += 1;
            entry.last_served = self.sequence;
        }
    }

    /// Releases the object's slot, or removes the object from the queue.
    pub fn release(&mut self, name: &NamespacedName) {
        self.dequeue(name);
        let Some(entry) = self.namespaces.get_mut(&name.namespace) else { return };
        self.running -= usize::from(entry.running.remove(&name.name));
        if entry.running.is_empty() && entry.queues.is_empty() {
            self.namespaces.remove(&name.namespace);
        }
    }

    /// Assigns the free slots, and returns the objects that got them.
    pub fn admit(&mut self) -> Vec<NamespacedName> {
        let mut admitted = Vec::new();
        while self.running < self.limit
            && let Some(name) = self.next()
        {
            self.hold(&name);
            admitted.push(name);
        }
        admitted
    }

    /// Estimates a waiting object's position, counted from 1. It assumes that namespaces are served in strict rotation,
    /// and that nothing more urgent is queued.
    pub fn position(&self, name: &NamespacedName) -> Option<usize> {
        let (priority, sequence) = self.waiting.get(name)?;
        let own = self.namespaces.get(&name.namespace)?;
        let rank = priority.rank();
        let round = own.waiting(|other| other.rank() == rank && other < *priority)
            + own.queues.get(priority)?.partition_point(|(other, _)| other < sequence);
        let ahead = |entry: &NamespaceQueue| {
            let rounds = round + usize::from(entry.fairness_key() < own.fairness_key());
            entry.waiting(|other| other < rank) + entry.waiting(|other| other.rank() == rank).min(rounds)
        };
        Some(1 + self.namespaces.values().map(ahead).sum::<usize>())
    }

    /// Returns the numbers of running and of waiting objects.
    pub fn load(&self) -> (usize, usize) {
        (self.running, self.waiting.len())
    }

    pub fn names(&self) -> Vec<NamespacedName> {
        let running = self.namespaces.iter().flat_map(|(namespace, entry)| {
            entry
                .running
                .iter()
                .map(|name| NamespacedName { namespace: namespace.clone(), name: name.clone() })
        });
        running.chain(self.waiting.keys().cloned()).collect()
    }

    fn is_running(&self, name: &NamespacedName) -> bool {
        self.namespaces.get(&name.namespace).is_some_and(|entry| entry.running.contains(&name.name))
    }

    fn next(&self) -> Option<NamespacedName> {
        let firsts = self.namespaces.iter().filter_map(|(namespace, entry)| {
            let (priority, queue) = entry.queues.first_key_value()?;
            Some(((priority.rank(), entry.fairness_key()), namespace, &queue.front()?.1))
        });
        firsts
            .min()
            .map(|(_, namespace, name)| NamespacedName { namespace: namespace.clone(), name: name.clone() })
    }

    fn dequeue(&mut self, name: &NamespacedName) {
        let Some((priority, sequence)) = self.waiting.remove(name) else { return };
        let Some(queues) = self.namespaces.get_mut(&name.namespace).map(|entry| &mut entry.queues) else {
            return;
        };
        if let Some(queue) = queues.get_mut(&priority) {
            queue.remove(queue.partition_point(|(other, _)| *other < sequence));
        }
        queues.retain(|_, queue| !queue.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Priority::{Change, Recovery, Request, Routine};
    use super::*;

    /// `a1` is the object `1` in the namespace `a`.
    fn named(text: &str) -> NamespacedName {
        let (namespace, name) = text.split_at(1);
        NamespacedName { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// A queue with one slot, which `z0` holds.
    fn queue_of(requests: &[(&str, Priority)]) -> Queue {
        let mut queue = Queue::new(1);
        queue.hold(&named("z0"));
        requests.iter().for_each(|(name, priority)| queue.enqueue(&named(name), *priority));
        queue
    }

    fn order(mut queue: Queue) -> String {
        let admitted = std::iter::successors(Some(named("z0")), |last| {
            queue.release(last);
            queue.admit().pop()
        });
        admitted.skip(1).map(|name| name.namespace + &name.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn recoveries_and_requests_go_first_and_changes_beat_only_their_own_namespaces_drift_checks() {
        let requests = [
            ("a1", Routine),
            ("a2", Change),
            ("a3", Change),
            ("b1", Routine),
            ("d1", Routine),
            ("d1", Request),
            ("c1", Recovery),
        ];
        let queue = queue_of(&requests);
        let expected = ["c1", "d1", "a2", "b1", "a3", "a1"];
        assert_eq!(expected.map(|name| queue.position(&named(name)).unwrap()), [1, 2, 3, 4, 5, 6]);
        assert_eq!(order(queue), expected.join(" "));
    }

    #[test]
    fn new_namespaces_do_not_starve_one_that_was_served_before() {
        let mut queue = queue_of(&[("a1", Change), ("a2", Change)]);
        queue.release(&named("z0"));
        assert_eq!(queue.admit(), [named("a1")]);
        queue.enqueue(&named("b1"), Change);
        queue.release(&named("a1"));
        assert_eq!(queue.admit(), [named("a2")]);
    }

    #[test]
    fn namespaces_alternate_and_an_object_that_is_queued_again_keeps_its_position() {
        let queue = queue_of(&["a1", "a2", "a3", "b1", "b2", "c1", "a1"].map(|name| (name, Change)));
        assert_eq!(
            ["a1", "b1", "c1", "a2", "b2", "a3"].map(|name| queue.position(&named(name)).unwrap()),
            [1, 2, 3, 4, 5, 6]
        );
        assert_eq!(order(queue), "a1 b1 c1 a2 b2 a3");
    }

    #[test]
    fn a_slot_goes_to_the_namespace_with_the_fewest_runs() {
        let mut queue = Queue::new(4);
        ["a1", "a2", "b1"].iter().for_each(|name| queue.hold(&named(name)));
        ["a3", "b2"].iter().for_each(|name| queue.enqueue(&named(name), Change));
        assert_eq!(queue.admit(), [named("b2")]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn the_limit_holds_no_slot_idles_and_nothing_is_left_behind(
            steps in prop::collection::vec(("[a-c][1-4]", prop::option::of(0..4usize)), 0..80),
        ) {
            let mut queue = Queue::new(3);
            let mut present = BTreeSet::new();
            for (name, priority) in steps {
                let name = named(&name);
                match priority {
                    Some(index) => queue.enqueue(&name, [Recovery, Request, Change, Routine][index]),
                    None => queue.release(&name),
                }
                if priority.is_some() { present.insert(name) } else { present.remove(&name) };
                queue.admit();
                prop_assert_eq!(queue.load(), (present.len().min(3), present.len().saturating_sub(3)));
            }
            prop_assert_eq!(BTreeSet::from_iter(queue.names()), present.clone());
            present.iter().for_each(|name| queue.release(name));
            prop_assert!(queue.namespaces.is_empty());
        }
    }
}
