//! Reads a value in the JSON form that states have, and that a provider may answer in.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{Value, member_type};

/// Far deeper than any real value. It keeps a malformed one from overflowing the stack.
const MAX_DEPTH: usize = 128;

#[derive(Deserialize)]
struct Dynamic<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
    #[serde(rename = "type")]
    cty_type: Json,
}

/// The reverse of [`super::to_json`]. An attribute that an object lacks is null.
pub fn from_json(text: &str, cty_type: &Json) -> Option<Value> {
    convert(serde_json::from_str(text).ok()?, cty_type, MAX_DEPTH)
}

fn convert(raw: &RawValue, cty_type: &Json, depth: usize) -> Option<Value> {
    let (text, depth) = (raw.get(), depth.checked_sub(1)?);
    Some(match text.as_bytes().first()? {
        b'{' if cty_type == "dynamic" => {
            let Dynamic { value, cty_type } = serde_json::from_str(text).ok()?;
            Value::Array(vec![Value::Binary(cty_type.to_string().into()), convert(value, &cty_type, depth)?])
        }
        b'{' => {
            let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            for name in cty_type.get(1).and_then(Json::as_object).into_iter().flat_map(|it| it.keys()) {
                fields.entry(name.clone()).or_insert(RawValue::NULL);
            }
            let field = |(name, field): (String, _)| {
                let field = convert(field, member_type(cty_type, &name), depth)?;
                Some((name.into(), field))
            };
            Value::Map(fields.into_iter().map(field).collect::<Option<_>>()?)
        }
        b'[' => {
            let items = (0..).zip(serde_json::from_str::<Vec<&RawValue>>(text).ok()?);
            let items = items.map(|(index, item)| convert(item, member_type(cty_type, index), depth));
            Value::Array(items.collect::<Option<_>>()?)
        }
        b'"' => serde_json::from_str::<String>(text).ok()?.into(),
        b'n' => Value::Nil,
        b't' | b'f' => (text == "true").into(),
        // A number stays text, so that it keeps its digits.
        _ => text.into(),
    })
}
