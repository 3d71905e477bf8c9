//! What to do about users' requests, given the step that the object would otherwise take.
//!
//! Reads are answered at once. A write waits for a gap between runs, and goes before the next. What only a runner can
//! do is done by the run that comes anyway, or by an errand: a run that plans nothing and leaves no outcome.

use std::collections::BTreeMap;

use belay_api::Trigger;
use belay_api::request::{
    Ask, REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT, Request, StateSource, is_request_id,
};
use belay_proto::{LockInfo, RunStatus};
use jiff::{SignedDuration, Timestamp};

use super::{Step, Wait, state_migration};
use crate::state::{Holder, Location, Version};
use crate::store::desk::Writing;
use crate::store::record::{Record, Run, Stage, Verdict};
use crate::store::vault::BlobRef;

/// How long an answer waits for a client that has gone.
pub const ANSWER_LIFE: SignedDuration = SignedDuration::from_mins(10);
/// Each may have a copy of the state beside it.
const MAX_ANSWERS: usize = 16;

/// Where the object's state is.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Managed(Location),
    Own,
    /// Another object owns it.
    Foreign(String),
    /// The spec cannot be resolved, and nothing has run.
    Unknown,
}

pub struct Facts<'a> {
    /// By id. An error is why the request cannot be understood.
    pub requests: &'a BTreeMap<String, Result<Ask, String>>,
    pub record: &'a Record,
    /// Absent if the observation failed.
    pub step: Option<&'a Step>,
    pub place: &'a Place,
    pub deleting: bool,
    pub runner_is_reached: bool,
    /// False while the run under way plans without the lock, and so cannot meet one.
    pub run_takes_lock: bool,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    /// Finds out what became of a write that was cut short. It is never repeated.
    Settle(Writing),
    /// Removes the annotation of an answer that nobody has fetched.
    Expire(String),
    /// Removes an answer and its parcels.
    Close(String),
    Serve(String, Service),
    /// Ends an errand that has not started, and that nobody waits for.
    EndErrand(Verdict),
    /// Forgets a migration that has been answered or withdrawn.
    EndMigration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Service {
    Confirm(String),
    Refuse(String),
    SendPlan,
    SendHistory(Location),
    SendState(Location, Option<String>),
    SendPulledState(Box<RunStatus>),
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
        lock: Holder,
        force: bool,
    },
    BeginErrand,
    ReadAppliedState,
    KeepPulledState {
        was_encrypted: bool,
    },
    WriteMigratedState(BlobRef),
    ConfirmMigration,
}

pub fn parse(annotations: &BTreeMap<String, String>, uid: &str) -> BTreeMap<String, Result<Ask, String>> {
    let read =
        |text: &str| match serde_json::from_str::<Request>(text) {
            Ok(request) if request.uid != uid => {
                Err("The request was made of another object with this name.".to_owned())
            }
            Ok(request) if request.format == REQUEST_FORMAT => Ok(request.ask),
            _ => Err("The controller does not know this request. Use the CLI of the controller's release."
                .to_owned()),
        };
    let requests = annotations.iter().filter_map(|(key, text)| {
        let id = key.strip_prefix(REQUEST_ANNOTATION_PREFIX).filter(|id| is_request_id(id))?;
        Some((id.to_owned(), read(text)))
    });
    requests.collect()
}

pub fn next(facts: &Facts<'_>) -> Option<Chore> {
    let Facts { requests, record, now, .. } = facts;
    let desk = &record.desk;
    if let Some(writing) = &desk.writing {
        return Some(Chore::Settle(writing.clone()));
    }
    for answered in &desk.answered {
        let id = &answered.answer.id;
        if !requests.contains_key(id) {
            return Some(Chore::Close(id.clone()));
        }
        if now.duration_since(answered.at) >= ANSWER_LIFE {
            return Some(Chore::Expire(id.clone()));
        }
    }
    if let Some(migration) = &desk.migration
        && record.current.is_none()
        && waiting(facts).all(|(id, _)| *id != migration.id)
    {
        return Some(Chore::EndMigration);
    }
    let service = (desk.answered.len() < MAX_ANSWERS).then(|| next_service(facts));
    service.flatten().or_else(|| idle_errand(facts))
}

fn waiting<'a>(facts: &Facts<'a>) -> impl Iterator<Item = (&'a String, &'a Result<Ask, String>)> {
    facts.requests.iter().filter(|(id, _)| !facts.record.desk.has_dealt_with(id))
}

/// An errand is started only to read the user's own backend. Any other has done its job once it is reached.
fn idle_errand(facts: &Facts<'_>) -> Option<Chore> {
    let current = facts.record.current.as_ref();
    let errand = current.filter(|run| run.trigger == Trigger::Command && run.stage == Stage::Launching)?;
    let is_reached = facts.step == Some(&Step::Start);
    let migration = facts.record.desk.migration.as_ref();
    let is_awaited = waiting(facts).any(|(id, ask)| match ask {
        _ if let Some(migration) = migration => migration.id == *id,
        Ok(Ask::Probe) => !is_reached,
        Ok(Ask::Pull { .. }) => errand.inputs.location.is_none(),
        _ => false,
    });
    (!is_awaited).then_some(Chore::EndErrand(if is_reached {
        Verdict::Succeeded
    } else {
        Verdict::Withdrawn
    }))
}

