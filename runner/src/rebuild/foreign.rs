//! Tells the dead run's writes to the state from anyone else's.
//!
//! A serial cannot, as the dead engine and earlier recoveries raise it too. So each difference from the state
//! that was planned against must be one that the run accounts for.

use super::past::Past;
use super::state::State;
use crate::plan::{Kind, SavedPlan};

/// What someone else did to `stored`, if anything.
pub fn write_to(stored: Option<&State>, rebuilt: &State, past: &Past, plan: &SavedPlan) -> Option<String> {
    let (prior, blank) = (&past.prior, past.is_blank());
    let Some(stored) = stored else { return (!blank).then(|| "the state is gone".to_owned()) };
    if !blank && stored.lineage != prior.lineage {
        return Some(format!("its lineage is {}, not {}", stored.lineage, prior.lineage));
    }
    if !blank && stored.serial <= prior.serial {
        let older = || format!("its serial went back from {} to {}", prior.serial, stored.serial);
        return (stored.serial < prior.serial).then(older);
    }
    let strange = stored.managed().find(|(address, object)| {
        !rebuilt.at(address).iter().any(|ours| ours.equals(object)) && !past.had(address, object)
    });
    if let Some((address, _)) = strange {
        return Some(format!("{address} is not as the dead run found or left it"));
    }
    let importing =
        plan.changes.values().flatten().filter(|change| change.imports && change.kind != Kind::Create);
    let importing: std::collections::BTreeSet<_> = importing.map(|change| &change.address).collect();
    let missing = prior.managed().find(|(address, old)| {
        let untouched = rebuilt.at(address).iter().any(|ours| ours.equals(old));
        untouched && !importing.contains(address) && !past.is_still_in(stored, address, old)
    });
    missing.map(|(address, _)| format!("{address} was removed from it"))
}
