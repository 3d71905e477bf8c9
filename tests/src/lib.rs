//! Helpers for the cluster tests. The tests run inside `tests/harness/cluster exec`, where pod IPs are reachable.

pub mod api;
pub mod cli;
pub mod fake_cloud;
pub mod faults;
pub mod fleet;
pub mod flux;
pub mod git;
pub mod http_cloud;
pub mod local_engine;
pub mod moto;
mod namespace;
pub mod release;
pub mod stored;
pub mod tls;
pub mod usage;
pub mod watch;

use std::time::Duration;

use belay_test_support::Poller;
pub use namespace::{CONTROLLER_NAMESPACE, Engine, TestNamespace, condition};

/// Polls slowly, because polling is a large share of the API server's load in these tests.
const POLLER: Poller = Poller {
    first_interval: Duration::from_millis(100),
    max_interval: Duration::from_millis(400),
    timeout: Duration::from_secs(300),
};

/// Polls until `probe` returns a value.
pub async fn until<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    POLLER.poll(what, probe).await
}

/// The size of a scale test: `full` under `make test-scale`, and a tenth of it otherwise.
pub fn sized(full: usize) -> usize {
    if std::env::var_os("BELAY_TEST_FULL_SIZE").is_some() { full } else { full / 10 }
}

/// The address at which pods reach servers that a test starts.
pub fn host() -> String {
    std::env::var("BELAY_TEST_HOST").expect("cluster tests run through `make test-cluster`")
}

/// Makes each named `async fn(Engine)` a test for each engine.
#[macro_export]
macro_rules! on_both_engines {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn tofu() {
                super::$name($crate::Engine::Tofu).await;
            }

            #[tokio::test]
            async fn terraform() {
                super::$name($crate::Engine::Terraform).await;
            }
        }
    )+};
}
