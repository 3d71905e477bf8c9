//! A read-only view of a state. Values stay in the state's text until they are asked for.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Error;

/// A missing field reads as empty. The default value is the view of a state that does not exist.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateFile<'a> {
    pub lineage: String,
    pub serial: u64,
    encrypted_data: Option<IgnoredAny>,
    #[serde(borrow, deserialize_with = "null_as_empty")]
    pub outputs: BTreeMap<String, Output<'a>>,
    #[serde(borrow, deserialize_with = "null_as_empty")]
    pub resources: Vec<Resource<'a>>,
}

#[derive(Deserialize)]
pub struct Output<'a> {
    #[serde(borrow)]
    pub value: &'a RawValue,
    #[serde(borrow, rename = "type")]
    pub value_type: Option<&'a RawValue>,
    #[serde(default)]
    pub sensitive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource<'a> {
    /// Empty in the root module.
    #[serde(deserialize_with = "null_as_empty")]
    pub module: String,
    mode: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub name: String,
    #[serde(borrow)]
    pub instances: Vec<Instance<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Instance<'a> {
    pub index_key: Value,
    pub deposed: Option<String>,
    pub status: Option<String>,
    #[serde(borrow)]
    pub attributes: Option<&'a RawValue>,
    /// Paths into the attributes.
    #[serde(deserialize_with = "null_as_empty")]
    pub sensitive_attributes: Vec<Value>,
}

impl<'a> StateFile<'a> {
    pub fn parse(content: &'a [u8]) -> Result<Self, Error> {
        Ok(serde_json::from_slice(content)?)
    }

    /// Parses the output of `state pull`, which is blank if there is no state.
    pub fn parse_pulled(content: &'a [u8]) -> Result<Self, Error> {
        if content.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        Self::parse(content)
    }

    /// An encrypted state shows no resources and no outputs.
    pub fn is_encrypted(&self) -> bool {
        self.encrypted_data.is_some()
    }

    /// True if no managed resource has an instance.
    pub fn is_empty(&self) -> bool {
        self.managed_instances().next().is_none()
    }

    /// True for a missing state, and for the empty one that some backends write when they are first opened.
    pub fn is_blank(&self) -> bool {
        self.serial <= 1 && self.resources.is_empty() && self.outputs.is_empty()
    }

    pub fn instances(&self) -> impl Iterator<Item = (&Resource<'a>, &Instance<'a>)> {
        self.resources.iter().flat_map(|resource| resource.instances.iter().map(move |it| (resource, it)))
    }

    pub fn managed_instances(&self) -> impl Iterator<Item = (&Resource<'a>, &Instance<'a>)> {
        self.instances().filter(|(resource, _)| !resource.is_data_source())
    }

    /// The address of each instance, as `state list` prints it.
    pub fn addresses(&self) -> Vec<String> {
        let mut addresses: Vec<_> =
            self.instances().map(|(resource, instance)| resource.address_of(instance)).collect();
        // A deposed object has the same address as the current one.
        addresses.dedup();
        addresses
    }

    /// The same, without data sources.
    pub fn managed_addresses(&self) -> Vec<String> {
        let mut addresses: Vec<_> =
            self.managed_instances().map(|(resource, instance)| resource.address_of(instance)).collect();
        addresses.dedup();
        addresses
    }
}

impl Resource<'_> {
    fn is_data_source(&self) -> bool {
        self.mode == "data"
    }

    fn address_of(&self, instance: &Instance<'_>) -> String {
        let module = if self.module.is_empty() { String::new() } else { format!("{}.", self.module) };
        let mode = if self.is_data_source() { "data." } else { "" };
        let key =
            if instance.index_key.is_null() { String::new() } else { format!("[{}]", instance.index_key) };
        format!("{module}{mode}{}.{}{key}", self.type_name, self.name)
    }
}

impl Instance<'_> {
    /// The attributes, in a form that does not depend on indentation or on the order of keys.
    pub fn comparable_attributes(&self) -> Value {
        self.attributes.map(comparable).unwrap_or_default()
    }

    /// The `arn` attribute, or else the `id` attribute. Empty if neither is a string.
    pub fn arn_or_id(&self) -> String {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Ids {
            arn: Value,
            id: Value,
        }
        let ids: Ids = self.attributes.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        let arn = ids.arn.as_str().filter(|arn| !arn.is_empty());
        arn.or(ids.id.as_str()).unwrap_or_default().to_owned()
    }
}

impl Output<'_> {
    /// The value, in a form that does not depend on indentation or on the order of keys.
    pub fn comparable_value(&self) -> Value {
        comparable(self.value)
    }
}

/// A value that is nested too deeply or holds too large a number is compared as text.
fn comparable(raw: &RawValue) -> Value {
    let mut value: Value = serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().into());
    value.sort_all_objects();
    value
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_state_is_empty_unless_a_managed_resource_has_an_instance() {
        let is_empty = |mode: &str, instances: Value| {
            let resource = json!({"mode": mode, "type": "t", "name": "n", "instances": instances});
            StateFile::parse(json!({"resources": [resource]}).to_string().as_bytes()).unwrap().is_empty()
        };
        assert!(is_empty("data", json!([{}])));
        assert!(is_empty("managed", json!([])));
        assert!(!is_empty("managed", json!([{"deposed": "a"}])));
    }

    #[test]
    fn blank_output_of_state_pull_is_a_missing_state_and_other_text_is_an_error() {
        assert!(StateFile::parse_pulled(b"\n").unwrap().is_empty());
        assert!(StateFile::parse_pulled(b"Warning: not a state").is_err());
    }

    #[test]
    fn null_lists_read_as_empty() {
        assert!(StateFile::parse(br#"{"outputs": null, "resources": null}"#).unwrap().is_blank());
    }

    #[test]
    fn addresses_are_written_as_the_engines_write_them() {
        let state = json!({"resources": [
            {"mode": "data", "type": "a", "name": "b", "instances": [{}]},
            {"module": "module.m[0]", "mode": "managed", "type": "c", "name": "d",
             "instances": [{"index_key": "x\"y"}, {"index_key": 2}, {"index_key": 2, "deposed": "1"}]},
        ]});
        let listed = StateFile::parse(state.to_string().as_bytes()).unwrap().addresses();
        assert_eq!(listed, ["data.a.b", r#"module.m[0].c.d["x\"y"]"#, "module.m[0].c.d[2]"]);
    }

    #[test]
    fn values_that_cannot_be_parsed_still_differ() {
        let of = |text: &str| comparable(&RawValue::from_string(text.to_owned()).unwrap());
        assert_ne!(of("[1e999]"), of("[2e999]"));
    }
}
