//! The ports for the probes and for the metrics, which every replica serves.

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

pub async fn probes(process: &Manager, election: &Election) -> Result<()> {
    let answer = |verdict: Result<(), &'static str>| {
        verdict.map(|()| "ok").map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause))
    };
    let (patience, pulse) = (election.patience(), election.pulse.clone());
    let liveness = async move || answer(pulse.with(|it| it.liveness(patience, Instant::now())));
    let (own, pulse) = (process.clone(), election.pulse.clone());
    let readiness = async move || {
        let is_at_work = own.at_work().is_some();
        answer(pulse.with(|it| it.readiness(is_at_work, patience, Instant::now())))
    };
    let router = Router::new().route("/healthz", get(liveness)).route("/readyz", get(readiness));
    listen(&process.options.health_addr, router).await.context("cannot listen on --health-addr")
}

pub async fn metrics(process: &Manager) -> Result<()> {
    let own = process.clone();
    let scrape = async move || match tokio::task::spawn_blocking(move || render(&own)).await {
        Ok(Ok(text)) => Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let router = Router::new().route("/metrics", get(scrape));
    listen(&process.options.metrics_addr, router).await.context("cannot listen on --metrics-addr")
}

fn render(process: &Manager) -> Result<String, std::fmt::Error> {
    let context = process.at_work();
    let term = context.as_ref().map(|context| {
        context.metrics.keep_only(|key| context.terraforms.uid_of(key).is_some());
        (&context.metrics, context.run_limiter.load(context.resync_queue.size()))
    });
    metrics::render(&process.counters, process.options.watch_label_selector.name(), term, Timestamp::now())
}

async fn listen(addresses: &ListenAddresses, router: Router) -> std::io::Result<()> {
    if addresses.0.is_empty() {
        return pending().await;
    }
    axum::serve(TcpListener::bind(addresses.0.as_slice()).await?, router).await
}
