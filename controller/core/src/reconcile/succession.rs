//! Finds the record that a removed object has left on this object's state, and takes its unfinished run over.
//!
//! The state's owner document leads to that record. Each step is safe to repeat:
//!
//! 1. The run gets a takeover mark, and its lease is left to run out.
//! 2. The record gets this object's name, by compare-and-swap, so that only one object goes on.
//! 3. This object's record gets the run, and then the state's ownership.
//! 4. The run goes off the other record.

use std::time::Duration;

use belay_api::{Reason, Trigger};
use belay_proto::RunStatus;
use jiff::Timestamp;

use super::ownership;
use crate::model::{
    ConditionError, FoundOrphan, Location, LockInfo, NamespacedName, NextRecord, Record, Run, StateOwner,
    Wait,
};
use crate::object::ownership::managed_key;
use crate::object::succession;
use crate::protocol::{Flow, Freshness, Observed, Query, StoredOwner};
use crate::run::takeover::{self, Move};
use crate::{Effect, SafetyRule};

struct Orphan<'a> {
    record: &'a Record,
    run: &'a Run,
    key: String,
    owner: &'a StoredOwner,
}

/// Returns true if the state that `run` has found lacks the changes of a removed object. The next step between runs
/// then deals with that.
pub fn note_orphan(
    observed: &Observed,
    run: &Run,
    status: &RunStatus,
    freshness: Freshness,
    next: &mut Record,
) -> Flow<bool> {
    if run.trigger == Trigger::Command || run.began_to_apply() || !is_concerned(observed) {
        return Ok(false);
    }
    let keys = ownership::keys_of_run(observed, run, status);
    let is_found = find(observed, &keys, freshness)?.is_some();
    next.found_orphan = is_found.then_some(FoundOrphan { generation: run.generation, keys });
    Ok(is_found)
}

/// Between runs, and before the ownership of a state changes. Returns what the object waits for, if anything.
pub fn sync(observed: &Observed, location: Option<&Location>) -> Flow<Option<Wait>> {
    if let Some(uid) = &observed.record.predecessor {
        let orphan: &Record = observed.read(Query::Record(uid.clone()))?;
        if orphan.unrecovered_run().is_some() {
            observed.perform(replace(orphan, succession::without_work(orphan)))?;
        }
        observed.save(|record| record.predecessor = None)?;
    }
    if !is_concerned(observed) {
        return Ok(None);
    }
    for keys in states_to_check(observed, location)? {
        if let Some(orphan) = find(observed, &keys, Freshness::Cached)? {
            return succeed(observed, &orphan, &keys);
        }
    }
    observed.save(|record| record.found_orphan = None)?;
    Ok(None)
}

/// False for an object that changes no state, or that has a recovery of its own to finish first.
fn is_concerned(observed: &Observed) -> bool {
    let Observed { desired, record, settings, .. } = observed;
    let only_goes =
        desired.deleting && (!desired.destroy_on_deletion || desired.abandoned || record.is_handed_over);
    let applies = !desired.is_plan_only() && !only_goes && record.pending_recovery.is_none();
    applies && settings.enforces(SafetyRule::JournalOfRemovedObject)
}

/// The keys of each. An ordinary first run costs no request here, as the gate before its apply reads the owner anyway.
fn states_to_check(observed: &Observed, location: Option<&Location>) -> Flow<Vec<Vec<String>>> {
    let Observed { desired, record, .. } = observed;
    let mut states = vec![ownership::keys_to_own(observed, location)];
    let found = record.found_orphan.as_ref().filter(|found| found.generation == desired.generation);
    states.extend(found.map(|found| found.keys.clone()));
    if let Some(location) = location.filter(|_| record.last_applied_inputs.is_none())
        && (desired.deleting || observed.read::<Option<LockInfo>>(Query::Lock(location.clone()))?.is_some())
    {
        states.push(vec![managed_key(location)]);
    }
    Ok(states)
}

