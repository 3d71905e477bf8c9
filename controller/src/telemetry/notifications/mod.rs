//! Sends events to Flux's notification-controller in the background, so that no reconcile waits for it.
//!
//! Events are sent one at a time, because a commit keeps the status that arrives last. A full queue drops its oldest.

pub mod event;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, Url};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver};
use tokio::time::Instant;
use tracing::{info, warn};

use self::event::Event;
use super::metrics::Counters;
use crate::egress::Egress;

const QUEUE_CAPACITY: usize = 1024;
const RETRY_POLICY: RetryPolicy = RetryPolicy {
    timeout: Duration::from_secs(5),
    first_delay: Duration::from_secs(1),
    max_queue_time: Duration::from_mins(10),
};
const RETRIES: usize = 4;

#[derive(Clone, Copy)]
struct RetryPolicy {
    /// The timeout of one attempt.
    timeout: Duration,
    /// The delay doubles with each retry.
    first_delay: Duration,
    /// How long an event may wait in the queue.
    max_queue_time: Duration,
}

/// The default notifier sends nothing.
#[derive(Clone, Default)]
pub struct Notifier(Option<broadcast::Sender<(Instant, Event)>>);

impl Notifier {
    pub fn start(address: Option<&Url>, egress: &Egress, counters: Counters) -> Result<Self> {
        address
            .map_or(Ok(Self::default()), |address| Self::with_policy(address, egress, counters, RETRY_POLICY))
    }

    fn with_policy(address: &Url, egress: &Egress, counters: Counters, policy: RetryPolicy) -> Result<Self> {
        let mut client = egress
            .unrestricted()
            .client()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(policy.timeout);
        if address.scheme() == "http" {
            // Plain HTTP must not depend on the image having CA certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.build().context("cannot make a client for --events-addr")?;
        let (sender, queue) = broadcast::channel(QUEUE_CAPACITY);
        tokio::spawn(Sender { client, address: address.clone(), counters, policy }.run(queue));
        Ok(Self(Some(sender)))
    }

    pub fn send(&self, event: Event) {
        if let Some(queue) = &self.0 {
            // Sending fails only while the process shuts down.
            let _ = queue.send((Instant::now(), event));
        }
    }
}

struct Sender {
    client: Client,
    address: Url,
    counters: Counters,
    policy: RetryPolicy,
}

impl Sender {
    /// An outage is logged once, however long it lasts.
    async fn run(self, mut queue: Receiver<(Instant, Event)>) {
        let mut lost = 0;
        loop {
            let (count, result) = match queue.recv().await {
                Ok((since, _)) if since.elapsed() > self.policy.max_queue_time => {
                    (1, Err(anyhow!("an event waited too long")))
                }
                Ok((_, event)) => (1, self.deliver(&event).await),
                Err(RecvError::Lagged(count)) => (count, Err(anyhow!("the queue is full"))),
                Err(RecvError::Closed) => return,
            };
            if let Err(error) = result {
                if lost == 0 {
                    warn!(
                        error = format!("{error:#}"),
                        "events do not reach notification-controller. Check eventsAddress, and Flux's NetworkPolicies"
                    );
                }
                self.counters.notifications_lost.inc_by(count);
                lost += count;
                continue;
            }
            if lost > 0 {
                info!(lost, "events reach notification-controller again");
            }
            self.counters.notifications_sent.inc();
            lost = 0;
        }
    }

    async fn deliver(&self, event: &Event) -> Result<()> {
        let body = serde_json::to_vec(event)?;
        let backoff =
            ExponentialBuilder::new().with_min_delay(self.policy.first_delay).with_max_times(RETRIES);
        Ok((|| self.post(body.clone())).retry(backoff).when(SendError::is_transient).await?)
    }

    async fn post(&self, body: Vec<u8>) -> Result<(), SendError> {
        let request =
            self.client.post(self.address.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let status = request.send().await.map_err(reqwest::Error::without_url)?.status();
        // notification-controller answers 429 to an event that it has received recently.
        if status.is_success() || status == StatusCode::TOO_MANY_REQUESTS {
            return Ok(());
        }
        Err(SendError::Status(status))
    }
}

#[derive(Debug, thiserror::Error)]
enum SendError {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
}

impl SendError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Status(status) => status.is_server_error(),
            Self::Transport(_) => true,
        }
    }
}

#[cfg(test)]
mod tests;
