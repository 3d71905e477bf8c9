//! Pairs calls, which carry no address, with the steps that the engine has announced.
//!
//! The engine announces a step before it makes the call. So a call belongs to one of the open steps of its type and
//! action whose planned values match. Usually there is only one. Identical instances are distinguished by giving the
//! engine one answer at a time, and seeing which step it then reports.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::wire::ApplyCall;
use crate::plan::{Change, SavedPlan};
use crate::step::{Action, Step};
use crate::value::contradicts;

pub struct Pairing {
    plan: Arc<SavedPlan>,
    /// The steps that are announced and not ended. There are no more than the engine's parallelism.
    open: BTreeSet<Step>,
    ended: BTreeSet<Step>,
    paired: BTreeSet<Step>,
    /// The steps that were announced after the stop began. Waiting for these too could keep a stopped run going for a
    /// long time.
    late: BTreeSet<Step>,
    /// The calls that are not yet paired.
    calls: BTreeMap<u64, Call>,
}

struct Call {
    request: Arc<ApplyCall>,
    admitted: bool,
    released: Option<Answer>,
    /// Candidates that are no longer found among the open steps: those that ended without an answer, and all
    /// of them once the call is released. Dropping one could leave a wrong one as the only candidate.
    kept: BTreeSet<Step>,
}

/// The answer that the engine was given.
pub struct Answer {
    pub id: Option<String>,
    pub failed: bool,
}

/// What the engine reports about a step after it has received the answer.
pub enum EngineEvent<'a> {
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

    pub fn arrive(&mut self, call: u64, request: Arc<ApplyCall>) {
        self.calls.insert(call, Call { request, admitted: false, released: None, kept: BTreeSet::new() });
    }

    pub fn admit(&mut self, call: u64) {
        self.calls.entry(call).and_modify(|call| call.admitted = true);
    }

    pub fn release(&mut self, call: u64, answer: Answer) {
        let kept = self.candidates(call).into_iter().collect();
        if let Some(call) = self.calls.get_mut(&call) {
            call.released = Some(answer);
            call.kept = kept;
        }
    }

    pub fn candidates(&self, call: u64) -> Vec<Step> {
        let Some(call) = self.calls.get(&call) else { return Vec::new() };
        let open = if call.released.is_some() { Vec::new() } else { self.open_steps_for(&call.request) };
        call.kept.iter().filter(|step| !self.paired.contains(step)).cloned().chain(open).collect()
    }

    /// The changes that `request` can belong to, whether or not its call has been paired.
    pub fn changes_for(&self, request: &ApplyCall) -> impl Iterator<Item = &Change> {
        self.fitting(self.open.iter(), request).map(|(_, change)| change)
    }

    fn open_steps_for(&self, request: &ApplyCall) -> Vec<Step> {
        let unpaired = self.open.iter().filter(|step| !self.paired.contains(step));
        self.fitting(unpaired, request).map(|(step, _)| step.clone()).collect()
    }

    fn fitting<'a>(
        &'a self,
        steps: impl Iterator<Item = &'a Step>,
        request: &ApplyCall,
    ) -> impl Iterator<Item = (&'a Step, &'a Change)> {
        let alike: Vec<_> = steps
            .filter(|step| step.action == request.action)
            .filter_map(|step| Some((step, self.plan.change_of(step)?)))
            .filter(|(_, change)| change.address.type_name == request.type_name)
            .collect();
        // Old providers may plan differently the second time, and then the values say nothing.
        let any_fits = alike.iter().any(|(_, change)| fits(change, request));
        alike.into_iter().filter(move |(_, change)| !any_fits || fits(change, request))
    }

    /// Pairs `call` if it has one candidate, or several that are equal objects of one address.
    pub fn pair_if_unambiguous(&mut self, call: u64) -> Option<Step> {
        let candidates = self.candidates(call);
        let first = candidates.first()?;
        let before = |step| self.plan.change_of(step).map(|change| &change.before);
        let is_unambiguous =
            candidates.iter().all(|step| step.address == first.address && before(step) == before(first));
        is_unambiguous.then(|| self.pair(call, first.clone()).1)
    }

    /// Pairs the one released call that can have caused `event`.
    pub fn pair_by_event(
        &mut self,
        address: &str,
        action: Action,
        event: &EngineEvent,
    ) -> Option<(u64, Step)> {
        let released =
            self.calls.iter().filter_map(|(number, call)| Some((*number, call.released.as_ref()?)));
        let mut causes = released.filter(|(_, answer)| answer.explains(event)).filter_map(|(call, _)| {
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

    /// True if `call` completes a deletion whose provisioners have already run.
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
        let running = self.open.iter().find(|step| {
            self.provisions(step).is_some_and(|change| {
                change.is_built_in() || step.action == Action::Delete || is_called(step)
            })
        });
        running.map(|step| step.address.clone())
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
    fn explains(&self, event: &EngineEvent) -> bool {
        match event {
            EngineEvent::Provisioning => !self.failed,
            EngineEvent::Succeeded { id } => {
                !self.failed && self.id.as_deref().zip(*id).is_none_or(|(ours, id)| ours == id)
            }
            // The engine can also reject a good answer, but that looks like any other step's failure.
            EngineEvent::Failed => self.failed,
        }
    }
}

fn fits(change: &Change, request: &ApplyCall) -> bool {
    !contradicts(&change.before, &request.prior) && !contradicts(&change.after, &request.planned)
}
