//! Which object owns a state, and so may apply to it and destroy it. The first object to apply to a state owns it.

use belay_api::Trigger;
use belay_proto::RunStatus;

use crate::model::{Error, Location, NamespacedName, Record, Run, RunKind, StateOwner, UsedPlan, UsedState};
use crate::object::handover::{self, OtherObject, StateUse};
use crate::object::ownership as keys;
use crate::protocol::{Decision, Flow, Freshness, Observed, OtherTerraform, Query, StoredOwner};
use crate::spec::DesiredSpec;
use crate::{Effect, SafetyRule};

/// Between runs: takes, moves or gives up the ownership, so that it follows the state that was applied.
pub fn sync(observed: &Observed, location: Option<&Location>, is_deleting: bool) -> Flow<()> {
    // Keys are taken before others are released, so that the state is never without an owner.
    take_other_keys(observed)?;
    if !observed.record.is_handed_over && !has_unconfirmed_owner(observed)? {
        // A copy that is deleted together with the owner must not take the state, only to destroy what the owner keeps.
        let may_take_over = !is_deleting;
        take(observed, &keys_to_own(observed, location), may_take_over, Freshness::Cached)?;
    }
    release_other_keys(observed)?;
    refresh_used_state(observed)
}

/// Moves the record to the first of `state_keys`, and takes that key unless the state has another owner.
pub fn take(
    observed: &Observed,
    state_keys: &[String],
    may_take_over: bool,
    freshness: Freshness,
) -> Flow<()> {
    let record = &observed.record;
    let key = state_keys.first();
    let mut other_owner = None;
    let mut set_owner = None;
    if let Some(key) = key {
        let stored: &StoredOwner = observed.read_with(Query::Owner(key.clone()), freshness)?;
        if stored.owner.uid != record.uid {
            other_owner = find_other_owner(observed, state_keys, freshness)?;
            set_owner = other_owner.is_none().then(|| set_owner_effect(key, stored, record));
        }
    }
    let is_same_key = key == record.state_key.as_ref();
    let had_other_owner = is_same_key && record.other_owner.is_some();
    // With no key, only a run can tell who owns the state, so what the last run found stands.
    if (set_owner.is_some() || key.is_none()) && had_other_owner && !may_take_over {
        return Ok(());
    }
    if is_same_key && other_owner == record.other_owner {
        return set_owner.map_or(Ok(()), |effect| observed.perform(effect));
    }

    let mut next = record.clone();
    next.retry_now |= had_other_owner && other_owner.is_none();
    // The previous key may now be that of an old copy, which must not be without an owner either.
    for added in keys::other_state_keys(record) {
        if !next.other_state_keys.contains(&added) {
            next.other_state_keys.push(added);
        }
    }
    next.state_key = key.cloned();
    next.other_owner = other_owner;
    // The previous key is released last, so that the state is never without an owner.
    let previous =
        record.state_key.clone().filter(|previous| !is_same_key && !next.other_state_keys.contains(previous));
    let effects = set_owner.into_iter().chain(previous.map(Effect::ReleaseOwnership)).collect();
    observed.save_and_perform(next, effects)
}

/// For a run that has just called [`take`]. The key of a backend without a state is free again once another object's
/// first apply has ended, so taking it proves nothing. That object has taken its later keys before it released this one.
pub fn other_owner_after_take(
    observed: &Observed,
    run: &Run,
    status: &RunStatus,
    state_keys: &[String],
) -> Flow<Option<String>> {
    let record = &observed.record;
    let has_no_state =
        run.inputs.location.is_none() && keys::version_of_run(record, &run.inputs, status).is_none();
    if record.other_owner.is_some() || !has_no_state {
        return Ok(record.other_owner.clone());
    }
    find_other_owner(observed, state_keys.get(1..).unwrap_or_default(), Freshness::AfterWrite)
}

/// The other object that owns the state, as NAMESPACE/NAME. The first of `state_keys` that has an owner decides.
pub fn find_other_owner(
    observed: &Observed,
    state_keys: &[String],
    freshness: Freshness,
) -> Flow<Option<String>> {
    for key in state_keys {
        let StoredOwner { owner, .. } = observed.read_with(Query::Owner(key.clone()), freshness)?;
        if owner.uid == observed.record.uid {
            return Ok(None);
        }
        if is_valid(observed, owner, key, state_keys, freshness)? {
            return Ok(Some(format!("{}/{}", owner.namespace, owner.name)));
        }
    }
    Ok(None)
}

pub fn keys_of_run(observed: &Observed, run: &Run, status: &RunStatus) -> Vec<String> {
    keys::keys_of_run(&observed.record, &run.inputs, module_path(observed), status)
}

/// What `run` has learnt of its state. Absent if that is nothing, or is not what the present spec would apply to.
pub fn used_state(
    observed: &Observed,
    run: &Run,
    status: &RunStatus,
    freshness: Freshness,
) -> Flow<Option<UsedState>> {
    let state_keys = keys_of_run(observed, run, status);
    let is_current = run.generation == observed.desired.generation && run.trigger != Trigger::Command;
    let has_read_state = run.inputs.location.is_some() || status.state_version.is_some();
    if state_keys.is_empty() || !has_read_state || run.kind != RunKind::Apply || !is_current {
        return Ok(None);
    }
    let version = keys::version_of_run(&observed.record, &run.inputs, status);
    Ok(Some(UsedState {
        generation: run.generation,
        settings: observed.desired.state_settings.clone(),
        owner: find_other_owner(observed, &state_keys, freshness)?,
        keys: state_keys,
        plan: status.plan.map(|plan| UsedPlan { has_changes: plan.has_changes, version }),
    }))
}

