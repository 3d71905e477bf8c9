//! `spec.destroy`: the object stays, and its resources are destroyed after those of its dependants.

use belay_api::Reason;

use super::dependencies::{DependencyGraph, DependencyInfo, list};
use super::idle::IdleObservation;
use crate::model::{ConditionError, NamespacedName, Outcome, Record, Resources, Run, RunKind, RunResult};
use crate::spec::DesiredSpec;

/// Whether the next run would destroy something. If that is not known, the plan will show it.
pub fn is_pending(desired: &DesiredSpec, record: &Record) -> bool {
    desired.applies_destroy() && !desired.deleting && record.resources() == Resources::Some
}

pub fn blocking_dependants(graph: &DependencyGraph) -> Option<ConditionError> {
    let describe = |(name, info): &(NamespacedName, DependencyInfo)| match info.resources {
        _ if info.plan_only => None,
        Resources::None => None,
        Resources::Some => Some(name.to_string()),
        Resources::Unknown => Some(format!("{name} (which has not read its state yet)")),
    };
    let names: Vec<String> = graph.dependants.iter().filter_map(describe).collect();
    if names.is_empty() {
        return None;
    }
    let message = format!(
        "The destroy waits until the objects that depend on this one have no resources: {}. Set spec.destroy on them, \
         delete them, or take this object out of their spec.dependsOn.",
        list(&names)
    );
    Some(ConditionError::new(Reason::DestroyBlockedByDependants, message))
}

/// True if a destroy is known to have left no resource. With targets, only the state can tell.
pub fn has_emptied_state(run: &Run, outcome: &Outcome, desired: &DesiredSpec) -> bool {
    let is_untargeted = run.generation == desired.generation && !desired.has_targets;
    let has_succeeded = outcome.result == RunResult::Succeeded && !outcome.left_changes;
    let is_destroy = run.kind == RunKind::Destroy || (run.kind == RunKind::Apply && run.inputs.destroy);
    is_destroy && has_succeeded && is_untargeted
}

/// True if everything is destroyed, and an input has been deleted since, such as the outputs of a dependency. No run
/// needs that input any more.
pub fn has_outlived_its_inputs(observation: &IdleObservation<'_>) -> bool {
    let IdleObservation { desired, record, live, pod_references, .. } = observation;
    let Some(last) = record.last.as_ref().filter(|last| last.left_nothing_to_do()) else {
        return false;
    };
    let is_same_state =
        record.used_state.as_ref().is_some_and(|used| used.settings == desired.state_settings);
    let lacks_input = match live {
        Ok(live) => {
            !last.inputs.references.is_disjoint(&live.missing_optional)
                || !pod_references.all_exist(Some(&last.inputs))
        }
        Err(error) => matches!(
            error.reason,
            Reason::VarsGenerationFailed | Reason::BackendConfigFailed | Reason::TFExecNewFailed
        ),
    };
    desired.applies_destroy() && is_same_state && record.resources() == Resources::None && lacks_input
}
