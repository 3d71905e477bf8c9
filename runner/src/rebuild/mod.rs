//! Rebuilds the state that a crashed apply would have saved, from its plan and its journal. Nothing here does I/O.
//!
//! The journal is replayed onto the plan's prior state. Replayed onto the stored state, a moved resource would end up
//! at two addresses. The same inputs give the same objects, so a recovery can be repeated.

mod checksums;
mod effect;
mod external_writes;
mod gaps;
mod graph;
mod object;
mod prior_state;
#[cfg(test)]
mod tests;
pub mod uncertain;
mod unheld;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use belay_tfstate::{Object, State};

pub use self::checksums::Checksums;
use self::effect::{Effect, EffectResolver};
pub use self::graph::Graph;
use self::object::ObjectBuilder;
use self::prior_state::PriorState;
use self::uncertain::UncertainChange;
pub use self::unheld::has_unheld_steps;
use crate::journal::{History, Progress};
use crate::plan::{Change, Kind, SavedPlan};
use crate::schema::SchemaStore;
use crate::step::{Action, Step};
use crate::version::Version;

pub struct RebuildInput<'a> {
    pub plan: &'a SavedPlan,
    /// The encoded checksums from the plan's bundle.
    pub state_checksums: &'a [u8],
    /// From the plan's bundle.
    pub provider_keys: &'a BTreeMap<String, String>,
    /// The engine that made the plan.
    pub engine: Option<Version>,
    pub protected: bool,
    pub history: &'a History,
    pub schemas: &'a SchemaStore,
    pub graph: &'a Graph,
    /// What the backend holds now.
    pub stored: Option<&'a State>,
    /// The engine's last state, if the backend refused it.
    pub errored: Option<&'a State>,
}

pub struct Rebuilt {
    /// Absent if the stored state lacks nothing. Its lineage is empty if there is no state yet.
    pub state: Option<State>,
    pub steps_recorded: usize,
    pub uncertain: Vec<UncertainChange>,
    /// How the stored state shows that someone else wrote it.
    pub external_write: Option<String>,
}

type Effects = BTreeMap<Step, Effect>;

pub fn rebuild(input: &RebuildInput) -> Result<Rebuilt> {
    let RebuildInput { plan, history, stored, .. } = *input;
    let prior_state = PriorState::of(plan, input.state_checksums)?;
    let mut uncertain = uncertain::uncertain_without_state(history, plan, input.protected);
    uncertain.extend(unheld::uncertain_steps(input, &prior_state.refreshed));
    let effects = resolve_effects(input, &prior_state, &mut uncertain);
    uncertain.retain(|entry| !is_resolved(entry, &effects));
    uncertain.extend(unprovisioned(input, &effects));
    uncertain.extend(without_provider_key(input, &effects));

    let mut state = prior_state.refreshed.clone();
    for change in plan.changes.values().flatten() {
        replay(&mut state, change, &effects, stored);
    }
    let has_begun = !history.is_empty() || input.errored.is_some() || !effects.is_empty();
    let external_write =
        external_writes::find(stored, &state, &prior_state, plan, &effects, &uncertain).filter(|_| has_begun);
    let state = as_next_version(state, input).filter(|_| has_begun);
    Ok(Rebuilt { state, steps_recorded: effects.len(), uncertain, external_write })
}

fn resolve_effects(
    input: &RebuildInput,
    prior_state: &PriorState,
    uncertain: &mut Vec<UncertainChange>,
) -> Effects {
    let newer =
        input.stored.filter(|stored| prior_state.is_blank() || stored.serial > prior_state.refreshed.serial);
    let builder = ObjectBuilder::new(input);
    let mut resolver =
        EffectResolver { history: input.history, prior_state, last_saved: input.errored.or(newer), builder };
    let uncertain_steps: BTreeSet<_> = uncertain.iter().flat_map(|entry| entry.steps.clone()).collect();
    let mut effects = Effects::new();
    let mut unbuildable = BTreeMap::new();
    for change in input.plan.changes.values().flatten() {
        for step in change.steps() {
            let journaled = resolver.by_journal(change, &step);
            // If every call had to be journaled first, a change that the journal does not know was made by someone
            // else.
            let may_be_unjournaled = uncertain_steps.contains(&step)
                || journaled.is_err()
                || change.is_built_in()
                || !input.protected;
            if let Err(error) = &journaled {
                let id = input.history.call_for(&step).and_then(|call| call.reply()?.id());
                let id = id.or_else(|| input.history.progress_of(&step)?.final_id.clone());
                let reason = format!("It cannot be rebuilt: {error}.");
                unbuildable.insert(step.clone(), UncertainChange::of_step(step.clone(), id, &reason));
            }
            let effect = match journaled {
                Ok(Some(effect)) => Some(effect),
                _ if may_be_unjournaled => resolver.by_saved_state(change, step.action),
                _ => None,
            };
            if let Some(effect) = effect {
                effects.insert(step, effect);
            }
        }
    }
    uncertain.retain(|entry| !matches!(entry.steps.as_slice(), [step] if unbuildable.contains_key(step)));
    uncertain.extend(unbuildable.into_values());
    effects
}

