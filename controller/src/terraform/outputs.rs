//! The outputs Secret, in tofu-controller's encoding.

use std::collections::BTreeMap;

use belay_api::{DataKind, Reason, Terraform};
use belay_core::model::naming::{is_object_name, sha256_hex};
use belay_core::model::{Cause, ConditionError, Error, Result};
use belay_core::protocol::{Query, Reply, WrittenOutputs};
use belay_core::spec::outputs_secret;
use belay_store::api::{NOT_FOUND, ignore_status};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::object::ObjectClient;
use super::reconciler::Scope;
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

fn outputs_error(message: impl Into<String>) -> ConditionError {
    ConditionError::new(Reason::OutputsWritingFailed, message)
}

/// Replies as [`Query::OutputsSecret`] does. After a write, the text of that reply is a checksum of what was written.
pub async fn read(scope: Scope<'_>, name: &str) -> Result<Reply> {
    let query = watch(scope, name);
    let secret = scope.client().api::<Secret>().get_metadata_opt(name).await?;
    let resource_version = secret.as_ref().and_then(ResourceExt::resource_version);
    Ok(scope.remember(&query, secret.map(|_| String::new()), resource_version))
}

/// After a destroy, when the values name nothing any more.
pub async fn delete(client: ObjectClient<'_>) -> Result<()> {
    let Some(name) = outputs_secret(client.object) else { return Ok(()) };
    let api = client.api::<Secret>();
    if api.get_metadata_opt(name).await?.is_some_and(|secret| client.owns(&secret)) {
        ignore_status(NOT_FOUND, api.delete(name, &DeleteParams::default()).await)?;
    }
    Ok(())
}

/// Without this, Kubernetes would delete the Secret with the object, while others still read it.
pub async fn hand_over(client: ObjectClient<'_>, name: &str, successor: &ObjectMeta) -> Result<()> {
    let api = client.api::<Secret>();
    let Some(mut secret) = api.get_opt(name).await?.filter(|secret| client.owns(secret)) else {
        return Ok(());
    };
    let theirs = owned_by(&Terraform { metadata: successor.clone(), ..client.object.clone() }, name);
    secret.labels_mut().extend(theirs.labels.unwrap_or_default());
    secret.owner_references_mut().retain(|owner| owner.uid != client.uid());
    secret.owner_references_mut().extend(theirs.owner_references.unwrap_or_default());
    api.replace(name, &PostParams::default(), &secret).await?;
    Ok(())
}

/// `json` is what `output -json` printed. Fails with a condition where trying again would not help.
pub async fn write(scope: Scope<'_>, json: &[u8]) -> Result<WrittenOutputs> {
    let outputs = parse(json)?;
    let names = outputs.keys().cloned().collect();
    let Some(target) = &scope.object.spec.write_outputs_to_secret else {
        return Ok(WrittenOutputs { names, in_secret: false });
    };
    let data = encode(&outputs, target.outputs.as_deref().unwrap_or_default())?;
    if !is_object_name(&target.name) {
        let message =
            format!("spec.writeOutputsToSecret.name {:?} is not a legal name in Kubernetes.", target.name);
        return Err(outputs_error(message).into());
    }
    let written = WrittenOutputs { names, in_secret: !data.is_empty() };
    let checksum = sha256_hex(serde_json::json!((&data, target)).to_string());
    let cached = scope.context.watch_index.cached(scope.key, &Query::OutputsSecret(target.name.clone()));
    if scope.uses_caches
        && matches!(cached, Some(Reply::OptionalText(last)) if last.as_ref().as_ref() == Some(&checksum))
    {
        return Ok(written);
    }

    let query = watch(scope, &target.name);
    let is_new = !scope.record.status_history.outputs_written;
    let secret = match write_secret(scope.client(), target, data, is_new).await {
        Err(Error::Retry(Cause::Refused(cause))) => {
            return Err(outputs_error(format!("The cluster refused the outputs Secret: {cause}")).into());
        }
        secret => secret?,
    };
    scope.remember(
        &query,
        secret.as_ref().map(|_| checksum),
        secret.and_then(|secret| secret.resource_version()),
    );
    Ok(written)
}

/// Returns the Secret, if it exists afterwards. `is_new` is true if it is expected not to exist yet.
async fn write_secret(
    client: ObjectClient<'_>,
    target: &belay_api::WriteOutputsToSecret,
    data: BTreeMap<String, ByteString>,
    is_new: bool,
) -> Result<Option<Secret>> {
    let api = client.api::<Secret>();
    let params = PostParams::default();
    let with_outputs = |mut secret: Secret| {
        secret.labels_mut().extend(target.labels.clone().unwrap_or_default());
        for (key, value) in target.annotations.iter().flatten() {
            secret.annotations_mut().insert(key.clone(), value.clone());
        }
        Secret { data: Some(data.clone()).filter(|data| !data.is_empty()), ..secret }
    };
    let new = with_outputs(Secret { metadata: owned_by(client.object, &target.name), ..Secret::default() });
    // If the create fails, the Secret may exist all the same: a quota or a terminating namespace refuses it first.
    if is_new
        && !data.is_empty()
        && let Ok(created) = api.create(&params, &new).await
    {
        return Ok(Some(created));
    }
    match api.get_opt(&target.name).await? {
        None if data.is_empty() => Ok(None),
        None => Ok(Some(api.create(&params, &new).await?)),
        Some(old) if !client.owns(&old) => Err(outputs_error(format!(
            "The Secret {} exists and is not this object's. Delete it, or choose another spec.writeOutputsToSecret.name.",
            target.name
        ))
        .into()),
        Some(old) => {
            let updated = with_outputs(old.clone());
            if updated == old { Ok(Some(old)) } else { Ok(Some(api.replace(&target.name, &params, &updated).await?)) }
        }
    }
}

fn watch(scope: Scope<'_>, name: &str) -> Query {
    let query = Query::OutputsSecret(name.to_owned());
    scope.watch(&query, [WatchKey::new(Kind::Data(DataKind::Secret), &scope.key.namespace, name)]);
    query
}

/// The error never quotes the text, which has sensitive values.
fn parse(json: &[u8]) -> Result<BTreeMap<String, Output>, ConditionError> {
    serde_json::from_slice(json).map_err(|error| {
        outputs_error(format!("The engine's outputs are not the expected JSON, at line {}.", error.line()))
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
            outputs_error(format!(
                "{entry:?} in spec.writeOutputsToSecret.outputs must be \"output\" or \"output:key\"."
            ))
        })?;
        let output = outputs.get(name).ok_or_else(|| {
            outputs_error(format!(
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
        return Err(outputs_error(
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
