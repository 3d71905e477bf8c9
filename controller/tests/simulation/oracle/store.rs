//! Whether what the controller has stored is whole.

use std::collections::BTreeMap;
use std::io::Read;

use belay_fake_api::{Change, Key};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::controller::SYSTEM_NAMESPACE;
use crate::module::State;
use crate::objects::{NAMESPACE, items, secret_value};
use crate::world::World;

const KIND_LABEL: &str = "belay.dev/kind";

#[derive(Default)]
pub struct BlobCheck {
    /// The chunks that each document names.
    named_chunks: BTreeMap<String, Vec<String>>,
}

impl BlobCheck {
    /// No blob that a document names is ever missing.
    pub fn check(&mut self, world: &World, change: &Change) {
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
}

/// The present states, and the kept versions of those that have gone with their namespace.
pub fn stored_states(world: &World) -> Vec<State> {
    let mut states: Vec<State> =
        world.cloud.lock().backends.values().map(|backend| backend.state.clone()).collect();
    for (key, secret) in world.api.list("secrets") {
        if key.name.starts_with("tfstate-") {
            states.push(state_of(world, &secret));
        }
        if secret["metadata"]["labels"][KIND_LABEL] == "state" {
            let history = document_in(&secret).unwrap();
            let namespace = world.api.get(&Key::namespace(NAMESPACE)).filter(|_| world.has_namespace());
            let uid = namespace.map(|namespace| namespace["metadata"]["uid"].clone()).unwrap_or_default();
            let orphans = items(&history["versions"]).iter().filter(|version| version["namespaceUid"] != uid);
            states.extend(orphans.map(|version| kept_state(world, version)));
        }
    }
    states
}

/// The state that a state's Secret holds, or that it names if that is too large for it.
pub fn state_of(world: &World, secret: &Value) -> State {
    let mut file = Vec::new();
    GzDecoder::new(secret_value(secret, "tfstate").unwrap().as_slice()).read_to_end(&mut file).unwrap();
    let sum = serde_json::from_slice::<Value>(&file).unwrap()["belay_state_sha256"].clone();
    if sum.is_null() {
        return State::parse(&file);
    }
    let histories = world.api.list("secrets").into_iter().filter_map(|(_, secret)| document_in(&secret));
    let mut versions = histories.flat_map(|history| items(&history["versions"]).to_vec());
    kept_state(world, &versions.find(|version| version["sha256"] == sum).unwrap())
}

fn kept_state(world: &World, version: &Value) -> State {
    let mut chunks = Vec::new();
    find_chunks(version, &mut chunks);
    let content = |name: &String| secret_value(&world.api.get(&chunk_key(name)).unwrap(), "chunk").unwrap();
    State::unzip(&chunks.iter().flat_map(content).collect::<Vec<_>>())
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
