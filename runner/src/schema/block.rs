//! The attributes and nested blocks of a resource type, in the form of `providers schema -json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::value::{Value, attribute_step, index_step};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Block {
    pub(super) attributes: BTreeMap<String, Attribute>,
    pub(super) block_types: BTreeMap<String, NestedBlock>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Attribute {
    #[serde(rename = "type")]
    pub(super) cty_type: Json,
    pub(super) nested_type: Option<NestedType>,
    pub(super) sensitive: bool,
    pub(super) write_only: bool,
}

#[derive(Deserialize)]
pub(super) struct NestedType {
    pub(super) nesting_mode: String,
    #[serde(flatten)]
    pub(super) block: Block,
}

#[derive(Deserialize)]
pub(super) struct NestedBlock {
    pub(super) nesting_mode: String,
    #[serde(default)]
    pub(super) block: Block,
}

impl Block {
    pub fn cty_type(&self) -> Json {
        let plain = self.attributes.iter().map(|(name, attribute)| (name, attribute.cty_type.clone()));
        let nested = self.nested().map(|(name, mode, block)| match mode {
            // Such blocks can differ in type, so they form a tuple or an object that states its own type.
            "list" | "map" if self.block_types.contains_key(name) && block.has_dynamic_attributes() => {
                (name, json!("dynamic"))
            }
            "list" | "set" | "map" => (name, json!([mode, block.cty_type()])),
            _ => (name, block.cty_type()),
        });
        json!(["object", plain.chain(nested).collect::<BTreeMap<_, _>>()])
    }

    pub fn has_sensitive_attributes(&self) -> bool {
        self.attributes.values().any(|attribute| attribute.sensitive)
            || self.nested().any(|(_, _, block)| block.has_sensitive_attributes())
    }

    fn has_dynamic_attributes(&self) -> bool {
        self.attributes.values().any(|attribute| is_dynamic(&attribute.cty_type))
            || self.nested().any(|(_, _, block)| block.has_dynamic_attributes())
    }

    pub fn has_write_only_attributes(&self) -> bool {
        self.attributes.values().any(|attribute| attribute.write_only)
            || self.nested().any(|(_, _, block)| block.has_write_only_attributes())
    }

    /// Sets each write-only attribute within `object` to null. Returns true if one had a value.
    pub fn clear_write_only(&self, object: &mut Value) -> bool {
        let Value::Map(fields) = object else { return false };
        let mut had_value = false;
        for (name, field) in fields {
            let name = name.as_str().unwrap_or_default();
            if self.attributes.get(name).is_some_and(|attribute| attribute.write_only) {
                had_value |= !std::mem::replace(field, Value::Nil).is_nil();
            } else if let Some((mode, block)) = self.nested_named(name) {
                had_value |= block.clear_write_only_in(mode, field);
            }
        }
        had_value
    }

    fn clear_write_only_in(&self, mode: &str, value: &mut Value) -> bool {
        let objects = match (mode, value) {
            (_, Value::Array(items)) => match items.as_mut_slice() {
                // Blocks that have a dynamic attribute are sent together with their type.
                [Value::Binary(_), typed] => return self.clear_write_only_in(mode, typed),
                items => items.iter_mut().collect(),
            },
            ("map", Value::Map(members)) => members.iter_mut().map(|(_, member)| member).collect(),
            (_, single) => vec![single],
        };
        objects.into_iter().fold(false, |had_value, object| self.clear_write_only(object) | had_value)
    }

    /// The paths within `object` that the provider declares sensitive.
    pub fn sensitive_paths(&self, object: &Json) -> Vec<Vec<Json>> {
        if object.is_null() {
            return Vec::new();
        }
        let own = self.attributes.iter().filter(|(_, attribute)| attribute.sensitive);
        let inner = self.nested().flat_map(|(name, mode, block)| {
            let paths = block.sensitive_paths_in(mode, object.get(name).unwrap_or(&Json::Null));
            under(attribute_step(name), paths)
        });
        own.map(|(name, _)| vec![attribute_step(name)]).chain(inner).collect()
    }

