//! A condition before it has its generation and its transition time.

use belay_api::Reason;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::time;

pub(crate) struct ConditionDraft {
    pub kind: &'static str,
    /// `None` for `Unknown`.
    pub status: Option<bool>,
    reason: Reason,
    message: String,
}

impl ConditionDraft {
    pub fn new(kind: &'static str, status: Option<bool>, reason: Reason, message: impl Into<String>) -> Self {
        Self { kind, status, reason, message: message.into() }
    }

    /// Keeps the transition time of the `previous` condition of this type, if that has the same status.
    pub fn into_condition(self, previous: &[Condition], generation: i64, now: Timestamp) -> Condition {
        let status = self.status.map_or("Unknown", |status| if status { "True" } else { "False" });
        let unchanged = previous.iter().find(|old| old.type_ == self.kind && old.status == status);
        Condition {
            type_: self.kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_string(),
            message: self.message,
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or_else(|| time(now), |old| old.last_transition_time.clone()),
        }
    }
}
