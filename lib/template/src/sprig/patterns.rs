use std::rc::Rc;

use regex::{NoExpand, Regex};

use crate::Outcome;
use crate::budget::STEP;
use crate::call::{Call, Function};
use crate::patterns::Pattern;
use crate::value::Value;

/// Few patterns read far past a match, so that is charged at a fraction.
const LOOKAHEAD_DISCOUNT: usize = 64;

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "regexMatch" => of(2, |call| Ok(pattern(call)?.regex.is_match(call.text(1)?).into())),
        "regexFind" => {
            of(2, |call| Ok(pattern(call)?.regex.find(call.text(1)?).map_or("", |it| it.as_str()).into()))
        }
        "regexFindAll" => of(3, |call| {
            let (pattern, count) = all_matches(call)?;
            let text = call.text(1)?;
            call.budget.spend_each(count, STEP)?;
            Ok(Value::list(pattern.find_iter(text).take(max_matches(call)?).map(|it| it.as_str())))
        }),
        "regexSplit" => of(3, split),
        "regexReplaceAll" => of(3, |call| replace(call, true)),
        "regexReplaceAllLiteral" => of(3, |call| replace(call, false)),
        _ => return None,
    })
}

/// Charges for one search of the text.
fn pattern(call: &mut Call) -> Outcome<Pattern> {
    let pattern = call.patterns.get(call.text(0)?, call.budget)?.map_err(|fault| call.fails(fault))?;
    call.budget.spend_each(call.text(1)?.len(), pattern.weight)?;
    Ok(pattern)
}

/// Charges for finding all matches, and returns their number. Each search may read the rest of the text before it
/// settles on a short match.
fn all_matches(call: &mut Call) -> Outcome<(Rc<Regex>, usize)> {
    let Pattern { regex, weight } = pattern(call)?;
    let text = call.text(1)?;
    let mut count = 0;
    for found in regex.find_iter(text) {
        call.budget.spend_each((text.len() - found.end()) / LOOKAHEAD_DISCOUNT, weight)?;
        count += 1;
    }
    Ok((regex, count))
}

/// A negative number means all.
fn max_matches(call: &Call) -> Outcome<usize> {
    Ok(call.int(2)?.try_into().unwrap_or(usize::MAX))
}

fn split(call: &mut Call) -> Outcome<Value> {
    let (pattern, _) = all_matches(call)?;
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
    let (pattern, count) = all_matches(call)?;
    let text = call.text(1)?;
    let new = call.text(2)?;
    call.budget.spend_each(count, new.len())?;
    call.budget.spend_each(new.matches('$').count(), text.len())?;
    let result =
        if expands { pattern.replace_all(text, new) } else { pattern.replace_all(text, NoExpand(new)) };
    Ok(result.into_owned().into())
}
