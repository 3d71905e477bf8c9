//! What is uncertain because the journal has lost entries.
//!
//! A complete journal proves that a step which it does not mention never began. A journal with a gap proves that of
//! no step.

use std::collections::BTreeSet;

use super::uncertain::UncertainChange;
use crate::journal::{Call, History, Outcome};
use crate::plan::{Change, Kind, SavedPlan};
use crate::step::{Action, Step};

const REASON: &str = "Part of the run's journal is lost, so it may have been carried out.";

/// Adds each planned step that a lost entry could have been about, unless its result is known anyway.
pub fn add_uncertain_steps(uncertain: &mut Vec<UncertainChange>, history: &History, plan: &SavedPlan) {
    if !history.has_gaps() {
        return;
    }
    let mut unknown = BTreeSet::new();
    let mut implied = BTreeSet::new();
    for change in plan.changes.values().flatten() {
        for step in change.steps() {
            if is_implied(history, change, &step) {
                implied.insert(step);
            } else if may_lack_entries(history, plan, &step) && !has_result(history, &step) {
                unknown.insert(step);
            }
        }
    }
    // The remaining entries about these steps may be outdated. An answer with several candidates is kept for its id.
    uncertain.retain(|entry| {
        let is_replaced = entry.steps.iter().all(|step| unknown.contains(step) || implied.contains(step));
        entry.steps.is_empty() || !is_replaced || (entry.id.is_some() && entry.steps.len() > 1)
    });
    for step in unknown {
        let progress = history.progress_of(&step);
        let id = progress.and_then(|it| it.final_id.clone().or_else(|| it.started_ids.first()?.clone()));
        uncertain.push(UncertainChange {
            is_unseen: progress.is_none(),
            ..UncertainChange::of_step(step, id, REASON)
        });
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

/// The engine's events do not distinguish the objects at one address, so one object's entries can be mistaken for
/// another's.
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
