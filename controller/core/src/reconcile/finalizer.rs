//! Adds the finalizer before anything else happens, and removes it at the end of a deletion.

use belay_api::Reason;
use belay_api::names::{DEPENDANT_FINALIZER_PREFIX, FINALIZER};
use kube::ResourceExt;

use crate::Effect;
use crate::model::ConditionError;
use crate::object::deletion;
use crate::object::idle::uncertain_changes;
use crate::protocol::{Decision, Flow, Freshness, Observed, Query};
use crate::status::events::ObjectEvent;

/// Absent if the object has its finalizer, and may be reconciled.
pub fn admit(observed: &Observed) -> Flow<Option<Decision>> {
    let Observed { object, desired, .. } = observed;
    if observed.record.namespace == observed.settings.namespace {
        let message = "This is Belay's own namespace, which holds the keys and records of every object. Move this object to another.";
        return Err(ConditionError::new(Reason::AccessDenied, message).into());
    }
    let has_finalizer = object.finalizers().iter().any(|name| name == FINALIZER);
    // tofu-controller marks a dependency with a finalizer for each dependant. Belay finds dependants among the live
    // objects, and a mark that outlived its dependant would block a return to tofu-controller.
    let mut finalizers = object.finalizers().to_vec();
    finalizers.retain(|name| !name.starts_with(DEPENDANT_FINALIZER_PREFIX));
    if !has_finalizer && !desired.deleting {
        finalizers.push(FINALIZER.to_owned());
    }
    let effects =
        if finalizers == object.finalizers() { Vec::new() } else { vec![Effect::SetFinalizers(finalizers)] };
    if !has_finalizer && desired.deleting {
        return Ok(Some(Decision::Finish(effects)));
    }
    Ok((!effects.is_empty()).then(|| Decision::act(effects)))
}

pub fn remove(observed: &Observed) -> Flow<Decision> {
    observed.read_with::<()>(Query::ObjectIsCurrent, Freshness::Live)?;
    let Observed { object, desired, record, .. } = observed;
    let mut effects = Vec::new();
    let unused_state = super::first_destroy::observe(observed)?;
    effects.extend(
        deletion::skipped_destroy_warning(desired, record, unused_state.as_ref()).map(Effect::publish),
    );
    if !record.uncertain.is_empty() {
        let message =
            format!("The object goes with changes that are not in its state: {}", uncertain_changes(record));
        effects.push(Effect::publish(ObjectEvent::warning(Reason::UncertainChanges, message)));
    }
    for location in record.locations() {
        let effect = Effect::DeleteFreeLease(location.clone());
        if !effects.contains(&effect) {
            effects.push(effect);
        }
    }
    if record.migration_state.is_some_and(|migration| migration.may_have_old_runner) {
        effects.push(Effect::DeleteTofuControllerPod);
    }
    effects.push(Effect::DeleteDetached);
    let others = object.finalizers().iter().filter(|name| *name != FINALIZER).cloned().collect();
    effects.push(Effect::SetFinalizers(others));
    effects.push(Effect::DeleteRecord { keeps_journal: record.unrecovered_run().is_some() });
    Ok(Decision::Finish(effects))
}
