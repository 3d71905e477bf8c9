//! Input variables, as one JSON object. The engine reads its strings as text, never as HCL.

use std::collections::BTreeMap;

use belay_api::{DataKind, Reason, TerraformSpec, Variable, VarsReference};
use belay_proto::Blob;
use bytes::Bytes;
use serde_json::Value;

use super::data::{Lookup, Referenced};
use super::{invalid, key_and_alias};
use crate::problem::Problem;

const REASON: Reason = Reason::VarsGenerationFailed;

pub fn resolve(
    spec: &TerraformSpec,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Bytes, Problem> {
    let mut values = BTreeMap::new();
    for variable in spec.vars.iter().flatten() {
        values.extend(value_of(variable, referenced, secrets)?.map(|value| (variable.name.clone(), value)));
    }
    for reference in spec.vars_from.iter().flatten() {
        values.extend(values_of(reference, referenced, secrets)?);
    }
    let json = Value::from_iter(values).to_string();
    // A value from a Secret goes to the runner for redaction even if a later one has replaced it.
    if json.len().max(secrets.iter().map(String::len).sum()) > Blob::Variables.limit() {
        return Err(Problem::new(REASON, Blob::Variables.too_large()));
    }
    Ok(json.into())
}

fn value_of(
    variable: &Variable,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Option<Value>, Problem> {
    let Some(source) = &variable.value_from else { return Ok(Some(variable.value.0.clone())) };
    let (kind, name, key, optional) = match (
        &source.secret_key_ref,
        &source.config_map_key_ref,
        variable.value.is_null(),
    ) {
        (Some(secret), None, true) => (DataKind::Secret, &secret.name, &secret.key, secret.optional),
        (None, Some(map), true) => (DataKind::ConfigMap, &map.name, &map.key, map.optional),
        _ => {
            return Err(invalid(format!(
                "The variable {:?} must have exactly one of value, valueFrom.secretKeyRef and valueFrom.configMapKeyRef.",
                variable.name
            )));
        }
    };
    let lookup = Lookup { kind, name, optional: optional.unwrap_or(false), field: "vars", reason: REASON };
    if lookup.entries(referenced)?.is_some_and(|entries| entries.contains_key(key)) {
        return Ok(lookup.texts(referenced, &[key], secrets)?.remove(key).map(Value::from));
    }
    if lookup.optional { Ok(None) } else { Err(lookup.problem(&format!("has no key {key:?}"))) }
}

fn values_of(
    reference: &VarsReference,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Vec<(String, Value)>, Problem> {
    let optional = reference.optional.unwrap_or(false);
    let lookup =
        Lookup { kind: reference.kind, name: &reference.name, optional, field: "varsFrom", reason: REASON };
    let renames = reference.vars_keys.iter().flatten().map(|entry| {
        key_and_alias(entry).ok_or_else(|| {
            invalid(format!("{entry:?} in spec.varsFrom[].varsKeys must be \"key\" or \"key:variable\"."))
        })
    });
    let renames = renames.collect::<Result<Vec<_>, _>>()?;
    let keys: Vec<&str> = renames.iter().map(|(key, _)| *key).collect();
    let texts = lookup.texts(referenced, &keys, secrets)?;
    if renames.is_empty() {
        return Ok(texts.into_iter().map(|(key, text)| (key, text.into())).collect());
    }
    Ok(renames
        .iter()
        .filter_map(|(key, name)| Some((name.to_string(), texts.get(*key)?.as_str().into())))
        .collect())
}
