//! The objects of a state, in a form in which those of two runs can be compared.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use belay_tfstate::Address;
use regex::{Captures, Regex};
use serde_json::Value;

/// What makes a new id unique, in the provider and in `terraform_data`.
static UNIQUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"~\d+~|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap());
static LARGE_NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d{20,}(\.\d+)?").unwrap());

pub struct Object {
    pub address: Address,
    pub is_deposed: bool,
    pub id: String,
    /// All that the state has about it, without what is unique to one run.
    pub fields: Value,
}

pub struct Objects(pub Vec<Object>);

impl Objects {
    pub fn of(state: &[u8]) -> Self {
        // Parsing would round a large number, so a checksum of its digits takes its place.
        let text = LARGE_NUMBER.replace_all(str::from_utf8(state).unwrap(), |digits: &Captures| {
            let mut hasher = DefaultHasher::new();
            digits[0].hash(&mut hasher);
            hasher.finish().to_string()
        });
        let state: Value = serde_json::from_str(&text).unwrap();
        let resources = state["resources"].as_array().unwrap().iter();
        let instances = resources.flat_map(|resource| {
            resource["instances"]
                .as_array()
                .unwrap()
                .iter()
                .map(move |instance| Object::new(resource, instance))
        });
        Self(instances.collect())
    }

    pub fn managed(&self) -> impl Iterator<Item = &Object> {
        self.0.iter().filter(|object| object.address.is_managed())
    }

    pub fn current(&self, address: &Address) -> Option<&Object> {
        self.0.iter().find(|object| object.address == *address && !object.is_deposed)
    }

    pub fn with_id(&self, id: &str) -> Option<&Object> {
        self.0.iter().find(|object| object.id == id)
    }
}

impl Object {
    fn new(resource: &Value, instance: &Value) -> Self {
        let text = |name: &str| resource[name].as_str().unwrap_or_default().to_owned();
        let key = serde_json::from_value(instance["index_key"].clone()).unwrap();
        let address = Address {
            module: text("module"),
            mode: text("mode"),
            type_name: text("type"),
            name: text("name"),
            key,
        };
        let mut fields: Value =
            serde_json::from_str(&UNIQUE.replace_all(&instance.to_string(), "~")).unwrap();
        let is_deposed = fields.as_object_mut().unwrap().remove("deposed").is_some();
        if fields["provider"].is_null() {
            fields["provider"] = resource["provider"].clone();
        }
        // The engines write these paths in any order.
        if let Some(paths) = fields["sensitive_attributes"].as_array_mut() {
            paths.sort_by_key(Value::to_string);
        }
        Self {
            address,
            is_deposed,
            id: instance["attributes"]["id"].as_str().unwrap_or_default().to_owned(),
            fields,
        }
    }

    pub fn is_tainted(&self) -> bool {
        self.fields["status"] == "tainted"
    }
}

/// The first place at which two values differ.
pub fn difference(place: &str, ours: &Value, twins: &Value) -> Option<String> {
    match (ours.as_object(), twins.as_object()) {
        (Some(members), Some(others)) => members
            .keys()
            .chain(others.keys())
            .find_map(|name| difference(&format!("{place} {name}"), &ours[name], &twins[name])),
        _ => (ours != twins).then(|| format!("{place} is {ours}, and the twin's is {twins}")),
    }
}
