//! Tells who holds a state's lock, and frees it on request.

use belay_api::Reason;
use belay_api::request::HeldLock;
use belay_proto::{LockStatus, lock_status};

use super::{done, record_with_response, refuse, respond};
use crate::Effect;
use crate::model::naming::is_object_name;
use crate::model::{Cause, Error, Location, LockInfo, Record, Run, RunResult};
use crate::object::lock_holder::{self, HolderPod};
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, catch};
use crate::reconcile::with_run_ended;
use crate::status::events::ObjectEvent;

/// Of managed state, or else the lock that the latest run met.
pub fn describe(observed: &Observed, location: Option<Location>) -> Flow<Option<HeldLock>> {
    let needs_run = location.is_none();
    let lock = match (location, observed.record.latest_attempt().and_then(Run::result)) {
        (Some(location), _) => holder(observed, location)?,
        (None, Some(RunResult::Locked(lock))) => Some(lock),
        (None, _) => {
            return Err(refuse(
                "The latest run met no lock, and only a run can look into a backend of your own. Try `belay reconcile`.",
            ));
        }
    };
    let Some(lock) = lock else { return Ok(None) };
    Ok(Some(HeldLock { needs_run, ..examine(observed, lock)? }))
}

/// Safe to repeat, as it frees the lock with this id and no other.
pub fn break_lease(
    observed: &Observed,
    id: &str,
    location: Location,
    lock_id: &str,
    force: bool,
) -> Flow<Decision> {
    let Some(lock) = holder(observed, location.clone())? else {
        return Ok(respond(observed, id, done("The lock is free already.")));
    };
    if lock.id != lock_id {
        return Err(refuse(format!("Nothing was freed: the lock is now {lock}.")));
    }
    lock_holder::may_break(&examine(observed, lock)?, force).map_err(refuse)?;
    observed.perform(Effect::ReleaseLock(location, lock.id.clone()))?;
    let (record, event) = freed(observed, id, lock);
    Ok(Decision::write(record, vec![event]))
}

/// The run that met the lock frees it, and then ends.
pub fn break_through_runner(observed: &Observed, id: &str, lock: &LockInfo, force: bool) -> Flow<Decision> {
    lock_holder::may_break(&examine(observed, lock)?, force).map_err(refuse)?;
    let after = match catch(observed.request::<LockStatus>(Effect::UnlockThroughRunner(lock.id.clone())))? {
        Err(Error::Retry(Cause::RunnerRefused(cause))) => {
            return Err(refuse(format!("The lock is not freed: {cause}")));
        }
        after => after?,
    };
    match &after.state {
        Some(lock_status::State::Free(_)) => {}
        Some(lock_status::State::HeldByAnother(holder)) if holder.id != lock.id => {}
        _ => return Err(refuse(format!("The backend reported success, but the lock is {after}."))),
    }
    let (record, event) = freed(observed, id, lock);
    Ok(Decision::write(with_run_ended(observed, record, RunResult::Superseded), vec![event]))
}

pub fn holder(observed: &Observed, location: Location) -> Flow<Option<&LockInfo>> {
    Ok(observed.read_with::<Option<LockInfo>>(Query::Lock(location), Freshness::Live)?.as_ref())
}

fn examine(observed: &Observed, lock: &LockInfo) -> Flow<HeldLock> {
    let pod = match lock.host().filter(|host| is_object_name(host)) {
        Some(host) => observed.read::<Option<HolderPod>>(Query::HolderPod(host))?.as_ref(),
        None => None,
    };
    Ok(lock_holder::describe(lock, &observed.record, pod))
}

fn freed(observed: &Observed, id: &str, lock: &LockInfo) -> (Record, Effect) {
    let message = format!("Freed the state lock {lock}");
    let event = ObjectEvent::warning(Reason::ForceUnlock, format!("{message}, on request"));
    (record_with_response(observed, id, done(format!("{message}."))), Effect::publish(event))
}
