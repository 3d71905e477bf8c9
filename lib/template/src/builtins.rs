//! The functions that every Go template has.

use std::cmp::Ordering;

use gotmpl::parse::Expr;

use crate::call::{Call, ESCAPE_BYTES, Function};
use crate::value::Value;
use crate::{Outcome, printf};

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        // The evaluator has already returned if an earlier argument decided the result.
        "and" | "or" => of(1, |call| Ok(call.any(call.arguments.len() - 1))).or_more().shallow(),
        "not" => of(1, |call| Ok((!call.any(0).is_true()).into())).shallow(),
        "eq" => of(2, |call| equals_any(call).map(Value::Bool)).or_more().shallow(),
        "ne" => of(2, |call| Ok((!equals_any(call)?).into())).shallow(),
        "lt" => of(2, |call| Ok(order(call, &call.any(1))?.is_lt().into())).shallow(),
        "le" => of(2, |call| Ok(order(call, &call.any(1))?.is_le().into())).shallow(),
        "gt" => of(2, |call| Ok(order(call, &call.any(1))?.is_gt().into())).shallow(),
        "ge" => of(2, |call| Ok(order(call, &call.any(1))?.is_ge().into())).shallow(),
        "len" => of(1, |call| Ok(Value::Int(length(call)? as i64))).shallow(),
        "index" => of(1, index).or_more().shallow(),
        "slice" => of(1, slice).or_more(),
        "print" => of(0, |call| Ok(print(call.arguments).into())).or_more(),
        "println" => of(0, |call| Ok((joined(call.arguments, " ") + "\n").into())).or_more(),
        "printf" => of(1, printf::format).or_more(),
        "html" => of(0, |call| escape(call, gotmpl::html_escape)).or_more(),
        "js" => of(0, |call| escape(call, gotmpl::js_escape)).or_more(),
        "urlquery" => of(0, |call| escape(call, gotmpl::url_encode)).or_more(),
        "call" => of(1, |call| Err(call.needs(0, "a function"))).or_more().shallow(),
        _ => return None,
    })
}

pub fn printable(value: &Value) -> Value {
    if matches!(value, Value::Nil) { "<no value>".into() } else { value.clone() }
}

pub fn no_key(name: &str) -> String {
    format!("there is no key {name:?}. Correct the name")
}

pub fn joined<'v>(values: impl IntoIterator<Item = &'v Value>, separator: &str) -> String {
    values.into_iter().map(Value::to_string).collect::<Vec<_>>().join(separator)
}

fn equals_any(call: &Call) -> Outcome<bool> {
    for other in call.from(1) {
        let is_equal = match (&call.any(0), other) {
            (Value::Nil, it) | (it, Value::Nil) => matches!(it, Value::Nil),
            (Value::Bool(left), Value::Bool(right)) => left == right,
            _ => order(call, other)?.is_eq(),
        };
        if is_equal {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Go refuses to compare an integer with a float, which would make `eq .count 1` an error on any JSON.
fn order(call: &Call, right: &Value) -> Outcome<Ordering> {
    let left = call.any(0);
    let order = match (&left, right) {
        (Value::Text(left), Value::Text(right)) => left.partial_cmp(right),
        (Value::Int(left), Value::Int(right)) => left.partial_cmp(right),
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(right),
        (Value::Int(left), Value::Float(right)) => (*left as f64).partial_cmp(right),
        (Value::Float(left), Value::Int(right)) => left.partial_cmp(&(*right as f64)),
        _ => None,
    };
    order.ok_or_else(|| {
        call.fails(&format!("cannot compare {} with {}", left.type_description(), right.type_description()))
    })
}

fn length(call: &Call) -> Outcome<usize> {
    match call.any(0) {
        Value::Text(text) => Ok(text.len()),
        Value::List(items) => Ok(items.len()),
        Value::Map(map) => Ok(map.borrow().len()),
        _ => Err(call.needs(0, "a string, a list or a map")),
    }
}

fn index(call: &mut Call) -> Outcome<Value> {
    let past_the_end = || call.fails("reaches past the end");
    (1..call.arguments.len()).try_fold(call.any(0), |value, at| match value {
        Value::List(items) => items.get(call.count(at)?).cloned().ok_or_else(past_the_end),
        Value::Text(text) => {
            text.as_bytes().get(call.count(at)?).map(|byte| i64::from(*byte).into()).ok_or_else(past_the_end)
        }
        Value::Map(map) => match (map.borrow().get(call.text(at)?), call.written.get(at)) {
            (None, Some(Expr::String(_, key))) if call.is_strict => Err(no_key(key)),
            // A computed key is data, so the error must not quote it.
            (None, _) if call.is_strict => Err(call.fails(&format!("finds no key for argument {}", at + 1))),
            (found, _) => Ok(found.cloned().unwrap_or_default()),
        },
        other => Err(call.fails(&format!("cannot look into {}", other.type_description()))),
    })
}

fn slice(call: &mut Call) -> Outcome<Value> {
    let bound = |at, default| if at < call.arguments.len() { call.count(at) } else { Ok(default) };
    let range = bound(1, 0)?..bound(2, length(call)?)?;
    let part = match call.any(0) {
        Value::Text(text) => text.get(range).map(Value::from),
        _ => call.list(0)?.get(range).map(|items| Value::List(items.into())),
    };
    part.ok_or_else(|| call.fails("reaches past the end, runs backwards, or cuts a character in two"))
}

fn print(values: &[Value]) -> String {
    let is_text = |value: &Value| matches!(value, Value::Text(_));
    values.chunk_by(|left, right| !is_text(left) && !is_text(right)).map(|run| joined(run, " ")).collect()
}

fn escape(call: &mut Call, escaper: fn(&str) -> String) -> Outcome<Value> {
    let text = print(&call.arguments.iter().map(printable).collect::<Vec<_>>());
    call.budget.spend_each(text.len(), ESCAPE_BYTES)?;
    Ok(escaper(&text).into())
}
