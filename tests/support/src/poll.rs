//! Waiting for a condition by polling.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// How often to poll, and when to fail the test.
#[derive(Clone, Copy)]
pub struct Poller {
    pub first_interval: Duration,
    pub max_interval: Duration,
    /// Far longer than any wait needs on a loaded machine. Its only purpose is to turn a hang into a failure.
    pub timeout: Duration,
}

impl Poller {
    /// For checks that are cheap, such as of a local file or process.
    pub const LOCAL: Self = Self {
        first_interval: Duration::from_millis(25),
        max_interval: Duration::from_millis(25),
        timeout: Duration::from_secs(180),
    };

    /// Polls until `probe` returns a value. Panics after the timeout, with `what` in the message.
    pub async fn poll<T>(self, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
        let mut intervals = ExponentialBuilder::new()
            .with_min_delay(self.first_interval)
            .with_max_delay(self.max_interval)
            .with_factor(1.25)
            .without_max_times()
            .build();
        let polling = async {
            loop {
                if let Some(value) = probe().await {
                    return value;
                }
                tokio::time::sleep(intervals.next().unwrap_or(self.max_interval)).await;
            }
        };
        tokio::time::timeout(self.timeout, polling)
            .await
            .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
    }
}

/// Polls at the pace of [`Poller::LOCAL`] until `probe` returns a value.
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    Poller::LOCAL.poll(what, probe).await
}

/// Polls at the pace of [`Poller::LOCAL`] until `condition` is true.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, async || condition().then_some(())).await;
}
