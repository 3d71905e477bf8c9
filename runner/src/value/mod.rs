//! Values as engines and providers exchange them: MessagePack, with an extension for "unknown".

mod from_json;
mod normalize;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
pub use rmpv::Value;
use serde_json::{Value as Json, json};

pub use self::from_json::from_json;
pub use self::normalize::normalize;

pub fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory cannot fail.
    let _ = rmpv::encode::write_value(&mut bytes, value);
    bytes
}

pub fn decode(mut bytes: &[u8]) -> Option<Value> {
    rmpv::decode::read_value(&mut bytes).ok()
}

pub fn attribute<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_map()?.iter().find(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value)
}

pub fn id(object: &Value) -> Option<String> {
    attribute(object, "id")?.as_str().map(str::to_owned)
}

pub fn has_unknown(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_unknown),
        Value::Map(fields) => fields.iter().any(|(_, field)| has_unknown(field)),
        _ => value.is_ext(),
    }
}

/// True if `actual` cannot be what was `planned`. Ruling out the right plan would be far worse than keeping a wrong
/// one. So nulls, which old providers fill in, and arrays, which may be reordered sets, are never compared.
pub fn contradicts(planned: &Value, actual: &Value) -> bool {
    match (planned, actual) {
        (Value::Map(planned), Value::Map(actual)) => {
            let actual: BTreeMap<_, _> =
                actual.iter().filter_map(|(name, it)| Some((name.as_str()?, it))).collect();
            planned.iter().any(|(name, planned)| {
                let actual = name.as_str().and_then(|name| actual.get(name));
                actual.is_some_and(|actual| contradicts(planned, actual))
            })
        }
        (Value::String(_), Value::String(_))
        | (Value::Boolean(_), Value::Boolean(_))
        | (Value::Integer(_), Value::Integer(_)) => planned != actual,
        _ => false,
    }
}

/// Writes `value` as a state file does. Large and precise numbers are sent as text, and `cty_type` distinguishes them
/// from strings. The result is text, because a JSON tree would round such numbers.
pub fn to_json(value: &Value, cty_type: &Json) -> Result<String> {
    Ok(match value {
        Value::Nil => "null".to_owned(),
        Value::Boolean(truth) => truth.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::F32(number) => number_to_json(&f64::from(*number).to_string())?,
        Value::F64(number) => number_to_json(&number.to_string())?,
        Value::String(text) if cty_type == "number" => number_to_json(text.as_str().unwrap_or_default())?,
        Value::String(text) => Json::from(String::from_utf8_lossy(text.as_bytes())).to_string(),
        Value::Array(items) => array_to_json(items, cty_type)?,
        Value::Map(fields) => map_to_json(fields, cty_type)?,
        Value::Ext(..) => bail!("a value was not known when the plan was made"),
        Value::Binary(_) => bail!("a value is of no known type"),
    })
}

fn number_to_json(text: &str) -> Result<String> {
    let is_number = text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    if is_number { Ok(text.to_owned()) } else { bail!("a number cannot be written as JSON") }
}

fn array_to_json(items: &[Value], cty_type: &Json) -> Result<String> {
    // A value of a dynamic type includes its type.
    if let [Value::Binary(actual_type), value] = items {
        let actual_type: Json = serde_json::from_slice(actual_type).context("a type is malformed")?;
        return Ok(format!(r#"{{"value":{},"type":{actual_type}}}"#, to_json(value, &actual_type)?));
    }
    let items = items.iter().enumerate().map(|(index, item)| to_json(item, member_type(cty_type, index)));
    Ok(format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(",")))
}

fn map_to_json(fields: &[(Value, Value)], cty_type: &Json) -> Result<String> {
    let mut sorted = BTreeMap::new();
    for (name, value) in fields {
        let name = name.as_str().context("a key is not text")?;
        sorted.insert(name, format!("{}:{}", Json::from(name), to_json(value, member_type(cty_type, name))?));
    }
    Ok(format!("{{{}}}", sorted.into_values().collect::<Vec<_>>().join(",")))
}

/// Types are `["list", T]`, `["object", {name: T}]`, `["tuple", [T]]` and the like.
fn member_type(cty_type: &Json, member: impl serde_json::value::Index) -> &Json {
    let members = match cty_type.get(0).and_then(Json::as_str) {
        Some("object" | "tuple") => cty_type.get(1).and_then(|members| members.get(member)),
        _ => cty_type.get(1),
    };
    members.unwrap_or(&Json::Null)
}

/// A step of a path in a state's `sensitive_attributes`.
pub fn attribute_step(name: &str) -> Json {
    json!({ "type": "get_attr", "value": name })
}

pub fn index_step(key: Json) -> Json {
    let key_type = if key.is_string() { "string" } else { "number" };
    json!({ "type": "index", "value": { "value": key, "type": key_type } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(fields: &[(&str, Value)]) -> Value {
        Value::Map(fields.iter().map(|(name, value)| (Value::from(*name), value.clone())).collect())
    }

    #[test]
    fn large_numbers_keep_every_digit_and_strings_stay_strings() {
        let digits = Value::from("123456789012345678901234567890.000000000000000000001");
        let dynamic = Value::Array(vec![Value::Binary(br#""number""#.to_vec()), digits.clone()]);
        let value = object(&[("s", digits.clone()), ("n", Value::Array(vec![digits])), ("d", dynamic)]);
        let cty_type = json!(["object", {"s": "string", "n": ["set", "number"], "d": "dynamic"}]);
        let n = "123456789012345678901234567890.000000000000000000001";
        assert_eq!(
            to_json(&value, &cty_type).unwrap(),
            format!(r#"{{"d":{{"value":{n},"type":"number"}},"n":[{n}],"s":"{n}"}}"#)
        );
    }

    #[test]
    fn what_a_state_cannot_hold_is_refused() {
        for value in [Value::Ext(0, vec![0]), Value::F64(f64::INFINITY), Value::from("1,\"x\":2")] {
            assert!(to_json(&value, &json!("number")).is_err(), "{value}");
        }
    }

    #[test]
    fn only_known_values_that_differ_contradict() {
        let planned = object(&[("a", Value::Ext(0, vec![0])), ("b", "x".into()), ("c", Value::Nil)]);
        assert!(!contradicts(&planned, &object(&[("a", 1.into()), ("b", "x".into()), ("c", "".into())])));
        assert!(contradicts(&planned, &object(&[("b", "y".into())])));
    }
}
