//! Chooses the handler for one request, or decides that the request waits or is refused.

use belay_api::Trigger;
use belay_api::request::RequestKind;

use super::requests::{RequestHandler, RequestObservation, StateLocation};
use super::state_migration;
use crate::model::{Record, Run, RunResult, Step, Wait};

/// `None` means that the request waits. An error is the reason for a refusal.
pub(super) fn serve(
    observation: &RequestObservation<'_>,
    request_id: &str,
    kind: RequestKind,
) -> Result<Option<RequestHandler>, String> {
    let location = match (&kind, observation.state_location) {
        (RequestKind::Plan, _) => return Ok(Some(RequestHandler::SendPlan)),
        (RequestKind::Probe, _) => return probe(observation),
        (_, StateLocation::Managed(location)) => Some(location.clone()),
        (_, StateLocation::Own) => None,
        (_, StateLocation::OwnedByOther(owner)) => {
            return Err(format!("The state belongs to {owner}. Ask that object."));
        }
        (_, StateLocation::Unknown) => return observation.step.map_or(Ok(None), |step| Err(obstacle(step))),
    };
    Ok(Some(match (kind, location) {
        (RequestKind::Migrate, _) => return state_migration::next(observation, request_id),
        (RequestKind::Lock, location) => RequestHandler::DescribeLock(location),
        (RequestKind::History, Some(location)) => RequestHandler::SendHistory(location),
        (RequestKind::Pull { version }, Some(location)) => RequestHandler::SendState(location, version),
        (RequestKind::Pull { version: None }, None) => return pull_through_runner(observation),
        (RequestKind::Unlock { id, force }, Some(location)) => {
            RequestHandler::BreakLease { location, id, force }
        }
        (RequestKind::Unlock { id, force }, None) => return unlock_through_runner(observation, &id, force),
        (RequestKind::Write { source, basis, force }, Some(location)) => match observation.record.current {
            Some(_) => return Ok(None),
            None => check_recovered(observation.record).map(|()| RequestHandler::Write {
                location,
                source,
                basis,
                force,
            })?,
        },
        _ => {
            return Err("The state is in a backend of your own, which Belay keeps no versions of and does not write on \
                        request. Use the backend's own versions, or the engine's `state push` in `belay break-glass`."
                .to_owned());
        }
    }))
}

fn probe(observation: &RequestObservation<'_>) -> Result<Option<RequestHandler>, String> {
    match &observation.record.current {
        Some(run) if observation.runner_is_reached => Ok(Some(RequestHandler::Confirm(format!(
            "The controller reached the runner in pod {}.",
            run.pod()
        )))),
        Some(run) => failure(run).map_or(Ok(None), Err),
        None if matches!(observation.step, Some(Step::Begin(_))) => Ok(None),
        None => command_run(observation),
    }
}

fn pull_through_runner(observation: &RequestObservation<'_>) -> Result<Option<RequestHandler>, String> {
    match (&observation.record.current, observation.step) {
        _ if observation.record.request_log.migration.is_some() => Ok(None),
        (None, _) => command_run(observation),
        (Some(run), _) if run.trigger != Trigger::Command => Ok(None),
        (Some(_), Some(Step::StoreResult(status, _)))
            if status.result.as_ref().is_some_and(|it| it.failure.is_none()) =>
        {
            Ok(Some(RequestHandler::SendPulledState))
        }
        (Some(run), _) => failure(run).map_or(Ok(None), Err),
    }
}

/// The run that finds the lock releases it, as for `spec.tfstate.forceUnlock`. That run may be a recovery or a
/// destroy.
fn unlock_through_runner(
    observation: &RequestObservation<'_>,
    id: &str,
    force: bool,
) -> Result<Option<RequestHandler>, String> {
    let run = observation.record.current.as_ref().filter(|run| run.trigger != Trigger::Command);
    match (observation.step, run.and_then(Run::result)) {
        (Some(Step::StoreResult(_, Some(lock))), _) if lock.id == id && !id.is_empty() => {
            Ok(Some(RequestHandler::BreakThroughRunner { lock: lock.clone(), force }))
        }
        (_, Some(RunResult::Locked(lock))) if lock.id == id && !id.is_empty() => Ok(None),
        (_, Some(RunResult::Succeeded)) if !observation.run_takes_lock => Err(
            "Nothing was freed, as the run planned without the lock. Unset spec.plan.lock, and ask again."
                .to_owned(),
        ),
        (_, Some(RunResult::Succeeded)) => Ok(Some(RequestHandler::Confirm(
            "The next run met no lock, so there was nothing to free.".to_owned(),
        ))),
        (_, Some(_)) => run
            .and_then(failure)
            .map_or(Ok(None), |why| Err(format!("The lock is not known to be free. {why}"))),
        (Some(step @ Step::Wait(Wait::Blocked(_) | Wait::Suspended | Wait::Approval)), _) => {
            Err(format!("It takes a run to free the lock of your own backend. {}", obstacle(step)))
        }
        _ => Ok(None),
    }
}

fn command_run(observation: &RequestObservation<'_>) -> Result<Option<RequestHandler>, String> {
    if observation.deleting {
        return Err("The object is being deleted, so no pod is started for a request.".to_owned());
    }
    check_recovered(observation.record)?;
    Ok(observation
        .step
        .filter(|_| observation.record.request_log.migration.is_none())
        .map(|_| RequestHandler::StartCommandRun))
}

pub(super) fn check_recovered(record: &Record) -> Result<(), String> {
    let Some(recovery) = &record.pending_recovery else { return Ok(()) };
    Err(format!(
        "The state lacks the changes of run {}, which is not yet recovered. Wait for that, or see `belay status`.",
        recovery.crashed_run.name
    ))
}

pub(super) fn failure(run: &Run) -> Option<String> {
    match run.result()? {
        RunResult::Failed(error) => Some(format!("Run {} failed: {error}", run.name)),
        RunResult::Locked(lock) => Some(format!("The state lock is {}.", lock)),
        RunResult::Succeeded | RunResult::Superseded => None,
    }
}

pub fn obstacle(step: &Step) -> String {
    match step {
        Step::Wait(Wait::Blocked(error)) => format!("The object cannot run: {error}"),
        Step::Wait(Wait::Suspended) => "The object is suspended. Resume it first.".to_owned(),
        Step::Wait(Wait::Approval) => "The object waits for an approval. Approve or replan first.".to_owned(),
        _ => "The object's inputs cannot be read. `belay status` says why.".to_owned(),
    }
}
