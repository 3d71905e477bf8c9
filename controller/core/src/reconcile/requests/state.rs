//! Hands out a state, and writes one on request.

use belay_api::Reason;
use belay_api::request::{Payload, Response, StateSource};
use belay_proto::Blob;

use super::{done, explain, record_with_response, refusal, refuse};
use crate::Effect;
use crate::model::{KnownState, Location, LockInfo, PendingStateWrite, StateSummary};
use crate::object::requests::check_succession;
use crate::protocol::{
    Decision, Flow, Freshness, Observed, Query, StateOrigin, StateRef, StoredState, catch,
};
use crate::reconcile::state::read;
use crate::status::events::ObjectEvent;

/// The conditions under which a request may replace a state.
pub struct WriteOptions {
    /// The resource version of the Secret that the user looked at. Empty if there was none.
    pub basis: String,
    pub may_be_older: bool,
    pub force: bool,
}

pub fn send(observed: &Observed, id: &str, location: &Location, version: Option<String>) -> Flow<Response> {
    if let Some(version) = version {
        let state = observed.request(Effect::LoadState(StateOrigin::History(location.clone(), version)))?;
        return send_state(observed, id, StateRef::new(None, state), String::new());
    }
    let Some(state) = read(observed, location, Freshness::Live)? else {
        let secret = location.secret_name();
        return Err(refuse(format!(
            "Secret {secret} has no state. `belay state history` lists earlier ones."
        )));
    };
    let record = &observed.record;
    let unstored = record.crashed_run().into_iter().chain(&record.current).find(|run| run.began_to_apply());
    let warning = unstored.map(|run| format!("This lacks the changes of run {}.", run.name));
    send_state(observed, id, StateRef::new(Some(location), state), warning.unwrap_or_default())
}

pub fn send_pulled(observed: &Observed, id: &str) -> Flow<Response> {
    // For a missing state, the engines print nothing, or a new one with serial 0.
    match pulled_state(observed)? {
        Some(state) if state.version.serial > 0 => {
            send_state(observed, id, StateRef::new(None, state), String::new())
        }
        _ => Ok(refusal("There is no state yet.")),
    }
}

pub fn pulled_state(observed: &Observed) -> Flow<Option<&StateSummary>> {
    Ok(observed
        .request::<Result<StateSummary, String>>(Effect::DownloadState(Blob::PulledState))?
        .as_ref()
        .ok())
}

fn send_state(observed: &Observed, id: &str, state: StateRef, warning: String) -> Flow<Response> {
    let payload: &Payload = observed.request(Effect::SendState(id.to_owned(), state))?;
    Ok(Response { payload: Some(payload.clone()), ..done(warning) })
}

pub fn write(
    observed: &Observed,
    id: &str,
    location: Location,
    source: StateSource,
    basis: String,
    force: bool,
) -> Flow<Decision> {
    let options = WriteOptions { basis, may_be_older: matches!(source, StateSource::Version(_)), force };
    let origin = match source {
        StateSource::Version(version) => StateOrigin::History(location.clone(), version),
        StateSource::Pushed(payload) => StateOrigin::Payload(id.to_owned(), payload),
    };
    let new = observed.request(Effect::LoadState(origin))?;
    replace(observed, id, location, new, &options)
}

/// The write is on record before the lock is taken, so that the next leader can free the lock and respond.
pub fn replace(
    observed: &Observed,
    id: &str,
    location: Location,
    new: &StateSummary,
    options: &WriteOptions,
) -> Flow<Decision> {
    let StateSummary { sha256, version, is_empty, .. } = new.clone();
    let write = PendingStateWrite { id: id.to_owned(), location, sha256, version, is_empty };
    observed.save(|record| record.request_log.pending_write = Some(write.clone()))?;
    let report = catch(write_under_lock(observed, &write, options))?.map_err(explain);
    settle(observed, &write, Some(report))
}

