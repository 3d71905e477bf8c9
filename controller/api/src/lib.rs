//! Belay's Kubernetes API: the resource types, from which the CRDs are generated, and the names that people
//! and scripts match on.
//!
//! The doc comment of each field becomes its description in the CRD and in docs/api.md. A last paragraph that
//! starts with `Default:` gives the default that the controller applies. Run `make generate` after a change.

mod backend;
mod checks;
mod duration;
mod json;
mod mode;
pub mod names;
mod pod_template;
pub mod request;
mod run;
mod run_options;
mod spec;
mod status;

pub use backend::*;
pub use checks::*;
pub use duration::GoDuration;
pub use json::AnyJson;
pub use mode::{ModeFields, RunMode, approval_keyword};
pub use pod_template::*;
pub use run::*;
pub use run_options::*;
pub use spec::*;
pub use status::*;
