//! Merge patches, and the part of strategic merge patches that concerns finalizers.

use serde_json::{Value, json};

const DELETE_FINALIZERS: &str = "$deleteFromPrimitiveList/finalizers";

/// As in RFC 7386.
pub fn merged(object: &Value, patch: &Value) -> Value {
    let mut object = object.clone();
    merge(&mut object, patch);
    object
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        merge(&mut target[name], value);
    }
    drop_null_fields(target);
}

pub fn strategically_merged(object: &Value, patch: &Value) -> Value {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut finalizers = list(&object["metadata"]["finalizers"]);
    for added in list(&patch["metadata"]["finalizers"]) {
        if !finalizers.contains(&added) {
            finalizers.push(added);
        }
    }
    let removed = list(&patch["metadata"][DELETE_FINALIZERS]);
    finalizers.retain(|finalizer| !removed.contains(finalizer));
    let lists = json!({"metadata": {"finalizers": finalizers, DELETE_FINALIZERS: null}});
    merged(&merged(object, patch), &lists)
}

/// The API server stores no null fields, and no empty lists or maps in metadata.
pub fn normalize(object: &mut Value) {
    prune(object);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        let is_empty = |it: &Value| {
            it.as_array().is_some_and(Vec::is_empty) || it.as_object().is_some_and(|map| map.is_empty())
        };
        metadata.retain(|_, value| !is_empty(value));
    }
}

fn prune(value: &mut Value) {
    drop_null_fields(value);
    match value {
        Value::Object(fields) => fields.values_mut().for_each(prune),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

fn drop_null_fields(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
    }
}
