//! A request to break the glass, from the spec or an annotation.

use belay_api::Terraform;
use belay_api::names::{BREAK_GLASS_ANNOTATION, REQUESTED_AT_ANNOTATION};
use kube::ResourceExt;

use crate::model::naming::sha256_hex;

#[derive(Clone, Debug, PartialEq)]
pub struct BreakGlassRequest {
    /// Another one is a new wish.
    pub token: String,
    /// Whether it is in the spec, and so keeps other runs from beginning.
    pub is_standing: bool,
}

impl BreakGlassRequest {
    /// A field that was left set must not hold up a deletion.
    pub fn of(object: &Terraform) -> Option<Self> {
        let is_standing =
            object.spec.break_the_glass == Some(true) && object.metadata.deletion_timestamp.is_none();
        let annotation = |name| object.annotations().get(name);
        let once = annotation(BREAK_GLASS_ANNOTATION);
        let standing = is_standing.then(|| (object.metadata.generation, annotation(REQUESTED_AT_ANNOTATION)));
        let attempt_key = (is_standing || once.is_some()).then(|| format!("{:?}", (once, standing)))?;
        Some(Self { token: format!("{:.16}", sha256_hex(attempt_key)), is_standing })
    }
}
