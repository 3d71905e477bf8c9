//! The Events that a change of status causes.

use belay_api::names::condition;
use belay_api::{Reason, TerraformStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::model::ConditionError;

/// The conditions that cause a warning even if Ready is not False.
const WARNING_CONDITIONS: [&str; 6] = [
    condition::STATE_OUTSIDE_SECRET,
    condition::RUNNER_OVERPRIVILEGED,
    condition::APPROVAL_REFUSED,
    condition::NOT_CONVERGING,
    condition::STATE_SHARED,
    condition::UNSUPPORTED_ENGINE,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// An Event for Kubernetes and for Flux's notification-controller.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectEvent {
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    /// `None` stands for the revision of the latest run.
    pub revision: Option<String>,
}

impl ObjectEvent {
    pub fn normal(reason: impl ToString, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Normal,
            reason: reason.to_string(),
            message: message.into(),
            revision: None,
        }
    }

    pub fn warning(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::normal(reason, message) }
    }
}

impl From<ConditionError> for ObjectEvent {
    fn from(error: ConditionError) -> Self {
        Self::warning(error.reason, error.message)
    }
}

/// One Event for a new outcome in Ready, which is about `revision`, and one for each new warning condition.
pub fn of_change(old: &TerraformStatus, new: &TerraformStatus, revision: Option<String>) -> Vec<ObjectEvent> {
    let mut events = Vec::new();
    if let Some(now) = ready(new) {
        let is_outcome =
            now.status != "Unknown" || now.reason == Reason::TerraformPlannedWithChanges.to_string();
        let is_new =
            ready(old).is_none_or(|before| before.reason != now.reason || before.message != now.message);
        if is_outcome && is_new {
            let severity = if now.status == "False" { Severity::Warning } else { Severity::Normal };
            events.push(ObjectEvent { severity, revision, ..ObjectEvent::normal(&now.reason, &now.message) });
        }
    }
    for warning in new.conditions.iter().filter(|it| WARNING_CONDITIONS.contains(&it.type_.as_str())) {
        if old.conditions.iter().all(|it| it.type_ != warning.type_) {
            events.push(ObjectEvent::warning(&warning.reason, &warning.message));
        }
    }
    if let Some(now) = outputs_problem(new)
        && outputs_problem(old).is_none_or(|before| before.message != now.message)
        && ready(new).is_none_or(|ready| ready.reason != now.reason)
    {
        events.push(ObjectEvent::warning(&now.reason, &now.message));
    }
    events
}

fn outputs_problem(status: &TerraformStatus) -> Option<&Condition> {
    status.conditions.iter().find(|it| it.type_ == condition::OUTPUT && it.status == "False")
}

pub fn ready(status: &TerraformStatus) -> Option<&Condition> {
    status.conditions.iter().find(|it| it.type_ == condition::READY)
}
