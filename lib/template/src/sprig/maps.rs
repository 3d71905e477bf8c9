use crate::Outcome;
use crate::budget::{MAX_DEPTH, STEP, value_too_deep};
use crate::call::{Call, Function};
use crate::value::{Map, Value};

pub fn find(name: &str) -> Option<Function> {
    let of = Function::of;
    Some(match name {
        "dict" => of(0, |call| {
            let entry = |at| {
                (call.any(at).to_string().into(), call.arguments.get(at + 1).cloned().unwrap_or("".into()))
            };
            Ok(Value::map((0..call.arguments.len()).step_by(2).map(entry)))
        })
        .or_more(),
        "get" => of(2, |call| Ok(get(&call.map(0)?, call.text(1)?).unwrap_or("".into()))).shallow(),
        "hasKey" => of(2, |call| Ok(get(&call.map(0)?, call.text(1)?).is_some().into())).shallow(),
        "dig" => of(3, dig).or_more().shallow(),
        "set" => of(3, |call| {
            let map = call.map(0)?;
            call.mutated.insert(&map, call.text(1)?.into(), call.any(2));
            Ok(Value::Map(map))
        })
        .shallow(),
        "unset" => of(2, |call| {
            call.map(0)?.borrow_mut().remove(call.text(1)?);
            Ok(call.any(0))
        })
        .shallow(),
        // Sorted, where Go's order is random.
        "keys" => of(0, |call| {
            let maps = maps_from(call, 0)?;
            Ok(Value::list(maps.iter().flat_map(|map| map.borrow().clone().into_keys().map(Value::Text))))
        })
        .or_more(),
        "values" => of(1, |call| Ok(Value::list(call.map(0)?.borrow().values().cloned()))),
        "pluck" => of(1, |call| {
            let key = call.text(0)?;
            Ok(Value::list(maps_from(call, 1)?.iter().filter_map(|map| get(map, key))))
        })
        .or_more(),
        "pick" => of(1, |call| select(call, true)).or_more(),
        "omit" => of(1, |call| select(call, false)).or_more(),
        "merge" => of(1, |call| merge_all(call, false)).or_more(),
        "mergeOverwrite" => of(1, |call| merge_all(call, true)).or_more(),
        "deepCopy" => of(1, |call| Ok(copy(&call.any(0)))),
        _ => return None,
    })
}

fn get(map: &Map, key: &str) -> Option<Value> {
    map.borrow().get(key).cloned()
}

fn maps_from(call: &Call, first: usize) -> Outcome<Vec<Map>> {
    (first..call.arguments.len()).map(|at| call.map(at)).collect()
}

/// The arguments are the keys, a default, and the map.
fn dig(call: &mut Call) -> Outcome<Value> {
    let default = call.arguments.len() - 2;
    let mut reached = Value::Map(call.map(default + 1)?);
    for at in 0..default {
        let Value::Map(map) = &reached else {
            return Err(call.fails(&format!("cannot look into {}", reached.type_description())));
        };
        let Some(found) = get(map, call.text(at)?) else { return Ok(call.any(default)) };
        reached = found;
    }
    Ok(reached)
}

fn select(call: &mut Call, keeps_named: bool) -> Outcome<Value> {
    let entries = call.map(0)?.borrow().clone().into_iter();
    call.from(1).iter().try_for_each(|name| call.charge_comparisons(name, entries.len()))?;
    Ok(Value::map(entries.filter(|(key, _)| call.from(1).contains(&Value::Text(key.clone())) == keeps_named)))
}

fn merge_all(call: &mut Call, overwrites: bool) -> Outcome<Value> {
    let target = call.map(0)?;
    maps_from(call, 1)?.iter().try_for_each(|source| merge(call, &target, source, overwrites, 0))?;
    Ok(Value::Map(target))
}

/// Without `overwrites`, an empty value in the target is still replaced, and a null in the source is skipped.
fn merge(call: &mut Call, target: &Map, source: &Map, overwrites: bool, depth: usize) -> Outcome<()> {
    if depth > MAX_DEPTH {
        return Err(value_too_deep());
    }
    let entries = source.borrow().clone();
    call.budget.spend_each(entries.len(), STEP)?;
    for (key, new) in entries {
        match (get(target, &key).unwrap_or_default(), &new) {
            (Value::Map(old), Value::Map(new)) => merge(call, &old, new, overwrites, depth + 1)?,
            (old, _) if overwrites || (!old.is_true() && new != Value::Nil) => {
                call.mutated.insert(target, key, new)
            }
            _ => {}
        }
    }
    Ok(())
}

fn copy(value: &Value) -> Value {
    match value {
        Value::List(items) => Value::list(items.iter().map(copy)),
        Value::Map(map) => Value::map(map.borrow().iter().map(|(key, it)| (key.clone(), copy(it)))),
        plain => plain.clone(),
    }
}
