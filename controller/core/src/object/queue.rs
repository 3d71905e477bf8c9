//! Who runs next, when more is due than may run at once.
//!
//! Recoveries go first, and then what people wait for. Within each of those, and within all the rest, it is the namespace
//! with the fewest runs under way, and then the one whose last turn is longest ago. So neither a thousand objects nor
//! endless retries in one namespace keep another waiting for long.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use belay_api::Trigger;

use crate::model::NamespacedName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It holds a lock meanwhile.
    Recovery,
    /// A person waits for it.
    Request,
    Change,
    Routine,
}

impl Priority {
    /// `is_requested` covers a request that comes with a change. `is_retry` is for what has failed before.
    pub fn of(trigger: Trigger, is_requested: bool, is_retry: bool) -> Self {
        match trigger {
            Trigger::Recovery => Self::Recovery,
            Trigger::Command | Trigger::BreakGlass => Self::Request,
            _ if is_requested => Self::Request,
            Trigger::Approval if !is_retry => Self::Request,
            Trigger::DriftCheck | Trigger::Interval => Self::Routine,
            _ => Self::Change,
        }
    }

    /// What counts between namespaces.
    fn rank(self) -> Self {
        self.min(Self::Change)
    }
}

#[derive(Default)]
struct NamespaceQueue {
    running: HashSet<String>,
    last_turn: u64,
    /// Each in the order of its tickets, and never empty.
    lines: BTreeMap<Priority, VecDeque<(u64, String)>>,
}

impl NamespaceQueue {
    /// The lowest has the next turn.
    fn standing(&self) -> (usize, u64) {
        (self.running.len(), self.last_turn)
    }

    fn waiting(&self, counts: impl Fn(Priority) -> bool) -> usize {
        self.lines.iter().filter(|(priority, _)| counts(**priority)).map(|(_, line)| line.len()).sum()
    }
}

#[derive(Default)]
pub struct Queue {
    limit: usize,
    running: usize,
    /// Of the namespaces that have anything running or waiting.
    shares: HashMap<String, NamespaceQueue>,
    tickets: HashMap<NamespacedName, (Priority, u64)>,
    clock: u64,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Joins the queue, or keeps its place there. [`Self::admit`] follows.
    pub fn ask(&mut self, name: &NamespacedName, priority: Priority) {
        if self.is_running(name) || self.tickets.get(name).is_some_and(|(earlier, _)| *earlier == priority) {
            return;
        }
        self.leave_line(name);
        self.clock += 1;
        self.tickets.insert(name.clone(), (priority, self.clock));
        // A newcomer joins at the back, or a stream of them would starve those that have waited.
        let share = self
            .shares
            .entry(name.namespace.clone())
            .or_insert(NamespaceQueue { last_turn: self.clock, ..NamespaceQueue::default() });
        share.lines.entry(priority).or_default().push_back((self.clock, name.name.clone()));
    }

    /// For a run that is under way, whatever the limit.
    pub fn hold(&mut self, name: &NamespacedName) {
        self.leave_line(name);
        let share = self.shares.entry(name.namespace.clone()).or_default();
        if share.running.insert(name.name.clone()) {
            self.clock += 1;
            (self.running, share.last_turn) = (self.running + 1, self.clock);
        }
    }

    /// Gives up a slot, or a place in the queue.
    pub fn leave(&mut self, name: &NamespacedName) {
        self.leave_line(name);
        let Some(share) = self.shares.get_mut(&name.namespace) else { return };
        self.running -= usize::from(share.running.remove(&name.name));
        if share.running.is_empty() && share.lines.is_empty() {
            self.shares.remove(&name.namespace);
        }
    }

    /// Gives out the slots that are free, and returns who got them.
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

    /// From 1, if it waits. It supposes that namespaces take strict turns, and that nothing more urgent comes.
    pub fn place(&self, name: &NamespacedName) -> Option<usize> {
        let (priority, token) = self.tickets.get(name)?;
        let (own, rank) = (self.shares.get(&name.namespace)?, priority.rank());
        let round = own.waiting(|other| other.rank() == rank && other < *priority)
            + own.lines.get(priority)?.partition_point(|(other, _)| other < token);
        let ahead = |share: &NamespaceQueue| {
            let turns = round + usize::from(share.standing() < own.standing());
            share.waiting(|other| other < rank) + share.waiting(|other| other.rank() == rank).min(turns)
        };
        Some(1 + self.shares.values().map(ahead).sum::<usize>())
    }

    /// How many run, and how many wait.
    pub fn load(&self) -> (usize, usize) {
        (self.running, self.tickets.len())
    }