fn next_service(facts: &Facts<'_>) -> Option<Chore> {
    let services = waiting(facts).filter_map(|(id, ask)| {
        let service = ask.clone().and_then(|ask| serve(facts, id, ask));
        Some((id, service.unwrap_or_else(|why| Some(Service::Refuse(why)))?))
    });
    // An errand may have to queue, and the others should not wait with it.
    let (id, service) = services.min_by_key(|(_, service)| *service == Service::BeginErrand)?;
    Some(Chore::Serve(id.clone(), service))
}

/// Nothing means that the request waits.
fn serve(facts: &Facts<'_>, request_id: &str, ask: Ask) -> Result<Option<Service>, String> {
    let location = match (&ask, facts.place) {
        (Ask::Plan, _) => return Ok(Some(Service::SendPlan)),
        (Ask::Probe, _) => return probe(facts),
        (_, Place::Managed(location)) => Some(location.clone()),
        (_, Place::Own) => None,
        (_, Place::Foreign(owner)) => return Err(format!("The state belongs to {owner}. Ask that object.")),
        (_, Place::Unknown) => return facts.step.map_or(Ok(None), |step| Err(obstacle(step))),
    };
    Ok(Some(match (ask, location) {
        (Ask::Migrate, _) => return state_migration::next(facts, request_id),
        (Ask::Lock, location) => Service::DescribeLock(location),
        (Ask::History, Some(location)) => Service::SendHistory(location),
        (Ask::Pull { version }, Some(location)) => Service::SendState(location, version),
        (Ask::Pull { version: None }, None) => return pull_through_runner(facts),
        (Ask::Unlock { id, force }, Some(location)) => Service::BreakLease { location, id, force },
        (Ask::Unlock { id, force }, None) => return unlock_through_runner(facts, &id, force),
        (Ask::Write { source, basis, force }, Some(location)) => match facts.record.current {
            Some(_) => return Ok(None),
            None => recovered(facts.record).map(|()| Service::Write { location, source, basis, force })?,
        },
        _ => {
            return Err("The state is in a backend of your own, which Belay keeps no versions of and does not write on \
                        request. Use the backend's own versions, or the engine's `state push` in `belay break-glass`."
                .to_owned());
        }
    }))
}

fn probe(facts: &Facts<'_>) -> Result<Option<Service>, String> {
    match &facts.record.current {
        Some(run) if facts.runner_is_reached => {
            Ok(Some(Service::Confirm(format!("The controller reached the runner in pod {}.", run.pod()))))
        }
        Some(run) => failure(run).map_or(Ok(None), Err),
        None if matches!(facts.step, Some(Step::Begin(_))) => Ok(None),
        None => errand(facts),
    }
}

fn pull_through_runner(facts: &Facts<'_>) -> Result<Option<Service>, String> {
    match (&facts.record.current, facts.step) {
        _ if facts.record.desk.migration.is_some() => Ok(None),
        (None, _) => errand(facts),
        (Some(run), _) if run.trigger != Trigger::Command => Ok(None),
        (Some(_), Some(Step::Collect(status, _)))
            if status.result.as_ref().is_some_and(|it| it.failure.is_none()) =>
        {
            Ok(Some(Service::SendPulledState(status.clone())))
        }
        (Some(run), _) => failure(run).map_or(Ok(None), Err),
    }
}

/// The run that meets the lock frees it, as for `spec.tfstate.forceUnlock`. That may be a recovery or a destroy.
fn unlock_through_runner(facts: &Facts<'_>, id: &str, force: bool) -> Result<Option<Service>, String> {
    let run = facts.record.current.as_ref().filter(|run| run.trigger != Trigger::Command);
    match (facts.step, run.and_then(Run::verdict)) {
        (Some(Step::Collect(_, Some(lock))), _) if lock.id == id && !id.is_empty() => {
            Ok(Some(Service::BreakThroughRunner { lock: lock.clone(), force }))
        }
        (_, Some(Verdict::Locked(lock))) if lock.id == id && !id.is_empty() => Ok(None),
        (_, Some(Verdict::Succeeded)) if !facts.run_takes_lock => Err(
            "Nothing was freed, as the run planned without the lock. Unset spec.plan.lock, and ask again."
                .to_owned(),
        ),
        (_, Some(Verdict::Succeeded)) => {
            Ok(Some(Service::Confirm("The next run met no lock, so there was nothing to free.".to_owned())))
        }
        (_, Some(_)) => run
            .and_then(failure)
            .map_or(Ok(None), |why| Err(format!("The lock is not known to be free. {why}"))),
        (Some(step @ Step::Wait(Wait::Blocked(_) | Wait::Suspended | Wait::Approval)), _) => {
            Err(format!("It takes a run to free the lock of your own backend. {}", obstacle(step)))
        }
        _ => Ok(None),
    }
}

fn errand(facts: &Facts<'_>) -> Result<Option<Service>, String> {
    if facts.deleting {
        return Err("The object is being deleted, so no pod is started for a request.".to_owned());
    }
    recovered(facts.record)?;
    Ok(facts.step.filter(|_| facts.record.desk.migration.is_none()).map(|_| Service::BeginErrand))
}

pub(super) fn recovered(record: &Record) -> Result<(), String> {
    let Some(wreck) = &record.wreck else { return Ok(()) };
    Err(format!(
        "The state lacks the changes of run {}, which is not yet recovered. Wait for that, or see `belay status`.",
        wreck.dead.name
    ))
}

pub(super) fn failure(run: &Run) -> Option<String> {
    match run.verdict()? {
        Verdict::Failed(problem) => Some(format!("Run {} failed: {problem}", run.name)),
        Verdict::Locked(lock) => Some(format!("The state lock is {}.", LockInfo::from(lock.clone()))),
        Verdict::Succeeded | Verdict::Withdrawn => None,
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
