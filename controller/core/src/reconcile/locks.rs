//! Takes and frees a state's lock.

use belay_api::Reason;
use belay_proto::{LockStatus, shorten};

use super::with_run_ended;
use crate::Effect;
use crate::model::{Cause, ConditionError, Error, Location, LockInfo, Run, RunResult};
use crate::protocol::{Decision, Flow, Observed, Query, catch};
use crate::run::active::PodObservation;
use crate::status::events::ObjectEvent;

const MAX_ID_BYTES: usize = 256;

/// How the lock of `run` describes its holder.
pub fn lock_of(observed: &Observed, run: &Run, location: &Location) -> Flow<LockInfo> {
    let pod: &PodObservation = observed.read(Query::Pod)?;
    Ok(LockInfo {
        id: run.lock_id.clone(),
        operation: "OperationTypeApply".to_owned(),
        info: format!("Belay run {}/{}, pod UID {}", location.namespace, run.name, pod.uid),
        who: format!("belay@{}", run.pod()),
        created: observed.now.to_string(),
    })
}

/// Returns the other holder, if the lock could not be taken.
pub fn acquire<'a>(observed: &'a Observed, run: &Run, location: &Location) -> Flow<Option<&'a LockInfo>> {
    let lock = lock_of(observed, run, location)?;
    match catch(observed.request::<Option<LockInfo>>(Effect::AcquireLock(location.clone(), lock)))? {
        Err(Error::Retry(Cause::Refused(cause))) => {
            let message = format!("The cluster refused the state's Lease: {cause}");
            Err(ConditionError::new(Reason::BackendConfigFailed, message).into())
        }
        other_holder => Ok(other_holder?.as_ref()),
    }
}

pub fn release(observed: &Observed, run: &Run) -> Flow<()> {
    match &run.inputs.location {
        Some(location) => observed.perform(Effect::ReleaseLock(location.clone(), run.lock_id.clone())),
        None => Ok(()),
    }
}

pub fn store_engine_lock_id(observed: &Observed, run: &Run, id: String) -> Decision {
    let run = Run { engine_lock_id: Some(shorten(id.clone(), MAX_ID_BYTES)), ..run.clone() };
    Decision::write(
        observed.record_with(|record| record.current = Some(run)),
        vec![Effect::AcknowledgeLockId(id)],
    )
}

/// Frees someone else's lock on managed state, as the spec asks.
pub fn break_lease(location: Location, lock: &LockInfo) -> Decision {
    Decision::act(vec![Effect::ReleaseLock(location, lock.id.clone()), force_unlock_event(lock)])
}

/// Frees someone else's lock on the user's own backend, as the spec asks, and ends the run that met it.
pub fn break_through_runner(observed: &Observed, lock: &LockInfo) -> Flow<Decision> {
    let end = |result| with_run_ended(observed, observed.record.clone(), result);
    let cause = match catch(observed.request::<LockStatus>(Effect::UnlockThroughRunner(lock.id.clone())))? {
        Ok(after) if after.other_holder().is_none_or(|holder| holder.id != lock.id) => {
            return Ok(Decision::write(end(RunResult::Superseded), vec![force_unlock_event(lock)]));
        }
        Ok(_) => "the backend reported success, but the lock is still held".to_owned(),
        Err(Error::Retry(Cause::RunnerRefused(cause))) => cause,
        Err(error) => return Err(error.into()),
    };
    let error = ConditionError::new(Reason::LockHeld, format!("spec.tfstate.forceUnlock failed: {cause}"));
    Ok(Decision::write(end(RunResult::Failed(error)), Vec::new()))
}

fn force_unlock_event(lock: &LockInfo) -> Effect {
    let message = format!("As spec.tfstate.forceUnlock asks, freed the state lock {lock}");
    Effect::publish(ObjectEvent::warning(Reason::ForceUnlock, message))
}
