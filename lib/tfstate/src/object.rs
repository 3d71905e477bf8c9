//! One object of a resource instance, current or deposed, and how two of them compare.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::Fields;

/// Values below this depth are compared as text, so that no state can overflow the stack.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Default)]
pub struct Object {
    pub provider: String,
    pub fields: Fields,
}

impl Object {
    pub fn deposed(&self) -> String {
        self.fields.get("deposed").unwrap_or_default()
    }

    pub fn id(&self) -> Option<String> {
        self.fields.get::<Fields>("attributes")?.get("id")
    }

    pub fn is_tainted(&self) -> bool {
        self.fields.get::<String>("status").is_some_and(|status| status == "tainted")
    }

    pub fn schema_version(&self) -> u64 {
        self.fields.get("schema_version").unwrap_or_default()
    }

    /// True if it names one instance of a provider, as in `provider["host/namespace/type"].alias["key"]`.
    pub fn has_provider_key(&self) -> bool {
        self.provider.split_once("\"].").is_some_and(|(_, alias)| alias.contains('['))
    }

    /// A field's JSON without its layout: no spaces, sorted keys, and one way to escape. Numbers keep their digits.
    pub fn canonical(&self, field: &str) -> String {
        let mut text = String::new();
        write_canonical(self.fields.text(field).unwrap_or("null"), MAX_DEPTH, &mut text);
        text
    }

    /// Whether the attributes are the same.
    pub fn equals(&self, other: &Self) -> bool {
        self.has_same(other, "attributes") && self.has_same(other, "attributes_flat")
    }

    /// Whether the engine would read both as the same, with their dependencies, sensitive paths and all else.
    pub fn equals_wholly(&self, other: &Self) -> bool {
        let paths = |object: &Self| {
            let paths = object.fields.get::<Vec<Json>>("sensitive_attributes").unwrap_or_default();
            paths.iter().map(Json::to_string).collect::<BTreeSet<_>>()
        };
        self.provider == other.provider
            && self.fields.names().chain(other.fields.names()).all(|name| match name {
                "index_key" | "provider" => true,
                "sensitive_attributes" => self.has_same(other, name) || paths(self) == paths(other),
                "schema_version" | "identity_schema_version" => {
                    let [ours, theirs] =
                        [self, other].map(|it| it.fields.get::<u64>(name).unwrap_or_default());
                    ours == theirs
                }
                _ => self.has_same(other, name),
            })
    }

    fn has_same(&self, other: &Self, field: &str) -> bool {
        self.fields.text(field) == other.fields.text(field) || self.canonical(field) == other.canonical(field)
    }
}

fn write_canonical(json: &str, depth: usize, text: &mut String) {
    let members: Option<Vec<(String, &RawValue)>> = match json.as_bytes().first().filter(|_| depth > 0) {
        Some(b'{') => serde_json::from_str::<BTreeMap<String, _>>(json).ok().map(|members| {
            members.into_iter().map(|(name, member)| (format!("{}:", Json::from(name)), member)).collect()
        }),
        Some(b'[') => serde_json::from_str::<Vec<_>>(json)
            .ok()
            .map(|items| items.into_iter().map(|item| (String::new(), item)).collect()),
        _ => None,
    };
    let Some(members) = members else {
        let string = json.contains('\\').then(|| serde_json::from_str::<String>(json).ok()).flatten();
        return text
            .push_str(&string.map_or_else(|| json.to_owned(), |string| Json::from(string).to_string()));
    };
    text.extend(json.chars().next());
    for (index, (label, member)) in members.into_iter().enumerate() {
        text.extend([if index == 0 { "" } else { "," }, &label]);
        write_canonical(member.get(), depth - 1, text);
    }
    text.extend(json.chars().next_back());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(fields: &str) -> Object {
        Object { provider: String::new(), fields: serde_json::from_str(fields).unwrap() }
    }

    #[test]
    fn layout_does_not_count_but_order_and_every_digit_do() {
        let with = |list: &str| object(&format!(r#"{{"attributes": {{"a": "<", "b": {list}}}}}"#));
        let stored = object(r#"{"attributes": {"b":[1,123456789012345678901234567890],"a":"\u003c"}}"#);
        assert!(stored.equals(&with("[ 1, 123456789012345678901234567890 ]")));
        assert!(!stored.equals(&with("[123456789012345678901234567890, 1]")));
        assert!(!stored.equals(&with("[1, 123456789012345678901234567891]")));
    }

    #[test]
    fn only_the_whole_comparison_sees_other_fields() {
        let marked = object(r#"{"sensitive_attributes": [[1], [2]], "identity_schema_version": 0}"#);
        assert!(marked.equals_wholly(&object(r#"{"sensitive_attributes": [[2], [1]]}"#)));
        for other in
            [r#"{"sensitive_attributes": [[1]]}"#, r#"{"sensitive_attributes": [[1], [2]], "private": "a"}"#]
        {
            assert!(marked.equals(&object(other)) && !marked.equals_wholly(&object(other)));
        }
    }
}
