//! The next action for users' requests, given the step that the object would otherwise take.
//!
//! Reads are answered at once. A write waits until no run is active, and comes before the next run. Work that needs a
//! runner is done by a run that is due anyway, or by a command run, which plans nothing and leaves no outcome.

use std::collections::BTreeMap;

use belay_api::Trigger;
use belay_api::request::{
    REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT, Request, RequestKind, StateSource, is_request_id,
};
use jiff::{SignedDuration, Timestamp};

use super::request_handlers::serve;
use crate::model::{BlobRef, Location, LockInfo, PendingStateWrite, Record, RunResult, Stage, Step, Version};

pub use super::request_handlers::obstacle;

/// How long a response is kept if its client never removes the annotation.
pub const RESPONSE_TTL: SignedDuration = SignedDuration::from_mins(10);
/// Each response may have a copy of the state as its payload.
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
    /// The requests by id. An error says why a request cannot be parsed.
    pub requests: &'a BTreeMap<String, Result<RequestKind, String>>,
    pub record: &'a Record,
    /// `None` if the observation failed.
    pub step: Option<&'a Step>,
    pub state_location: &'a StateLocation,
    pub deleting: bool,
    /// True if the record's pending state write was begun in this step, and so has not been interrupted.
    pub is_writing: bool,
    pub runner_is_reached: bool,
    /// False while the active run plans without the lock, and so cannot find the lock held.
    pub run_takes_lock: bool,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestAction {
    /// Finds out whether an interrupted write took effect. The write is never repeated.
    Settle(PendingStateWrite),
    /// Removes the annotation of a response that nobody has fetched.
    Expire(String),
    /// Removes an answer and its payloads.
    Close(String),
    Serve(String, RequestHandler),
    /// Ends a command run that has not started, and that no request waits for.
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
    /// Describes the lock of managed state, or else the lock that blocked the latest run.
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
    observation.requests.iter().filter(|(id, _)| !observation.record.request_log.has_handled(id))
}

/// A command run's runner is started only to read the user's own backend. Any other command run is done once its
/// runner is reached.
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
    if is_awaited {
        return None;
    }
    let result = if is_reached { RunResult::Succeeded } else { RunResult::Superseded };
    Some(RequestAction::EndCommandRun(result))
}

fn next_handler(observation: &RequestObservation<'_>) -> Option<RequestAction> {
    let handlers = waiting(observation).filter_map(|(id, kind)| {
        let handler = kind.clone().and_then(|kind| serve(observation, id, kind));
        Some((id, handler.unwrap_or_else(|why| Some(RequestHandler::Refuse(why)))?))
    });
    // A command run may have to queue, so the other requests are served first.
    let (id, handler) = handlers.min_by_key(|(_, handler)| *handler == RequestHandler::StartCommandRun)?;
    Some(RequestAction::Serve(id.clone(), handler))
}

/// Checks that `new` may replace `old`, which is the stored state or else the last one that was seen.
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
