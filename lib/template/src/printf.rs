//! `printf`, which `gotmpl` carries out once the most that it can write is paid for.

use std::sync::Arc;

use crate::Outcome;
use crate::budget::STEP;
use crate::call::Call;
use crate::value::{Value, with_exponent};

const MAX_WIDTH: usize = 10_000;
/// How much longer a verb makes a value than its weight: `%q` of control characters, or `%f` of the largest float.
const GROWTH: usize = 6;

pub fn format(call: &mut Call) -> Outcome<Value> {
    let (format, values) = (call.text(0)?, call.from(1));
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
        let weight = call.budget.weigh(value)?;
        let items = if matches!(value, Value::Text(_)) { 1 } else { weight / STEP };
        call.budget.spend_each(uses, weight * GROWTH + items * width * 2)?;
    }

    let spells_floats = directives.iter().any(|(_, verb)| verb.is_some_and(|it| "eEfFgG".contains(it)));
    let foreign = call.arguments.iter().map(|value| foreign(value, spells_floats)).collect();
    let operands: String = (0..call.arguments.len()).map(|at| format!(" (index . {at})")).collect();
    let text = gotmpl::execute(&format!("{{{{printf{operands}}}}}"), &gotmpl::Value::List(foreign));
    text.map(Value::from).map_err(|_| call.fails("cannot print these values with this format"))
}

/// The options and the verb at the start of `text`.
fn directive(text: &str) -> (&str, Option<char>) {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_digit() || "+-# .*[]".contains(it));
    (text.strip_suffix(rest).unwrap_or_default(), rest.chars().next())
}

/// `gotmpl` never gives `%v` an exponent, so a float goes as text where Go would, unless a verb needs the number.
fn foreign(value: &Value, spells_floats: bool) -> gotmpl::Value {
    match value {
        Value::Nil => gotmpl::Value::Nil,
        Value::Bool(truth) => gotmpl::Value::Bool(*truth),
        Value::Int(number) => gotmpl::Value::Int(*number),
        Value::Float(number) => with_exponent(*number)
            .filter(|_| !spells_floats)
            .map_or(gotmpl::Value::Float(*number), Into::into),
        Value::Text(text) => (**text).into(),
        Value::List(items) => {
            gotmpl::Value::List(items.iter().map(|it| foreign(it, spells_floats)).collect())
        }
        Value::Map(map) => {
            let entry = |(key, it): (&std::rc::Rc<str>, _)| (Arc::from(&**key), foreign(it, spells_floats));
            gotmpl::Value::Map(Arc::new(map.borrow().iter().map(entry).collect()))
        }
    }
}
