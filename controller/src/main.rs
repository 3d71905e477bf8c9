//! Keeps Terraform objects applied, through runner pods. docs/architecture.md has the map.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_controller::context::Environment;
use belay_controller::manager::leader::Election;
use belay_controller::manager::{Manager, serve};
use belay_controller::options::{LogEncoding, Options};
use belay_controller::shard;
use kube::{Api, Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{error, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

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
    let manager = Manager::new(client, options, identity, Environment::default())?;

    // There is nothing to drain: runs go on in their pods, and every step is safe to cut short.
    tokio::select! {
        () = lead_whenever_elected(&election, &manager) => {}
        failed = serve::probes(&manager, &election) => failed?,
        failed = serve::metrics(&manager) => failed?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if election.options.release && election.resign().await.is_ok() {
        info!("resigned");
    }
    Ok(())
}

async fn lead_whenever_elected(election: &Election, manager: &Manager) {
    loop {
        let since = election.win().await;
        info!("leading");
        tokio::select! {
            () = election.hold(since) => warn!("lost the leader's Lease; stopped acting"),
            Err(error) = manager.lead() => {
                error!(error = format!("{error:#}"), "cannot start");
                tokio::time::sleep(AFTER_FAILED_START).await;
            }
        }
    }
}

fn start_logging(options: &Options) {
    // Libraries stay quiet at any level, as some can log the bodies of requests. kube's span names the object.
    let filter = Targets::new()
        .with_target("belay_", options.log_level)
        .with_target("kube_runtime::controller", LevelFilter::INFO);
    let format = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false);
    let format = match options.log_encoding {
        LogEncoding::Console => format.boxed(),
        LogEncoding::Json => format.json().with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(format).with(filter).init();
}
