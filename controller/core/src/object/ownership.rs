//! The keys under which a state has an owner.
//!
//! A state of the user's own backend is told by where `init` led and by its lineage. The first alone would confuse two
//! namespaces that each have a server or a volume of one name, and the second alone a state with its copy.

use belay_api::Reason;
use belay_proto::RunStatus;

use crate::model::naming::sha256_hex;
use crate::model::{Backend, ConditionError, Inputs, KnownState, Location, NamespacedName, Record, Version};
use crate::spec::DesiredSpec;

pub fn managed_key(location: &Location) -> String {
    digest(&location.identity())
}

/// For one lineage in one place, which is a backend's id or a managed state's identity.
fn copy_key(place: &str, lineage: &str) -> String {
    digest(&format!("backend/{place}/{lineage}"))
}

/// For an owner that knows no more of its state than the lineage.
fn lineage_key(lineage: &str) -> String {
    digest(&format!("lineage/{lineage}"))
}

/// The first is the one to claim. An owner that knew less when it made its claim has one of the others.
fn keys(inputs: &Inputs, path: &str, backend: Option<&Backend>, version: Option<&Version>) -> Vec<String> {
    if let Some(location) = &inputs.location {
        let of_old_copy = version.map(|version| copy_key(&location.identity(), &version.lineage));
        return [managed_key(location)].into_iter().chain(of_old_copy).collect();
    }
    let id = backend.map(|backend| &backend.id);
    let lineage = version.map(|version| &version.lineage);
    let path = path.trim_matches(['.', '/']);
    let keys = [
        id.zip(lineage).map(|(id, lineage)| copy_key(id, lineage)),
        // The key that 775f34c claimed. Its owner has it until a later runner has reported the backend.
        lineage.map(|lineage| digest(&format!("{}/{lineage}/{path}", inputs.state_identity))),
        // The first apply has not written a state yet.
        id.map(|id| digest(&format!("backend/{id}"))),
        lineage.map(|lineage| lineage_key(lineage)),
    ];
    keys.into_iter().flatten().collect()
}

/// Of the state that a run has found.
pub fn keys_of_run(record: &Record, inputs: &Inputs, path: &str, status: &RunStatus) -> Vec<String> {
    keys(inputs, path, Backend::reported(status).as_ref(), version_of_run(record, inputs, status).as_ref())
}

pub fn version_of_run(record: &Record, inputs: &Inputs, status: &RunStatus) -> Option<Version> {
    match inputs.location {
        Some(_) => record.known_version(&inputs.state_identity).cloned(),
        None => status.state_version.clone().and_then(Version::found),
    }
}

/// Of the state that the object owns, or would own if no other did. `location` is where the spec leads.
pub fn keys_to_claim(
    desired: &DesiredSpec,
    record: &Record,
    path: &str,
    location: Option<&Location>,
) -> Vec<String> {
    match (&record.last_applied_inputs, record.applied_state()) {
        _ if desired.is_plan_only() => Vec::new(),
        (Some(kept), Some(applied)) => keys(kept, path, applied.backend.as_ref(), Some(&applied.version)),
        (Some(Inputs { location: Some(location), .. }), None) => vec![managed_key(location)],
        // The first apply has been cut short, and the claim that it made stands.
        (Some(_), None) => record.state_key.iter().cloned().collect(),
        (None, _) => location.filter(|_| desired.applied_before).map(managed_key).into_iter().collect(),
    }
}

/// As in [`Record::other_state_keys`].
pub fn other_state_keys(record: &Record) -> Vec<String> {
    let key = |old: &KnownState| {
        copy_key(old.backend.as_ref().map_or(&old.identity, |backend| &backend.id), &old.version.lineage)
    };
    record.old_copies.iter().map(key).chain(lineage_claim(record)).collect()
}

/// Keeps an object with another `path` or other settings from taking a state whose backend its owner does not know yet.
fn lineage_claim(record: &Record) -> Option<String> {
    let is_owner = record.state_key.is_some() && record.other_owner.is_none();
    let applied = applied_to_unknown_backend(record).filter(|_| is_owner)?;
    Some(lineage_key(&applied.version.lineage))
}

/// The rival that an object had before it knew its backend. Only its next run can show that the state is no longer shared.
pub fn unconfirmed_owner(desired: &DesiredSpec, record: &Record) -> Option<NamespacedName> {
    applied_to_unknown_backend(record).filter(|_| !desired.is_plan_only())?;
    let (namespace, name) = record.other_owner.as_ref()?.split_once('/')?;
    Some(NamespacedName { namespace: namespace.to_owned(), name: name.to_owned() })
}

fn applied_to_unknown_backend(record: &Record) -> Option<&KnownState> {
    let is_own_backend = record.last_applied_inputs.as_ref()?.location.is_none();
    record.applied_state().filter(|applied| is_own_backend && applied.backend.is_none())
}

/// Whether the claim under `key`, one of a state's `keys`, is still held by the object that made it.
pub fn is_held(owner: &Record, key: &str, keys: &[String]) -> bool {
    // An owner that moves to a better key changes its record first.
    owner.state_key.as_ref().is_some_and(|claim| keys.contains(claim))
        || owner.other_state_keys.iter().any(|claim| claim == key)
}

pub fn not_owned(owner: &str) -> ConditionError {
    let message = format!(
        "The plan has changes, but the state belongs to {owner}, so nothing was applied. Give this object a state of its \
         own, make it planOnly, or delete that one without a destroy."
    );
    ConditionError::new(Reason::StateNotOwned, message)
}

fn digest(state: &str) -> String {
    format!("{:.32}", sha256_hex(state))
}
