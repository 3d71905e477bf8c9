//! Gives a provider's value the form in which the engine stores it.

use std::cmp::Ordering;

use icu_normalizer::ComposingNormalizerBorrowed;
use serde_json::Value as Json;

use super::{Value, member_type};

/// Unknown values become null, strings and keys become NFC, and sets are sorted and lose their duplicates.
pub fn normalize(value: Value, cty_type: &Json) -> Value {
    match value {
        Value::Ext(..) => Value::Nil,
        Value::String(text) => {
            let text = String::from_utf8_lossy(text.as_bytes());
            ComposingNormalizerBorrowed::new_nfc().normalize(&text).into_owned().into()
        }
        Value::Array(items) => Value::Array(normalize_items(items, cty_type)),
        Value::Map(fields) => {
            let mut normalized = Vec::new();
            for (name, field) in fields {
                let field = normalize(field, member_type(cty_type, name.as_str().unwrap_or_default()));
                normalized.push((normalize(name, &Json::Null), field));
            }
            normalized.sort_by(|(one, _), (other, _)| one.as_str().cmp(&other.as_str()));
            Value::Map(normalized)
        }
        other => other,
    }
}

fn normalize_items(mut items: Vec<Value>, cty_type: &Json) -> Vec<Value> {
    if let [Value::Binary(actual_type), value] = items.as_mut_slice() {
        let actual_type = serde_json::from_slice(actual_type).unwrap_or_default();
        *value = normalize(std::mem::replace(value, Value::Nil), &actual_type);
        return items;
    }
    let items = (0..).zip(items).map(|(index, item)| normalize(item, member_type(cty_type, index)));
    if cty_type.get(0).is_none_or(|kind| kind != "set") {
        return items.collect();
    }
    let mut ranked: Vec<_> = items.map(|item| (Rank::of(&item, member_type(cty_type, 0)), item)).collect();
    ranked.sort_by(|(one, _), (other, _)| one.compare(other));
    ranked.dedup_by(|(_, one), (_, other)| one == other);
    ranked.into_iter().map(|(_, item)| item).collect()
}

/// An element's place in a set. Strings and numbers have their natural order, and null comes last.
struct Rank {
    is_null: bool,
    number: f64,
    text: String,
}

impl Rank {
    fn of(value: &Value, cty_type: &Json) -> Self {
        let mut text = String::new();
        match value.as_str() {
            Some(plain) => text.push_str(plain),
            None => write_sort_key(value, cty_type, &mut text),
        }
        let number = if cty_type == "number" { text.parse().unwrap_or_default() } else { 0.0 };
        Self { is_null: value.is_nil(), number, text }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let by_number = self.is_null.cmp(&other.is_null).then(self.number.total_cmp(&other.number));
        by_number.then_with(|| self.text.cmp(&other.text))
    }
}

/// The engines order all other elements by a text of this form. Theirs differs for numbers of more than ten digits and
/// for control characters, which changes only the order.
fn write_sort_key(value: &Value, cty_type: &Json, key: &mut String) {
    let kind = cty_type.get(0).and_then(Json::as_str).unwrap_or_default();
    match value {
        Value::Nil => key.push('~'),
        Value::Boolean(truth) => key.push(if *truth { 'T' } else { 'F' }),
        Value::String(digits) if cty_type == "number" => key.push_str(digits.as_str().unwrap_or_default()),
        Value::String(text) => key.push_str(&Json::from(text.as_str()).to_string()),
        Value::Array(items) => {
            key.push(if kind == "tuple" { '<' } else { '[' });
            for (index, item) in items.iter().enumerate() {
                write_sort_key(item, member_type(cty_type, index), key);
                key.push(';');
            }
            key.push(if kind == "tuple" { '>' } else { ']' });
        }
        Value::Map(fields) => {
            key.push(if kind == "map" { '{' } else { '<' });
            for (name, field) in fields {
                if kind == "map" {
                    write_sort_key(name, &Json::Null, key);
                    key.push(':');
                }
                write_sort_key(field, member_type(cty_type, name.as_str().unwrap_or_default()), key);
                key.push(';');
            }
            key.push(if kind == "map" { '}' } else { '>' });
        }
        other => key.push_str(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::value::{from_json, to_json};

    fn stored(text: &str, cty_type: Json) -> String {
        to_json(&normalize(from_json(text, &cty_type).unwrap(), &cty_type), &cty_type).unwrap()
    }

    #[test]
    fn strings_and_keys_are_composed_and_unknown_values_are_null() {
        assert_eq!(stored(r#"{"e\u0301": "e\u0301"}"#, json!(["map", "string"])), r#"{"é":"é"}"#);
        let unknown = Value::Array(vec![Value::Ext(0, vec![0])]);
        assert_eq!(normalize(unknown, &Json::Null), Value::Array(vec![Value::Nil]));
    }

    #[test]
    fn a_set_is_sorted_and_a_list_is_not() {
        assert_eq!(stored("[10, null, 9, 0.5, 9]", json!(["set", "number"])), "[0.5,9,10,null]");
        assert_eq!(stored("[10, 9, 9]", json!(["list", "number"])), "[10,9,9]");
        let objects = json!(["set", ["object", {"n": "number"}]]);
        assert_eq!(stored(r#"[{"n": 9}, {}, {"n": 10}]"#, objects), r#"[{"n":10},{"n":9},{"n":null}]"#);
        let dynamic = r#"{"value": ["b", "a"], "type": ["set", "string"]}"#;
        assert_eq!(stored(dynamic, json!("dynamic")), r#"{"value":["a","b"],"type":["set","string"]}"#);
    }
}
