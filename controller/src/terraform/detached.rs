//! Resources that Belay deletes with their object, in place of Kubernetes' garbage collector.
//!
//! When an object is deleted in the foreground, the collector removes all that it owns at once, whatever finalizers it
//! has. So the outputs Secret and the runs of an object that destroys on deletion have no owner reference.

use std::fmt::Debug;

use belay_api::names::{DELETED_WITH_OBJECT_LABEL, TERRAFORM_UID_LABEL};
use belay_api::{Terraform, TerraformRun};
use belay_core::model::Result;
use belay_core::model::api_error::{is_conflict, refusal};
use belay_store::api::{NOT_FOUND, ignore_status};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::core::NamespaceResourceScope;
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::warn;

use super::object::ObjectClient;
use crate::pod::owned_by;

/// Whether what is made for the object has no owner reference.
pub fn is_wanted(object: &Terraform) -> bool {
    object.spec.destroy_resources_on_deletion == Some(true) || object.metadata.deletion_timestamp.is_some()
}

/// The metadata of a resource that stays until the object's deletion has ended.
pub fn metadata(object: &Terraform, name: &str) -> ObjectMeta {
    let mut metadata = owned_by(object, name);
    if is_wanted(object) {
        metadata.owner_references = None;
        metadata
            .labels
            .get_or_insert_default()
            .insert(DELETED_WITH_OBJECT_LABEL.to_owned(), "true".to_owned());
    }
    metadata
}

/// For a run from before the object was set to destroy on deletion.
pub async fn detach_run(client: ObjectClient<'_>, name: &str) -> kube::Result<()> {
    let patch = json!({"metadata": {"ownerReferences": null, "labels": {DELETED_WITH_OBJECT_LABEL: "true"}}});
    let api = client.api::<TerraformRun>();
    ignore_status(NOT_FOUND, api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await)
}

/// For the object with this UID, once its deletion has ended.
pub async fn delete_all(client: &Client, namespace: &str, uid: &str) -> Result<()> {
    let selector =
        ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={uid},{DELETED_WITH_OBJECT_LABEL}"));
    delete_kind::<Secret>(client, namespace, &selector).await?;
    // From the API server's cache, since it may need longer than a request has to read a namespace's runs from etcd.
    delete_kind::<TerraformRun>(client, namespace, &selector.clone().match_any()).await?;
    delete_kind::<ConfigMap>(client, namespace, &selector).await
}

async fn delete_kind<K>(client: &Client, namespace: &str, selector: &ListParams) -> Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), namespace);
    let found = match api.list_metadata(selector).await {
        Err(error) if belay_store::api::is_kind_missing(&error) => return Ok(()),
        found => found?,
    };
    for resource in found {
        let name = resource.name_any();
        match ignore_status(NOT_FOUND, api.delete(&name, &if_unchanged(&resource)).await) {
            // No policy may keep an object from going.
            Err(error) if !is_conflict(&error) && refusal(&error).is_some() => {
                warn!(namespace, name, %error, "cannot delete a resource of a deleted object");
            }
            deleted => deleted?,
        }
    }
    Ok(())
}

/// Another object may take a Secret over between a read and its deletion.
pub fn if_unchanged(resource: &impl ResourceExt) -> DeleteParams {
    let preconditions = Preconditions { resource_version: resource.resource_version(), uid: None };
    DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() }
}
