//! How long each step of a run may take.

use std::time::Duration;

use belay_api::{GoDuration, Reason};
use belay_proto::{Phase, RunStatus};

use crate::model::{ConditionError, invalid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// `None` if the controller's default applies.
    pub start: Option<Duration>,
    init: Duration,
    plan: Duration,
    apply: Duration,
}

/// The defaults should end only a hung run, never a slow one. Some managed databases take six hours to create.
impl Default for Timeouts {
    fn default() -> Self {
        Self {
            start: None,
            init: Duration::from_mins(30),
            plan: Duration::from_hours(2),
            apply: Duration::from_hours(12),
        }
    }
}

impl Timeouts {
    pub fn of(spec: Option<&belay_api::Timeouts>) -> Result<Self, ConditionError> {
        let default = Self::default();
        let Some(spec) = spec else { return Ok(default) };
        let parse = |field: &str, text: &Option<GoDuration>| {
            let parsed = text.as_ref().map(GoDuration::parse).transpose();
            parsed.map_err(|error| invalid(format!("spec.timeouts.{field} {error}.")))
        };
        Ok(Self {
            start: parse("start", &spec.start)?,
            init: parse("init", &spec.init)?.unwrap_or(default.init),
            plan: parse("plan", &spec.plan)?.unwrap_or(default.plan),
            apply: parse("apply", &spec.apply)?.unwrap_or(default.apply),
        })
    }

    fn limit(&self, status: &RunStatus) -> Option<(&'static str, Duration)> {
        match status.phase() {
            Phase::Idle | Phase::Finished => None,
            Phase::Preparing | Phase::Initializing => Some(("init", self.init)),
            Phase::Applying => Some(("apply", self.apply)),
            _ => Some(("plan", self.plan)),
        }
    }

    pub fn time_left(&self, status: &RunStatus) -> Option<Duration> {
        self.limit(status)?.1.checked_sub(Duration::from_millis(status.phase_millis))
    }

    pub fn exceeded(&self, status: &RunStatus) -> Option<ConditionError> {
        let (field, limit) = self.limit(status)?;
        (Duration::from_millis(status.phase_millis) > limit).then(|| {
            let message = format!(
                "The run was stopped, as it took longer than spec.timeouts.{field}, which is {:#}. Its log shows \
                 what it was waiting for. If it was only slow, raise the timeout.",
                jiff::SignedDuration::try_from(limit).unwrap_or(jiff::SignedDuration::MAX)
            );
            ConditionError::new(Reason::TimedOut, message)
        })
    }
}
