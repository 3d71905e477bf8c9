//! Polling and local servers, shared by the runner's tests and the cluster tests.
//!
//! This crate must not depend on kube, because the runner does not.

pub mod moto;
mod poll;
mod server;

pub use poll::{Poller, eventually, until};
pub use server::Server;

/// A random name that is valid for a bucket, a table and a database.
pub fn unique_name() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}
