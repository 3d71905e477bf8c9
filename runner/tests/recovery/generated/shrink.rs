//! Makes a failing case small, by removing parts of its JSON for as long as it still fails.

use serde_json::Value;

use super::case::Case;

/// Returns the JSON of the smallest case found, without the fields that have their defaults.
pub async fn shrink(case: &Case, mut still_fails: impl AsyncFnMut(&Case) -> bool) -> Value {
    let mut json = serde_json::to_value(case).unwrap();
    let mut current = case.clone();
    // Whole resources come first, then their fields, and so on.
    for depth in 2..=6 {
        // From the back, so that a removal does not move what is still to be tried.
        for (parent, member) in members(&json, String::new(), depth).into_iter().rev() {
            let mut smaller = json.clone();
            match smaller.pointer_mut(&parent) {
                Some(Value::Array(items)) => drop(items.remove(member.parse().unwrap())),
                Some(Value::Object(fields)) => drop(fields.remove(&member)),
                _ => continue,
            }
            let Ok(candidate) = serde_json::from_value::<Case>(smaller.clone()) else { continue };
            let numbers_are_unique = member != "number" || candidate == current;
            if numbers_are_unique && (candidate == current || still_fails(&candidate).await) {
                (json, current) = (smaller, candidate);
            }
        }
    }
    json
}

/// The pointer to the parent, and the name or index, of each member at `depth`.
fn members(json: &Value, pointer: String, depth: usize) -> Vec<(String, String)> {
    let children: Vec<(String, &Value)> = match json {
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), field)).collect(),
        _ => Vec::new(),
    };
    let found = children.into_iter().flat_map(|(name, child)| match depth {
        1 => vec![(pointer.clone(), name)],
        _ => members(child, format!("{pointer}/{name}"), depth - 1),
    });
    found.collect()
}

#[tokio::test]
async fn only_what_a_failure_needs_is_left() {
    let block = r#"{"force": 1, "is_reordered": true, "needs": [[0, "Local"]]}"#;
    let resources =
        format!(r#"[{{"before": {block}}}, {{"number": 1, "before": {block}, "after": {block}}}]"#);
    let case = format!(r#"{{"change": {{"resources": {resources}}}, "kill": {{"recovers_twice": true}}}}"#);
    let reorders = async |case: &Case| {
        case.change.resources.iter().any(|it| it.after.as_ref().is_some_and(|it| it.is_reordered))
    };
    assert_eq!(
        shrink(&serde_json::from_str(&case).unwrap(), reorders).await,
        serde_json::json!({"change": {"resources": [{"number": 1, "after": {"is_reordered": true}}]}, "kill": {}})
    );
}
