//! Input variables, as one JSON object. The engine reads its strings as text, never as HCL.
//!
//! Variables whose values only the kubelet knows go into the environment of the runner instead.

use std::collections::BTreeMap;

use belay_api::{DataKind, Reason, TerraformSpec, Variable, VarsReference};
use belay_core::model::{ConditionError, invalid};
use belay_proto::Blob;
use bytes::Bytes;
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::data::{Entries, Lookup, Referenced};
use super::{key_and_alias, values};

pub const REASON: Reason = Reason::VarsGenerationFailed;
pub const TYPE_SUFFIX: &str = "__type";

/// An output stays raw, so that a number of any size keeps its digits.
#[derive(Serialize)]
#[serde(untagged)]
enum Json {
    Parsed(Value),
    Raw(Box<RawValue>),
}

pub fn resolve(
    spec: &TerraformSpec,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Bytes, ConditionError> {
    let mut values = BTreeMap::new();
    values.extend(
        values::resolve(spec, referenced, secrets)?.map(|it| ("values".to_owned(), Json::Parsed(it))),
    );
    for variable in spec.vars.iter().flatten() {
        if pod_source(variable).is_some() {
            // The engine prefers a file to its environment.
            values.remove(&variable.name);
            continue;
        }
        values.extend(
            value_of(variable, referenced, secrets)?
                .map(|value| (variable.name.clone(), Json::Parsed(value))),
        );
    }
    for reference in spec.vars_from.iter().flatten() {
        values.extend(values_of(reference, referenced, secrets)?);
    }
    let json =
        serde_json::to_string(&values).map_err(|error| ConditionError::new(REASON, error.to_string()))?;
    // A value from a Secret goes to the runner for redaction even if a later one has replaced it.
    if json.len().max(secrets.iter().map(String::len).sum()) > Blob::Variables.limit() {
        return Err(ConditionError::new(REASON, Blob::Variables.too_large()));
    }
    Ok(json.into())
}

/// The variables that the kubelet fills in. One that a later variable overrides is harmless, because the engine prefers the file.
pub fn from_pod(spec: &TerraformSpec) -> Vec<EnvVar> {
    let sources =
        spec.vars.iter().flatten().filter_map(|variable| Some((&variable.name, pod_source(variable)?)));
    let variable = |(name, source): (_, &EnvVarSource)| EnvVar {
        name: format!("TF_VAR_{name}"),
        value: None,
        value_from: Some(source.clone()),
    };
    sources.collect::<BTreeMap<_, _>>().into_iter().map(variable).collect()
}

/// What [`from_pod`] adds to a fingerprint. That is nothing for a spec without such variables.
pub fn pod_sources(spec: &TerraformSpec) -> Vec<u8> {
    from_pod(spec).iter().flat_map(|variable| serde_json::json!(variable).to_string().into_bytes()).collect()
}

fn pod_source(variable: &Variable) -> Option<&EnvVarSource> {
    let source = variable.value_from.as_ref().filter(|_| is_unambiguous(variable))?;
    (source.secret_key_ref.is_none() && source.config_map_key_ref.is_none()).then_some(source)
}

fn is_unambiguous(variable: &Variable) -> bool {
    let Some(source) = &variable.value_from else { return true };
    let given = [
        source.secret_key_ref.is_some(),
        source.config_map_key_ref.is_some(),
        source.field_ref.is_some(),
        source.resource_field_ref.is_some(),
        source.file_key_ref.is_some(),
    ];
    variable.value.is_null() && given.into_iter().filter(|is_given| *is_given).count() == 1
}

fn value_of(
    variable: &Variable,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Option<Value>, ConditionError> {
    let Some(source) = &variable.value_from else { return Ok(Some(variable.value.0.clone())) };
    let (kind, name, key, optional) =
        match (&source.secret_key_ref, &source.config_map_key_ref, is_unambiguous(variable)) {
            (Some(secret), None, true) => (DataKind::Secret, &secret.name, &secret.key, secret.optional),
            (None, Some(map), true) => (DataKind::ConfigMap, &map.name, &map.key, map.optional),
            _ => {
                return Err(invalid(format!(
                    "The variable {:?} must have either a value, or a valueFrom with exactly one source.",
                    variable.name
                )));
            }
        };
    let lookup = Lookup { kind, name, optional: optional.unwrap_or(false), field: "vars", reason: REASON };
    Ok(lookup.texts(referenced, &[key], secrets)?.remove(key).map(Value::from))
}

fn values_of(
    reference: &VarsReference,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Vec<(String, Json)>, ConditionError> {
    let optional = reference.optional.unwrap_or(false);
    let lookup =
        Lookup { kind: reference.kind, name: &reference.name, optional, field: "varsFrom", reason: REASON };
    let renames = reference.vars_keys.iter().flatten().map(|entry| {
        key_and_alias(entry).ok_or_else(|| {
            invalid(format!("{entry:?} in spec.varsFrom[].varsKeys must be \"key\" or \"key:variable\"."))
        })
    });
    let renames = renames.collect::<Result<Vec<_>, _>>()?;
    let entries = lookup.entries(referenced)?;
    let has =
        |key: &str| reference.typed == Some(true) && entries.is_some_and(|entries| entries.contains_key(key));
    let is_a_type = |key: &str| key.strip_suffix(TYPE_SUFFIX).is_some_and(has);
    let all = entries
        .into_iter()
        .flat_map(Entries::keys)
        .filter(|key| !is_a_type(key))
        .map(|key| (key.as_str(), key.as_str()));
    let renames = if renames.is_empty() { all.collect() } else { renames };
    let keys: Vec<&str> = renames.iter().map(|(key, _)| *key).collect();
    let texts = lookup.texts(referenced, &keys, secrets)?;
    let value = |key: &str, text: &String| {
        if has(&format!("{key}{TYPE_SUFFIX}")) {
            lookup.typed(key, text).map(Json::Raw)
        } else {
            Ok(Json::Parsed(text.as_str().into()))
        }
    };
    let present = renames.iter().filter_map(|(key, name)| Some((key, name, texts.get(*key)?)));
    present.map(|(key, name, text)| Ok((name.to_string(), value(key, text)?))).collect()
}
