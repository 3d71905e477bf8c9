//! What an object asks for, apart from its inputs.

use std::collections::BTreeSet;

use belay_api::names::{
    ABANDON_ANNOTATION, ACCEPT_STATE_ANNOTATION, ACKNOWLEDGE_ANNOTATION, APPROVE_ANNOTATION,
    CANCEL_ANNOTATION, CONFIRM_DESTROY_ANNOTATION, DESTROY_ANYWAY_ANNOTATION,
    DESTROY_LAST_APPLIED_ANNOTATION, REQUESTED_AT_ANNOTATION, REQUIRE_APPROVAL_ANNOTATION,
    SKIP_RECOVERY_ANNOTATION,
};
use belay_api::{
    ForceUnlock, ModeFields, OnUncertain, ReadablePlan, RunMode, Terraform, TerraformSpec, Trigger,
};
use kube::ResourceExt;
use serde_json::Value;

use super::approval::{Approval, misspelling};
use super::break_glass::BreakGlassRequest;
use super::schedule::Schedule;
use super::timeouts::Timeouts;
use crate::model::naming::{is_object_name, sha256_hex};
use crate::model::{ConditionError, LockInfo, PendingRecovery, Run, RunKind};

#[derive(Clone, Debug)]
pub struct DesiredSpec {
    pub generation: i64,
    pub schedule: Result<Schedule, ConditionError>,
    pub suspended: bool,
    /// As in [`Run::spec_checksum`]. Set only during a suspension.
    pub spec_checksum: Option<String>,
    /// The kind of every run that is neither a recovery nor a destroy on deletion.
    pub run_kind: RunKind,
    pub approval: Approval,
    /// The value of `belay.dev/approve`.
    pub approved_id: Option<String>,
    /// The value of `belay.dev/require-approval`.
    pub approval_token: Option<String>,
    pub upgrade_on_init: Option<bool>,
    /// Set if `approvePlan` is a keyword in another spelling.
    pub misspelt_approval: Option<ConditionError>,
    pub readable: Option<ReadablePlan>,
    /// The plan id in status, which another controller may have written.
    pub last_applied_plan: Option<String>,
    pub hold_on_uncertain: bool,
    pub lock_drift_checks: bool,
    pub deleting: bool,
    pub destroy_on_deletion: bool,
    /// Set only during a deletion.
    pub abandoned: bool,
    /// During a foreground deletion, the garbage collector would delete a new pod at once.
    pub dependents_are_being_deleted: bool,
    /// True if status reports an apply, which may have been another controller's.
    pub applied_before: bool,
    pub requested_at: Option<String>,
    pub accept_state: Option<String>,
    pub skip_recovery: Option<String>,
    pub cancelled_run: Option<String>,
    pub acknowledged_runs: Vec<String>,
    /// The id given with `forceUnlock: yes`, which may be empty.
    pub force_unlock: Option<String>,
    pub break_glass: Option<BreakGlassRequest>,
    /// A checksum of the health checks, if there are any.
    pub health_checks: Option<String>,
    pub inventory: bool,
    /// The name of the outputs Secret, if the spec has a valid one.
    pub outputs_secret: Option<String>,
    pub keeps_runner: bool,
    pub destroy: bool,
    /// tofu-controller's mode without plan files: `backendConfig.disable`, or `cloud`.
    pub has_backend_disabled: bool,
    pub destroy_is_confirmed: bool,
    pub destroys_anyway: bool,
    /// True if a deletion may leave the resources outside its targets.
    pub destroys_only_targets: bool,
    pub destroys_last_applied: bool,
    /// False if the spec names a backend of the user's own, and that is not the `kubernetes` one.
    pub may_use_kubernetes_backend: bool,
    pub has_targets: bool,
    /// A checksum of the fields that select the state.
    pub state_settings: String,
    /// A checksum of each entry of the spec that takes variables from elsewhere.
    pub variable_references: BTreeSet<String>,
}

