//! Ties calls, which carry no address, to the steps that the engine has announced.
//!
//! The engine announces a step before it makes the call, so a call serves one of the open steps of its type
//! and action whose planned values fit. Mostly there is one. Look-alikes are told apart by giving the engine
//! one answer at a time, and seeing which step it moves on with.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::wire::Asked;
use crate::journal::{Action, Step};
use crate::plan::value::contradicts;
use crate::plan::{Change, SavedPlan};

pub struct Pairing {
    plan: Arc<SavedPlan>,
    /// Announced and not ended, so no more than the engine's parallelism.
    open: BTreeSet<Step>,
    ended: BTreeSet<Step>,
    paired: BTreeSet<Step>,
    /// Announced after the stop began. Waiting for these too could keep a stopped run going for a long time.
    late: BTreeSet<Step>,
    /// Not yet paired.
    calls: BTreeMap<u64, Call>,
}

struct Call {
    asked: Asked,
    admitted: bool,
    released: Option<Answer>,
    /// Candidates that are no longer found among the open steps: those that ended without an answer, and all
    /// of them once the call is released. Dropping one could leave a wrong one as the only candidate.
    kept: BTreeSet<Step>,
}

/// What the engine was told.
pub struct Answer {
    pub id: Option<String>,
    pub failed: bool,
}

/// What the engine says of a step once it has had its answer.
pub enum Sign<'a> {
    Provisioning,
    Succeeded { id: Option<&'a str> },
    Failed,
}

impl Pairing {
    pub fn new(plan: Arc<SavedPlan>) -> Self {
        Self {
            plan,
            late: BTreeSet::new(),
            open: BTreeSet::new(),
            ended: BTreeSet::new(),
            paired: BTreeSet::new(),
            calls: BTreeMap::new(),
        }
    }

    /// Events do not say which object of an address is deleted, so all of them become candidates.
    pub fn start(&mut self, address: &str, action: Action, stopping: bool) {
        let steps = self.steps_at(address, action);
        self.late.extend(steps.iter().filter(|step| stopping && !self.open.contains(step)).cloned());
        self.open.extend(steps.into_iter().filter(|step| !self.ended.contains(step)));
    }

    pub fn end(&mut self, address: &str, action: Action) {
        let mut steps = self.steps_at(address, action);
        steps.retain(|step| self.open.contains(step));
        let only_one = steps.len() == 1;
        steps.retain(|step| only_one || self.paired.contains(step));
        for step in steps {
            self.keep_as_candidate(&step);
            self.open.remove(&step);
            self.ended.insert(step);
        }
    }

    pub fn open_steps(&self) -> usize {
        self.open.len()
    }

    fn keep_as_candidate(&mut self, step: &Step) {
        if self.paired.contains(step) {
            return;
        }
        let calls: Vec<_> =
            self.calls.keys().copied().filter(|call| self.candidates(*call).contains(step)).collect();
        for call in calls {
            self.calls.entry(call).and_modify(|call| call.kept.extend([step.clone()]));
        }
    }

    pub fn arrive(&mut self, call: u64, asked: Asked) {
        self.calls.insert(call, Call { asked, admitted: false, released: None, kept: BTreeSet::new() });
    }

    pub fn admit(&mut self, call: u64) {
        self.calls.entry(call).and_modify(|call| call.admitted = true);
    }

    pub fn release(&mut self, call: u64, answer: Answer) {
        let kept = self.candidates(call).into_iter().collect();
        self.calls.entry(call).and_modify(|call| (call.released, call.kept) = (Some(answer), kept));
    }

    pub fn candidates(&self, call: u64) -> Vec<Step> {
        let Some(call) = self.calls.get(&call) else { return Vec::new() };
        let open = if call.released.is_some() { Vec::new() } else { self.open_steps_for(&call.asked) };
        call.kept.iter().filter(|step| !self.paired.contains(step)).cloned().chain(open).collect()
    }

