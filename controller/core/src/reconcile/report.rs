//! Ends a reconcile: the status, its Events, and when to look again.

use std::time::Duration;

use belay_api::Reason;
use jiff::Timestamp;

use super::{active, inputs, requests};
use crate::Effect;
use crate::model::{Cause, ConditionError, Error, Wait};
use crate::object::plan_check;
use crate::protocol::{Decision, Observed, Report, Requeue};
use crate::run::active::{BLOCKED_REQUEUE, RunObservation, requeue_after};
use crate::run::warm;
use crate::status::{self, events, progress, run_object};

/// Fallback resync period. Watches normally trigger reconciles.
const RESYNC_PERIOD: Duration = Duration::from_hours(10);
/// A free slot wakes the object. This only brings the position in its status up to date.
const QUEUED_REQUEUE: Duration = Duration::from_secs(15);
const CONFLICT_REQUEUE: Duration = Duration::from_millis(200);
const THROTTLED_REQUEUE: Duration = Duration::from_secs(3);
const MAX_BACKOFF: Duration = Duration::from_secs(20);
/// A run holds a lock and a slot, and the timings of a takeover rest on frequent reconciles.
const MAX_BACKOFF_DURING_RUN: Duration = Duration::from_secs(2);

pub fn wait(observed: &Observed, wait: Wait) -> Decision {
    Decision::Wait(report(observed, wait))
}

/// What follows from an error that a query or an effect has ended a step with.
pub fn on_error(observed: &Observed, error: Error) -> Report {
    let is_active = observed.record.current.is_some() || observed.record.pending_recovery.is_some();
    let backoff = Requeue::Backoff(if is_active { MAX_BACKOFF_DURING_RUN } else { MAX_BACKOFF });
    let without_status = |requeue, error| Report { effects: Vec::new(), requeue, error };
    match error {
        Error::Conflict => without_status(Requeue::After(CONFLICT_REQUEUE), Some(error)),
        Error::Blocked(error) | Error::Stalled(error) => report(observed, Wait::Blocked(error)),
        Error::Retry(Cause::CompareThrottled) => without_status(Requeue::After(THROTTLED_REQUEUE), None),
        Error::Retry(Cause::GitPollPending(notice)) => wait_for_git(observed, notice),
        // The next reconcile reports a runner that cannot be reached, and has more to say.
        Error::Retry(Cause::RunnerUnreachable(_)) => without_status(backoff, Some(error)),
        Error::Retry(_) => {
            let message = format!("Belay keeps trying after an error: {error}");
            let degraded = Wait::Degraded(ConditionError::new(Reason::ReconciliationFailed, message));
            Report { requeue: backoff, error: Some(error), ..report(observed, degraded) }
        }
    }
}

/// An outcome for the present generation stands for a while, so that a restart of the controller does not show.
fn wait_for_git(observed: &Observed, notice: Option<ConditionError>) -> Report {
    let ready = observed.object.status.as_ref().and_then(events::ready);
    let has_outcome = ready.is_some_and(|it| {
        it.status != "Unknown" && it.observed_generation == Some(observed.desired.generation)
    });
    let effects = match notice {
        Some(notice) => report(observed, Wait::WaitingFor(notice)).effects,
        None if has_outcome => vec![Effect::ReleaseSlot],
        None => report(observed, Wait::Progressing("Fetching the code from Git")).effects,
    };
    // The end of the poll wakes the object.
    Report {
        effects,
        requeue: Requeue::After(requests::requeue_after(observed).unwrap_or(RESYNC_PERIOD)),
        error: None,
    }
}

fn report(observed: &Observed, wait: Wait) -> Report {
    let Observed { object, desired, record, .. } = observed;
    let old = object.status.clone().unwrap_or_default();
    let new = status::derive(&old, desired, record, &wait, observed.now);
    // A report asks nothing more of the shell, so this is absent if the run could not be observed.
    let run = record.current.as_ref().and_then(|run| active::observation(observed, run).ok());
    let delay = run.as_ref().filter(|_| matches!(wait, Wait::Progressing(_))).and_then(progress::delay);

    let mut effects = vec![Effect::SetGauges(Box::new(new.clone()), wait.clone())];
    match &record.current {
        Some(run) if delay.is_none() => {
            effects.push(Effect::UpdateRunObject(Box::new(run_object::derive(run))))
        }
        None if !matches!(wait, Wait::Queued(..)) => effects.push(Effect::ReleaseSlot),
        _ => {}
    }
    let is_delayed = delay.is_some() && progress::is_only_change(&old, &new);
    if new != old && !is_delayed {
        let events = events::of_change(&old, &new, blocked_revision(observed, &wait));
        effects.push(Effect::WriteStatus(Box::new(new)));
        effects.extend(events.into_iter().map(Effect::publish));
    }
    // A quota or a policy that refused the outputs Secret has no watch.
    let outputs_retry = record.outputs.failure().map(|_| desired.schedule().retry.max(BLOCKED_REQUEUE));
    let deadlines = [delay, outputs_retry, warm_runner_expiry(observed), requests::requeue_after(observed)];
    let requeue =
        deadlines.into_iter().flatten().fold(requeue_for(observed, &wait, run.as_ref()), Duration::min);
    Report { effects, requeue: Requeue::After(requeue.min(RESYNC_PERIOD)), error: None }
}

/// What keeps a run from beginning is reported for the revision that the run would have had.
fn blocked_revision(observed: &Observed, wait: &Wait) -> Option<String> {
    if !matches!(wait, Wait::Blocked(_) | Wait::Locked(_)) || observed.record.pending_recovery.is_some() {
        return None;
    }
    Some(inputs::if_readable(observed).ok()??.revision)
}

fn requeue_for(observed: &Observed, wait: &Wait, run: Option<&RunObservation<'_>>) -> Duration {
    match wait {
        Wait::Progressing(_) | Wait::WaitingFor(_) | Wait::Degraded(_) => {
            run.map_or(BLOCKED_REQUEUE, requeue_after)
        }
        Wait::Blocked(error) if error.stalls() => RESYNC_PERIOD,
        Wait::Blocked(_) | Wait::Locked(_) => observed.desired.schedule().retry.max(BLOCKED_REQUEUE),
        // Objects far back in a long queue are updated less often.
        Wait::Queued(_, position) => QUEUED_REQUEUE.max(Duration::from_secs(*position as u64)),
        Wait::IdleUntil(end) => time_until(observed, *end),
        Wait::Approval if let Some(pending) = &observed.record.pending => {
            let due_at = plan_check::due_at(pending, &observed.record, &observed.desired.schedule());
            time_until(observed, due_at).min(RESYNC_PERIOD)
        }
        Wait::Approval | Wait::Suspended => RESYNC_PERIOD,
    }
}

fn warm_runner_expiry(observed: &Observed) -> Option<Duration> {
    let expiry = warm::expiry(observed.record.warm.as_ref()?, observed.settings.warm_runner_idle_timeout);
    Some(time_until(observed, expiry).max(BLOCKED_REQUEUE))
}

pub fn time_until(observed: &Observed, time: Timestamp) -> Duration {
    time.duration_since(observed.now).try_into().unwrap_or_default()
}
