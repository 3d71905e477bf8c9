//! Reads and writes the Terraform object itself. Every write fails with a conflict if the object has changed.

use belay_api::names::condition;
use belay_api::request::REQUEST_ANNOTATION_PREFIX;
use belay_api::{Reason, Terraform, TerraformStatus};
use belay_core::model::api_error::has_reason;
use belay_core::model::{ConditionError, Error, NamespacedName, Result};
use belay_core::status;
use belay_proto::shorten;
use belay_store::api::{NOT_FOUND, ignore_status};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::error_boundary::InvalidObject;
use kube::core::{DeserializeGuard, NamespaceResourceScope};
use kube::{Client, Resource, ResourceExt};
use serde_json::json;

use crate::context::Context;
use crate::telemetry::metrics::ObjectGauges;

const MAX_MESSAGE_BYTES: usize = 1000;

/// A client for what belongs to one object, in its namespace.
#[derive(Clone, Copy)]
pub struct ObjectClient<'a> {
    pub client: &'a Client,
    pub object: &'a Terraform,
}

impl<'a> ObjectClient<'a> {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace_name())
    }

    pub fn uid(self) -> &'a str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn namespace_name(self) -> &'a str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn owns(self, other: &impl ResourceExt) -> bool {
        other.owner_references().iter().any(|owner| owner.uid == self.uid())
    }

    pub async fn namespace(self) -> Result<ObjectMeta> {
        Ok(Api::<Namespace>::all(self.client.clone()).get_metadata(self.namespace_name()).await?.metadata)
    }
}

/// Absent if the object has gone or belongs to another shard. One that cannot be decoded stalls, and its status says so.
pub async fn read(context: &Context, key: &NamespacedName) -> Result<Option<Terraform>> {
    let api = Api::<DeserializeGuard<Terraform>>::namespaced(context.client.clone(), &key.namespace);
    let shard = &context.options.watch_label_selector;
    match api.get_opt(&key.name).await? {
        Some(DeserializeGuard(Ok(object))) if shard.has(&object.metadata) => Ok(Some(object)),
        Some(DeserializeGuard(Err(invalid))) if shard.has(&invalid.metadata) => {
            report_unreadable(context, invalid).await?;
            Err(ConditionError::new(Reason::InvalidSpec, "the object cannot be decoded").into())
        }
        _ => Ok(None),
    }
}

/// Fails with a conflict if the API server has another version.
pub async fn confirm(client: ObjectClient<'_>) -> Result<()> {
    let live = client.api::<Terraform>().get_metadata_opt(&client.object.name_any()).await?;
    let is_same = live.is_some_and(|live| live.resource_version() == client.object.resource_version());
    if is_same { Ok(()) } else { Err(Error::Conflict) }
}

/// Absent if the object has gone by the removal of its last finalizer.
pub async fn set_finalizers(client: ObjectClient<'_>, finalizers: &[String]) -> Result<Option<Terraform>> {
    match patch_metadata(client, "finalizers", json!(finalizers)).await {
        Err(error)
            if has_reason(&error, NOT_FOUND) && client.object.metadata.deletion_timestamp.is_some() =>
        {
            Ok(None)
        }
        Err(error) if has_reason(&error, NOT_FOUND) => Err(Error::Conflict),
        written => Ok(Some(written?)),
    }
}

pub async fn remove_request_annotation(client: ObjectClient<'_>, id: &str) -> Result<Terraform> {
    Ok(patch_metadata(client, "annotations", json!({ format!("{REQUEST_ANNOTATION_PREFIX}{id}"): null }))
        .await?)
}

/// The one function that writes the status of an object that can be decoded. Absent if the object has gone.
pub async fn write_status(client: ObjectClient<'_>, status: &TerraformStatus) -> Result<Option<Terraform>> {
    let object = Terraform { status: Some(status.clone()), ..client.object.clone() };
    match client.api().replace_status(&object.name_any(), &PostParams::default(), &object).await {
        Err(error) if has_reason(&error, NOT_FOUND) => Ok(None),
        written => Ok(Some(written?)),
    }
}

async fn patch_metadata(
    client: ObjectClient<'_>,
    field: &str,
    value: serde_json::Value,
) -> kube::Result<Terraform> {
    let patch = json!({ "metadata": { "resourceVersion": client.object.resource_version(), field: value } });
    client.api().patch(&client.object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await
}

/// For an object that the API server admitted and that we cannot decode.
async fn report_unreadable(context: &Context, invalid: InvalidObject) -> Result<()> {
    let meta = invalid.metadata;
    let (namespace, name) = (meta.namespace.unwrap_or_default(), meta.name.unwrap_or_default());
    context.metrics.set_gauges(&NamespacedName::new(&namespace, &name), ObjectGauges::unreadable());
    let conditions =
        [(condition::READY, "False"), (condition::STALLED, "True")].map(|(kind, status)| Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: Reason::InvalidSpec.to_string(),
            message: shorten(
                format!("Belay cannot read this object: {}. Correct that value.", invalid.error),
                MAX_MESSAGE_BYTES,
            ),
            observed_generation: meta.generation,
            last_transition_time: status::time(context.environment.clock.now()),
        });
    let patch = Patch::Merge(
        serde_json::json!({ "status": { "observedGeneration": meta.generation, "conditions": conditions } }),
    );
    let api = Api::<kube::core::DeserializeGuard<Terraform>>::namespaced(context.client.clone(), &namespace);
    Ok(ignore_status(NOT_FOUND, api.patch_status(&name, &PatchParams::default(), &patch).await)?)
}
