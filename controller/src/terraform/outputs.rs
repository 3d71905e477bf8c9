//! The outputs Secret, in tofu-controller's encoding.

use std::collections::BTreeMap;

use anyhow::Result;
use belay_api::{DataKind, Reason, Terraform};
use belay_core::model::naming::is_object_name;
use belay_core::model::{ConditionError, RunKind};
use belay_store::api::{NOT_FOUND, refusal, tolerate};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Reconciler;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::pod::owned_by;
use crate::source::key_and_alias;

/// Raw, so that a number of any size keeps its digits.
#[derive(Deserialize)]
struct Output {
    #[serde(rename = "type")]
    type_expression: Box<RawValue>,
    value: Box<RawValue>,
}

pub struct Written {
    pub names: Vec<String>,
    pub in_secret: bool,
}

fn problem(message: impl Into<String>) -> ConditionError {
    ConditionError::new(Reason::OutputsWritingFailed, message)
}

/// The name of the object's outputs Secret, if it has one that can exist.
pub(super) fn outputs_secret(object: &Terraform) -> Option<&str> {
    let target = object.spec.write_outputs_to_secret.as_ref()?;
    is_object_name(&target.name).then_some(&target.name)
}

impl Reconciler<'_> {
    pub(super) async fn outputs_are_gone(&self) -> Result<bool> {
        let record = &self.record.value;
        let is_written = record.status_history.outputs_written
            && self.desired.run_kind == RunKind::Apply
            && !self.desired.deleting;
        let Some(name) = outputs_secret(&self.object).filter(|_| is_written) else { return Ok(false) };
        self.context
            .watch_index
            .add(&self.key, [WatchKey::new(Kind::Data(DataKind::Secret), &record.namespace, name)]);
        Ok(self.api::<Secret>().get_metadata_opt(name).await?.is_none())
    }

    /// After a destroy, when the values name nothing any more.
    pub(super) async fn remove_outputs(&self) -> Result<()> {
        let Some(name) = outputs_secret(&self.object) else { return Ok(()) };
        let api = self.api::<Secret>();
        if api.get_metadata_opt(name).await?.is_some_and(|secret| self.owns(&secret)) {
            tolerate(NOT_FOUND, api.delete(name, &DeleteParams::default()).await)?;
        }
        Ok(())
    }

    /// `json` is what `output -json` printed. Fails with a [`ConditionError`] where trying again would not help.
    pub(super) async fn write_outputs(&self, json: &[u8]) -> Result<Written> {
        let outputs = parse(json)?;
        let names = outputs.keys().cloned().collect();
        let Some(target) = &self.object.spec.write_outputs_to_secret else {
            return Ok(Written { names, in_secret: false });
        };
        let data = encode(&outputs, target.outputs.as_deref().unwrap_or_default())?;
        if !is_object_name(&target.name) {
            return Err(problem(format!(
                "spec.writeOutputsToSecret.name {:?} is not a legal name in Kubernetes.",
                target.name
            ))
            .into());
        }
        let (api, params) = (self.api::<Secret>(), PostParams::default());
        let existing = api.get_opt(&target.name).await?;
        if existing.as_ref().is_some_and(|secret| !self.owns(secret)) {
            let message = format!(
                "The Secret {} exists and is not this object's. Delete it, or choose another spec.writeOutputsToSecret.name.",
                target.name
            );
            return Err(problem(message).into());
        }
        let in_secret = !data.is_empty();
        let mut secret = existing.clone().unwrap_or_else(|| Secret {
            metadata: owned_by(&self.object, &target.name),
            ..Secret::default()
        });
        secret.labels_mut().extend(target.labels.clone().unwrap_or_default());
        for (key, value) in target.annotations.iter().flatten() {
            secret.annotations_mut().insert(key.clone(), value.clone());
        }
        secret.data = in_secret.then_some(data);
        let written = match existing {
            Some(old) if old != secret => api.replace(&target.name, &params, &secret).await.map(drop),
            None if in_secret => api.create(&params, &secret).await.map(drop),
            _ => Ok(()),
        };
        if let Some(cause) = written.as_ref().err().and_then(refusal) {
            return Err(problem(format!("The cluster refused the outputs Secret: {cause}")).into());
        }
        Ok(written.map(|()| Written { names, in_secret })?)
    }
}

