//! The keys under which a state has an owner.
//!
//! A state in the user's own backend is identified by its backend and its lineage. The backend alone would confuse
//! two namespaces that each have a server or a volume of the same name. The lineage alone would confuse a state with
//! its copy. Within one namespace the backend alone is enough, so an owner also holds a key for that.

use belay_api::Reason;
use belay_proto::RunStatus;

use crate::model::naming::sha256_hex;
use crate::model::{Backend, ConditionError, Inputs, KnownState, Location, NamespacedName, Record, Version};
use crate::spec::DesiredSpec;

pub fn managed_key(location: &Location) -> String {
    digest(&location.identity())
}

/// The key of one lineage at one location. `place` is a backend's id or a managed state's identity.
fn copy_key(place: &str, lineage: &str) -> String {
    digest(&format!("backend/{place}/{lineage}"))
}

/// The key for an owner that knows only the lineage of its state.
fn lineage_key(lineage: &str) -> String {
    digest(&format!("lineage/{lineage}"))
}

/// The key of any state in `backend`, even a missing one. A local file may be on any volume, and has no such key.
fn place_key(namespace: &str, backend: &Backend) -> Option<String> {
    (!backend.is_local()).then(|| digest(&format!("namespace/{namespace}/{}", backend.id)))
}

/// The keys of a state. A new owner takes the first. An owner that knew less when it took ownership has one of the
/// others.
fn keys(
    record: &Record,
    inputs: &Inputs,
    path: &str,
    backend: Option<&Backend>,
    version: Option<&Version>,
) -> Vec<String> {
    if let Some(location) = &inputs.location {
        let of_old_copy = version.map(|version| copy_key(&location.identity(), &version.lineage));
        return [managed_key(location)].into_iter().chain(of_old_copy).collect();
    }
    let id = backend.map(|backend| &backend.id);
    let lineage = version.map(|version| &version.lineage);
    let path = path.trim_matches(['.', '/']);
    let keys = [
        // The key of the managed state in the same Secret.
        backend.and_then(|backend| backend.secret.as_ref()).map(|checksum| format!("{checksum:.32}")),
        id.zip(lineage).map(|(id, lineage)| copy_key(id, lineage)),
        // The key that 775f34c used. Its owner keeps it until a later runner has reported the backend.
        lineage.map(|lineage| digest(&format!("{}/{lineage}/{path}", inputs.state_identity))),
        // The first apply has not written a state yet.
        id.map(|id| digest(&format!("backend/{id}"))),
        lineage.map(|lineage| lineage_key(lineage)),
        backend.and_then(|backend| place_key(&record.namespace, backend)),
    ];
    keys.into_iter().flatten().collect()
}

/// The keys of the state that a run has found.
pub fn keys_of_run(record: &Record, inputs: &Inputs, path: &str, status: &RunStatus) -> Vec<String> {
    keys(
        record,
        inputs,
        path,
        Backend::reported(status).as_ref(),
        version_of_run(record, inputs, status).as_ref(),
    )
}

pub fn version_of_run(record: &Record, inputs: &Inputs, status: &RunStatus) -> Option<Version> {
    match inputs.location {
        Some(_) => record.known_version(&inputs.state_identity).cloned(),
        None => status.state_version.clone().and_then(Version::found),
    }
}

/// The keys of the state that the object owns, or would own if no other object did. `location` is the one that the
/// spec selects.
pub fn keys_to_own(
    desired: &DesiredSpec,
    record: &Record,
    path: &str,
    location: Option<&Location>,
) -> Vec<String> {
    match (&record.last_applied_inputs, record.applied_state()) {
        _ if desired.is_plan_only() => Vec::new(),
        (Some(last_applied), Some(applied)) => {
            keys(record, last_applied, path, applied.backend.as_ref(), Some(&applied.version))
        }
        (Some(Inputs { location: Some(location), .. }), None) => vec![managed_key(location)],
        // The first apply was interrupted, and the key that it took stays valid.
        (Some(_), None) => record.state_key.iter().cloned().collect(),
        (None, _) => location.filter(|_| desired.applied_before).map(managed_key).into_iter().collect(),
    }
}

/// As in [`Record::other_state_keys`].
pub fn other_state_keys(record: &Record) -> Vec<String> {
    let key = |old: &KnownState| {
        copy_key(old.backend.as_ref().map_or(&old.identity, |backend| &backend.id), &old.version.lineage)
    };
    let is_owner = record.state_key.is_some() && record.other_owner.is_none();
    record.old_copies.iter().map(key).chain(wider_key(record).filter(|_| is_owner)).collect()
}

/// Keeps the state from an object that has not seen its lineage. If the owner does not know its backend yet, it keeps
/// the state from an object with another `path` or other settings.
fn wider_key(record: &Record) -> Option<String> {
    match applied_to_unknown_backend(record) {
        Some(applied) => Some(lineage_key(&applied.version.lineage)),
        None => place_key(&record.namespace, record.applied_state()?.backend.as_ref()?),
    }
}

/// The other owner that an object recorded before it knew its backend. Only its next run can show that the state is
/// no longer shared.
pub fn unconfirmed_owner(desired: &DesiredSpec, record: &Record) -> Option<NamespacedName> {
    applied_to_unknown_backend(record).filter(|_| !desired.is_plan_only())?;
    let (namespace, name) = record.other_owner.as_ref()?.split_once('/')?;
    Some(NamespacedName { namespace: namespace.to_owned(), name: name.to_owned() })
}

fn applied_to_unknown_backend(record: &Record) -> Option<&KnownState> {
    let is_own_backend = record.last_applied_inputs.as_ref()?.location.is_none();
    record.applied_state().filter(|applied| is_own_backend && applied.backend.is_none())
}

/// True if `owner` still holds `key`, which is one of a state's `keys`.
pub fn is_held(owner: &Record, key: &str, keys: &[String]) -> bool {
    // An owner that moves to a better key changes its record first.
    owner.state_key.as_ref().is_some_and(|held| keys.contains(held))
        || owner.other_state_keys.iter().any(|held| held == key)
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