/// The other objects that use this object's state, or may.
pub fn state_users(
    observed: &Observed,
    location: Option<&Location>,
) -> Flow<Vec<(NamespacedName, StateUse)>> {
    let desired = &observed.desired;
    let is_overridden = (desired.deleting && desired.destroys_anyway) || desired.abandoned;
    if is_overridden || !observed.settings.enforces(SafetyRule::HandOverBeforeDestroy) {
        return Ok(Vec::new());
    }
    let mut state_keys = keys_to_own(observed, location);
    // An object that has never run owns nothing, and may still be about to destroy.
    state_keys
        .extend(location.filter(|_| observed.record.last_applied_inputs.is_none()).map(keys::managed_key));
    let users =
        possible_users(observed)?.iter().filter_map(|OtherTerraform { name, object, target, record }| {
            let other = OtherObject { desired: &DesiredSpec::of(object), target: target.clone(), record };
            Some((name.clone(), handover::state_use(&observed.record, &state_keys, &other)?))
        });
    Ok(users.collect())
}

/// Gives the outputs Secret and the state to `successor`. The object then goes as any that does not own its state.
pub fn hand_over(observed: &Observed, successor: &NamespacedName) -> Flow<Decision> {
    let other = possible_users(observed)?.iter().find(|other| other.name == *successor);
    let other = other.ok_or_else(|| Error::other("the successor has gone"))?;
    let key = other.record.state_key.as_ref().ok_or_else(|| Error::other("the successor has no state"))?;
    if let Some(secret) = DesiredSpec::of(&other.object).outputs_secret {
        observed.perform(Effect::HandOverOutputs {
            secret,
            successor: Box::new(other.object.metadata.clone()),
        })?;
    }
    let stored = observed.read_with(Query::Owner(key.clone()), Freshness::Live)?;
    let next = observed.record_with(|record| {
        record.other_owner = Some(successor.to_string());
        record.is_handed_over = true;
    });
    // If this is cut short, the successor takes the state once this object has gone.
    Ok(Decision::write(next, vec![set_owner_effect(key, stored, &other.record)]))
}

fn possible_users(observed: &Observed) -> Flow<&Vec<OtherTerraform>> {
    observed.read_with(Query::PossibleStateUsers, Freshness::Live)
}

pub fn keys_to_own(observed: &Observed, location: Option<&Location>) -> Vec<String> {
    keys::keys_to_own(&observed.desired, &observed.record, module_path(observed), location)
}

/// An owner that has learnt its backend moves to a key which this object cannot know before its own next run.
fn has_unconfirmed_owner(observed: &Observed) -> Flow<bool> {
    let Some(name) = keys::unconfirmed_owner(&observed.desired, &observed.record) else { return Ok(false) };
    Ok(observed.read::<Option<String>>(Query::ObjectUid(name))?.is_some())
}

fn release_other_keys(observed: &Observed) -> Flow<()> {
    let record = &observed.record;
    let wanted = keys::other_state_keys(record);
    for key in &record.other_state_keys {
        if !wanted.contains(key) && record.state_key.as_ref() != Some(key) {
            observed.perform(Effect::ReleaseOwnership(key.clone()))?;
        }
    }
    observed.save(|record| record.other_state_keys.clone_from(&wanted))
}

fn take_other_keys(observed: &Observed) -> Flow<()> {
    let record = &observed.record;
    let wanted = keys::other_state_keys(record);
    let added = wanted.iter().filter(|key| !record.other_state_keys.contains(key));
    observed.save(|record| record.other_state_keys.extend(added.cloned()))?;
    for key in &wanted {
        let stored: &StoredOwner = observed.read(Query::Owner(key.clone()))?;
        if stored.owner.uid != record.uid
            && !is_valid(observed, &stored.owner, key, std::slice::from_ref(key), Freshness::Cached)?
        {
            observed.perform(set_owner_effect(key, stored, record))?;
        }
    }
    Ok(())
}

/// Notices that the owner of the state which the last run used has gone. An object that is being deleted does not
/// inherit what that owner has left.
fn refresh_used_state(observed: &Observed) -> Flow<()> {
    let used = observed.record.used_state.as_ref().filter(|_| !observed.desired.deleting);
    let Some(used) = used.filter(|used| used.owner.is_some()) else {
        return Ok(());
    };
    let owner = find_other_owner(observed, &used.keys, Freshness::Cached)?;
    observed.save(|record| {
        record.retry_now |= owner.is_none();
        record.used_state = Some(UsedState { owner, ..used.clone() });
    })
}

/// An ownership counts while its object exists and that object's record has the key.
fn is_valid(
    observed: &Observed,
    owner: &StateOwner,
    key: &str,
    state_keys: &[String],
    freshness: Freshness,
) -> Flow<bool> {
    if owner.uid.is_empty() || !observed.settings.enforces(SafetyRule::StateOwnership) {
        return Ok(false);
    }
    let uid: &Option<String> =
        observed.read(Query::ObjectUid(NamespacedName::new(&owner.namespace, &owner.name)))?;
    if uid.as_ref() != Some(&owner.uid) {
        return Ok(false);
    }
    Ok(keys::is_held(observed.read_with(Query::Record(owner.uid.clone()), freshness)?, key, state_keys))
}

pub fn set_owner_effect(key: &str, stored: &StoredOwner, owner: &Record) -> Effect {
    Effect::SetOwner {
        key: key.to_owned(),
        owner: StateOwner::of(owner),
        resource_version: stored.resource_version.clone(),
    }
}

fn module_path(observed: &Observed) -> &str {
    observed.object.spec.path.as_deref().unwrap_or_default()
}