    pub fn names(&self) -> Vec<NamespacedName> {
        let running = self.shares.iter().flat_map(|(namespace, share)| {
            share
                .running
                .iter()
                .map(|name| NamespacedName { namespace: namespace.clone(), name: name.clone() })
        });
        running.chain(self.tickets.keys().cloned()).collect()
    }

    fn is_running(&self, name: &NamespacedName) -> bool {
        self.shares.get(&name.namespace).is_some_and(|share| share.running.contains(&name.name))
    }

    fn next(&self) -> Option<NamespacedName> {
        let firsts = self.shares.iter().filter_map(|(namespace, share)| {
            let (priority, line) = share.lines.first_key_value()?;
            Some(((priority.rank(), share.standing()), namespace, &line.front()?.1))
        });
        firsts
            .min()
            .map(|(_, namespace, name)| NamespacedName { namespace: namespace.clone(), name: name.clone() })
    }

    fn leave_line(&mut self, name: &NamespacedName) {
        let Some((priority, token)) = self.tickets.remove(name) else { return };
        let Some(lines) = self.shares.get_mut(&name.namespace).map(|share| &mut share.lines) else { return };
        if let Some(line) = lines.get_mut(&priority) {
            line.remove(line.partition_point(|(other, _)| *other < token));
        }
        lines.retain(|_, line| !line.is_empty());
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

    /// With one slot, which is taken until all have asked.
    fn queue_of(asks: &[(&str, Priority)]) -> Queue {
        let mut queue = Queue::new(1);
        queue.hold(&named("z0"));
        asks.iter().for_each(|(name, priority)| queue.ask(&named(name), *priority));
        queue
    }

    fn order(mut queue: Queue) -> String {
        let turns = std::iter::successors(Some(named("z0")), |last| {
            queue.leave(last);
            queue.admit().pop()
        });
        turns.skip(1).map(|name| name.namespace + &name.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn recoveries_and_people_go_first_and_changes_only_before_their_own_namespaces_drift_checks() {
        let asks = [
            ("a1", Routine),
            ("a2", Change),
            ("a3", Change),
            ("b1", Routine),
            ("d1", Routine),
            ("d1", Request),
            ("c1", Recovery),
        ];
        let (queue, expected) = (queue_of(&asks), ["c1", "d1", "a2", "b1", "a3", "a1"]);
        assert_eq!(expected.map(|name| queue.place(&named(name)).unwrap()), [1, 2, 3, 4, 5, 6]);
        assert_eq!(order(queue), expected.join(" "));
    }

    #[test]
    fn newcomers_do_not_starve_a_namespace_that_has_had_a_turn() {
        let mut queue = queue_of(&[("a1", Change), ("a2", Change)]);
        queue.leave(&named("z0"));
        assert_eq!(queue.admit(), [named("a1")]);
        queue.ask(&named("b1"), Change);
        queue.leave(&named("a1"));
        assert_eq!(queue.admit(), [named("a2")]);
    }

    #[test]
    fn namespaces_take_turns_and_asking_again_loses_no_place() {
        let queue = queue_of(&["a1", "a2", "a3", "b1", "b2", "c1", "a1"].map(|name| (name, Change)));
        assert_eq!(
            ["a1", "b1", "c1", "a2", "b2", "a3"].map(|name| queue.place(&named(name)).unwrap()),
            [1, 2, 3, 4, 5, 6]
        );
        assert_eq!(order(queue), "a1 b1 c1 a2 b2 a3");
    }

    #[test]
    fn a_slot_goes_to_the_namespace_that_has_fewest() {
        let mut queue = Queue::new(4);
        ["a1", "a2", "b1"].iter().for_each(|name| queue.hold(&named(name)));
        ["a3", "b2"].iter().for_each(|name| queue.ask(&named(name), Change));
        assert_eq!(queue.admit(), [named("b2")]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn the_limit_holds_no_slot_idles_and_nothing_is_left_behind(
            steps in prop::collection::vec(("[a-c][1-4]", prop::option::of(0..4usize)), 0..80),
        ) {
            let (mut queue, mut present) = (Queue::new(3), HashSet::new());
            for (name, priority) in steps {
                let name = named(&name);
                match priority {
                    Some(index) => queue.ask(&name, [Recovery, Request, Change, Routine][index]),
                    None => queue.leave(&name),
                }
                if priority.is_some() { present.insert(name) } else { present.remove(&name) };
                queue.admit();
                prop_assert_eq!(queue.load(), (present.len().min(3), present.len().saturating_sub(3)));
            }
            prop_assert_eq!(HashSet::from_iter(queue.names()), present.clone());
            present.iter().for_each(|name| queue.leave(name));
            prop_assert!(queue.shares.is_empty());
        }
    }
}
