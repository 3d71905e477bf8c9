//! A request to break the glass, from the spec or an annotation.

use belay_api::Terraform;
use belay_api::names::{BREAK_GLASS_ANNOTATION, REQUESTED_AT_ANNOTATION};
use kube::ResourceExt;

use crate::model::naming::sha256_hex;

#[derive(Clone, Debug, PartialEq)]
pub struct BreakGlassRequest {
    /// Changes with each new request.
    pub token: String,
    /// True if the request is in the spec, and so blocks other runs.
    pub is_in_spec: bool,
}

impl BreakGlassRequest {
    /// `spec.breakTheGlass` is ignored during a deletion, which it must not block.
    pub fn of(object: &Terraform) -> Option<Self> {
        let is_in_spec =
            object.spec.break_the_glass == Some(true) && object.metadata.deletion_timestamp.is_none();
        let annotation = |name| object.annotations().get(name);
        let once = annotation(BREAK_GLASS_ANNOTATION);
        let in_spec = is_in_spec.then(|| (object.metadata.generation, annotation(REQUESTED_AT_ANNOTATION)));
        let attempt_key = (is_in_spec || once.is_some()).then(|| format!("{:?}", (once, in_spec)))?;
        Some(Self { token: format!("{:.16}", sha256_hex(attempt_key)), is_in_spec })
    }
}
