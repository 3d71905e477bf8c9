//! The output of `show -json`, cut down to what the text of the plan shows. The whole has the state and the
//! variables in clear text.

use serde_json::{Map, Value};

const KEPT: [&str; 6] =
    ["applyable", "complete", "errored", "format_version", "terraform_version", "timestamp"];
const CHANGE_FIELDS: [&str; 8] = [
    "actions",
    "after",
    "after_sensitive",
    "after_unknown",
    "before",
    "before_sensitive",
    "importing",
    "replace_paths",
];
const SENSITIVE: &str = "(sensitive value)";

/// Keeps the changes of resources and outputs, with their sensitive values replaced.
pub fn redacted(json: &[u8], redact: &dyn Fn(&str) -> String) -> serde_json::Result<Vec<u8>> {
    let mut plan: Map<String, Value> = serde_json::from_slice(json)?;
    let mut resources = take::<Vec<Value>>(&mut plan, "resource_changes");
    let mut outputs = take::<Map<String, Value>>(&mut plan, "output_changes");
    resources.retain_mut(|resource| {
        let has_moved = resource.get("previous_address").is_some();
        resource.get_mut("change").is_some_and(|change| mask_change(change) || has_moved)
    });
    outputs.retain(|_, change| mask_change(change));
    plan.retain(|name, _| KEPT.contains(&name.as_str()));
    plan.insert("resource_changes".to_owned(), redact_all(resources.into(), redact));
    plan.insert("output_changes".to_owned(), redact_all(outputs.into(), redact));
    serde_json::to_vec(&plan)
}

fn take<T: Default + serde::de::DeserializeOwned>(plan: &mut Map<String, Value>, name: &str) -> T {
    plan.remove(name).and_then(|value| serde_json::from_value(value).ok()).unwrap_or_default()
}

/// Returns whether the change does anything.
fn mask_change(change: &mut Value) -> bool {
    let Some(change) = change.as_object_mut() else { return false };
    change.retain(|name, _| CHANGE_FIELDS.contains(&name.as_str()));
    // A value that is sensitive on one side only is often the same on the other.
    let marks =
        ["before_sensitive", "after_sensitive"].map(|name| change.get(name).cloned().unwrap_or_default());
    for side in ["before", "after"] {
        if let Some(value) = change.get_mut(side) {
            marks.iter().for_each(|marks| mask(value, marks));
        }
    }
    change.contains_key("importing") || change.get("actions").is_some_and(|it| *it != Value::from(["no-op"]))
}

/// `marks` has the structure of `value`, with `true` for each sensitive part.
fn mask(value: &mut Value, marks: &Value) {
    match (value, marks) {
        (Value::Null, _) => {}
        (value, Value::Bool(true)) => *value = SENSITIVE.into(),
        (Value::Array(items), Value::Array(marks)) => {
            items.iter_mut().zip(marks).for_each(|(item, marks)| mask(item, marks))
        }
        (Value::Object(fields), Value::Object(marks)) => {
            for (name, field) in fields {
                mask(field, marks.get(name).unwrap_or(&Value::Null));
            }
        }
        _ => {}
    }
}

fn redact_all(value: Value, redact: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => redact(&text).into(),
        Value::Number(number) => match redact(&number.to_string()) {
            text if text == number.to_string() => number.into(),
            text => text.into(),
        },
        Value::Array(items) => items.into_iter().map(|item| redact_all(item, redact)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, field)| (redact(&name), redact_all(field, redact))).collect()
        }
        other => other,
    }
}
