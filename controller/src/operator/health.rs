//! The probes. A replica that does not lead is ready too: it is there to take over.

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::options::ListenAddresses;

pub async fn serve(addresses: &ListenAddresses) -> Result<()> {
    let listener =
        TcpListener::bind(addresses.0.as_slice()).await.context("cannot listen on --health-addr")?;
    let probes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(async || "ok"));
    Ok(axum::serve(listener, probes).await?)
}
