//! What to do about users' requests, given the step that the object would otherwise take.
//!
//! Reads are answered at once. A write waits for a gap between runs, and goes before the next. What only a runner can
//! do is done by the run that comes anyway, or by an errand: a run that plans nothing and leaves no outcome.

use std::collections::BTreeMap;

use belay_api::Trigger;
use belay_api::request::{
    REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT, Request, RequestKind, StateSource, is_request_id,
};
use jiff::{SignedDuration, Timestamp};

use super::state_migration;
use crate::model::{
    BlobRef, Location, LockInfo, PendingStateWrite, Record, Run, RunResult, Stage, Step, Version, Wait,
};

/// How long an answer waits for a client that has gone.
pub const RESPONSE_TTL: SignedDuration = SignedDuration::from_mins(10);
/// Each may have a copy of the state beside it.
const MAX_RESPONSES: usize = 16;

/// Where the object's state is.
#[derive(Clone, Debug, PartialEq)]
pub enum StateLocation {
    Managed(Location),
    Own,
    /// Another object owns it.
    OwnedByOther(String),
    /// The spec cannot be resolved, and nothing has run.
    Unknown,
}

pub struct RequestObservation<'a> {
    /// By id. An error is why the request cannot be understood.
    pub requests: &'a BTreeMap<String, Result<RequestKind, String>>,
    pub record: &'a Record,
    /// Absent if the observation failed.
    pub step: Option<&'a Step>,
    pub state_location: &'a StateLocation,
    pub deleting: bool,
    /// True if the record's pending state write was begun in this step, and so has not been interrupted.
    pub is_writing: bool,
    pub runner_is_reached: bool,
    /// False while the run under way plans without the lock, and so cannot meet one.
    pub run_takes_lock: bool,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestAction {
    /// Finds out what became of a write that was cut short. It is never repeated.
    Settle(PendingStateWrite),
    /// Removes the annotation of an answer that nobody has fetched.
    Expire(String),
    /// Removes an answer and its payloads.
    Close(String),
    Serve(String, RequestHandler),
    /// Ends an errand that has not started, and that nobody waits for.
    EndCommandRun(RunResult),
    /// Forgets a migration that has been answered or withdrawn.
    EndMigration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestHandler {
    Confirm(String),
    Refuse(String),
    SendPlan,
    SendHistory(Location),
    SendState(Location, Option<String>),
    SendPulledState,
    Write {
        location: Location,
        source: StateSource,
        basis: String,
        force: bool,
    },
    /// Of managed state, or else the lock that the latest run met.
    DescribeLock(Option<Location>),
    BreakLease {
        location: Location,
        id: String,
        force: bool,
    },
    BreakThroughRunner {
        lock: LockInfo,
        force: bool,
    },
    StartCommandRun,
    ReadAppliedState,
    StorePulledState {
        was_encrypted: bool,
    },
    WriteMigratedState(BlobRef),
    ConfirmMigration,
}

pub fn parse(
    annotations: &BTreeMap<String, String>,
    uid: &str,
) -> BTreeMap<String, Result<RequestKind, String>> {
    let read =
        |text: &str| match serde_json::from_str::<Request>(text) {
            Ok(request) if request.uid != uid => {
                Err("The request was made of another object with this name.".to_owned())
            }
            Ok(request) if request.format == REQUEST_FORMAT => Ok(request.kind),
            _ => Err("The controller does not know this request. Use the CLI of the controller's release."
                .to_owned()),
        };
    let requests = annotations.iter().filter_map(|(key, text)| {
        let id = key.strip_prefix(REQUEST_ANNOTATION_PREFIX).filter(|id| is_request_id(id))?;
        Some((id.to_owned(), read(text)))
    });
    requests.collect()
}

pub fn next(observation: &RequestObservation<'_>) -> Option<RequestAction> {
    let RequestObservation { requests, record, now, .. } = observation;
    let request_log = &record.request_log;
    if let Some(pending_write) = &request_log.pending_write
        && !observation.is_writing
    {
        return Some(RequestAction::Settle(pending_write.clone()));
    }
    for completed in &request_log.completed {
        let id = &completed.response.id;
        if !requests.contains_key(id) {
            return Some(RequestAction::Close(id.clone()));
        }
        if now.duration_since(completed.at) >= RESPONSE_TTL {
            return Some(RequestAction::Expire(id.clone()));
        }
    }
    if let Some(migration) = &request_log.migration
        && record.current.is_none()
        && waiting(observation).all(|(id, _)| *id != migration.id)
    {
        return Some(RequestAction::EndMigration);
    }
    let handler = (request_log.completed.len() < MAX_RESPONSES).then(|| next_handler(observation));
    handler.flatten().or_else(|| unwanted_command_run(observation))
}

fn waiting<'a>(
    observation: &RequestObservation<'a>,
) -> impl Iterator<Item = (&'a String, &'a Result<RequestKind, String>)> {
    observation.requests.iter().filter(|(id, _)| !observation.record.request_log.has_dealt_with(id))
}

