use regex::{NoExpand, Regex};

use crate::Outcome;
use crate::budget::STEP;
use crate::call::{Call, Function};
use crate::value::Value;

/// The cost of compiling a pattern.
const COMPILE_COST: usize = 64 * STEP;

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "regexMatch" => of(2, |call| Ok(pattern(call)?.is_match(call.text(1)?).into())),
        "regexFind" => {
            of(2, |call| Ok(pattern(call)?.find(call.text(1)?).map_or("", |it| it.as_str()).into()))
        }
        "regexFindAll" => of(3, |call| {
            let pattern = pattern(call)?;
            let text = call.text(1)?;
            call.budget.spend_each(pattern.find_iter(text).count(), STEP)?;
            Ok(Value::list(pattern.find_iter(text).take(max_matches(call)?).map(|it| it.as_str())))
        }),
        "regexSplit" => of(3, split),
        "regexReplaceAll" => of(3, |call| replace(call, true)),
        "regexReplaceAllLiteral" => of(3, |call| replace(call, false)),
        _ => return None,
    })
}

fn pattern(call: &mut Call) -> Outcome<Regex> {
    call.budget.spend(COMPILE_COST)?;
    // The library's error quotes the pattern, which may be data.
    Regex::new(&with_ascii_classes(call.text(0)?))
        .map_err(|_| call.fails("got a pattern that is invalid or too large"))
}

/// In Go, `\d`, `\w`, `\s` and `\b` know only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let mut result = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            result.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => result.push_str("[0-9]"),
            Some('D') => result.push_str("[^0-9]"),
            Some('w') => result.push_str("[0-9A-Za-z_]"),
            Some('W') => result.push_str("[^0-9A-Za-z_]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some('b') => result.push_str(r"(?-u:\b)"),
            // These escapes are literal in Go, but word boundaries in Rust.
            Some(bracket @ ('<' | '>')) => result.push(bracket),
            other => result.extend(std::iter::once('\\').chain(other)),
        }
    }
    result
}

/// A negative number means all.
fn max_matches(call: &Call) -> Outcome<usize> {
    Ok(call.int(2)?.try_into().unwrap_or(usize::MAX))
}

fn split(call: &mut Call) -> Outcome<Value> {
    let pattern = pattern(call)?;
    let text = call.text(1)?;
    let max_matches = max_matches(call)?;
    // Go produces no part for an empty match at either end.
    let gaps =
        pattern.find_iter(text).filter(|separator| separator.end() > 0 && separator.start() < text.len());
    let mut parts = Vec::new();
    let mut start = 0;
    for separator in gaps.take(max_matches.saturating_sub(1)) {
        call.budget.spend(STEP)?;
        parts.extend(text.get(start..separator.start()));
        start = separator.end();
    }
    parts.extend(text.get(start..).filter(|_| max_matches > 0));
    Ok(Value::list(parts))
}

fn replace(call: &mut Call, expands: bool) -> Outcome<Value> {
    let pattern = pattern(call)?;
    let text = call.text(1)?;
    let new = call.text(2)?;
    call.budget.spend_each(pattern.find_iter(text).count(), new.len())?;
    call.budget.spend_each(new.matches('$').count(), text.len())?;
    let result =
        if expands { pattern.replace_all(text, new) } else { pattern.replace_all(text, NoExpand(new)) };
    Ok(result.into_owned().into())
}
