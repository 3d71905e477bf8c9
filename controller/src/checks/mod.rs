//! Asks users' servers: webhooks of a plan, and health checks of what was applied.

pub mod health;
pub mod webhook;

/// reqwest's own message would quote the URL, which can hold a token, and leaves the cause out.
fn without_url(error: reqwest::Error) -> anyhow::Error {
    match error.is_timeout() {
        true => anyhow::anyhow!("it did not answer in time"),
        false => anyhow::Error::from(error.without_url()),
    }
}
