//! Inputs whose meaning has changed since the release that last ran an object.

use belay_api::Reason;

use super::idle::InputsSummary;
use crate::model::{ConditionError, Record, RunKind};
use crate::spec::DesiredSpec;

/// 775f34c gave a variable the value "" if its optional key was missing from the Secret, and now the variable is left
/// out. A run would apply that difference without anyone asking for it. An edit or a reconcile request unblocks the
/// object.
pub fn check_optional_keys(
    desired: &DesiredSpec,
    record: &Record,
    live: &InputsSummary,
) -> Result<(), ConditionError> {
    // Only later releases record the state that a run has used.
    let is_from_release = record.last_applied_inputs.is_some() && record.used_state.is_none();
    let Some(key) = live.formerly_empty_keys.first().filter(|_| is_from_release) else { return Ok(()) };
    let message = format!(
        "The optional key {key} of spec.varsFrom is missing. Before the upgrade its variable was \"\", and now it would be \
         left out. Add the key with an empty value, or go on without it with `belay reconcile {} -n {}`.",
        record.name, record.namespace
    );
    let is_asked_for = record
        .last
        .as_ref()
        .is_none_or(|last| last.generation != desired.generation || desired.has_request_since(Some(last)));
    if desired.deleting || (desired.run_kind == RunKind::Apply && !is_asked_for) {
        return Err(ConditionError::new(Reason::VarsGenerationFailed, message));
    }
    Ok(())
}
