//! When the health checks are made: once after each apply or edit of them, and again for as long as one fails.

use std::time::Duration;

use belay_api::Reason;
use belay_api::names::condition;

use super::Wishes;
use super::status::Finding;
use crate::naming::sha256_hex;
use crate::store::record::{Health, Purpose, Record};

/// A short `retryInterval` must not turn the controller into a load generator.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub struct Due {
    pub subject: String,
    pub occasion: String,
    pub after: Duration,
}

/// What a result would be about. Absent while there is nothing to check.
fn subject(wishes: &Wishes, record: &Record) -> Option<String> {
    let checks =
        wishes.health_checks.as_ref().filter(|_| record.kept.as_ref().is_some_and(|kept| !kept.destroy))?;
    let apply = record.milestones.applied_plans.first().map_or("", String::as_str);
    Some(format!("{checks}/{apply}"))
}

pub fn due(wishes: &Wishes, record: &Record) -> Option<Due> {
    let subject = subject(wishes, record).filter(|_| !wishes.deleting && !wishes.suspended)?;
    // Only such a run writes the outputs that the checks may name.
    let has_outputs =
        record.last.as_ref().is_some_and(|last| last.purpose == Purpose::Apply && last.left_nothing_to_do());
    let occasion = format!("{:.16}", sha256_hex(format!("{:?}", (wishes.generation, &wishes.requested_at))));
    let after = match record.health.as_ref().filter(|health| health.subject == subject) {
        Some(Health { failure: None, .. }) => return None,
        Some(failed) if failed.occasion == occasion => wishes.schedule().retry.max(SHORTEST_PAUSE),
        Some(_) => Duration::ZERO,
        None => has_outputs.then_some(Duration::ZERO)?,
    };
    Some(Due { subject, occasion, after })
}

pub fn finding(wishes: &Wishes, record: &Record) -> Option<Finding> {
    let subject = subject(wishes, record)?;
    let (status, reason, message) = match record.health.as_ref().filter(|health| health.subject == subject) {
        Some(Health { failure: Some(failure), .. }) => {
            (Some(false), Reason::HealthChecksFailed, failure.as_str())
        }
        Some(_) => (Some(true), Reason::HealthChecksSucceed, "Health checks succeeded"),
        None => (None, Reason::Progressing, "The health checks have not been made since the last change"),
    };
    Some((condition::HEALTH_CHECK, status, reason, message.to_owned()))
}
