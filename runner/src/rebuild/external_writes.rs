//! Distinguishes the crashed run's writes to the state from anyone else's.
//!
//! The serial is not enough, because the crashed engine and earlier recoveries raise it too. So the run must account
//! for each difference from the state that it planned against.

use std::collections::BTreeSet;

use super::Effects;
use super::effect::Effect;
use super::prior_state::PriorState;
use super::uncertain::UncertainChange;
use crate::plan::{Change, Kind, SavedPlan};
use crate::step::Action;
use belay_tfstate::{Address, State};

/// Describes what someone else did to `stored`, if anything.
pub fn find(
    stored: Option<&State>,
    rebuilt: &State,
    prior_state: &PriorState,
    plan: &SavedPlan,
    effects: &Effects,
    uncertain: &[UncertainChange],
) -> Option<String> {
    let prior = &prior_state.refreshed;
    let blank = prior_state.is_blank();
    let Some(stored) = stored else { return (!blank).then(|| "the state is gone".to_owned()) };
    if !blank && stored.lineage != prior.lineage {
        return Some(format!("its lineage is {}, not {}", stored.lineage, prior.lineage));
    }
    if !blank && stored.serial < prior.serial {
        return Some(format!("its serial went back from {} to {}", prior.serial, stored.serial));
    }
    if !blank && stored.serial == prior.serial {
        return None;
    }
    // An update never changes whether an object is tainted.
    let begun: BTreeSet<_> = effects.keys().chain(uncertain.iter().flat_map(|it| &it.steps)).collect();
    let replaced = addresses_where(plan, |change| {
        change.steps().any(|step| step.action != Action::Update && begun.contains(&step))
    });
    let unexplained = stored.managed().find(|(address, object)| {
        let unknown = !rebuilt.at(address).iter().any(|ours| ours.equals(object))
            && !prior_state.contained(address, object);
        let old = prior.find(address, &object.deposed()).filter(|_| !replaced.contains(address));
        unknown || old.is_some_and(|old| old.is_tainted() != object.is_tainted())
    });
    if let Some((address, _)) = unexplained {
        return Some(format!("{address} is not as the crashed run found or left it"));
    }
    let was_deleted = |change: &Change| {
        change.step(Action::Delete).is_some_and(|step| matches!(effects.get(&step), Some(Effect::Gone)))
    };
    // A snapshot can fall between the two halves of a replacement whose new object equals the old. No event says when
    // the engine forgets an object.
    let may_be_absent = addresses_where(plan, |change| {
        change.imports
            || change.kind == Kind::CreateAndForget
            || was_deleted(change)
            || prior_state.may_be_dropped(&change.address)
    });
    let missing = prior.managed().find(|(address, old)| {
        let untouched = rebuilt.at(address).iter().any(|ours| ours.equals(old));
        untouched && !may_be_absent.contains(address) && !prior_state.is_still_in(stored, address, old)
    });
    missing.map(|(address, _)| format!("{address} was removed from it"))
}

fn addresses_where(plan: &SavedPlan, holds: impl Fn(&Change) -> bool) -> BTreeSet<&Address> {
    plan.changes.values().flatten().filter(|change| holds(change)).map(|change| &change.address).collect()
}
