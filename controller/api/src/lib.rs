//! Belay's Kubernetes API: the resource types, from which the CRDs are generated, and the names that people
//! and scripts match on.

mod backend;
mod checks;
mod duration;
mod json;
pub mod names;
mod pod_template;
mod run;
mod run_options;
mod spec;
mod status;

pub use backend::*;
pub use checks::*;
pub use duration::GoDuration;
pub use json::AnyJson;
pub use pod_template::*;
pub use run::*;
pub use run_options::*;
pub use spec::*;
pub use status::*;
