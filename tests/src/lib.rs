//! What the cluster tests share. They run inside `tests/harness/cluster exec`, from where pods can be reached.

pub mod api;
pub mod cli;
pub mod cloud;
pub mod faults;
pub mod fleet;
pub mod flux;
pub mod git;
pub mod kept;
pub mod moto;
pub mod plain;
pub mod release;
mod site;
pub mod usage;
pub mod watch;
pub mod world;

use std::time::Duration;

pub use site::{CONTROLLER_NAMESPACE, Engine, Site, condition};

/// Far above what any wait needs on a loaded machine. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(300);
const FIRST_POLL: Duration = Duration::from_millis(100);
/// Polling is a large share of what the API server does in these tests.
const SLOWEST_POLL: Duration = Duration::from_millis(400);

/// Polls until `probe` gives a value.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        let mut pause = FIRST_POLL;
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause + pause / 4);
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// The size of a test of scale: a tenth, except in `make test-scale`.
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
