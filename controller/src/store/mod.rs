//! What safety rests on. It lives in Secrets of the controller's namespace, out of the tenants' reach.
//!
//! Documents are small and change by compare-and-swap. Blobs are large and never change. A blob counts once a
//! document names it, so that one write commits any amount of data.

pub mod claim;
pub mod desk;
pub mod document;
pub mod journal;
pub mod packed;
pub mod record;
pub mod vault;

/// On every Secret here: what it is.
const KIND_LABEL: &str = "belay.dev/kind";