impl DesiredSpec {
    pub fn of(object: &Terraform) -> Self {
        let spec = &object.spec;
        let annotation = |key: &str| object.annotations().get(key).map(|value| value.trim().to_owned());
        let acknowledged = annotation(ACKNOWLEDGE_ANNOTATION).unwrap_or_default();
        let unlock = spec.tfstate.as_ref().filter(|tfstate| tfstate.force_unlock == Some(ForceUnlock::Yes));
        let approval = spec.approve_plan.as_deref().unwrap_or_default();
        let mode = ModeFields::of(spec);
        let is_confirmed =
            |key| annotation(key).is_some_and(|value| ["true", "yes"].contains(&&*value.to_lowercase()));
        let state_settings = serde_json::json!([
            spec.workspace,
            spec.backend_config,
            spec.backend_configs_from,
            spec.cloud,
            spec.path
        ]);
        let destroys_only_targets =
            annotation(CONFIRM_DESTROY_ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("targets"));
        let declared_backend = (spec.backend_config.as_ref().filter(|it| it.disable != Some(true)))
            .and_then(|it| it.custom_configuration.as_deref())
            .filter(|text| text.contains("backend"));
        let deleting = object.metadata.deletion_timestamp.is_some();
        Self {
            generation: object.metadata.generation.unwrap_or_default(),
            schedule: Schedule::of(spec)
                .map(|schedule| schedule.with_jitter(&object.uid().unwrap_or_default())),
            suspended: spec.suspend == Some(true),
            spec_checksum: (spec.suspend == Some(true)).then(|| spec_checksum(spec)),
            hold_on_uncertain: spec.on_uncertain == Some(OnUncertain::Hold),
            lock_drift_checks: spec.plan.and_then(|plan| plan.lock).unwrap_or(true),
            run_kind: match mode.mode() {
                RunMode::Apply => RunKind::Apply,
                RunMode::PlanOnly => RunKind::Plan,
                RunMode::DriftOnly => RunKind::DriftOnly,
            },
            approval: if mode.forces_approval() { Approval::Auto } else { Approval::parse(approval) },
            approved_id: annotation(APPROVE_ANNOTATION),
            approval_token: annotation(REQUIRE_APPROVAL_ANNOTATION).map(|token| format!("{token:.300}")),
            upgrade_on_init: spec.upgrade_on_init,
            misspelt_approval: misspelling(approval),
            readable: spec.store_readable_plan.filter(|form| *form != ReadablePlan::None),
            last_applied_plan: object
                .status
                .as_ref()
                .and_then(|status| status.plan.as_ref()?.last_applied.clone()),
            break_glass: BreakGlassRequest::of(object),
            health_checks: spec
                .health_checks
                .as_ref()
                .filter(|checks| !checks.is_empty())
                .map(|checks| format!("{:.16}", sha256_hex(serde_json::json!(checks).to_string()))),
            keeps_runner: spec.always_cleanup_runner_pod == Some(false),
            outputs_secret: outputs_secret(object).map(str::to_owned),
            inventory: spec.enable_inventory == Some(true),
            destroy: spec.destroy == Some(true),
            has_backend_disabled: spec.cloud.is_some()
                || spec.backend_config.as_ref().is_some_and(|it| it.disable == Some(true)),
            destroy_is_confirmed: is_confirmed(CONFIRM_DESTROY_ANNOTATION) || destroys_only_targets,
            destroys_only_targets,
            destroys_last_applied: is_confirmed(DESTROY_LAST_APPLIED_ANNOTATION),
            may_use_kubernetes_backend: spec.cloud.is_none()
                && declared_backend.is_none_or(|text| text.contains("kubernetes")),
            destroys_anyway: is_confirmed(DESTROY_ANYWAY_ANNOTATION),
            has_targets: spec.targets.as_ref().is_some_and(|targets| !targets.is_empty()),
            state_settings: format!("{:.16}", sha256_hex(state_settings.to_string())),
            variable_references: variable_references(spec),
            deleting,
            abandoned: deleting
                && annotation(ABANDON_ANNOTATION).is_some_and(|value| belay_api::names::abandons(&value)),
            cancelled_run: annotation(CANCEL_ANNOTATION),
            destroy_on_deletion: spec.destroy_resources_on_deletion == Some(true),
            dependents_are_being_deleted: object.finalizers().iter().any(|name| name == "foregroundDeletion"),
            applied_before: object.status.as_ref().is_some_and(|status| {
                // A targeted apply leaves only the id of its plan.
                status.last_applied_revision.is_some()
                    || status.plan.as_ref().is_some_and(|plan| plan.last_applied.is_some())
            }),
            requested_at: object.annotations().get(REQUESTED_AT_ANNOTATION).cloned(),
            accept_state: annotation(ACCEPT_STATE_ANNOTATION),
            skip_recovery: annotation(SKIP_RECOVERY_ANNOTATION),
            acknowledged_runs: acknowledged.split(',').map(|run| run.trim().to_owned()).collect(),
            force_unlock: unlock
                .map(|tfstate| tfstate.lock_identifier.as_deref().unwrap_or_default().trim().to_owned()),
        }
    }

