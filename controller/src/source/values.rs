//! `spec.values`, with its templates filled in from `spec.readInputsFromSecrets`.

use std::collections::BTreeSet;

use belay_api::{DataKind, TerraformSpec};
use belay_core::model::ConditionError;
use belay_proto::limits::MIB;
use serde_json::{Map, Value};

use super::data::{Entries, Lookup, Referenced};
use super::variables::{REASON, TYPE_SUFFIX};

/// The Secrets are decoded on every reconcile.
const MAX_INPUT_BYTES: usize = 2 * MIB;

pub fn resolve(
    spec: &TerraformSpec,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Option<Value>, ConditionError> {
    let mut data = Map::new();
    let mut read = BTreeSet::new();
    let mut bytes = 0;
    let field = "readInputsFromSecrets";
    for input in spec.read_inputs_from_secrets.iter().flatten() {
        let lookup =
            Lookup { kind: DataKind::Secret, name: &input.name, optional: false, field, reason: REASON };
        let Some(entries) = lookup.entries(referenced)?.filter(|_| !spec.values.is_null()) else { continue };
        bytes += entries.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        if bytes > MAX_INPUT_BYTES {
            let limit = MAX_INPUT_BYTES / MIB;
            return Err(lookup.error(&format!(
                "takes them past their limit of {limit} MiB in all. Pass large values with spec.varsFrom"
            )));
        }
        data.insert(input.alias.clone(), decode(&lookup, entries, &mut read)?);
    }
    if spec.values.is_null() {
        return Ok(None);
    }
    let rendered = belay_template::render_json("spec.values", &spec.values.0, &data.into())
        .map_err(|error| ConditionError::new(REASON, format!("Cannot render {error}.")))?;
    // A template may print a part of a value, or escape it, and a provider may quote the value anyway.
    read.extend(rendered.printed);
    secrets.extend(read);
    Ok(Some(rendered.document))
}

/// A binary key that no template uses must not fail the object, so its bytes are replaced as tofu-controller does.
fn decode(lookup: &Lookup, entries: &Entries, read: &mut BTreeSet<String>) -> Result<Value, ConditionError> {
    let is_a_type = |key: &str| key.strip_suffix(TYPE_SUFFIX).is_some_and(|key| entries.contains_key(key));
    let mut decoded = Map::new();
    for (key, bytes) in entries.iter().filter(|(key, _)| !is_a_type(key)) {
        let text = String::from_utf8_lossy(bytes).into_owned();
        let value = if entries.contains_key(&format!("{key}{TYPE_SUFFIX}")) {
            lookup.typed(key, &text)?
        } else {
            Value::from(text.as_str())
        };
        decoded.insert(key.clone(), value);
        read.insert(text);
    }
    Ok(decoded.into())
}
