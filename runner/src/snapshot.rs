//! A state, read only to be looked at. Values stay in its text until they are needed.

use std::collections::BTreeMap;

use belay_proto::{Inventory, InventoryEntry, StateVersion};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

/// With the limit on an id, this keeps a run's result within one message.
const MAX_INVENTORY_ENTRIES: usize = 5000;
const MAX_ID_BYTES: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Snapshot<'a> {
    pub lineage: String,
    serial: u64,
    encrypted_data: Option<IgnoredAny>,
    #[serde(borrow)]
    pub outputs: BTreeMap<String, Output<'a>>,
    #[serde(borrow)]
    pub resources: Vec<Resource<'a>>,
}

#[derive(Deserialize)]
pub struct Output<'a> {
    #[serde(borrow)]
    pub value: &'a RawValue,
    #[serde(borrow, rename = "type")]
    pub kind: Option<&'a RawValue>,
    #[serde(default)]
    pub sensitive: bool,
}

#[derive(Deserialize)]
pub struct Resource<'a> {
    #[serde(default)]
    mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    #[serde(borrow, default)]
    pub instances: Vec<Instance<'a>>,
}

#[derive(Deserialize)]
pub struct Instance<'a> {
    #[serde(borrow)]
    pub attributes: Option<&'a RawValue>,
    #[serde(default)]
    pub sensitive_attributes: Vec<Value>,
}

impl<'a> Snapshot<'a> {
    pub fn parse(state: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(state).ok()
    }

    /// From what `state pull` printed, which is nothing where there is no state.
    pub fn of_pulled(text: &'a str) -> Result<Self, &'static str> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        Self::parse(text.as_bytes())
            .ok_or("What the engine printed for the backend's state is not a state file.")
    }

    /// Whether it has no object of a managed resource.
    pub fn is_empty(&self) -> bool {
        self.resources.iter().all(|resource| resource.mode == "data" || resource.instances.is_empty())
    }

    pub fn is_encrypted(&self) -> bool {
        self.encrypted_data.is_some()
    }

    pub fn is_blank(&self) -> bool {
        self.serial <= 1 && self.resources.is_empty() && self.outputs.is_empty()
    }

    /// For a missing state, the engines print nothing, or a new one with serial 0.
    pub fn version(&self) -> StateVersion {
        match self.serial {
            0 => StateVersion::default(),
            serial => StateVersion { lineage: self.lineage.clone(), serial },
        }
    }

    /// One entry for each instance, as tofu-controller has it.
    pub fn inventory(&self, redact: impl Fn(&str) -> String) -> Inventory {
        let mut all = self
            .resources
            .iter()
            .flat_map(|resource| resource.instances.iter().map(move |it| (resource, it)));
        let entry = |(resource, instance): (&Resource<'_>, &Instance<'_>)| InventoryEntry {
            name: resource.name.clone(),
            r#type: resource.kind.clone(),
            id: belay_proto::shorten(redact(&instance.id()), MAX_ID_BYTES),
        };
        let entries = all.by_ref().take(MAX_INVENTORY_ENTRIES).map(entry).collect();
        Inventory { entries, omitted: all.count() as u64 }
    }
}

impl Instance<'_> {
    fn id(&self) -> String {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Ids {
            arn: Value,
            id: Value,
        }
        let ids: Ids = self.attributes.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        ids.arn.as_str().filter(|arn| !arn.is_empty()).or(ids.id.as_str()).unwrap_or_default().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_instance_of_a_managed_resource_keeps_a_state_from_being_empty() {
        let is_empty = |mode: &str, instances: Value| {
            let resource = json!({"mode": mode, "type": "t", "name": "n", "instances": instances});
            Snapshot::of_pulled(&json!({"resources": [resource]}).to_string()).unwrap().is_empty()
        };
        assert!(is_empty("data", json!([{}])) && is_empty("managed", json!([])));
        assert!(!is_empty("managed", json!([{"deposed": "a"}])));
        assert!(Snapshot::of_pulled("\n").unwrap().is_empty());
        assert!(Snapshot::of_pulled("Warning: not a state").is_err());
    }

    #[test]
    fn an_inventory_prefers_the_arn_and_counts_what_it_has_no_room_for() {
        let mut instances = vec![
            json!({"attributes": {"arn": "a", "id": "b"}}),
            json!({"attributes": {"arn": null, "id": "b"}}),
        ];
        instances.resize(MAX_INVENTORY_ENTRIES + 2, json!({"attributes": {"id": 7}}));
        let state =
            json!({"resources": [{"module": "module.m", "type": "t", "name": "n", "instances": instances}]})
                .to_string();
        let Inventory { entries, omitted } =
            Snapshot::parse(state.as_bytes()).unwrap().inventory(str::to_uppercase);
        assert_eq!(entries.iter().take(3).map(|entry| entry.id.as_str()).collect::<Vec<_>>(), ["A", "B", ""]);
        assert_eq!((entries[0].name.as_str(), entries[0].r#type.as_str(), omitted), ("n", "t", 2));
    }
}
