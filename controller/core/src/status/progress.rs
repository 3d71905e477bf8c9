//! Delays progress reports that would be out of date at once, so that a short run costs few status writes.

use std::time::Duration;

use belay_api::names::condition;
use belay_api::{Reason, TerraformStatus};
use belay_proto::Phase;

use crate::run::active::{RunObservation, RunnerConnection, SLOW_START_THRESHOLD};

/// A phase is reported once it has lasted this long.
const BRIEF_PHASE: Duration = Duration::from_millis(1500);

/// How long to wait before the run's current phase is reported. `None` if the report is due now.
pub fn delay(observation: &RunObservation<'_>) -> Option<Duration> {
    let delay = match &observation.connection {
        RunnerConnection::Connected { status, .. } if status.phase() != Phase::Idle => {
            BRIEF_PHASE.saturating_sub(Duration::from_millis(status.phase_millis))
        }
        _ => {
            let age = observation.now.duration_since(observation.run.created_at).unsigned_abs();
            SLOW_START_THRESHOLD.saturating_sub(age)
        }
    };
    (!delay.is_zero()).then_some(delay)
}

/// True if `new` differs from `old` only in a run's progress. Readiness, which other objects and tools act on, is the
/// same.
pub fn is_only_change(old: &TerraformStatus, new: &TerraformStatus) -> bool {
    without_progress(old) == without_progress(new)
}

fn without_progress(status: &TerraformStatus) -> TerraformStatus {
    let mut status = TerraformStatus {
        last_run: None,
        last_run_cause: None,
        engine: None,
        last_attempted_revision: None,
        ..status.clone()
    };
    status.plan.take_if(|plan| plan.pending.is_none());
    status.conditions.retain(|it| it.type_ != condition::PLAN && it.type_ != condition::APPLY);
    for progressing in status.conditions.iter_mut().filter(|it| it.reason == Reason::Progressing.to_string())
    {
        progressing.message.clear();
    }
    status
}
