//! Test support. Everything listens on loopback, and ends with the test that started it.

pub mod cloud_server;
mod cloud_worker;
pub mod gate;
pub mod http_backend;
pub mod job;
pub mod mirror;
pub mod pki;
pub mod processes;
pub mod runner;
#[allow(dead_code, reason = "only for the tests of the tap")]
pub mod schema_cache;
pub mod servers;
pub mod state;

use belay_proto::failure::Kind;
use belay_proto::{Engine, RunResult};
pub use belay_test_support::{eventually, until};

pub async fn on_both_engines(test: impl AsyncFn(Engine)) {
    tokio::join!(test(Engine::Tofu), test(Engine::Terraform));
}

#[track_caller]
pub fn assert_failed(result: &RunResult, kind: Kind, words: &str) {
    let failure = result.failure.as_ref().unwrap_or_else(|| panic!("expected {kind:?}, got {result:?}"));
    assert!(
        failure.kind() == kind && failure.message.contains(words),
        "expected {kind:?}, {words:?}: {failure:?}"
    );
}