fn find<'a>(observed: &'a Observed, keys: &[String], freshness: Freshness) -> Flow<Option<Orphan<'a>>> {
    for key in keys {
        let stored: &StoredOwner = observed.read_with(Query::Owner(key.clone()), freshness)?;
        let owner = &stored.owner;
        if owner.uid == observed.record.uid {
            break;
        }
        let is_dismissed = observed.record.dismissed_orphan.as_ref() == Some(&owner.uid);
        if owner.uid.is_empty() || is_dismissed || exists(observed, owner)? {
            continue;
        }
        let record: &Record = observed.read(Query::Record(owner.uid.clone()))?;
        let is_on_this_state = record.state_key.as_ref().is_some_and(|held| keys.contains(held));
        if let Some(run) = succession::unfinished_run(record).filter(|_| is_on_this_state) {
            return Ok(Some(Orphan { record, run, key: key.clone(), owner: stored }));
        }
    }
    Ok(None)
}

fn succeed(observed: &Observed, orphan: &Orphan<'_>, keys: &[String]) -> Flow<Option<Wait>> {
    let Observed { desired, record, .. } = observed;
    if succession::is_skipped(orphan.record, orphan.run)
        || desired.skip_recovery.as_ref() == Some(&orphan.run.name)
    {
        observed.save(|record| succession::dismiss(record, orphan.record, orphan.run))?;
        return Ok(None);
    }
    if let Some(cause) = obstacle(observed, orphan, keys)? {
        return Ok(Some(Wait::Blocked(succession::refusal(orphan.record, orphan.run, cause))));
    }
    let other_successor = orphan.record.successor.as_ref().filter(|successor| successor.uid != record.uid);
    let is_taken = match other_successor {
        Some(successor) => exists(observed, successor)?,
        None => false,
    };
    if is_taken || !has_lost_its_lease(observed, orphan.record)? {
        let message = format!(
            "The removed object {} left run {} unfinished on this state. It is recovered first, once its runner can no \
             longer act.",
            orphan.record.name, orphan.run.name
        );
        return Ok(Some(Wait::WaitingFor(ConditionError::new(Reason::Recovering, message))));
    }

    super::idle::remove_warm_runner(observed)?;
    let claimed = Record { successor: Some(StateOwner::of(record)), ..orphan.record.clone() };
    observed.perform(replace(orphan.record, claimed))?;
    let mut next = succession::take_over(record, orphan.record, observed.now);
    let previous = next.state_key.replace(orphan.key.clone()).filter(|previous| *previous != orphan.key);
    let mut effects = vec![ownership::set_owner_effect(&orphan.key, orphan.owner, record)];
    effects.extend(previous.map(Effect::ReleaseOwnership));
    Err(crate::protocol::Decision::write(next, effects).into())
}

/// Why this object must not recover the run.
fn obstacle(observed: &Observed, orphan: &Orphan<'_>, keys: &[String]) -> Flow<Option<&'static str>> {
    // A journal and its inputs hold secrets, and a namespace of the same name can be another tenant's.
    let created_at: &Timestamp = observed.read(Query::NamespaceCreatedAt)?;
    Ok(if orphan.record.namespace != observed.record.namespace {
        Some("Only an object of that namespace can recover the run.")
    } else if orphan.run.created_at < *created_at {
        Some("The run cannot be recovered, as it was made in an earlier namespace of this name.")
    } else if succession::has_other_resources(&observed.record, keys) {
        Some("A new object on this state would recover the run, but this one has resources in another state.")
    } else {
        None
    })
}

/// Sets a takeover mark, if the run has none. As in any takeover, no lease is granted after that.
fn has_lost_its_lease(observed: &Observed, orphan: &Record) -> Flow<bool> {
    let Some(run) = orphan.current.as_ref().filter(|run| run.outcome().is_none()) else { return Ok(true) };
    let mark = run.takeover_mark.as_ref().unwrap_or(&observed.new_id);
    if run.takeover_mark.is_none() {
        let marked = Run { takeover_mark: Some(mark.clone()), ..run.clone() };
        observed.perform(replace(orphan, Record { current: Some(marked), ..orphan.clone() }))?;
    }
    let marked_for: &Option<Duration> = observed.read(Query::OrphanMarkAge(mark.clone()))?;
    Ok(takeover::next_move(Duration::MAX, *marked_for) == Move::TakeOver)
}

fn exists(observed: &Observed, object: &StateOwner) -> Flow<bool> {
    let name = NamespacedName::new(&object.namespace, &object.name);
    Ok(observed.read::<Option<String>>(Query::ObjectUid(name))?.as_ref() == Some(&object.uid))
}

fn replace(old: &Record, new: Record) -> Effect {
    Effect::ReplaceOrphan { old: Box::new(old.clone()), new: NextRecord(Box::new(new)) }
}
