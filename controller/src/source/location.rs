//! Finds an object's managed state without its other inputs, which may be missing or not fetched.

use belay_api::Terraform;
use belay_core::model::naming::is_object_name;
use belay_core::model::{Location, Result};
use belay_core::object::handover::StateTarget;
use kube::{Client, ResourceExt};

use super::data::Referenced;
use super::{backend, fetch};

/// `None` for the user's own backend.
pub async fn resolve(client: &Client, object: &Terraform) -> Result<Option<Location>> {
    if backend::target(object) == StateTarget::OwnBackend {
        return Ok(None);
    }
    let namespace = object.namespace().unwrap_or_default();
    let mut referenced = Referenced::default();
    for reference in object.spec.backend_configs_from.iter().flatten().filter(|it| is_object_name(&it.name)) {
        if let Some(data) = fetch::data(client, &namespace, reference.kind, &reference.name).await? {
            let entries = data.entries.into_iter().map(|(key, bytes)| (key, bytes.0)).collect();
            referenced.0.insert((reference.kind, reference.name.clone()), entries);
        }
    }
    Ok(backend::resolve(object, &referenced, &mut Vec::new())?.location)
}