fn is_resolved(entry: &UncertainChange, effects: &Effects) -> bool {
    let has_the_id = |step| matches!(effects.get(step), Some(Effect::Exists(object)) if entry.id.is_some() && object.id() == entry.id);
    entry.steps.iter().any(has_the_id)
        || (!entry.steps.is_empty() && entry.steps.iter().all(|step| effects.contains_key(step)))
}

/// The objects whose provisioners may not have finished. A snapshot shows them as healthy, and a wrong taint would
/// replace them.
fn unprovisioned(input: &RebuildInput, effects: &Effects) -> Vec<UncertainChange> {
    let uncertain = effects.iter().filter_map(|(step, effect)| {
        let Effect::Exists(object) = effect else { return None };
        let provisions =
            step.action == Action::Create && input.plan.change_of(step)?.provisions_on(step.action);
        let finished =
            input.errored.is_some() || input.history.progress_of(step).is_some_and(Progress::has_succeeded);
        let reason = "It is in the state, but its provisioners may not have finished.";
        (provisions && !finished && !object.is_tainted())
            .then(|| UncertainChange::of_step(step.clone(), object.id(), reason))
    });
    uncertain.collect()
}

fn without_provider_key(input: &RebuildInput, effects: &Effects) -> Vec<UncertainChange> {
    let builder = ObjectBuilder::new(input);
    let uncertain = effects.iter().filter_map(|(step, effect)| {
        let Effect::Exists(object) = effect else { return None };
        let reason = "It is in the state, but without the instance of its provider. Apply once more before you remove it \
                      from the code.";
        let is_unknown = builder.provider_of(input.plan.change_of(step)?, Some(object)).is_none();
        is_unknown.then(|| UncertainChange::of_step(step.clone(), object.id(), reason))
    });
    uncertain.collect()
}

fn replay(state: &mut State, change: &Change, effects: &Effects, stored: Option<&State>) {
    let effect = |action| effects.get(&change.step(action)?);
    let address = &change.address;
    match effect(Action::Update).or(effect(Action::Delete)) {
        Some(Effect::Exists(object)) => state.put(address, &change.deposed, object.clone()),
        Some(Effect::Gone) => drop(state.take(address, &change.deposed)),
        None if change.kind == Kind::Forget => drop(state.take(address, &change.deposed)),
        None => {}
    }
    if let Some(Effect::Exists(new)) = effect(Action::Create) {
        // Without `create_before_destroy`, the engine creates only after the old object is gone.
        if let Some(old) = state.take(address, "").filter(|_| change.kind == Kind::CreateThenDelete) {
            let key = deposed_key(state, change, &old, stored);
            state.put(address, &key, old);
        }
        state.put(address, "", new.clone());
    }
}

/// The key that the stored state has for `old`, or else the first that is free.
fn deposed_key(state: &State, change: &Change, old: &Object, stored: Option<&State>) -> String {
    let saved =
        stored.into_iter().flat_map(|stored| stored.at(&change.address)).filter(|saved| saved.equals(old));
    let mut keys = saved.map(Object::deposed).chain((1_u32..).map(|number| format!("{number:08x}")));
    keys.find(|key| !key.is_empty() && state.find(&change.address, key).is_none()).unwrap_or_default()
}

/// Makes `state` the next version of the stored one. Returns `None` if the stored one already has the same objects.
fn as_next_version(mut state: State, input: &RebuildInput) -> Option<State> {
    if input.errored.is_none() && input.stored.is_some_and(|stored| stored.has_same_objects(&state)) {
        return None;
    }
    // The prior state has the planned outputs, which may never have been applied.
    match input.errored.or(input.stored) {
        Some(saved) => state.rest = saved.rest.clone(),
        None => state.rest.set("outputs", Some(serde_json::Map::new())),
    }
    let mut lineages = [input.stored, input.errored].into_iter().flatten().map(|saved| &saved.lineage);
    if let Some(lineage) = lineages.find(|lineage| !lineage.is_empty()) {
        state.lineage.clone_from(lineage);
    }
    // The serial rises by only one, so that the engine refuses the push if anyone else writes first.
    state.serial = state.serial.max(input.stored.map_or(0, |stored| stored.serial)).saturating_add(1);
    Some(state)
}
