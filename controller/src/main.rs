//! Keeps Terraform objects applied, through runner pods. docs/architecture.md has the map.

mod checks;
mod decide;
mod egress;
mod gzip;
mod inputs;
mod memory;
mod metrics;
mod naming;
mod notifications;
mod operator;
mod options;
mod pki;
mod problem;
mod reconcile;
#[cfg(test)]
mod released;
mod runner;
mod shard;
mod state;
mod store;
#[cfg(test)]
mod testing;

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{Api, Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{error, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::egress::{Egress, Proxies};
use crate::metrics::Totals;
use crate::notifications::Notifier;
use crate::operator::leader::Election;
use crate::operator::{Process, serve};
use crate::options::{LogEncoding, Options};

const AFTER_FAILED_START: Duration = Duration::from_secs(5);

/// Unoptimised, the nested futures of a pass take more than the usual 2 MiB. Only what is used becomes memory.
const STACK_BYTES: usize = 16 << 20;

fn main() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(4).thread_stack_size(STACK_BYTES).enable_all().build()?.block_on(run())
}

async fn run() -> Result<()> {
    let options = Options::read()?;
    start_logging(&options);
    options.remarks.iter().for_each(|remark| info!("{remark}"));
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let egress = Egress::new(options.egress.clone(), Proxies::new(|name| std::env::var(name).ok())?);
    let client = Client::try_from(Config::infer().await.context("cannot find the cluster")?)?;
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    let identity = format!("{host}_{:.8}", uuid::Uuid::new_v4().to_string());
    let election = Election {
        leases: Api::namespaced(client.clone(), &options.namespace),
        name: shard::lease_name(options.watch_label_selector.id()),
        identity: identity.clone(),
        options: options.election,
        pulse: Default::default(),
    };
    info!(version = env!("CARGO_PKG_VERSION"), identity, "starting");
    let totals = Totals::default();
    let notifier = Notifier::start(options.events_addr.as_ref(), &egress, totals.clone())?;
    let process = Process { client, options, identity, egress, notifier, totals, term: Default::default() };

    // There is nothing to drain: runs go on in their pods, and every step is safe to cut short.
    tokio::select! {
        () = lead_whenever_elected(&election, &process) => {}
        failed = serve::probes(&process, &election) => failed?,
        failed = serve::metrics(&process) => failed?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if election.options.release && election.resign().await.is_ok() {
        info!("resigned");
    }
    Ok(())
}

async fn lead_whenever_elected(election: &Election, process: &Process) {
    loop {
        let since = election.win().await;
        info!("leading");
        tokio::select! {
            () = election.hold(since) => warn!("lost the leader's Lease; stopped acting"),
            Err(error) = operator::run(process.clone()) => {
                error!(error = format!("{error:#}"), "cannot start");
                tokio::time::sleep(AFTER_FAILED_START).await;
            }
        }
    }
}

fn start_logging(options: &Options) {
    // Libraries stay quiet at any level, as some can log the bodies of requests. kube's span names the object.
    let filter = Targets::new()
        .with_target("belay_controller", options.log_level)
        .with_target("kube_runtime::controller", LevelFilter::INFO);
    let format = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false);
    let format = match options.log_encoding {
        LogEncoding::Console => format.boxed(),
        LogEncoding::Json => format.json().with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(format).with(filter).init();
}
