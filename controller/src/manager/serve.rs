//! The HTTP servers for the probes and the metrics. Every replica runs both.

use std::future::pending;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::Manager;
use super::leader::Election;
use crate::options::ListenAddresses;
use crate::telemetry::metrics;

pub async fn probes(manager: &Manager, election: &Election) -> Result<()> {
    let stale_after = election.stale_after();
    let liveness = {
        let health = election.health.clone();
        async move || probe_response(health.lock().liveness(stale_after, Instant::now()))
    };
    let readiness = {
        let health = election.health.clone();
        let manager = manager.clone();
        async move || {
            let is_reconciling = manager.ready_context().is_some();
            probe_response(health.lock().readiness(is_reconciling, stale_after, Instant::now()))
        }
    };
    let router = Router::new().route("/healthz", get(liveness)).route("/readyz", get(readiness));
    listen(&manager.options.health_addr, router).await.context("cannot listen on --health-addr")
}

fn probe_response(result: Result<(), &'static str>) -> (StatusCode, &'static str) {
    match result {
        Ok(()) => (StatusCode::OK, "ok"),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
    }
}

pub async fn metrics(manager: &Manager) -> Result<()> {
    let scraped = manager.clone();
    let scrape = async move || match tokio::task::spawn_blocking(move || render(&scraped)).await {
        Ok(Ok(text)) => Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let router = Router::new().route("/metrics", get(scrape));
    listen(&manager.options.metrics_addr, router).await.context("cannot listen on --metrics-addr")
}

fn render(manager: &Manager) -> Result<String, std::fmt::Error> {
    let context = manager.ready_context();
    let leader = context.as_ref().map(|context| {
        context.metrics.retain(|key| context.terraforms.uid_of(key).is_some());
        (&context.metrics, context.run_limiter.load(context.resync_queue.size()))
    });
    metrics::render(&manager.counters, manager.options.watch_label_selector.name(), leader, Timestamp::now())
}

async fn listen(addresses: &ListenAddresses, router: Router) -> std::io::Result<()> {
    if addresses.0.is_empty() {
        return pending().await;
    }
    axum::serve(TcpListener::bind(addresses.0.as_slice()).await?, router).await
}
