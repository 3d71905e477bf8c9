//! As in Sprig, a value that is not a number counts as 0, and integers wrap around.

use crate::Outcome;
use crate::call::{Call, Function};
use crate::value::Value;

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "int" | "int64" => of(1, |call| Ok(integer(&call.any(0)).into())),
        "atoi" => of(1, |call| Ok(call.text(0)?.parse::<i64>().unwrap_or(0).into())),
        "float64" => of(1, |call| Ok(float(&call.any(0)).into())),
        "add" => of(0, |call| Ok(fold(call, i64::wrapping_add))).or_more(),
        "add1" => of(1, |call| Ok(integer(&call.any(0)).wrapping_add(1).into())),
        "sub" => of(2, |call| Ok(fold(call, i64::wrapping_sub))),
        "mul" => of(1, |call| Ok(fold(call, i64::wrapping_mul))).or_more(),
        "div" => of(2, |call| divide(call, i64::wrapping_div)),
        "mod" => of(2, |call| divide(call, i64::wrapping_rem)),
        "max" => of(1, |call| Ok(fold(call, i64::max))).or_more(),
        "min" => of(1, |call| Ok(fold(call, i64::min))).or_more(),
        "floor" => of(1, |call| Ok(float(&call.any(0)).floor().into())),
        "ceil" => of(1, |call| Ok(float(&call.any(0)).ceil().into())),
        _ => return None,
    })
}

fn integer(value: &Value) -> i64 {
    match value {
        Value::Int(number) => *number,
        Value::Text(text) => parse_integer(text).unwrap_or(0),
        other => float(other) as i64,
    }
}

/// Parses a Go literal, so `010` is 8. A fraction of zeros is allowed.
fn parse_integer(text: &str) -> Option<i64> {
    let total =
        text.split_once('.').filter(|(_, zeros)| !zeros.is_empty() && zeros.bytes().all(|it| it == b'0'));
    let text = total.map_or(text, |(total, _)| total).to_ascii_lowercase().replace('_', "");
    let (sign, text) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |rest| ("-", rest));
    let (digits, radix) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)))?;
    i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
}

fn float(value: &Value) -> f64 {
    match value {
        Value::Bool(truth) => (*truth).into(),
        Value::Int(number) => *number as f64,
        Value::Float(number) => *number,
        Value::Text(text) => text.parse().unwrap_or(0.0),
        _ => 0.0,
    }
}

fn fold(call: &Call, step: fn(i64, i64) -> i64) -> Value {
    call.arguments.iter().map(integer).reduce(step).unwrap_or(0).into()
}

fn divide(call: &Call, step: fn(i64, i64) -> i64) -> Outcome<Value> {
    if integer(&call.any(1)) == 0 { Err(call.fails("divides by zero")) } else { Ok(fold(call, step)) }
}
