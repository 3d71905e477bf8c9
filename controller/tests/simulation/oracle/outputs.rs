//! Whether the outputs Secret follows the stored state and the spec, key by key, for as long as the resources live.
//!
//! - Belay does not delete the Secret that a living object names, unless its resources are being destroyed.
//! - Once the faults have stopped, each Secret becomes right with no help from a user, whatever its object waits for.
//!   If it cannot, the condition `Output` says so.
//! - Once the objects have gone, only the Secrets that were to be kept are left.

use std::collections::BTreeMap;

use belay_api::names::TERRAFORM_UID_LABEL;
use belay_fake_api::{Change, Object, is_deleting};
use serde_json::Value;

use super::Oracle;
use crate::objects::*;
use crate::world::World;

fn owner(secret: &Value) -> &str {
    text(&secret["metadata"]["labels"][TERRAFORM_UID_LABEL])
}

fn target(object: &Value) -> &Value {
    &object["spec"]["writeOutputsToSecret"]
}

impl Oracle {
    /// For a write of the controller's to a Secret.
    pub(super) fn check_secret_stays(&self, world: &World, change: &Change) {
        let Some(secret) = change.old.as_ref().filter(|_| change.new.is_none()) else { return };
        let uid = owner(secret);
        let needs_it = |object: &Value| {
            target(object)["name"] == change.key.name
                && !is_deleting(object)
                && object["spec"]["destroy"] != true
        };
        // The controller may act on any version since it last wrote the Secret.
        let written = text(&secret["metadata"]["resourceVersion"]).parse().unwrap();
        let started = self.runs.values().filter(|run| run.uid == uid).map(|run| run.started.revision).max();
        if self.objects.contains_key(uid) && self.has_always(uid, started.unwrap_or(0).min(written), needs_it)
        {
            world.fail(format_args!("{} is deleted, though its object names it", change.key));
        }
    }

    /// What is wrong with the outputs Secrets of `object`, if anything is.
    pub fn outputs_fault(&self, world: &World, object: &Value) -> Option<String> {
        let uid = text(&object["metadata"]["uid"]);
        let place = self.applied_place(uid).filter(|_| world.has_namespace())?;
        // Only a run sees what others write to the user's own backend. A damaged state is not the one to follow.
        let is_damaged = self.states.damages.iter().any(|damage| damage.place == place);
        if is_damaged || (!is_managed(&place) && self.has_shared_state(uid)) || self.has_lost_records {
            return None;
        }
        let is_own = |secret: &Object| owner(secret) == uid;
        let output = items(&object["status"]["conditions"]).iter().find(|it| it["type"] == "Output");
        let output = output.unwrap_or(&Value::Null);
        if output["status"] == "Unknown" && !is_managed(&place) {
            return None;
        }
        let name = text(&target(object)["name"]);
        let secret = world.api.get(&key("secrets", name));
        let (wanted, lacks_output) = wanted_entries(world, object, &place);
        if secret.as_ref().is_some_and(|secret| !is_own(secret)) {
            let is_said = output["status"] == "False" || wanted.is_empty() || is_destroying(object);
            return (!is_said && !self.has_shared_state(uid))
                .then(|| format!("{name} is another's, and Output is {output}"));
        }
        let found = secret.as_deref().map(entries).unwrap_or_default();
        // An object that has handed its state over writes nothing more.
        if found != wanted && !(is_deleting(object) && self.has_shared_state(uid)) {
            return Some(format!("{name} has {found:?}, and the state has {wanted:?}"));
        }
        if (output["status"] == "False") != lacks_output && !is_destroying(object) && !wanted.is_empty() {
            return Some(format!("{name} has {found:?}, and Output is {output}"));
        }
        let outlasts_object =
            object["spec"]["destroyResourcesOnDeletion"] == true || target(object)["keepOnDeletion"] == true;
        if let Some(secret) = secret.filter(|_| !is_deleting(object)) {
            let metadata = &secret["metadata"];
            if metadata["ownerReferences"].is_null() != outlasts_object {
                return Some(format!("{name} has the owners {}", metadata["ownerReferences"]));
            }
            if metadata["labels"]["team"] != target(object)["labels"]["team"] {
                return Some(format!("{name} has the labels {}", metadata["labels"]));
            }
        }
        let is_stale = |secret: &Object| is_own(secret) && name_of(secret) != name && self.is_surplus(secret);
        let stale = world.api.list("secrets").into_iter().find(|(_, secret)| is_stale(secret));
        stale.map(|(key, _)| format!("{key} is left, though the spec no longer names it"))
    }

    /// True for an outputs Secret that its object never asked to keep.
    fn is_surplus(&self, secret: &Value) -> bool {
        if !self.objects.contains_key(owner(secret)) {
            return false;
        }
        let versions: Vec<Object> = self.object_versions(owner(secret), 0).into_iter().flatten().collect();
        let mut targets =
            versions.iter().map(|object| target(object)).filter(|it| it["name"] == name_of(secret));
        targets.clone().next().is_some() && targets.all(|target| target["keepOnDeletion"] != true)
    }

    /// For when all objects have gone.
    pub fn surplus_secret(&self, world: &World) -> Option<String> {
        let mut secrets = world.api.list("secrets").into_iter();
        secrets.find(|(_, secret)| self.is_surplus(secret)).map(|(key, _)| key.to_string())
    }
}

fn is_destroying(object: &Value) -> bool {
    is_deleting(object) || object["spec"]["destroy"] == true
}

fn entries(secret: &Value) -> BTreeMap<String, String> {
    let keys = secret["data"].as_object().into_iter().flatten().map(|(key, _)| key);
    keys.map(|key| (key.clone(), String::from_utf8(secret_value(secret, key).unwrap()).unwrap())).collect()
}

/// Also returns whether an output that is asked for cannot be written.
fn wanted_entries(world: &World, object: &Value, place: &str) -> (BTreeMap<String, String>, bool) {
    let state = world.state_at(place);
    let outputs = state.outputs();
    let mut selection: Vec<&str> = items(&target(object)["outputs"]).iter().map(text).collect();
    if selection.is_empty() && target(object).is_object() {
        selection.extend(outputs.keys());
    }
    let entry = |selected: &&str| {
        let (name, key) = selected.split_once(':').unwrap_or((selected, selected));
        Some((key.to_owned(), outputs.get(name).filter(|_| key.is_ascii())?.to_string()))
    };
    let wanted: BTreeMap<_, _> = selection.iter().filter_map(entry).collect();
    let lacks_output = wanted.len() < selection.len();
    (wanted, lacks_output)
}