/// An errand is started only to read the user's own backend. Any other has done its job once it is reached.
fn unwanted_command_run(observation: &RequestObservation<'_>) -> Option<RequestAction> {
    let current = observation.record.current.as_ref();
    let command_run =
        current.filter(|run| run.trigger == Trigger::Command && run.stage == Stage::Launching)?;
    let is_reached = observation.step == Some(&Step::Start);
    let migration = observation.record.request_log.migration.as_ref();
    let is_awaited = waiting(observation).any(|(id, kind)| match kind {
        _ if let Some(migration) = migration => migration.id == *id,
        Ok(RequestKind::Probe) => !is_reached,
        Ok(RequestKind::Pull { .. }) => command_run.inputs.location.is_none(),
        _ => false,
    });
    (!is_awaited).then_some(RequestAction::EndCommandRun(if is_reached {
        RunResult::Succeeded
    } else {
        RunResult::Superseded
    }))
}

fn next_handler(observation: &RequestObservation<'_>) -> Option<RequestAction> {
    let handlers = waiting(observation).filter_map(|(id, kind)| {
        let handler = kind.clone().and_then(|kind| serve(observation, id, kind));
        Some((id, handler.unwrap_or_else(|why| Some(RequestHandler::Refuse(why)))?))
    });
    // An errand may have to queue, and the others should not wait with it.
    let (id, handler) = handlers.min_by_key(|(_, handler)| *handler == RequestHandler::StartCommandRun)?;
    Some(RequestAction::Serve(id.clone(), handler))
}

/// Nothing means that the request waits.
fn serve(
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
            None => recovered(observation.record).map(|()| RequestHandler::Write {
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

/// The run that meets the lock frees it, as for `spec.tfstate.forceUnlock`. That may be a recovery or a destroy.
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
    recovered(observation.record)?;
    Ok(observation
        .step
        .filter(|_| observation.record.request_log.migration.is_none())
        .map(|_| RequestHandler::StartCommandRun))
}

pub(super) fn recovered(record: &Record) -> Result<(), String> {
    let Some(recovery) = &record.pending_recovery else { return Ok(()) };
    Err(format!(
        "The state lacks the changes of run {}, which is not yet recovered. Wait for that, or see `belay status`.",
        recovery.crashed_run.name
    ))
}

pub(super) fn failure(run: &Run) -> Option<String> {
    match run.result()? {
        RunResult::Failed(problem) => Some(format!("Run {} failed: {problem}", run.name)),
        RunResult::Locked(lock) => Some(format!("The state lock is {}.", lock)),
        RunResult::Succeeded | RunResult::Superseded => None,
    }
}

pub fn obstacle(step: &Step) -> String {
    match step {
        Step::Wait(Wait::Blocked(problem)) => format!("The object cannot run: {problem}"),
        Step::Wait(Wait::Suspended) => "The object is suspended. Resume it first.".to_owned(),
        Step::Wait(Wait::Approval) => "The object waits for an approval. Approve or replan first.".to_owned(),
        _ => "The object's inputs cannot be read. `belay status` says why.".to_owned(),
    }
}

/// Whether `new` may take the place of `old`, which is the stored state or else the last that was seen.
pub fn check_succession(
    old: Option<&Version>,
    new: &Version,
    may_be_older: bool,
    force: bool,
) -> Result<(), String> {
    match old.filter(|_| !force) {
        Some(old) if old.lineage != new.lineage => Err(format!(
            "The state has the lineage {}, and the new one {}. If it is the right one all the same, use --force.",
            old.lineage, new.lineage
        )),
        Some(old) if new.serial <= old.serial && !may_be_older => Err(format!(
            "The state has serial {}, and the new one {}, so it may lack changes. Pull again and raise the serial \
             with your edit, or use --force.",
            old.serial, new.serial
        )),
        _ => Ok(()),
    }
}
