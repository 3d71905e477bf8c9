//! What is uncertain because the journal has lost entries.
//!
//! A whole journal proves that a step which it does not mention never began. One with a gap proves that of no step.

use std::collections::BTreeSet;

use super::doubt::Doubt;
use crate::journal::{Action, Call, History, Outcome, Step};
use crate::plan::{Change, Kind, SavedPlan};

const REASON: &str = "Part of the run's journal is lost, so it may have been carried out.";

/// Adds each planned step that a lost entry could have been about, unless its result is known all the same.
pub fn add_uncertain_steps(doubts: &mut Vec<Doubt>, history: &History, plan: &SavedPlan) {
    if !history.has_gaps() {
        return;
    }
    let mut uncertain = BTreeSet::new();
    let mut implied = BTreeSet::new();
    for change in plan.changes.values().flatten() {
        for step in Action::ALL.into_iter().filter_map(|action| change.step(action)) {
            if is_implied(history, change, &step) {
                implied.insert(step);
            } else if may_lack_entries(history, plan, &step) && !has_result(history, &step) {
                uncertain.insert(step);
            }
        }
    }
    // What the remaining entries say of these steps may be outdated. An answer among look-alikes still gives an id.
    doubts.retain(|doubt| {
        let is_replaced = doubt.steps.iter().all(|step| uncertain.contains(step) || implied.contains(step));
        doubt.steps.is_empty() || !is_replaced || (doubt.id.is_some() && doubt.steps.len() > 1)
    });
    for step in uncertain {
        let progress = history.progress_of(&step);
        let id = progress.and_then(|it| it.final_id.clone().or_else(|| it.started_ids.first()?.clone()));
        doubts.push(Doubt::of_step(step, id, REASON));
    }
}

/// True for the delete of a replacement whose create, which begins only after that delete, has returned an object.
fn is_implied(history: &History, change: &Change, step: &Step) -> bool {
    if step.action != Action::Delete || change.kind != Kind::DeleteThenCreate {
        return false;
    }
    let create = Step { action: Action::Create, ..step.clone() };
    history.call_for(&create).and_then(Call::reply).is_some_and(|reply| reply.state.is_some())
}

/// The engine's events do not tell the objects at one address apart, so one object's entries can pass for another's.
fn may_lack_entries(history: &History, plan: &SavedPlan, step: &Step) -> bool {
    let alike = plan.changes_at(&step.address).iter().filter_map(|change| change.step(step.action));
    alike.count() > 1 || history.may_lack_entries_of(step)
}

fn has_result(history: &History, step: &Step) -> bool {
    match history.call_for(step).and_then(|call| call.outcome.as_ref()) {
        Some(Outcome::Refused) => true,
        // A failure with no object is uncertain if providers were cut off, which a lost entry may have said.
        Some(Outcome::Replied(reply)) => {
            reply.state.is_some() || (step.action == Action::Delete && !reply.failed)
        }
        Some(Outcome::Lost) | None => false,
    }
}
