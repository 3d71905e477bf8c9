//! The data that the controller's safety depends on. It is stored in Secrets in the controller's namespace, which
//! tenants cannot access.
//!
//! Documents are small and change by compare-and-swap. Blobs are large and immutable. A blob takes effect once a
//! document refers to it, so one write commits any amount of data.

mod age;
pub mod api;
pub mod blobs;
mod clock;
pub mod compressed;
pub mod documents;
pub mod gzip;
pub mod journal;
pub mod memory;
pub mod owners;

pub use self::age::Age;
pub use self::clock::Clock;

/// Labels every Secret of the store with its kind.
const KIND_LABEL: &str = "belay.dev/kind";
