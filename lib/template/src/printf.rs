//! `printf`. `gotmpl` formats, after the largest possible output has been charged.

use std::sync::Arc;

use crate::Outcome;
use crate::budget::STEP;
use crate::call::Call;
use crate::value::{Value, with_exponent};

const MAX_WIDTH: usize = 10_000;
/// The most that a verb can multiply a value's size by: `%q` of control characters, or `%f` of the largest float.
const GROWTH: usize = 6;

pub fn format(call: &mut Call) -> Outcome<Value> {
    let format = call.text(0)?;
    let values = call.from(1);
    call.budget.spend_each(format.matches('%').count(), format.len())?;
    let directives: Vec<_> = format.split('%').skip(1).map(directive).collect();
    let has = |mark| directives.iter().any(|(options, _)| options.contains(mark));

    let numbers = directives.iter().flat_map(|(options, _)| options.split(|it: char| !it.is_ascii_digit()));
    let written = numbers.filter(|it| !it.is_empty()).map(|digits| digits.parse().unwrap_or(usize::MAX));
    let passed = values.iter().filter_map(|value| match value {
        Value::Int(number) if has('*') => Some(number.unsigned_abs() as usize),
        _ => None,
    });
    let width = written.chain(passed).max().unwrap_or_default();
    if width > MAX_WIDTH {
        return Err(call.fails(&format!("takes a width or a precision of at most {MAX_WIDTH}")));
    }
    // With `%[1]s`, every directive can print the same value.
    let uses = if has('[') { directives.len() } else { 1 };
    for value in values {
        let weight = call.budget.charge_for(value)?;
        let items = if matches!(value, Value::Text(_)) { 1 } else { weight / STEP };
        call.budget.spend_each(uses, weight * GROWTH + items * width * 2)?;
    }

    let floats_as_text = directives.iter().any(|(_, verb)| verb.is_some_and(|it| "eEfFgG".contains(it)));
    let to_gotmpl = call.arguments.iter().map(|value| to_gotmpl(value, floats_as_text)).collect();
    let operands: String = (0..call.arguments.len()).map(|at| format!(" (index . {at})")).collect();
    let text = gotmpl::execute(&format!("{{{{printf{operands}}}}}"), &gotmpl::Value::List(to_gotmpl));
    text.map(Value::from).map_err(|_| call.fails("cannot print these values with this format"))
}

/// The options and the verb at the start of `text`.
fn directive(text: &str) -> (&str, Option<char>) {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_digit() || "+-# .*[]".contains(it));
    (text.strip_suffix(rest).unwrap_or_default(), rest.chars().next())
}

/// `gotmpl` never prints `%v` with an exponent. So a float that Go would print with one is passed as text, unless a
/// verb needs the number.
fn to_gotmpl(value: &Value, floats_as_text: bool) -> gotmpl::Value {
    match value {
        Value::Nil => gotmpl::Value::Nil,
        Value::Bool(truth) => gotmpl::Value::Bool(*truth),
        Value::Int(number) => gotmpl::Value::Int(*number),
        Value::Float(number) => with_exponent(*number)
            .filter(|_| !floats_as_text)
            .map_or(gotmpl::Value::Float(*number), Into::into),
        Value::Text(text) => (**text).into(),
        Value::List(items) => {
            gotmpl::Value::List(items.iter().map(|it| to_gotmpl(it, floats_as_text)).collect())
        }
        Value::Map(map) => {
            let entry =
                |(key, it): (&std::rc::Rc<str>, _)| (Arc::from(&**key), to_gotmpl(it, floats_as_text));
            gotmpl::Value::Map(Arc::new(map.borrow().iter().map(entry).collect()))
        }
    }
}
