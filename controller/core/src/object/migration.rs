//! Safety checks for an object that was migrated from tofu-controller.

use belay_api::names::{ACCEPT_STATE_ANNOTATION, CONFIRM_DESTROY_ANNOTATION};
use belay_api::{Reason, Terraform};
use belay_proto::RunStatus;

use crate::model::{ConditionError, MigrationState, Record};
use crate::spec::DesiredSpec;

/// The value of `belay.dev/accept-state` for a state that Belay never saw.
pub const NO_STATE: &str = "none";

/// `None` unless tofu-controller has run the object. Both controllers write a revision to status, but only Belay
/// writes `lastRun`.
pub fn of(object: &Terraform) -> Option<MigrationState> {
    let status = object.status.as_ref().filter(|status| status.last_run.is_none())?;
    let has_applied = status.last_applied_revision.is_some();
    (has_applied || status.last_attempted_revision.is_some())
        .then_some(MigrationState { expects_state: has_applied, may_have_old_runner: true })
}

/// Fails for an unconfirmed destroy that tofu-controller would have skipped.
pub fn check_destroy(desired: &DesiredSpec, record: &Record) -> Result<(), ConditionError> {
    if record.migration_state.is_none() || !desired.has_backend_disabled || desired.destroy_is_confirmed {
        return Ok(());
    }
    let message = format!(
        "With backendConfig.disable or cloud, tofu-controller destroyed nothing, and Belay does. To destroy this \
         object's resources, annotate it with {CONFIRM_DESTROY_ANNOTATION}=true"
    );
    Err(ConditionError::new(Reason::DestroyNotConfirmed, message))
}

/// Fails for a plan that was made against a backend of the user's own, and found no state there.
pub fn check_backend(status: &RunStatus, record: &Record) -> Result<(), ConditionError> {
    missing_state("backend", record).filter(|_| status.state_is_blank).map_or(Ok(()), Err)
}

pub fn missing_state(place: &str, record: &Record) -> Option<ConditionError> {
    record.migration_state.filter(|migration| migration.expects_state).map(|_| {
        let message = format!(
            "The {place} has no state, but this object's status reports an apply, so a run would create everything \
             again. Restore the state, or correct spec.backendConfig. To start from nothing, annotate this object \
             with {ACCEPT_STATE_ANNOTATION}={NO_STATE}"
        );
        ConditionError::new(Reason::StateMismatch, message)
    })
}

/// The name of tofu-controller's runner pod. All its pods for an object have this name, so a lock does not identify
/// one of them.
pub fn old_runner(object_name: &str) -> String {
    format!("{object_name}-tf-runner")
}
