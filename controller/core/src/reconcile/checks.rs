//! The webhooks before an apply, and the health checks after one. Both run in the background.

use belay_api::Reason;

use super::report;
use crate::Effect;
use crate::model::{ConditionError, Health, Wait};
use crate::object::health;
use crate::protocol::{CheckProgress, Decision, Flow, Observed};
use crate::status::events::ObjectEvent;

pub fn review(observed: &Observed) -> Flow<Decision> {
    Ok(match observed.request(Effect::RunWebhooks)? {
        CheckProgress::Running => {
            let waiting =
                ConditionError::new(Reason::Progressing, "Waiting for spec.webhooks to pass the plan");
            report::wait(observed, Wait::WaitingFor(waiting))
        }
        CheckProgress::Finished(refusal) => Decision::act(vec![Effect::SendReview(refusal.clone())]),
    })
}

/// A result ends the step, and the next step starts the checks again if they failed.
pub fn sync_health_checks(observed: &Observed) -> Flow<()> {
    let record = &observed.record;
    let due = health::due(&observed.desired, record);
    let progress = observed.request(Effect::RunHealthChecks(due.clone()))?;
    let (Some(due), CheckProgress::Finished(failure)) = (due, progress) else { return Ok(()) };
    let health =
        Some(Health { checks_hash: due.checks_hash, attempt_key: due.attempt_key, failure: failure.clone() });
    if health == record.health {
        return Err(Decision::act(Vec::new()).into());
    }
    let was_failing = record.health.as_ref().is_some_and(|health| health.failure.is_some());
    let event = match failure {
        Some(_) if was_failing => None,
        Some(failure) => Some(ObjectEvent::warning(Reason::HealthChecksFailed, failure)),
        None => Some(ObjectEvent::normal(Reason::HealthChecksSucceed, "Health checks succeeded")),
    };
    let next = observed.record_with(|record| record.health = health);
    Err(Decision::write(next, event.into_iter().map(Effect::publish).collect()).into())
}
