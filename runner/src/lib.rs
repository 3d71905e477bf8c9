//! Supervises OpenTofu or Terraform, usually as PID 1 of a pod. It knows nothing of Kubernetes.
//!
//! `serve` -> `service` (gRPC) -> `run` (the steps) -> `engine` (commands and their output) -> `process` (signals)
//!
//! `once` drives a `run` without `serve` and without a controller. The engine reaches its providers through the `tap`,
//! which writes a `journal` during an apply. From that journal and the saved `plan`, a later run can `rebuild` the
//! state.

mod cipher;
mod data_dir;
mod engine;
mod environment;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod journal;
mod log;
mod module;
pub mod once;
mod plan;
mod process;
mod providers;
mod rebuild;
mod run;
mod run_key;
mod run_slot;
mod schema;
mod schema_cache;
mod sensitive;
pub mod serve;
mod service;
mod source;
mod state;
mod step;
mod tap;
mod value;
mod version;

use std::path::Path;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use belay_redact::escape;

pub use self::process::guard;
pub use self::tap::shim;

fn failure(kind: Kind, message: impl Into<String>) -> Failure {
    Failure { kind: kind.into(), message: message.into() }
}

fn cannot_write(path: &Path, error: &std::io::Error) -> Failure {
    failure(Kind::Setup, format!("Cannot write {}: {error}", path.display()))
}
