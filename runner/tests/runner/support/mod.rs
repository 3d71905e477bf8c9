//! What the tests stand on. Everything listens on loopback, and ends with the test that started it.

pub mod cloud_server;
mod cloud_worker;
pub mod gate;
pub mod http_backend;
pub mod job;
pub mod mirror;
pub mod pki;
pub mod processes;
pub mod runner;
pub mod servers;
pub mod state;

use std::time::Duration;

use belay_proto::failure::Kind;
use belay_proto::{Engine, RunResult};

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub async fn on_both_engines(test: impl AsyncFn(Engine)) {
    tokio::join!(test(Engine::Tofu), test(Engine::Terraform));
}

pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let found = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, found).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, async || holds().then_some(())).await;
}

#[track_caller]
pub fn assert_failed(result: &RunResult, kind: Kind, words: &str) {
    let failure = result.failure.as_ref().unwrap_or_else(|| panic!("expected {kind:?}, got {result:?}"));
    assert!(
        failure.kind() == kind && failure.message.contains(words),
        "expected {kind:?}, {words:?}: {failure:?}"
    );
}