/// The error never quotes the text, which has sensitive values.
fn parse(json: &[u8]) -> Result<BTreeMap<String, Output>, ConditionError> {
    serde_json::from_slice(json).map_err(|error| {
        problem(format!("The engine's outputs are not the expected JSON, at line {}.", error.line()))
    })
}

/// A string is stored raw. Anything else is stored as JSON, with its type beside it.
fn encode(
    outputs: &BTreeMap<String, Output>,
    selection: &[String],
) -> Result<BTreeMap<String, ByteString>, ConditionError> {
    let all: Vec<String> = outputs.keys().cloned().collect();
    let mut data = BTreeMap::new();
    for entry in if selection.is_empty() { &all } else { selection } {
        let (name, key) = key_and_alias(entry).ok_or_else(|| {
            problem(format!(
                "{entry:?} in spec.writeOutputsToSecret.outputs must be \"output\" or \"output:key\"."
            ))
        })?;
        let output = outputs.get(name).ok_or_else(|| {
            problem(format!(
                "spec.writeOutputsToSecret.outputs names {name:?}, but the module's outputs are: {}.",
                all.join(", ")
            ))
        })?;
        let text = match serde_json::from_str::<String>(output.value.get()) {
            Ok(text) => text,
            Err(_) => {
                data.insert(format!("{key}__type"), ByteString(output.type_expression.get().into()));
                output.value.get().to_owned()
            }
        };
        data.insert(key.to_owned(), ByteString(text.into_bytes()));
    }
    // The API server may answer a much larger one by hanging up, which would look like an outage.
    if data.values().map(|value| value.0.len()).sum::<usize>() > belay_proto::limits::MIB {
        return Err(problem(
            "The outputs are larger than a Secret's limit of 1 MiB. List fewer in spec.writeOutputsToSecret.outputs.",
        ));
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUTS: &str = r#"{
        "big": {"sensitive": false, "type": "number", "value": 123456789012345678901234567890.5},
        "list": {"sensitive": false, "type": ["list","string"], "value": ["a"]},
        "text": {"sensitive": true, "type": "string", "value": "a \"b\"\n"}
    }"#;

    fn encoded(selection: &[&str]) -> Result<Vec<(String, String)>, ConditionError> {
        let selection: Vec<String> = selection.iter().map(ToString::to_string).collect();
        let data = encode(&parse(OUTPUTS.as_bytes())?, &selection)?;
        Ok(data.into_iter().map(|(key, value)| (key, String::from_utf8(value.0).unwrap())).collect())
    }

    #[test]
    fn strings_are_raw_and_other_values_are_json_with_a_type() {
        let expected = [
            ("big", "123456789012345678901234567890.5"),
            ("big__type", "\"number\""),
            ("list", "[\"a\"]"),
            ("list__type", "[\"list\",\"string\"]"),
            ("text", "a \"b\"\n"),
        ];
        assert_eq!(encoded(&[]).unwrap(), expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }

    #[test]
    fn outputs_that_no_secret_can_hold_are_refused_unless_left_out() {
        let outputs = parse(OUTPUTS.replace("123", &"1".repeat(1 << 20)).as_bytes()).unwrap();
        assert!(encode(&outputs, &[]).unwrap_err().message.contains("limit of 1 MiB. List fewer"));
        assert_eq!(encode(&outputs, &["text".to_owned()]).unwrap().len(), 1);
    }

    #[test]
    fn a_selection_renames_and_an_unknown_name_is_an_error() {
        let keys: Vec<_> =
            encoded(&["list:items", "text"]).unwrap().into_iter().map(|(key, _)| key).collect();
        assert_eq!(keys, ["items", "items__type", "text"]);
        assert!(encoded(&["typo"]).unwrap_err().message.contains("outputs are: big, list, text"));
        assert!(encoded(&["text:"]).unwrap_err().message.contains("output:key"));
    }
}
