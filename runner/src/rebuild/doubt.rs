//! Changes that were begun, or may have been, and whose result the journal does not give.

use std::collections::{BTreeMap, BTreeSet};

use belay_proto::UncertainChange;

use super::gaps;
use crate::journal::{Action, Call, History, Outcome, Progress, Step};
use crate::plan::{SavedPlan, attribute_step};

const IN_FLIGHT: &str = "It was in flight when the run ended.";
const LOST: &str = "The provider never answered.";
const CUT_OFF: &str = "The provider was cut off and reported no object, but may have created one.";

#[derive(Clone)]
pub struct Doubt {
    /// It is one of these.
    pub steps: Vec<Step>,
    pub action: Action,
    /// Stands for the address where there is no step.
    pub type_name: String,
    pub id: Option<String>,
    pub reason: String,
}

/// What stays in doubt even if the engine lives to save its state.
pub fn in_any_case(history: &History, plan: &SavedPlan, protected: bool) -> Vec<Doubt> {
    let calls = history.calls.values().filter_map(|call| Some(Doubt::of_call(call, broke_off(call)?)));
    let failed_creates = unseen(history, plan, protected).filter(|(step, progress)| {
        let built_in = plan.change_of(step).is_some_and(|change| change.is_built_in());
        history.cut_off && step.action == Action::Create && progress.failures > 0 && !built_in
    });
    let reason =
        "The provider was cut off. Unless the state has the object as tainted, it may exist unrecorded.";
    calls.chain(failed_creates.map(|(step, _)| Doubt::of_step(step, None, reason))).collect()
}

/// What is in doubt if the journal is all there is.
pub fn without_a_state(history: &History, plan: &SavedPlan, protected: bool) -> Vec<Doubt> {
    let calls = history.calls.iter().filter_map(|(number, call)| {
        let reason = match &call.outcome {
            None => IN_FLIGHT,
            Some(Outcome::Replied(reply))
                if !history.is_paired(*number) && (reply.state.is_some() || !reply.failed) =>
            {
                "The provider answered, but the answer could not be tied to one address."
            }
            Some(_) => broke_off(call)?,
        };
        Some(Doubt::of_call(call, reason))
    });
    let steps = unseen(history, plan, protected).map(|(step, progress)| {
        let reason = match progress {
            _ if !progress.has_ended() => IN_FLIGHT,
            _ if progress.has_succeeded() => "It finished, but its result did not pass the tap.",
            _ => "It failed, and what it left behind did not pass the tap.",
        };
        let id = progress.final_id.clone().or_else(|| progress.started_ids.first().cloned().flatten());
        Doubt::of_step(step, id, reason)
    });
    let mut doubts = calls.chain(steps).collect();
    gaps::add_uncertain_steps(&mut doubts, history, plan);
    doubts
}

/// The recorded changes, for when they cannot be written either.
pub fn recorded(history: &History, reason: &str) -> Vec<Doubt> {
    let paired =
        history.calls.iter().filter(|(number, call)| history.is_paired(**number) && call.reply().is_some());
    paired.map(|(_, call)| Doubt::of_call(call, reason)).collect()
}

/// Look-alikes that are all in doubt are named one by one.
pub fn name(doubts: &[Doubt], plan: &SavedPlan) -> Vec<UncertainChange> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for doubt in doubts {
        alike.entry((&doubt.type_name, doubt.action)).or_default().push(doubt);
    }
    let mut named = BTreeMap::<_, usize>::new();
    for ((_, action), doubts) in alike {
        let all_in_doubt =
            doubts.iter().flat_map(|doubt| &doubt.steps).collect::<BTreeSet<_>>().len() <= doubts.len();
        for doubt in doubts {
            let addresses = doubt.addresses(all_in_doubt && doubt.id.is_none());
            for address in addresses {
                *named.entry((address, action, doubt.detail(plan))).or_default() += 1;
            }
        }
    }
    let change = |((address, action, detail), calls): ((String, Action, String), usize)| UncertainChange {
        // Whoever finds one of the candidates must not stop looking.
        detail: if calls > 1 && address.contains(" or ") {
            format!("{calls} of these, not one. {detail}")
        } else {
            detail
        },
        address,
        action: action.word().into(),
    };
    named.into_iter().map(change).collect()
}

fn broke_off(call: &Call) -> Option<&'static str> {
    match call.outcome.as_ref()? {
        Outcome::Lost => Some(LOST),
        Outcome::Replied(reply) => {
            (call.cut_off && call.action == Action::Create && reply.failed && reply.state.is_none())
                .then_some(CUT_OFF)
        }
        Outcome::Refused => None,
    }
}

/// The announced steps that may have been carried out, though no call is paired with them.
fn unseen<'a>(
    history: &'a History,
    plan: &'a SavedPlan,
    protected: bool,
) -> impl Iterator<Item = (Step, &'a Progress)> {
    let announced = history.progress.iter().flat_map(|((address, action), progress)| {
        let mut steps: Vec<_> =
            plan.changes_at(address).iter().filter_map(|change| change.step(*action)).collect();
        if steps.is_empty() {
            steps.push(Step { address: address.clone(), action: *action, deposed: String::new() });
        }
        steps.into_iter().map(move |step| (step, progress))
    });
    announced.filter(move |(step, progress)| {
        let bypasses = !protected || plan.change_of(step).is_none_or(|change| change.is_built_in());
        // Should a provider get round the tap in a way that we do not know, its changes are still named.
        let went_by = step.action != Action::Delete && progress.has_succeeded();
        (bypasses || went_by) && history.call_for(step).is_none()
    })
}

impl Doubt {
    pub fn of_step(step: Step, id: Option<String>, reason: &str) -> Self {
        Self {
            action: step.action,
            type_name: String::new(),
            steps: vec![step],
            id,
            reason: reason.to_owned(),
        }
    }

    fn of_call(call: &Call, reason: &str) -> Self {
        Self {
            steps: call.candidates.clone(),
            action: call.action,
            type_name: call.type_name.clone(),
            id: call.reply().and_then(|reply| reply.id()),
            reason: reason.to_owned(),
        }
    }

    fn addresses(&self, one_by_one: bool) -> Vec<String> {
        let addresses: BTreeSet<_> = self.steps.iter().map(|step| step.address.clone()).collect();
        match Vec::from_iter(addresses) {
            none if none.is_empty() => vec![format!("{}.*", self.type_name)],
            each if one_by_one => each,
            candidates => vec![candidates.join(" or ")],
        }
    }

    /// Like the engine, it does not show an id that is marked sensitive.
    fn detail(&self, plan: &SavedPlan) -> String {
        let id_path = serde_json::json!([attribute_step("id")]);
        let is_sensitive =
            |step| plan.change_of(step).is_some_and(|change| change.sensitive_paths.contains(&id_path));
        let id = self.id.as_ref().filter(|_| !self.steps.iter().any(is_sensitive));
        id.map_or_else(|| self.reason.clone(), |id| format!("{} Its id is {id}.", self.reason))
    }
}
