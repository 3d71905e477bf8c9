//! What people do to a state and to the objects between runs.

use std::collections::BTreeMap;

use belay_tfstate::{Address, State};
use bytes::Bytes;
use serde_json::value::{RawValue, to_raw_value};

use super::case::{Change, Condition, ExternalWrite};
use super::code::imported_id;
use super::ledger::{DEFAULT_REGION, Ledger, text};
use super::protocol::made_by_hand;
use crate::plugin::set;

/// Gives the state and the ledger of the first apply the conditions that `change` starts from.
pub fn prepare(change: &Change, state: &[u8], ledger: &mut Ledger) -> Bytes {
    let mut state = State::parse(state).unwrap().unwrap();
    for resource in &change.resources {
        if resource.is_imported {
            ledger.put(made_by_hand(&resource.name(), &imported_id(resource)), DEFAULT_REGION);
        }
        let first = state.managed().find(|(address, _)| address.name.starts_with(&resource.name()));
        let Some((address, mut object)) = first.map(|(address, object)| (address.clone(), object.clone()))
        else {
            continue;
        };
        let id = object.id().unwrap();
        match (resource.condition, ledger.objects.get_mut(&id)) {
            (Some(Condition::Tainted), _) => {
                object.fields.set("status", Some("tainted"));
                state.put(&address, "", object);
            }
            (Some(Condition::HasDeposed), Some(current)) => {
                let (mut old, old_id) = (current.clone(), format!("{}-deposed", resource.name()));
                set(&mut old, "id", old_id.as_str().into());
                let region = text(&old, "region").to_owned();
                ledger.put(old, &region);
                for name in ["attributes", "identity"] {
                    let text = object.fields.text(name).map(|text| text.replace(&id, &old_id));
                    object.fields.set(name, text.map(|text| RawValue::from_string(text).unwrap()));
                }
                state.put(&address, "0000abcd", object);
            }
            (Some(Condition::Drifted), Some(current)) => set(current, "value", "drifted".into()),
            (Some(Condition::Deleted), _) => drop(ledger.objects.remove(&id)),
            _ => {}
        }
    }
    ledger.written.clear();
    state.to_json().unwrap().into()
}

/// The next version of `state`, in which someone has written to the object at `address`.
pub fn write_externally(write: ExternalWrite, state: &[u8], address: &Address) -> Bytes {
    let mut state = State::parse(state).unwrap().unwrap();
    state.serial += 1;
    let mut object = state.take(address, "").unwrap();
    let mut attributes: BTreeMap<String, Box<RawValue>> = object.fields.get("attributes").unwrap();
    let mut ports: Vec<u16> = serde_json::from_str(attributes["ports"].get()).unwrap();
    match write {
        ExternalWrite::Edit => ports.push(22),
        ExternalWrite::Reorder => ports.reverse(),
        ExternalWrite::Taint => object.fields.set("status", (!object.is_tainted()).then_some("tainted")),
        ExternalWrite::Copy => {
            state.put(&Address { name: "theirs".into(), ..address.clone() }, "", object.clone())
        }
        ExternalWrite::Remove => return state.to_json().unwrap().into(),
    }
    attributes.insert("ports".into(), to_raw_value(&ports).unwrap());
    object.fields.set("attributes", Some(attributes));
    state.put(address, "", object);
    state.to_json().unwrap().into()
}
