//! Checks, before a destroy on deletion, whether another object uses the state. Renaming an object creates one and
//! deletes another, and the deletion must not destroy what the new object is about to take over.

use belay_api::Reason;
use belay_api::names::DESTROY_ANYWAY_ANNOTATION;

use super::dependencies::list;
use crate::model::{ConditionError, NamespacedName, Record, RunKind, UsedPlan, UsedState};
use crate::spec::DesiredSpec;

/// The state that a spec selects, as far as the spec alone tells.
#[derive(Clone, Debug, PartialEq)]
pub enum StateTarget {
    /// Holds the state's owner key, unless a Secret or a ConfigMap gives the suffix.
    Managed(Option<String>),
    OwnBackend,
}

pub struct OtherObject<'a> {
    pub desired: &'a DesiredSpec,
    pub target: StateTarget,
    pub record: &'a Record,
}

/// How another object uses the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateUse {
    /// The object is in the same namespace, and only its next plan can tell.
    Unknown,
    /// The object is in the same namespace, and its plan has no changes.
    Successor,
    WouldApply,
}

/// `keys` are those of the state that `owner` is about to destroy. `None` if `other` does not use that state.
pub fn state_use(owner: &Record, keys: &[String], other: &OtherObject<'_>) -> Option<StateUse> {
    let OtherObject { desired, record, .. } = other;
    if desired.deleting || desired.run_kind != RunKind::Apply {
        return None;
    }
    let is_same_namespace = record.namespace == owner.namespace;
    match shares_state(owner, keys, other) {
        Some(false) => return None,
        None if is_same_namespace => return Some(StateUse::Unknown),
        None => {
            let used_it_last =
                record.used_state.as_ref().is_some_and(|used| is_owners(owner, keys, used, record));
            return used_it_last.then_some(StateUse::WouldApply);
        }
        Some(true) if !is_same_namespace => return Some(StateUse::WouldApply),
        Some(true) => {}
    }
    let Some(used) = &record.used_state else { return Some(StateUse::Unknown) };
    let is_current = |plan: &&UsedPlan| {
        let has_seen = |applied| plan.version.as_ref().is_some_and(|version| version.descends_from(applied));
        used.generation == desired.generation
            && owner.applied_state().is_none_or(|applied| has_seen(&applied.version))
    };
    Some(match used.plan.as_ref().filter(is_current) {
        Some(plan) if plan.has_changes => StateUse::WouldApply,
        // The object takes ownership only once its run has ended.
        Some(_) if record.state_key.is_some() && record.state_key.as_ref() == used.keys.first() => {
            StateUse::Successor
        }
        _ => StateUse::Unknown,
    })
}

/// `None` if only a run of `other` can tell.
fn shares_state(
    owner: &Record,
    keys: &[String],
    OtherObject { desired, target, record }: &OtherObject<'_>,
) -> Option<bool> {
    // Any input can locate a backend. An object with resources would stall if an edit selected another state, but the
    // user may still be correcting a new object.
    let is_current = |used: &&UsedState| {
        let is_unchanged = used.generation == desired.generation && record.current.is_none();
        used.settings == desired.state_settings && (record.last_applied_inputs.is_some() || is_unchanged)
    };
    if let Some(used) = record.used_state.as_ref().filter(is_current) {
        return Some(is_owners(owner, keys, used, record));
    }
    let is_managed =
        owner.last_applied_inputs.as_ref().is_none_or(|last_applied| last_applied.location.is_some());
    let backend = owner.applied_state().and_then(|applied| applied.backend.as_ref());
    let is_in_secret = is_managed || backend.is_some_and(|backend| backend.secret.is_some());
    match target {
        StateTarget::Managed(Some(key)) => Some(keys.contains(key)),
        StateTarget::Managed(None) if !is_in_secret => Some(false),
        StateTarget::OwnBackend
            if is_managed && owner.last_applied_inputs.is_some() && !desired.may_use_kubernetes_backend =>
        {
            Some(false)
        }
        // A record of 775f34c has only the state key.
        _ => record.state_key.as_ref().filter(|_| record.used_state.is_none()).map(|key| keys.contains(key)),
    }
}

/// Whether the state that the object with the record `other` has `used` is the one that `owner` has under `keys`.
fn is_owners(owner: &Record, keys: &[String], used: &UsedState, other: &Record) -> bool {
    // After a first apply, the state key includes the lineage, which the run did not know yet.
    let best_key = other.state_key.as_ref().filter(|_| used.owner.is_none()).or(used.keys.first());
    let mut owner_keys = owner.state_key.iter().chain(&owner.other_state_keys);
    best_key.is_some_and(|key| keys.contains(key)) || owner_keys.any(|key| used.keys.contains(key))
}

/// Fails if other objects use the state that is to be migrated. They would be left with a stale state of the same
/// resources, and would apply to it once its owner is deleted.
pub fn check_migration(others: &[(NamespacedName, StateUse)]) -> Result<(), String> {
    let users = others.iter().filter(|(_, state_use)| *state_use != StateUse::Unknown);
    let names: Vec<String> = users.map(|(name, _)| name.to_string()).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(format!(
        "Other objects use the old state, and would apply to its resources once this one has left it: {}. Give them a \
         state of their own first, or delete them.",
        list(&names)
    ))
}

/// The object that takes the state over, if there is one. Fails if the destroy must wait.
pub fn successor(
    record: &Record,
    others: &[(NamespacedName, StateUse)],
) -> Result<Option<NamespacedName>, ConditionError> {
    let with = |wanted: StateUse| others.iter().filter(move |(_, it)| *it == wanted).map(|(name, _)| name);
    if let Some(name) = with(StateUse::Successor).next() {
        return Ok(Some(name.clone()));
    }
    let names = |wanted| with(wanted).map(NamespacedName::to_string).collect::<Vec<_>>();
    let anyway = format!(
        "To destroy anyway, run `belay delete {} -n {} --destroy-anyway`, or annotate this object with \
         {DESTROY_ANYWAY_ANNOTATION}=true",
        record.name, record.namespace
    );
    let applying = names(StateUse::WouldApply);
    if !applying.is_empty() {
        let message = format!(
            "Nothing is destroyed, as other objects would apply to this state: {}. An object of this namespace takes the \
             state over once its plan has no changes. Otherwise delete them, or give them a state of their own. {anyway}",
            list(&applying)
        );
        return Err(ConditionError::new(Reason::StateInUse, message));
    }
    let unknown = names(StateUse::Unknown);
    if !unknown.is_empty() {
        let message = format!(
            "The destroy waits for the next plan of objects that may be about to take this state over: {}. `belay \
             reconcile` starts one. {anyway}",
            list(&unknown)
        );
        return Err(ConditionError::new(Reason::WaitingForNewObjects, message));
    }
    Ok(None)
}