    fn open_steps_for(&self, asked: &Asked) -> Vec<Step> {
        let free = self.open.iter().filter(|step| step.action == asked.action && !self.paired.contains(step));
        let alike: Vec<_> = free
            .filter_map(|step| Some((step, self.plan.change_of(step)?)))
            .filter(|(_, change)| change.address.type_name == asked.type_name)
            .collect();
        // Old providers may plan differently the second time, and then the values say nothing.
        let any_fits = alike.iter().any(|(_, change)| fits(change, asked));
        let fitting = alike.into_iter().filter(|(_, change)| !any_fits || fits(change, asked));
        fitting.map(|(step, _)| step.clone()).collect()
    }

    /// Pairs `call` if it has one candidate, or several that are equal objects of one address.
    pub fn pair_if_plain(&mut self, call: u64) -> Option<Step> {
        let candidates = self.candidates(call);
        let first = candidates.first()?;
        let before = |step| self.plan.change_of(step).map(|change| &change.before);
        let plain =
            candidates.iter().all(|step| step.address == first.address && before(step) == before(first));
        plain.then(|| self.pair(call, first.clone()).1)
    }

    /// Pairs the one released call that can have caused `sign`.
    pub fn pair_by_sign(&mut self, address: &str, action: Action, sign: &Sign) -> Option<(u64, Step)> {
        let released =
            self.calls.iter().filter_map(|(number, call)| Some((*number, call.released.as_ref()?)));
        let mut causes = released.filter(|(_, answer)| answer.explains(sign)).filter_map(|(call, _)| {
            let mut candidates = self.candidates(call).into_iter();
            Some((call, candidates.find(|step| step.address == address && step.action == action)?))
        });
        let (Some((call, step)), None) = (causes.next(), causes.next()) else { return None };
        Some(self.pair(call, step))
    }

    /// Whether the engine has an answer that could be mistaken for that of `call`.
    pub fn must_wait(&self, call: u64) -> bool {
        let ours = self.candidates(call);
        let mut released = self.calls.iter().filter(|(_, other)| other.released.is_some());
        released.any(|(other, _)| self.candidates(*other).iter().any(|step| ours.contains(step)))
    }

    /// Whether `call` is the rest of a deletion whose provisioners have already run.
    pub fn follows_provisioner(&self, call: u64) -> bool {
        self.candidates(call)
            .iter()
            .any(|step| step.action == Action::Delete && self.provisions(step).is_some())
    }

    /// An address whose provisioners run, or will as soon as its provider answers.
    pub fn provisioning(&self) -> Option<String> {
        let is_called = |step| {
            let mut admitted = self.calls.iter().filter(|(_, call)| call.admitted);
            self.paired.contains(step) || admitted.any(|(call, _)| self.candidates(*call).contains(step))
        };
        let under_way = self.open.iter().find(|step| {
            self.provisions(step).is_some_and(|change| {
                change.is_built_in() || step.action == Action::Delete || is_called(step)
            })
        });
        under_way.map(|step| step.address.clone())
    }

    fn provisions(&self, step: &Step) -> Option<&Change> {
        self.plan
            .change_of(step)
            .filter(|change| change.provisions_on(step.action) && !self.late.contains(step))
    }

    fn steps_at(&self, address: &str, action: Action) -> Vec<Step> {
        self.plan.changes_at(address).iter().filter_map(|change| change.step(action)).collect()
    }

    fn pair(&mut self, call: u64, step: Step) -> (u64, Step) {
        self.calls.remove(&call);
        self.paired.insert(step.clone());
        (call, step)
    }
}

impl Answer {
    fn explains(&self, sign: &Sign) -> bool {
        match sign {
            Sign::Provisioning => !self.failed,
            Sign::Succeeded { id } => {
                !self.failed && self.id.as_deref().zip(*id).is_none_or(|(ours, id)| ours == id)
            }
            // The engine can also reject a good answer, but that looks like any other step's failure.
            Sign::Failed => self.failed,
        }
    }
}

fn fits(change: &Change, asked: &Asked) -> bool {
    !contradicts(&change.before, &asked.prior) && !contradicts(&change.after, &asked.planned)
}
