//! Sends events to Flux's notification-controller, apart from the passes, which never wait for it.
//!
//! They go one at a time, since a commit keeps the status that arrives last. A full queue loses its oldest.

pub mod event;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, Url};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::event::Event;
use super::metrics::Counters;
use crate::egress::Egress;

const QUEUE: usize = 1024;
const PATIENCE: Patience = Patience {
    deadline: Duration::from_secs(5),
    first_pause: Duration::from_secs(1),
    shelf_life: Duration::from_mins(10),
};
const RETRIES: u32 = 4;

#[derive(Clone, Copy)]
struct Patience {
    /// Of one attempt.
    deadline: Duration,
    /// It doubles with each retry.
    first_pause: Duration,
    /// How long an event may wait in the queue.
    shelf_life: Duration,
}

/// The default one sends nothing.
#[derive(Clone, Default)]
pub struct Notifier(Option<Sender<(Instant, Event)>>);

impl Notifier {
    pub fn start(address: Option<&Url>, egress: &Egress, counters: Counters) -> Result<Self> {
        address.map_or(Ok(Self::default()), |address| Self::with(address, egress, counters, PATIENCE))
    }

    fn with(address: &Url, egress: &Egress, counters: Counters, patience: Patience) -> Result<Self> {
        let mut client = egress
            .unrestricted()
            .client()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(patience.deadline);
        if address.scheme() == "http" {
            // Plain HTTP must not depend on the image having CA certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.build().context("cannot make a client for --events-addr")?;
        let (sender, queue) = broadcast::channel(QUEUE);
        tokio::spawn(Courier { client, address: address.clone(), counters, patience }.work(queue));
        Ok(Self(Some(sender)))
    }

    pub fn send(&self, event: Event) {
        if let Some(queue) = &self.0 {
            // It fails only once the process is ending.
            let _ = queue.send((Instant::now(), event));
        }
    }
}

struct Courier {
    client: Client,
    address: Url,
    counters: Counters,
    patience: Patience,
}

impl Courier {
    /// An outage is logged once, however long it lasts.
    async fn work(self, mut queue: Receiver<(Instant, Event)>) {
        let mut lost = 0;
        loop {
            let (count, result) = match queue.recv().await {
                Ok((since, _)) if since.elapsed() > self.patience.shelf_life => {
                    (1, Err(anyhow!("an event waited too long")))
                }
                Ok((_, event)) => (1, self.deliver(&event).await),
                Err(RecvError::Lagged(count)) => (count, Err(anyhow!("the queue is full"))),
                Err(RecvError::Closed) => return,
            };
            match &result {
                Err(error) if lost == 0 => warn!(
                    error = format!("{error:#}"),
                    "events do not reach notification-controller. Check eventsAddress, and Flux's NetworkPolicies"
                ),
                Ok(()) if lost > 0 => info!(lost, "events reach notification-controller again"),
                _ => {}
            }
            let total = if result.is_ok() {
                &self.counters.notifications_sent
            } else {
                &self.counters.notifications_lost
            };
            total.inc_by(count);
            lost = if result.is_ok() { 0 } else { lost + count };
        }
    }

    async fn deliver(&self, event: &Event) -> Result<()> {
        let (body, mut retries) = (serde_json::to_vec(event)?, 0);
        loop {
            let request = self.client.post(self.address.clone()).header(CONTENT_TYPE, "application/json");
            let (error, may_pass) = match request.body(body.clone()).send().await.map(|it| it.status()) {
                // This is how it says that it has had the same event lately.
                Ok(StatusCode::TOO_MANY_REQUESTS) => return Ok(()),
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status) => (anyhow!("it answered {status}"), status.is_server_error()),
                Err(error) => (error.without_url().into(), true),
            };
            if !may_pass || retries == RETRIES {
                return Err(error);
            }
            sleep(self.patience.first_pause * (1 << retries)).await;
            retries += 1;
        }
    }
}

#[cfg(test)]
mod tests;
