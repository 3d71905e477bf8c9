//! Data that the last release stored must open without loss. `tests/fixtures` has its Secrets, as docs/testing.md describes.

mod blobs;
mod documents;
mod stored_format;

use std::fs;
use std::path::Path;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/775f34c");

/// The Secret in a fixture, as the API server would return it.
pub fn secret(path: impl AsRef<Path>) -> Secret {
    let manifest = fs::read(Path::new(FIXTURES).join(path)).unwrap();
    let mut secret: Secret = serde_json::from_slice(&manifest).unwrap();
    let texts = secret.string_data.take().into_iter().flatten();
    secret.data.get_or_insert_default().extend(texts.map(|(key, text)| (key, ByteString(text.into()))));
    secret
}

/// The Secrets in one directory of the fixtures, each with its file's name.
pub fn secrets(directory: &str) -> Vec<(String, Secret)> {
    let files = fs::read_dir(Path::new(FIXTURES).join(directory)).unwrap().map(Result::unwrap);
    let all: Vec<_> =
        files.map(|file| (file.file_name().into_string().unwrap(), secret(file.path()))).collect();
    assert!(!all.is_empty(), "no fixture is in {directory}");
    all
}

fn document(secret: &Secret) -> Value {
    serde_json::from_slice(&secret.data.as_ref().unwrap()["document"].0).unwrap()
}

/// The paths of what `stored` has and `rewritten` lacks or has changed. Fields that are new do not count.
fn losses(stored: &Value, rewritten: &Value) -> Vec<String> {
    let within = |key: String, stored, rewritten| {
        losses(stored, rewritten).into_iter().map(move |path| format!("/{key}{path}"))
    };
    match (stored, rewritten) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().flat_map(|(name, field)| within(name.clone(), field, &rewritten[name])).collect()
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let pairs = items.iter().zip(others).enumerate();
            pairs.flat_map(|(index, (item, other))| within(index.to_string(), item, other)).collect()
        }
        _ if stored == rewritten => Vec::new(),
        _ => vec![String::new()],
    }
}

#[test]
fn a_dropped_or_changed_value_is_a_loss_and_a_new_field_is_not() {
    let stored = serde_json::json!({"a": [{"b": 1, "c": 2}], "d": "x", "e": [1, 2]});
    let rewritten = serde_json::json!({"a": [{"b": 1, "new": 3}], "d": "y", "e": [1], "new": true});
    assert_eq!(losses(&stored, &rewritten), ["/a/0/c", "/d", "/e"]);
}
