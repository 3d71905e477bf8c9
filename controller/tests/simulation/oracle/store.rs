//! Whether locks are respected (promise 2), and whether what the controller has stored is whole.

use belay_fake_api::{Change, Key};
use serde_json::Value;

use super::{Oracle, RunFacts};
use crate::controller::SYSTEM_NAMESPACE;
use crate::module::State;
use crate::objects::{
    FOREIGN_LOCK_PREFIX, LOCK_INFO_ANNOTATION, NAMESPACE, annotation, items, secret_value, state_in, text,
};
use crate::world::World;

const KIND_LABEL: &str = "belay.dev/kind";

impl Oracle {
    pub(super) fn check_lease(&self, world: &World, change: &Change) {
        let holder = |lease: &Value| text(&lease["spec"]["holderIdentity"]).to_owned();
        let before = change.old.as_deref().map(holder).unwrap_or_default();
        if change.new.as_deref().map(holder).as_ref() == Some(&before) {
            return;
        }
        if before.starts_with(FOREIGN_LOCK_PREFIX) {
            self.check_forced_unlock(world, &before);
        }
        // The lock has the id of the run that took it, and keeps everyone from a state that lacks that run's changes.
        let state = world.state_at(change.key.name.trim_start_matches("lock-"));
        for (id, resource) in
            world.cloud.lock().live().filter(|(_, it)| it.run_id == before && it.is_journaled)
        {
            let is_stored = state.resources.values().any(|instance| instance.id == id);
            if !is_stored && !self.may_be_forgotten(id, resource) && world.has_namespace() {
                world
                    .fail(format_args!("{} is freed while the state lacks {}", change.key, resource.address));
            }
        }
    }

    pub fn check_forced_unlock(&self, world: &World, id: &str) {
        if !self.unlock_requests.contains(id) {
            world.fail(format_args!("the lock {id} is broken, and nobody has asked for that"));
        }
    }

    /// A run of managed state changes the cloud only under the lock, and only if its plan is for the stored state.
    pub(super) fn check_holds_lease(&self, world: &World, facts: &RunFacts) {
        let namespace = &self.objects[&facts.uid].key.namespace;
        if !world.has_namespace() {
            return;
        }
        let who = format!("@{}\"", facts.hostname);
        let is_held =
            |lease: &Value| annotation(lease, LOCK_INFO_ANNOTATION).is_some_and(|info| info.contains(&who));
        let Some((lease, _)) = world.api.list("leases").into_iter().find(|(_, lease)| is_held(lease)) else {
            return world.fail(format_args!("{} changes the cloud without the state's lock", facts.hostname));
        };
        let secret = world.api.get(&Key::new("secrets", namespace, lease.name.trim_start_matches("lock-")));
        let stored = secret.map(|secret| state_in(&secret)).unwrap_or_default();
        let plan = facts.run.plan();
        if plan.base.version() != stored.version() {
            world.fail(format_args!("{} applies {plan}, but the state is {stored:?}", facts.hostname));
        }
    }

    /// No blob that a document names is ever missing.
    pub(super) fn check_blobs(&mut self, world: &World, change: &Change) {
        let name = &change.key.name;
        let Some(secret) = &change.new else {
            self.named_chunks.remove(name);
            if let Some((document, _)) = self.named_chunks.iter().find(|(_, chunks)| chunks.contains(name)) {
                world.fail(format_args!("{name} is deleted, and {document} names it"));
            }
            return;
        };
        let Some(document) = document_in(secret) else { return };
        let mut chunks = Vec::new();
        find_chunks(&document, &mut chunks);
        if let Some(missing) = chunks.iter().find(|chunk| world.api.get(&chunk_key(chunk)).is_none()) {
            world.fail(format_args!("{name} names {missing}, which does not exist"));
        }
        self.named_chunks.insert(name.clone(), chunks);
    }

    /// The present states, and the kept versions of those that have gone with their namespace.
    pub(super) fn stored_states(&self, world: &World) -> Vec<State> {
        let mut states: Vec<State> =
            world.cloud.lock().backends.values().map(|backend| backend.state.clone()).collect();
        for (key, secret) in world.api.list("secrets") {
            if key.name.starts_with("tfstate-") {
                states.push(state_in(&secret));
            }
            if secret["metadata"]["labels"][KIND_LABEL] == "state" {
                let history = document_in(&secret).unwrap();
                let namespace = world.api.get(&Key::namespace(NAMESPACE)).filter(|_| world.has_namespace());
                let uid = namespace.map(|namespace| namespace["metadata"]["uid"].clone()).unwrap_or_default();
                let orphans =
                    items(&history["versions"]).iter().filter(|version| version["namespaceUid"] != uid);
                states.extend(orphans.map(|version| kept_state(world, version)));
            }
        }
        states
    }
}

fn kept_state(world: &World, version: &Value) -> State {
    let mut chunks = Vec::new();
    find_chunks(version, &mut chunks);
    State::unzip(&secret_value(&world.api.get(&chunk_key(&chunks[0])).unwrap(), "chunk").unwrap())
}

fn document_in(secret: &Value) -> Option<Value> {
    serde_json::from_slice(&secret_value(secret, "document")?).ok()
}

fn chunk_key(name: &str) -> Key {
    Key::new("secrets", SYSTEM_NAMESPACE, name)
}

/// Finds references by their stored form, wherever they are in a document.
fn find_chunks(value: &Value, names: &mut Vec<String>) {
    if let (Some(group), Some(sum), Some(count)) =
        (value["group"].as_str(), value["sha256"].as_str(), value["chunks"].as_u64())
    {
        names.extend((0..count).map(|index| format!("belay-blob-{group}-{sum:.12}-{index}")));
    }
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(items(value)).for_each(|part| find_chunks(part, names));
}
