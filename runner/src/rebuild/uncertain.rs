//! Changes that were begun, or may have been, and whose result the journal does not give.

use std::collections::{BTreeMap, BTreeSet};

use super::gaps;
use crate::journal::{Call, History, Outcome, Progress};
use crate::plan::SavedPlan;
use crate::step::{Action, Step};
use crate::value::attribute_step;

const IN_FLIGHT: &str = "It was in flight when the run ended.";
const LOST: &str = "The provider never answered.";
const CUT_OFF: &str = "The provider was cut off and reported no object, but may have created one.";

#[derive(Clone)]
pub struct UncertainChange {
    /// The change is one of these steps.
    pub steps: Vec<Step>,
    pub action: Action,
    /// Shown in place of the address if there is no step.
    pub type_name: String,
    pub id: Option<String>,
    pub reason: String,
    /// Nothing shows that it began, or that it did not.
    pub is_unseen: bool,
}

/// The changes that are uncertain even if the engine has saved its state.
pub fn uncertain_without_recovery(
    history: &History,
    plan: &SavedPlan,
    protected: bool,
) -> Vec<UncertainChange> {
    let calls = history
        .calls
        .values()
        .filter_map(|call| Some(UncertainChange::of_call(call, interruption_reason(call)?)));
    let failed_creates = steps_without_call(history, plan, protected).filter(|(step, progress)| {
        let built_in = plan.change_of(step).is_some_and(|change| change.is_built_in());
        history.cut_off && step.action == Action::Create && progress.failures > 0 && !built_in
    });
    let reason =
        "The provider was cut off. Unless the state has the object as tainted, it may exist unrecorded.";
    calls.chain(failed_creates.map(|(step, _)| UncertainChange::of_step(step, None, reason))).collect()
}

/// The changes that are uncertain if only the journal survives.
pub fn uncertain_without_state(history: &History, plan: &SavedPlan, protected: bool) -> Vec<UncertainChange> {
    let calls = history.calls.iter().filter_map(|(number, call)| {
        let reason = match &call.outcome {
            None => IN_FLIGHT,
            Some(Outcome::Replied(reply))
                if !history.is_paired(*number) && (reply.state.is_some() || !reply.failed) =>
            {
                "The provider answered, but the answer could not be tied to one address."
            }
            Some(_) => interruption_reason(call)?,
        };
        Some(UncertainChange::of_call(call, reason))
    });
    let steps = steps_without_call(history, plan, protected).map(|(step, progress)| {
        let reason = match progress {
            _ if !progress.has_ended() => IN_FLIGHT,
            _ if progress.has_succeeded() => "It finished, but its result did not pass the tap.",
            _ => "It failed, and what it left behind did not pass the tap.",
        };
        let id = progress.final_id.clone().or_else(|| progress.started_ids.first().cloned().flatten());
        UncertainChange::of_step(step, id, reason)
    });
    let mut uncertain = calls.chain(steps).collect();
    gaps::add_uncertain_steps(&mut uncertain, history, plan);
    uncertain
}

/// The changes whose results the journal has. They are reported if the rebuilt state cannot be written.
pub fn recorded(history: &History, reason: &str) -> Vec<UncertainChange> {
    let paired =
        history.calls.iter().filter(|(number, call)| history.is_paired(**number) && call.reply().is_some());
    paired.map(|(_, call)| UncertainChange::of_call(call, reason)).collect()
}

/// Describes the changes for users. If all candidates of a type and action are uncertain, each is named separately.
/// Those that were seen to begin come first, as a long list is cut.
pub fn describe(uncertain: &[UncertainChange], plan: &SavedPlan) -> Vec<belay_proto::UncertainChange> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for entry in uncertain {
        alike.entry((&entry.type_name, entry.action)).or_default().push(entry);
    }
    let mut named = BTreeMap::<_, usize>::new();
    for ((_, action), uncertain) in alike {
        let are_all_uncertain =
            uncertain.iter().flat_map(|entry| &entry.steps).collect::<BTreeSet<_>>().len() <= uncertain.len();
        for entry in uncertain {
            let addresses = entry.addresses(are_all_uncertain && entry.id.is_none());
            for address in addresses {
                *named.entry((entry.is_unseen, address, action, entry.detail(plan))).or_default() += 1;
            }
        }
    }
    let change = |((_, address, action, detail), calls): ((bool, String, Action, String), usize)| {
        belay_proto::UncertainChange {
            // The count tells the user not to stop looking after finding one of the candidates.
            detail: if calls > 1 && address.contains(" or ") {
                format!("{calls} of these, not one. {detail}")
            } else {
                detail
            },
            address,
            action: action.as_str().into(),
        }
    };
    named.into_iter().map(change).collect()
}

fn interruption_reason(call: &Call) -> Option<&'static str> {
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
fn steps_without_call<'a>(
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
        let can_bypass_tap = !protected || plan.change_of(step).is_none_or(|change| change.is_built_in());
        // If a provider bypasses the tap in an unknown way, its changes are still named.
        let has_succeeded = step.action != Action::Delete && progress.has_succeeded();
        (can_bypass_tap || has_succeeded) && history.call_for(step).is_none()
    })
}

impl UncertainChange {
    pub fn of_step(step: Step, id: Option<String>, reason: &str) -> Self {
        Self {
            action: step.action,
            type_name: String::new(),
            steps: vec![step],
            id,
            reason: reason.to_owned(),
            is_unseen: false,
        }
    }

    fn of_call(call: &Call, reason: &str) -> Self {
        Self {
            steps: call.candidates.clone(),
            action: call.action,
            type_name: call.type_name.clone(),
            id: call.reply().and_then(|reply| reply.id()),
            reason: reason.to_owned(),
            is_unseen: false,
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
