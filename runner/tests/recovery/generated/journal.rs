//! What a journal shows of the engine's own events and of the provider's errors, which tell the test what had finished.

use belay_proto::JournalEntry;
use belay_tfstate::Address;
use serde_json::Value;

pub struct Event {
    pub address: Address,
    pub action: String,
    /// Absent for the start of a step.
    pub succeeded: Option<bool>,
}

fn entries(journal: &[JournalEntry]) -> impl Iterator<Item = Value> {
    journal.iter().map(|entry| serde_json::from_slice(&entry.data[2..]).unwrap())
}

/// The deletes that the provider answered with an error. The engine's event for that may not have been stored.
pub fn failed_deletes(journal: &[JournalEntry]) -> Vec<Address> {
    let failed = entries(journal).filter(|entry| entry["result"]["outcome"]["replied"]["failed"] == true);
    let steps = failed.flat_map(|entry| entry["result"]["candidates"].as_array().cloned().unwrap());
    let deletes = steps.filter(|step| step["action"] == "delete");
    deletes.map(|step| Address::parse(step["address"].as_str().unwrap()).unwrap()).collect()
}

pub fn events(journal: &[JournalEntry]) -> Vec<Event> {
    let events = entries(journal).filter_map(|entry| {
        let event = entry.get("started").or(entry.get("ended"))?;
        Some(Event {
            address: Address::parse(event["address"].as_str()?)?,
            action: event["action"].as_str()?.to_owned(),
            succeeded: event["succeeded"].as_bool(),
        })
    });
    events.collect()
}

/// The number of the resource that each entry is about.
pub fn resources(journal: &[JournalEntry]) -> Vec<u8> {
    let number = |entry: &JournalEntry| {
        entry.data.array_windows().find_map(|bytes| match bytes {
            [b'.', b'r', digit @ b'0'..=b'9'] => Some(digit - b'0'),
            _ => None,
        })
    };
    journal.iter().filter_map(number).collect()
}
