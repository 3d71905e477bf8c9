use crate::Outcome;
use crate::budget::STEP;
use crate::call::{Call, Function};
use crate::value::Value;

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "list" | "tuple" => of(0, |call| Ok(list(call.arguments))).or_more(),
        "first" => of(1, |call| Ok(call.list(0)?.first().cloned().unwrap_or_default())).shallow(),
        "last" => of(1, |call| Ok(call.list(0)?.last().cloned().unwrap_or_default())).shallow(),
        "rest" => of(1, |call| Ok(list(call.list(0)?.iter().skip(1)))),
        "initial" => of(1, |call| Ok(list(call.list(0)?.iter().rev().skip(1).rev()))),
        "reverse" => of(1, |call| Ok(list(call.list(0)?.iter().rev()))),
        "append" | "push" => of(2, |call| Ok(list(call.list(0)?.iter().chain(call.from(1))))),
        "prepend" => of(2, |call| Ok(list(call.from(1).iter().chain(call.list(0)?)))),
        "concat" => of(0, |call| {
            let lists = (0..call.arguments.len()).map(|at| call.list(at)).collect::<Outcome<Vec<_>>>()?;
            Ok(list(lists.into_iter().flatten()))
        })
        .or_more(),
        "compact" => of(1, |call| Ok(list(call.list(0)?.iter().filter(|it| it.is_true())))),
        "without" => of(1, without).or_more(),
        "has" => of(2, |call| Ok((call.any(1) != Value::Nil && call.list(1)?.contains(&call.any(0))).into())),
        "uniq" => of(1, uniq),
        "until" => of(1, |call| count(call, 0, call.int(0)?, call.int(0)?.signum())),
        "untilStep" => of(3, |call| count(call, call.int(0)?, call.int(1)?, call.int(2)?)),
        _ => return None,
    })
}

fn list<'v>(items: impl IntoIterator<Item = &'v Value>) -> Value {
    Value::list(items.into_iter().cloned())
}

fn without(call: &mut Call) -> Outcome<Value> {
    let (items, unwanted) = (call.list(0)?, call.from(1));
    unwanted.iter().try_for_each(|value| call.charge_comparisons(value, items.len()))?;
    Ok(list(items.iter().filter(|it| !unwanted.contains(it))))
}

fn uniq(call: &mut Call) -> Outcome<Value> {
    let mut kept = Vec::new();
    for item in call.list(0)? {
        call.charge_comparisons(item, kept.len())?;
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    Ok(list(kept))
}

fn count(call: &mut Call, start: i64, stop: i64, step: i64) -> Outcome<Value> {
    let mut numbers = Vec::new();
    let mut next = Some(start);
    while let Some(number) = next.filter(|it| step != 0 && stop.cmp(it) == step.cmp(&0)) {
        call.budget.spend(STEP)?;
        numbers.push(number);
        next = number.checked_add(step);
    }
    Ok(Value::list(numbers))
}
