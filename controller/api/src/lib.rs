//! Belay's Kubernetes API: the resource types, from which the CRDs are generated, and the names that people
//! and scripts match on.

mod duration;
pub mod names;
mod pod_template;
mod run;
mod run_options;
mod spec;
mod status;
mod unsupported;

pub use duration::GoDuration;
pub use pod_template::*;
pub use run::*;
pub use run_options::*;
pub use spec::*;
pub use status::*;
pub use unsupported::{AnyJson, UnsupportedFields};
