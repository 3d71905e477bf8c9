//! Calls to users' servers: webhooks that review a plan, and health checks after an apply.

pub mod health;
pub mod webhook;

/// reqwest's own message would quote the URL, which can hold a token, and leaves the cause out.
fn without_url(error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        return anyhow::anyhow!("it did not answer in time");
    }
    error.without_url().into()
}
