//! Whose an outputs Secret is, and what becomes of it when its object is deleted.

use belay_api::Terraform;
use belay_api::names::{
    DELETED_WITH_OBJECT_LABEL, OUTPUTS_OF_ANNOTATION, TERRAFORM_LABEL, TERRAFORM_UID_LABEL,
};
use belay_core::model::Result;
use belay_core::model::naming::{is_object_name, label_value};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};

use crate::pod::owned_by;
use crate::terraform::detached;
use crate::terraform::object::ObjectClient;

pub fn is_of(object: &Terraform, secret: &impl ResourceExt) -> bool {
    let mut uids = secret
        .owner_references()
        .iter()
        .map(|owner| &owner.uid)
        .chain(secret.labels().get(TERRAFORM_UID_LABEL));
    uids.any(|uid| Some(uid) == object.metadata.uid.as_ref())
}

/// True if `keepOnDeletion` was set at the last write.
pub fn is_kept(secret: &impl ResourceExt) -> bool {
    secret.annotations().contains_key(OUTPUTS_OF_ANNOTATION)
        && !secret.labels().contains_key(DELETED_WITH_OBJECT_LABEL)
}

/// True if an earlier object of this name has left the Secret, or it should have gone with another object.
pub async fn is_left_behind(client: ObjectClient<'_>, secret: &Secret) -> Result<bool> {
    let name = client.object.name_any();
    if secret.labels().get(TERRAFORM_LABEL) == Some(&label_value(&name)) {
        return Ok(secret.owner_references().iter().all(|owner| is_terraform(owner) && owner.name == name));
    }
    let other = secret.annotations().get(OUTPUTS_OF_ANNOTATION).filter(|other| is_object_name(other));
    let Some(other) = other.filter(|_| !is_kept(secret)) else { return Ok(false) };
    Ok(client.api::<Terraform>().get_metadata_opt(other).await?.is_none())
}

/// Makes `secret` the object's.
pub fn claim(secret: &mut Secret, object: &Terraform) {
    let is_kept =
        object.spec.write_outputs_to_secret.as_ref().is_some_and(|it| it.keep_on_deletion == Some(true));
    // `--cascade=orphan` has removed the owner reference, or is about to.
    let is_left_to_kubernetes = object.metadata.deletion_timestamp.is_some()
        && object.spec.destroy_resources_on_deletion != Some(true)
        && !secret.annotations().contains_key(OUTPUTS_OF_ANNOTATION);
    if is_of(object, secret) && is_left_to_kubernetes && !is_kept {
        return;
    }
    let name = secret.name_any();
    let mut ours = if is_kept { owned_by(object, &name) } else { detached::metadata(object, &name) };
    ours.owner_references.take_if(|_| is_kept);

    secret.labels_mut().remove(DELETED_WITH_OBJECT_LABEL);
    secret.labels_mut().extend(ours.labels.unwrap_or_default());
    secret.annotations_mut().remove(OUTPUTS_OF_ANNOTATION);
    if ours.owner_references.is_none() {
        secret.annotations_mut().insert(OUTPUTS_OF_ANNOTATION.to_owned(), object.name_any());
    }
    let is_right =
        |owner: &OwnerReference| ours.owner_references.iter().flatten().any(|it| it.uid == owner.uid);
    secret.owner_references_mut().retain(|owner| !is_terraform(owner) || is_right(owner));
    if !secret.owner_references().iter().any(is_right) {
        secret.owner_references_mut().extend(ours.owner_references.unwrap_or_default());
    }
    secret.metadata.owner_references.take_if(|owners| owners.is_empty());
    secret.metadata.annotations.take_if(|annotations| annotations.is_empty());
}

fn is_terraform(owner: &OwnerReference) -> bool {
    owner.kind == Terraform::kind(&())
}
