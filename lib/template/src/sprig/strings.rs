use std::collections::BTreeSet;

use crate::Outcome;
use crate::budget::STEP;
use crate::builtins::joined;
use crate::call::{Call, Function};
use crate::value::Value;

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "upper" => of(1, |call| Ok(call.text(0)?.chars().map(upper).collect::<String>().into())),
        "lower" => of(1, |call| Ok(call.text(0)?.chars().map(lower).collect::<String>().into())),
        "title" => of(1, |call| Ok(title(call.text(0)?).into())),
        "trim" => of(1, |call| Ok(call.text(0)?.trim().into())),
        "trimAll" => of(2, |call| {
            let mut unwanted = BTreeSet::new();
            unwanted.extend(call.text(0)?.chars());
            let text = call.text(1)?;
            Ok(text.trim_matches(|it| unwanted.contains(&it)).into())
        }),
        "trimPrefix" => {
            of(2, |call| Ok(call.text(1)?.strip_prefix(call.text(0)?).unwrap_or(call.text(1)?).into()))
        }
        "trimSuffix" => {
            of(2, |call| Ok(call.text(1)?.strip_suffix(call.text(0)?).unwrap_or(call.text(1)?).into()))
        }
        "nospace" => of(1, |call| Ok(call.text(0)?.split_whitespace().collect::<String>().into())),
        "contains" => of(2, |call| Ok(call.text(1)?.contains(call.text(0)?).into())),
        "hasPrefix" => of(2, |call| Ok(call.text(1)?.starts_with(call.text(0)?).into())),
        "hasSuffix" => of(2, |call| Ok(call.text(1)?.ends_with(call.text(0)?).into())),
        "trunc" => of(2, trunc),
        "substr" => of(3, substr),
        "repeat" => of(2, |call| {
            call.budget.spend_each(call.count(0)?, call.text(1)?.len())?;
            Ok(call.text(1)?.repeat(call.count(0)?).into())
        }),
        "replace" => of(3, |call| {
            let old = call.text(0)?;
            let new = call.text(1)?;
            let text = call.text(2)?;
            call.budget.spend_each(text.matches(old).count(), new.len())?;
            Ok(text.replace(old, new).into())
        }),
        "indent" => of(2, |call| indent(call).map(Value::from)),
        "nindent" => of(2, |call| Ok(format!("\n{}", indent(call)?).into())),
        "quote" => of(0, |call| call.charge_escapes().map(|()| wrapped(call, quoted))).or_more(),
        "squote" => of(0, |call| Ok(wrapped(call, |text| format!("'{text}'")))).or_more(),
        "cat" => of(0, |call| Ok(wrapped(call, str::to_owned))).or_more(),
        "toString" => of(1, |call| Ok(call.any(0).to_string().into())),
        "toStrings" => of(1, |call| Ok(Value::list(strings(&call.any(0))))),
        "sortAlpha" => of(1, |call| {
            let mut strings = strings(&call.any(0));
            strings.sort();
            Ok(Value::list(strings))
        }),
        "join" => of(2, |call| {
            let separator = call.text(0)?;
            let strings = strings(&call.any(1));
            call.budget.spend_each(strings.len(), separator.len())?;
            Ok(strings.join(separator).into())
        }),
        "splitList" => of(2, |call| split(call).map(Value::list)),
        "split" => of(2, |call| {
            Ok(Value::map(split(call)?.into_iter().enumerate().map(|(at, it)| (format!("_{at}").into(), it))))
        }),
        "env" => of(1, |call| Ok(std::env::var(call.text(0)?).unwrap_or_default().into())),
        _ => return None,
    })
}

/// Go maps each character to one character, so `ß` is unchanged.
fn upper(character: char) -> char {
    let mut mapped = character.to_uppercase();
    mapped.next().filter(|_| mapped.len() == 0).unwrap_or(character)
}

fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn title(text: &str) -> String {
    let separates = |it: char| it.is_whitespace() || (it.is_ascii() && !it.is_alphanumeric() && it != '_');
    let before = std::iter::once(' ').chain(text.chars());
    before.zip(text.chars()).map(|(before, it)| if separates(before) { upper(it) } else { it }).collect()
}

fn trunc(call: &mut Call) -> Outcome<Value> {
    let count = call.int(0)?;
    let length = call.text(1)?.len();
    let kept = length.min(count.unsigned_abs() as usize);
    cut(call, 1, if count < 0 { length - kept..length } else { 0..kept })
}

fn substr(call: &mut Call) -> Outcome<Value> {
    let length = call.text(2)?.len();
    let end = usize::try_from(call.int(1)?).map_or(length, |end| end.min(length));
    cut(call, 2, call.int(0)?.try_into().unwrap_or(0)..end)
}

fn cut(call: &Call, index: usize, range: std::ops::Range<usize>) -> Outcome<Value> {
    let part = call.text(index)?.get(range).map(Value::from);
    part.ok_or_else(|| call.fails("starts past its end, or cuts a character in two"))
}

fn indent(call: &mut Call) -> Outcome<String> {
    let width = call.count(0)?;
    let text = call.text(1)?;
    call.budget.spend_each(text.split('\n').count(), width)?;
    let margin = " ".repeat(width);
    Ok(format!("{margin}{}", text.replace('\n', &format!("\n{margin}"))))
}

fn wrapped(call: &Call, wrap: fn(&str) -> String) -> Value {
    let present = call.arguments.iter().filter(|it| !matches!(it, Value::Nil));
    joined(&present.map(|it| wrap(&it.to_string()).into()).collect::<Vec<_>>(), " ").into()
}

/// Go's `%q`.
fn quoted(text: &str) -> String {
    gotmpl::execute(r#"{{printf "%q" .}}"#, &text.into()).unwrap_or_default()
}

fn strings(value: &Value) -> Vec<String> {
    let items = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
    items.iter().filter(|it| !matches!(it, Value::Nil)).map(Value::to_string).collect()
}

fn split(call: &mut Call) -> Outcome<Vec<Value>> {
    let separator = call.text(0)?;
    let text = call.text(1)?;
    call.budget.spend_each(text.matches(separator).count(), STEP)?;
    // With an empty separator, Rust also splits before the first character and after the last.
    Ok(text
        .split(separator)
        .filter(|part| !separator.is_empty() || !part.is_empty())
        .map(Value::from)
        .collect())
}