    fn sensitive_paths_in(&self, mode: &str, value: &Json) -> Vec<Vec<Json>> {
        let is_typed = matches!(mode, "list" | "map") && value.get("type").is_some_and(Json::is_array);
        let value = value.get("value").filter(|_| is_typed).unwrap_or(value);
        let items = || value.as_array().into_iter().flatten();
        let member = |key: Json, object| under(index_step(key), self.sensitive_paths(object));
        match mode {
            "list" => items().enumerate().flat_map(|(index, item)| member(index.into(), item)).collect(),
            "map" => {
                let members = value.as_object().into_iter().flatten();
                members.flat_map(|(key, item)| member(key.as_str().into(), item)).collect()
            }
            // An element of a set has no path, so the whole set is marked.
            "set" if items().any(|item| !self.sensitive_paths(item).is_empty()) => vec![Vec::new()],
            "set" => Vec::new(),
            _ => self.sensitive_paths(value),
        }
    }

    fn nested_named(&self, name: &str) -> Option<(&str, &Block)> {
        match self.attributes.get(name) {
            Some(attribute) => attribute.nested_type.as_ref().map(|it| (it.nesting_mode.as_str(), &it.block)),
            None => self.block_types.get(name).map(|it| (it.nesting_mode.as_str(), &it.block)),
        }
    }

    fn nested(&self) -> impl Iterator<Item = (&String, &str, &Block)> {
        let types = self.attributes.iter().filter_map(|(name, attribute)| {
            attribute.nested_type.as_ref().map(|nested| (name, nested.nesting_mode.as_str(), &nested.block))
        });
        types.chain(
            self.block_types.iter().map(|(name, nested)| (name, nested.nesting_mode.as_str(), &nested.block)),
        )
    }
}

fn is_dynamic(cty_type: &Json) -> bool {
    match cty_type {
        Json::Array(parts) => parts.iter().any(is_dynamic),
        Json::Object(members) => members.values().any(is_dynamic),
        _ => cty_type == "dynamic",
    }
}

fn under(step: Json, paths: Vec<Vec<Json>>) -> impl Iterator<Item = Vec<Json>> {
    paths.into_iter().map(move |path| std::iter::once(step.clone()).chain(path).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn write_only_values_are_cleared_at_any_depth() {
        let inner = json!({"key": {"type": "string", "write_only": true}, "other": {"type": "dynamic"}});
        let block: Block = serde_json::from_value(json!({
            "attributes": {"m": {"nested_type": {"nesting_mode": "map", "attributes": inner}}},
            "block_types": {"l": {"nesting_mode": "list", "block": {"attributes": inner}}}}))
        .unwrap();
        let list_type = json!(["tuple", [["object", {"key": "string"}]]]);
        for object in
            [json!({"m": {"a": {"key": "s3"}}}), json!({"l": {"value": [{"key": "s3"}], "type": list_type}})]
        {
            let mut object = crate::value::from_json(&object.to_string(), &block.cty_type()).unwrap();
            assert!(block.clear_write_only(&mut object) && !object.to_string().contains("s3"), "{object}");
            assert!(!block.clear_write_only(&mut object));
        }
    }

    #[test]
    fn nested_blocks_and_attributes_give_their_types_and_secrets() {
        let inner = json!({"key": {"type": "number", "sensitive": true}});
        let block: Block = serde_json::from_value(json!({
            "attributes": {"m": {"nested_type": {"nesting_mode": "map", "attributes": inner}}},
            "block_types": {"s": {"nesting_mode": "set", "block": {"attributes": inner}},
                            "one": {"nesting_mode": "single", "block": {"attributes": inner}}}}))
        .unwrap();
        let object = json!(["object", {"key": "number"}]);
        assert_eq!(
            block.cty_type(),
            json!(["object", {"m": ["map", object], "s": ["set", object], "one": object}])
        );
        assert_eq!(
            block.sensitive_paths(&json!({"m": {"a": {"key": 1}}, "s": [{"key": 1}], "one": null})),
            [
                vec![attribute_step("m"), index_step("a".into()), attribute_step("key")],
                vec![attribute_step("s")]
            ]
        );
    }
}
