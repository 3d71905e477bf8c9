//! The readable plan, in tofu-controller's layout: text in ConfigMaps, or gzipped JSON in Secrets.

use std::collections::BTreeMap;
use std::fmt::Debug;

use belay_api::{ReadablePlan, Reason, Terraform};
use belay_core::model::naming::{self, sha256_hex};
use belay_core::model::{ConditionError, Result, Run};
use belay_core::object::approval::plan_id;
use belay_store::api::{NOT_FOUND, create, ignore_status, refusal};
use belay_store::gzip;
use bytes::Bytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, ListParams, ObjectMeta};
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::object::ObjectClient;
use crate::pod::owned_by;

const KEY: &str = "tfplan";
const CHUNK_BYTES: usize = 1_000_000;
const NAME_LABEL: &str = "infra.contrib.fluxcd.io/plan-name";
const PLAN_ID_ANNOTATION: &str = "savedPlan";

/// Fails with a condition where trying again would not help.
pub async fn write(client: ObjectClient<'_>, run: &Run, content: Bytes) -> Result<()> {
    // The form that the run was asked for, since the spec may have changed.
    match run.readable {
        Some(ReadablePlan::Json) => {
            let packed = gzip::compress(content).await?;
            let chunks: Vec<&[u8]> = packed.chunks(CHUNK_BYTES).collect();
            let secret = |(mut metadata, chunk): (ObjectMeta, &&[u8])| {
                metadata.annotations.get_or_insert_default().insert("encoding".to_owned(), "gzip".to_owned());
                Secret {
                    metadata,
                    data: Some([(KEY.to_owned(), ByteString(chunk.to_vec()))].into()),
                    ..Secret::default()
                }
            };
            replace_all(client, describe(client, run, ".json", &chunks).zip(&chunks).map(secret).collect())
                .await
        }
        _ => {
            let text = String::from_utf8_lossy(&content);
            let chunks = split(&text);
            let map = |(metadata, chunk): (ObjectMeta, &&str)| ConfigMap {
                metadata,
                data: Some([(KEY.to_owned(), (*chunk).to_owned())].into()),
                ..ConfigMap::default()
            };
            replace_all(client, describe(client, run, "", &chunks).zip(&chunks).map(map).collect()).await
        }
    }
}

fn describe(
    client: ObjectClient<'_>,
    run: &Run,
    suffix: &str,
    chunks: &[impl AsRef<[u8]>],
) -> impl Iterator<Item = ObjectMeta> {
    let workspace = client
        .object
        .spec
        .workspace
        .clone()
        .filter(|it| !it.trim().is_empty())
        .unwrap_or("default".to_owned());
    let name = format!("{}{suffix}", client.object.name_any());
    let strings = |pairs: Vec<(&str, String)>| {
        pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<BTreeMap<_, _>>()
    };
    let describe = |(index, chunk): (usize, &_)| {
        let number = (chunks.len() > 1).then_some(index);
        let mut metadata = owned_by(client.object, &naming::plan_name(&workspace, &name, number));
        metadata.labels.get_or_insert_default().extend(strings(vec![
            (NAME_LABEL, naming::plan_label(&name)),
            ("infra.contrib.fluxcd.io/plan-workspace", naming::plan_label(&workspace)),
        ]));
        let mut annotations = vec![
            (PLAN_ID_ANNOTATION, plan_id(run)),
            ("infra.contrib.fluxcd.io/plan-full-name", name.clone()),
            ("infra.contrib.fluxcd.io/plan-full-workspace", workspace.clone()),
            ("infra.contrib.fluxcd.io/plan-hash", sha256_hex(chunk)),
        ];
        annotations.extend(number.map(|number| ("infra.contrib.fluxcd.io/plan-chunk", number.to_string())));
        ObjectMeta { annotations: Some(strings(annotations)), ..metadata }
    };
    chunks.iter().enumerate().map(describe).collect::<Vec<_>>().into_iter()
}

/// Takes the place of the last plan's, and of those that tofu-controller left.
async fn replace_all<K>(client: ObjectClient<'_>, new: Vec<K>) -> Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = client.api::<K>();
    let label = new.first().and_then(|first| first.labels().get(NAME_LABEL)).cloned().unwrap_or_default();
    for old in api.list_metadata(&ListParams::default().labels(&format!("{NAME_LABEL}={label}"))).await? {
        if is_replaceable(client, &label, &old) {
            ignore_status(NOT_FOUND, api.delete(&old.name_any(), &DeleteParams::default()).await)?;
        }
    }
    for object in new {
        let mut created = create(&api, &object).await;
        // Older versions of tofu-controller set no labels.
        if matches!(&created, Err(kube::Error::Api(status)) if status.is_already_exists())
            && api
                .get_metadata_opt(&object.name_any())
                .await?
                .is_none_or(|old| is_replaceable(client, &label, &old))
        {
            ignore_status(NOT_FOUND, api.delete(&object.name_any(), &DeleteParams::default()).await)?;
            created = create(&api, &object).await;
        }
        let Err(error) = created else { continue };
        let cause = match &error {
            kube::Error::Api(status) if status.is_already_exists() => Some(status.message.as_str()),
            other => refusal(other),
        };
        let Some(cause) = cause else { return Err(error.into()) };
        let message = format!("The cluster refused the plan of spec.storeReadablePlan: {cause}.");
        return Err(ConditionError::new(Reason::TFExecPlanFailed, message).into());
    }
    Ok(())
}

/// True if `old` is a plan that was written for an object of this name, whatever its UID was. The name of a plan alone
/// is ambiguous: `tfplan-a-b-c` is also the name for the object `c` in the workspace `a-b`.
fn is_replaceable(client: ObjectClient<'_>, label: &str, old: &impl ResourceExt) -> bool {
    let is_plan = old.annotations().contains_key(PLAN_ID_ANNOTATION)
        && old.labels().get(NAME_LABEL).is_none_or(|name| name == label);
    let mut owners = old.owner_references().iter();
    let has_no_other_owner =
        owners.all(|owner| owner.kind == Terraform::kind(&()) && owner.name == client.object.name_any());
    client.owns(old) || (is_plan && has_no_other_owner)
}

fn split(mut text: &str) -> Vec<&str> {
    let mut chunks = Vec::new();
    while chunks.is_empty() || !text.is_empty() {
        let (chunk, rest) = text.split_at(text.floor_char_boundary(CHUNK_BYTES));
        chunks.push(chunk);
        text = rest;
    }
    chunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_split_between_characters() {
        let text = format!("a{}", "é".repeat(CHUNK_BYTES));
        assert_eq!(
            split(&text).iter().map(|chunk| chunk.len()).collect::<Vec<_>>(),
            [CHUNK_BYTES - 1, CHUNK_BYTES, 2]
        );
        assert_eq!(split(""), [""]);
    }
}
