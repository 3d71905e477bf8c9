use aws_lc_rs::digest::{self, Algorithm};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::Outcome;
use crate::budget::STEP;
use crate::call::{Call, Function};
use crate::value::Value;

/// What the smallest map with an entry takes in memory.
const MAP_BYTES: usize = 10 * STEP;
/// Go's JSON encoder escapes these characters, for safety in HTML.
const MARKUP: [char; 3] = ['<', '>', '&'];
const LINE_BREAKS: [char; 2] = ['\u{2028}', '\u{2029}'];

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "toJson" => of(1, |call| Ok(escape_characters(to_json(call)?.to_string(), &MARKUP))),
        "toPrettyJson" => of(1, |call| Ok(escape_characters(format!("{:#}", to_json(call)?), &MARKUP))),
        "toRawJson" => of(1, |call| Ok(escape_characters(to_json(call)?.to_string(), &[]))),
        "fromJson" => of(1, from_json),
        "b64enc" => of(1, |call| Ok(BASE64_STANDARD.encode(call.text(0)?).into())),
        "b64dec" => of(1, |call| {
            let bytes = BASE64_STANDARD.decode(call.text(0)?.replace(['\r', '\n'], "")).ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            text.map(Value::from).ok_or_else(|| call.fails("got a string that is not base64 of UTF-8 text"))
        }),
        "sha1sum" => of(1, |call| sum(call, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
        "sha256sum" => of(1, |call| sum(call, &digest::SHA256)),
        "sha512sum" => of(1, |call| sum(call, &digest::SHA512)),
        _ => return None,
    })
}

/// The result is charged first, because two bytes of text can make an item, and six a map.
fn from_json(call: &mut Call) -> Outcome<Value> {
    let text = call.text(0)?;
    call.budget.spend_each(text.matches([',', '[']).count(), STEP)?;
    call.budget.spend_each(text.matches('{').count(), MAP_BYTES)?;
    match serde_json::from_str::<Json>(text) {
        Ok(json) => Ok((&json).into()),
        Err(_) if call.name == "fromJson" => Ok(Value::Nil),
        Err(_) => Err(call.fails("got a string that is not JSON")),
    }
}

fn to_json(call: &mut Call) -> Outcome<Json> {
    call.charge_escapes()?;
    Ok(json(&call.any(0)))
}

fn json(value: &Value) -> Json {
    match value {
        Value::Nil => Json::Null,
        Value::Bool(truth) => (*truth).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => number.to_string().parse::<i64>().map_or((*number).into(), Json::from),
        Value::Text(text) => (**text).into(),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(map) => map.borrow().iter().map(|(key, it)| (key.to_string(), json(it))).collect(),
    }
}

fn escape_characters(json: String, characters: &[char]) -> Value {
    let spell = |json: String, it: &char| json.replace(*it, &format!("\\u{:04x}", u32::from(*it)));
    characters.iter().chain(&LINE_BREAKS).fold(json, spell).into()
}

fn sum(call: &Call, algorithm: &'static Algorithm) -> Outcome<Value> {
    Ok(hex::encode(digest::digest(algorithm, call.text(0)?.as_bytes())).into())
}