    /// True if a run with this trigger plans without the lock. A run that is expected to apply takes the lock before
    /// it plans.
    pub fn plans_without_lock(&self, trigger: Trigger) -> bool {
        !self.lock_drift_checks
            && match trigger {
                Trigger::DriftCheck | Trigger::Interval | Trigger::PlanCheck => true,
                Trigger::Recovery | Trigger::Deletion | Trigger::Approval | Trigger::BreakGlass => false,
                _ => self.run_kind.only_plans(),
            }
    }

    /// True if there is a reconcile request that `run` did not handle.
    pub fn has_request_since(&self, run: Option<&Run>) -> bool {
        self.requested_at.is_some() && run.is_none_or(|run| run.requested_at != self.requested_at)
    }

    /// The latest generation that `run` stands for. That is the present one if a suspension is the only edit since.
    pub fn generation_run_by(&self, run: &Run) -> i64 {
        let is_unedited = match &run.spec_checksum {
            Some(checksum) => self.spec_checksum.as_ref() == Some(checksum),
            None => self.suspended && self.generation == run.generation.saturating_add(1),
        };
        if is_unedited { self.generation } else { run.generation }
    }

    pub fn is_plan_only(&self) -> bool {
        self.run_kind == RunKind::Plan
    }

    /// Whether `spec.destroy` is set on an object that applies.
    pub fn applies_destroy(&self) -> bool {
        self.destroy && self.run_kind == RunKind::Apply
    }

    /// The schedule, or the default if it is invalid. A recovery or a destroy must proceed even then.
    pub fn schedule(&self) -> Schedule {
        self.schedule.clone().unwrap_or_default()
    }

    pub fn timeouts(&self) -> Timeouts {
        self.schedule().timeouts
    }

    /// True if the recovery is to be skipped. Even an abandoned object gets one attempt, so that it leaves a complete
    /// and unlocked state.
    pub fn skips(&self, recovery: &PendingRecovery) -> bool {
        self.skip_recovery.as_ref() == Some(&recovery.crashed_run.name)
            || (self.abandoned && recovery.attempts > 0 && !recovery.is_owed_an_attempt())
    }

    pub fn may_break(&self, lock: &LockInfo) -> bool {
        !lock.id.is_empty() && self.force_unlock.as_ref() == Some(&lock.id)
    }
}

fn variable_references(spec: &belay_api::TerraformSpec) -> BTreeSet<String> {
    let entries =
        (spec.vars.iter().flatten().filter_map(|it| Some(serde_json::json!(it.value_from.as_ref()?))))
            .chain(spec.vars_from.iter().flatten().map(|it| serde_json::json!(it)))
            .chain(spec.read_inputs_from_secrets.iter().flatten().map(|it| serde_json::json!(it)));
    entries.map(|entry| format!("{:.12}", sha256_hex(entry.to_string()))).collect()
}

/// The name of the object's outputs Secret, if the spec has a valid one.
pub fn outputs_secret(object: &Terraform) -> Option<&str> {
    let target = object.spec.write_outputs_to_secret.as_ref()?;
    is_object_name(&target.name).then_some(&target.name)
}

/// As in [`Run::spec_checksum`]. Unset fields are left out, so that a release with more fields gives the same.
pub fn spec_checksum(spec: &TerraformSpec) -> String {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let mut value = serde_json::json!(TerraformSpec { suspend: None, ..spec.clone() });
    prune(&mut value);
    format!("{:.16}", sha256_hex(value.to_string()))
}
