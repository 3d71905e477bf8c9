//! A checksum of each object of the state as the backend held it before the apply.
//!
//! A plan has only copies that the provider has upgraded, and no comparison can tell what an upgrade did to an object
//! from what an apply or another writer did. OpenTofu's snapshots keep the stored form until they change an object.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use serde_json::json;
use sha2::{Digest, Sha256};

use belay_tfstate::{Address, Object, State};

/// Each moved instance's old address, if that is known, by its new one.
pub type Moves = BTreeMap<Address, Option<Address>>;

#[derive(Message)]
pub struct Checksums {
    #[prost(string, tag = "1")]
    lineage: String,
    #[prost(uint64, tag = "2")]
    serial: u64,
    /// By the address that the objects were stored at.
    #[prost(btree_map = "string, message", tag = "3")]
    instances: BTreeMap<String, Instance>,
}

#[derive(PartialEq, Message)]
struct Instance {
    /// By deposed key, which is empty for the current object.
    #[prost(btree_map = "string, bytes", tag = "1")]
    objects: BTreeMap<String, Vec<u8>>,
    /// Of its objects, sorted.
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

impl Checksums {
    /// Encodes the checksums for a plan's bundle. Empty if `state` is not a readable state.
    pub fn encode_for(state: &[u8]) -> Bytes {
        let Ok(Some(state)) = State::parse(state) else { return Bytes::new() };
        let mut instances = BTreeMap::<_, Instance>::new();
        for (address, object) in state.managed() {
            let new = || Instance { objects: BTreeMap::new(), ids: ids(&state, address) };
            instances
                .entry(key(address))
                .or_insert_with(new)
                .objects
                .insert(object.deposed(), checksum(object));
        }
        Self { lineage: state.lineage, serial: state.serial, instances }.encode_to_vec().into()
    }

    /// Absent if the bundle has no checksums, or if someone wrote the state after the run read it and before the
    /// plan.
    pub fn decode_for(encoded: &[u8], prior: &State) -> Option<Self> {
        let checksums = Self::decode(encoded).ok().filter(|_| !encoded.is_empty())?;
        (checksums.lineage == prior.lineage && checksums.serial == prior.serial).then_some(checksums)
    }

    /// Describes a difference of `stored` that neither the state before the apply nor the `errored` one accounts for.
    /// Absent if there is none, or if the bundle has no checksums.
    pub fn find_external_write(encoded: &[u8], stored: &State, errored: &State) -> Option<String> {
        let before = Self::decode(encoded).ok().filter(|_| !encoded.is_empty())?;
        let was_there = |address, object| !before.keys_of(address, object).is_empty();
        let is_ours = |address, object| errored.at(address).iter().any(|ours| ours.equals(object));
        if let Some((address, _)) = stored.managed().find(|&(at, it)| !was_there(at, it) && !is_ours(at, it))
        {
            return Some(format!("{address} is not as the crashed run found or left it"));
        }
        let removed = errored.managed().find(|&(at, it)| was_there(at, it) && stored.at(at).is_empty());
        removed.map(|(address, _)| format!("{address} was removed from it"))
    }

    /// The instances that `prior` has where the stored state had none. An old address is known if the type and the ids
    /// identify one.
    pub fn moves(&self, prior: &State) -> Moves {
        let mut sources = BTreeMap::new();
        let stored = self.instances.iter().filter_map(|(key, it)| Some((address_of(key)?, &it.ids)));
        for (address, ids) in stored.filter(|(address, _)| prior.at(address).is_empty()) {
            let source = sources.entry((address.type_name.clone(), ids.clone()));
            source.and_modify(|ambiguous| *ambiguous = None).or_insert(Some(address));
        }
        let new =
            prior.managed().map(|(address, _)| address).filter(|it| !self.instances.contains_key(&key(it)));
        let source_of =
            |it: &Address| sources.get(&(it.type_name.clone(), ids(prior, it))).cloned().flatten();
        new.map(|it| (it.clone(), source_of(it))).collect()
    }

    /// The deposed keys under which `object` was stored at `address`.
    pub fn keys_of(&self, address: &Address, object: &Object) -> Vec<&str> {
        let Some(instance) = self.instances.get(&key(address)) else { return Vec::new() };
        let wanted = checksum(object);
        let same = instance.objects.iter().filter(|(_, checksum)| **checksum == wanted);
        same.map(|(key, _)| key.as_str()).collect()
    }
}

/// The key is JSON, because the displayed form of an address may change between releases.
fn key(address: &Address) -> String {
    json!([address.module, address.type_name, address.name, address.key]).to_string()
}

fn address_of(key: &str) -> Option<Address> {
    let (module, type_name, name, key) = serde_json::from_str(key).ok()?;
    Some(Address { module, mode: "managed".to_owned(), type_name, name, key })
}

fn ids(state: &State, address: &Address) -> Vec<String> {
    let mut ids: Vec<_> = state.at(address).iter().filter_map(Object::id).collect();
    ids.sort();
    ids
}

fn checksum(object: &Object) -> Vec<u8> {
    let [attributes, flat] = ["attributes", "attributes_flat"].map(|field| object.canonical(field));
    Sha256::digest(format!("[{},{attributes},{flat}]", object.schema_version())).to_vec()
}