/// Returns what became of the state that was there.
fn write_under_lock(observed: &Observed, write: &PendingStateWrite, options: &WriteOptions) -> Flow<String> {
    let location = &write.location;
    let lock = LockInfo {
        id: write.lock_id(),
        operation: "state push".to_owned(),
        info: format!("Belay, for request {} of {}", write.id, observed.record.name),
        who: format!("belay@{}", observed.settings.identity),
        created: observed.now.to_string(),
    };
    if let Some(holder) = observed.request::<Option<LockInfo>>(Effect::AcquireLock(location.clone(), lock))? {
        return Err(refuse(format!("The state lock is {holder}. See `belay force-unlock`.")));
    }
    let secret: &StoredState = observed.read_with(Query::State(location.clone()), Freshness::UnderLock)?;
    let stored = secret.readable();
    if stored.is_some_and(|stored| stored.sha256 == write.sha256) {
        return Ok("It was there already.".to_owned());
    }
    if secret.resource_version.as_deref().unwrap_or_default() != options.basis {
        return Err(refuse("The state has been written since you looked at it. Look again."));
    }
    // Putting back what was last seen is no step backwards, whatever has taken its place.
    let known = observed.record.known_version(&location.identity());
    if known != Some(&write.version)
        || stored.is_some_and(|stored| stored.version.descends_from(&write.version))
    {
        let old = stored.map(|stored| &stored.version).or(known);
        check_succession(old, &write.version, options.may_be_older, options.force).map_err(refuse)?;
    }
    let replaced: &Option<String> =
        observed.request(Effect::ReplaceState(write.clone(), secret.resource_version.clone()))?;
    replaced.clone().ok_or_else(|| refuse("The namespace is being deleted, and takes no new Secret."))
}

/// Frees the lock, and responds by what the Secret now holds, since a write that failed may have taken effect. There
/// is no `report` for a write that was interrupted, and such a write is never repeated.
pub fn settle(
    observed: &Observed,
    write: &PendingStateWrite,
    report: Option<Result<String, String>>,
) -> Flow<Decision> {
    let PendingStateWrite { id, location, sha256, version, is_empty } = write;
    let is_written = matches!(report, Some(Ok(_))) || is_in_secret(observed, write)?;
    observed.perform(Effect::ReleaseLock(location.clone(), write.lock_id()))?;
    if !is_written {
        let why =
            report.and_then(Result::err).unwrap_or("The controller was interrupted. Try again.".to_owned());
        let mut next = record_with_response(observed, id, refusal(format!("Nothing was written. {why}")));
        next.request_log.pending_write = None;
        return Ok(Decision::write(next, Vec::new()));
    }
    let message = format!(
        "Secret {} now has serial {} of lineage {}. {}",
        location.secret_name(),
        version.serial,
        version.lineage,
        report.and_then(Result::ok).unwrap_or("`belay state history` has what it replaced.".to_owned())
    );
    let mut next = record_with_response(observed, id, done(&message));
    next.request_log.pending_write = None;
    next.note_state(KnownState {
        identity: location.identity(),
        version: version.clone(),
        is_empty: *is_empty,
        backend: None,
    });
    next.pending.take_if(|pending| pending.run.base_state.as_ref() != Some(sha256));
    next.retry_now |= next.request_log.migration.as_ref().is_some_and(|migration| migration.id == *id);
    let event = ObjectEvent::warning(Reason::StateReplaced, format!("On request: {message}"));
    Ok(Decision::write(next, vec![Effect::publish(event)]))
}

fn is_in_secret(observed: &Observed, write: &PendingStateWrite) -> Flow<bool> {
    let secret: &StoredState =
        observed.read_with(Query::State(write.location.clone()), Freshness::AfterWrite)?;
    let Some(stored) = secret.readable() else { return Ok(false) };
    if stored.sha256 == write.sha256 {
        return Ok(true);
    }
    // The new state may be the latest in the history, which is used in place of a Secret that goes with its namespace.
    observed.perform(Effect::BackUpState(StateRef::new(Some(&write.location), stored)))?;
    Ok(false)
}
