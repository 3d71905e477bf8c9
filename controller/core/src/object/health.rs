//! When the health checks run: once after each apply or edit of the checks, and repeatedly while one fails.

use std::time::Duration;

use crate::model::naming::sha256_hex;
use crate::model::{Health, Record, RunKind};
use crate::spec::DesiredSpec;

/// A short `retryInterval` must not turn the controller into a load generator.
const MIN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct HealthChecksDue {
    pub checks_hash: String,
    pub attempt_key: String,
    pub after: Duration,
}

/// Identifies the checks and the apply that a result belongs to. `None` while there is nothing to check.
pub fn checks_hash(desired: &DesiredSpec, record: &Record) -> Option<String> {
    let checks = desired
        .health_checks
        .as_ref()
        .filter(|_| record.last_applied_inputs.as_ref().is_some_and(|last_applied| !last_applied.destroy))?;
    let apply = record.status_history.applied_plans.first().map_or("", String::as_str);
    Some(format!("{checks}/{apply}"))
}

pub fn due(desired: &DesiredSpec, record: &Record) -> Option<HealthChecksDue> {
    let checks_hash = checks_hash(desired, record).filter(|_| !desired.deleting && !desired.suspended)?;
    // Only such a run writes the outputs that the checks may name.
    let has_outputs =
        record.last.as_ref().is_some_and(|last| last.kind == RunKind::Apply && last.left_nothing_to_do());
    let attempt_key =
        format!("{:.16}", sha256_hex(format!("{:?}", (desired.generation, &desired.requested_at))));
    let after = match record.health.as_ref().filter(|health| health.checks_hash == checks_hash) {
        Some(Health { failure: None, .. }) => return None,
        Some(failed) if failed.attempt_key == attempt_key => desired.schedule().retry.max(MIN_PAUSE),
        Some(_) => Duration::ZERO,
        None => has_outputs.then_some(Duration::ZERO)?,
    };
    Some(HealthChecksDue { checks_hash, attempt_key, after })
}
