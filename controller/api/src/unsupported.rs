//! The fields of tofu-controller's API that Belay does not act on.
//!
//! They are in the schema so that the API server does not drop them: an object that has `webhooks` must be
//! refused, not applied unchecked.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Any JSON value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnyJson(pub Value);

impl JsonSchema for AnyJson {
    fn schema_name() -> Cow<'static, str> {
        "AnyJson".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-preserve-unknown-fields": true, "nullable": true })
    }
}

impl AnyJson {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }
}

const NAMES: [&str; 7] = [
    "breakTheGlass",
    "cloud",
    "enableInventory",
    "healthChecks",
    "readInputsFromSecrets",
    "values",
    "webhooks",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnsupportedFields(serde_json::Map<String, Value>);

impl UnsupportedFields {
    /// The fields that ask for something, as opposed to repeating tofu-controller's defaults.
    pub fn in_use(&self) -> Vec<&str> {
        self.0
            .iter()
            .filter(|(name, value)| !is_default(name, value))
            .map(|(name, _)| name.as_str())
            .collect()
    }
}

fn is_default(name: &str, value: &Value) -> bool {
    match (name, value) {
        (_, Value::Null) => true,
        ("values", _) => false,
        (_, Value::Bool(on)) => !on,
        (_, Value::Array(items)) => items.is_empty(),
        _ => false,
    }
}

impl JsonSchema for UnsupportedFields {
    fn schema_name() -> Cow<'static, str> {
        "UnsupportedFields".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let field = serde_json::json!({
            "description": "Not supported: an object that sets this stalls with the reason UnsupportedField.",
            "x-kubernetes-preserve-unknown-fields": true,
        });
        let properties: serde_json::Map<_, _> =
            NAMES.iter().map(|name| (name.to_string(), field.clone())).collect();
        json_schema!({ "type": "object", "properties": properties })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn in_use(fields: Value) -> Vec<String> {
        let fields: UnsupportedFields = serde_json::from_value(fields).unwrap();
        fields.in_use().into_iter().map(str::to_owned).collect()
    }

    #[test]
    fn the_defaults_that_tofu_controller_stored_ask_for_nothing() {
        let stored = json!({"enableInventory": false, "webhooks": []});
        assert!(in_use(stored).is_empty());
    }

    #[test]
    fn any_other_value_is_in_use() {
        let set = json!({"breakTheGlass": true, "cloud": {}, "values": false, "webhooks": [{}]});
        assert_eq!(in_use(set), ["breakTheGlass", "cloud", "values", "webhooks"]);
    }
}
