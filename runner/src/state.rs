//! What the runner reports about a state file: its version and its inventory.

use belay_proto::{Inventory, InventoryEntry, StateVersion, shorten};
use belay_tfstate::{Instance, Resource, StateFile};

/// Together with the limit on an id, this keeps a run's result within one gRPC message.
const MAX_INVENTORY_ENTRIES: usize = 5000;
const MAX_ID_BYTES: usize = 2048;

/// Parses the output of `state pull`. The error is a message for users.
pub fn parse_pulled(text: &str) -> Result<StateFile<'_>, &'static str> {
    StateFile::parse_pulled(text.as_bytes())
        .map_err(|_| "What the engine printed for the backend's state is not a state file.")
}

/// The version is empty for a missing state, for which the engines print nothing or a new state with serial 0.
pub fn version(state: &StateFile<'_>) -> StateVersion {
    match state.serial {
        0 => StateVersion::default(),
        serial => StateVersion { lineage: state.lineage.clone(), serial },
    }
}

/// Empty if the state is missing or unreadable.
pub fn lineage_of(content: &[u8]) -> String {
    version(&StateFile::parse(content).unwrap_or_default()).lineage
}

/// Lists one entry for each instance, as tofu-controller does.
pub fn inventory(state: &StateFile<'_>, redact: impl Fn(&str) -> String) -> Inventory {
    let entry = |(resource, instance): (&Resource<'_>, &Instance<'_>)| InventoryEntry {
        name: resource.name.clone(),
        r#type: resource.type_name.clone(),
        id: shorten(redact(&instance.arn_or_id()), MAX_ID_BYTES),
    };
    let mut instances = state.instances();
    let entries = instances.by_ref().take(MAX_INVENTORY_ENTRIES).map(entry).collect();
    Inventory { entries, omitted: instances.count() as u64 }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_inventory_prefers_the_arn_and_counts_the_omitted_entries() {
        let mut instances = vec![
            json!({"attributes": {"arn": "a", "id": "b"}}),
            json!({"attributes": {"arn": null, "id": "b"}}),
        ];
        instances.resize(MAX_INVENTORY_ENTRIES + 2, json!({"attributes": {"id": 7}}));
        let state =
            json!({"resources": [{"module": "module.m", "type": "t", "name": "n", "instances": instances}]})
                .to_string();
        let Inventory { entries, omitted } = inventory(&parse_pulled(&state).unwrap(), str::to_uppercase);
        assert_eq!(entries.iter().take(3).map(|entry| entry.id.as_str()).collect::<Vec<_>>(), ["A", "B", ""]);
        assert_eq!((entries[0].name.as_str(), entries[0].r#type.as_str(), omitted), ("n", "t", 2));
    }
}
