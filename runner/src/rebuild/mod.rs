//! The state that a dead apply would have saved, from its plan and its journal. Nothing here does I/O.
//!
//! The journal is replayed onto the plan's prior state. Onto the stored state, a moved resource would stand at
//! two addresses. The same inputs give the same objects, so a recovery can be repeated.

mod checksums;
pub mod doubt;
mod effect;
mod foreign;
mod gaps;
mod graph;
mod object;
mod past;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use belay_tfstate::{Object, State};

pub use self::checksums::Checksums;
use self::doubt::Doubt;
use self::effect::{Effect, Judge};
pub use self::graph::Graph;
use self::object::Maker;
use self::past::Past;
pub use self::schema::Schemas;
use crate::journal::{Action, History, Progress, Step};
use crate::plan::{Change, Kind, SavedPlan};

pub struct Evidence<'a> {
    pub plan: &'a SavedPlan,
    /// As the plan's bundle has them.
    pub state_checksums: &'a [u8],
    pub protected: bool,
    pub history: &'a History,
    pub schemas: &'a Schemas,
    pub graph: &'a Graph,
    /// What the backend holds now.
    pub stored: Option<&'a State>,
    /// The engine's last state, if the backend refused it.
    pub errored: Option<&'a State>,
}

pub struct Rebuilt {
    /// Absent where the stored state lacks nothing. Its lineage is empty if there is none yet.
    pub state: Option<State>,
    pub steps_recorded: usize,
    pub doubts: Vec<Doubt>,
    /// How the stored state shows that someone else wrote it.
    pub foreign_write: Option<String>,
}

type Effects = BTreeMap<Step, Effect>;

pub fn rebuild(evidence: &Evidence) -> Result<Rebuilt> {
    let Evidence { plan, history, stored, .. } = *evidence;
    let past = Past::of(plan, evidence.state_checksums)?;
    let mut doubts = doubt::without_a_state(history, plan, evidence.protected);
    let effects = judge(evidence, &past, &mut doubts);
    doubts.retain(|doubt| !is_settled(doubt, &effects));
    doubts.extend(unprovisioned(evidence, &effects));

    let mut state = past.prior.clone();
    for change in plan.changes.values().flatten() {
        replay(&mut state, change, &effects, stored);
    }
    let was_deleted = |change: &Change| {
        change.step(Action::Delete).is_some_and(|step| matches!(effects.get(&step), Some(Effect::Gone)))
    };
    let foreign_write = foreign::write_to(stored, &state, &past, plan, was_deleted);
    let state = succeed(state, evidence).filter(|_| !history.is_empty() || evidence.errored.is_some());
    Ok(Rebuilt { state, steps_recorded: effects.len(), doubts, foreign_write })
}

fn judge(evidence: &Evidence, past: &Past, doubts: &mut Vec<Doubt>) -> Effects {
    let newer = evidence.stored.filter(|stored| past.is_blank() || stored.serial > past.prior.serial);
    let maker = Maker::new(evidence.plan, evidence.schemas, evidence.graph);
    let mut judge = Judge { history: evidence.history, past, witness: evidence.errored.or(newer), maker };
    let in_doubt: BTreeSet<_> = doubts.iter().flat_map(|doubt| doubt.steps.clone()).collect();
    let (mut effects, mut unbuildable) = (Effects::new(), BTreeMap::new());
    for change in evidence.plan.changes.values().flatten() {
        for step in Action::ALL.into_iter().filter_map(|action| change.step(action)) {
            let journaled = judge.by_journal(change, &step);
            // Where every call had to be journaled first, a change that the journal does not know is not ours.
            let open =
                in_doubt.contains(&step) || journaled.is_err() || change.is_built_in() || !evidence.protected;
            if let Err(error) = &journaled {
                let id = evidence.history.call_for(&step).and_then(|call| call.reply()?.id());
                let id = id.or_else(|| evidence.history.progress_of(&step)?.final_id.clone());
                let reason = format!("It cannot be rebuilt: {error}.");
                unbuildable.insert(step.clone(), Doubt::of_step(step.clone(), id, &reason));
            }
            let effect =
                journaled.ok().flatten().or_else(|| judge.by_witness(change, step.action).filter(|_| open));
            effects.extend(effect.map(|effect| (step, effect)));
        }
    }
    doubts.retain(|doubt| !matches!(doubt.steps.as_slice(), [step] if unbuildable.contains_key(step)));
    doubts.extend(unbuildable.into_values());
    effects
}

fn is_settled(doubt: &Doubt, effects: &Effects) -> bool {
    let has_the_id = |step| matches!(effects.get(step), Some(Effect::Exists(object)) if doubt.id.is_some() && object.id() == doubt.id);
    doubt.steps.iter().any(has_the_id)
        || (!doubt.steps.is_empty() && doubt.steps.iter().all(|step| effects.contains_key(step)))
}

/// A snapshot shows an object as sound while its provisioners still run. Tainting it on a guess would replace it.
fn unprovisioned(evidence: &Evidence, effects: &Effects) -> Vec<Doubt> {
    let doubts = effects.iter().filter_map(|(step, effect)| {
        let Effect::Exists(object) = effect else { return None };
        let provisions =
            step.action == Action::Create && evidence.plan.change_of(step)?.provisions_on(step.action);
        let finished = evidence.errored.is_some()
            || evidence.history.progress_of(step).is_some_and(Progress::has_succeeded);
        let reason = "It is in the state, but its provisioners may not have finished.";
        (provisions && !finished && !object.is_tainted())
            .then(|| Doubt::of_step(step.clone(), object.id(), reason))
    });
    doubts.collect()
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
        // In the other order, the engine creates only after the old object is gone.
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

/// Makes `state` the successor of the stored one, unless that already has it all.
fn succeed(mut state: State, evidence: &Evidence) -> Option<State> {
    if evidence.errored.is_none() && evidence.stored.is_some_and(|stored| has_same_objects(stored, &state)) {
        return None;
    }
    // The prior state has the outputs that were planned, which may never have come true.
    match evidence.errored.or(evidence.stored) {
        Some(saved) => state.rest = saved.rest.clone(),
        None => state.rest.set("outputs", Some(serde_json::Map::new())),
    }
    let mut lineages = [evidence.stored, evidence.errored].into_iter().flatten().map(|saved| &saved.lineage);
    if let Some(lineage) = lineages.find(|lineage| !lineage.is_empty()) {
        state.lineage.clone_from(lineage);
    }
    // Just one more, so that the engine refuses the push if anyone writes before it.
    state.serial = state.serial.max(evidence.stored.map_or(0, |stored| stored.serial)).saturating_add(1);
    Some(state)
}

fn has_same_objects(stored: &State, rebuilt: &State) -> bool {
    stored.managed().count() == rebuilt.managed().count()
        && rebuilt.managed().all(|(address, ours)| {
            let theirs = stored.find(address, &ours.deposed());
            theirs.is_some_and(|theirs| theirs.equals(ours) && theirs.is_tainted() == ours.is_tainted())
        })
}
