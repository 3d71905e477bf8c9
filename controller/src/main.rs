//! Belay's controller, which applies Terraform objects through runner pods. See docs/architecture.md.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_controller::client::with_deadlines;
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

const RESTART_DELAY: Duration = Duration::from_secs(5);

/// In a debug build, the nested futures of a reconcile need more than the default 2 MiB. Unused stack costs no memory.
const STACK_BYTES: usize = 16 << 20;

fn main() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(4).thread_stack_size(STACK_BYTES).enable_all().build()?.block_on(run())
}

async fn run() -> Result<()> {
    let options = Options::read()?;
    start_logging(&options);
    for notice in &options.notices {
        info!("{notice}");
    }
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let client = Client::try_from(Config::infer().await.context("cannot find the cluster")?)?;
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    let identity = format!("{host}_{:.8}", uuid::Uuid::new_v4().to_string());
    let election = Election {
        leases: Api::namespaced(with_deadlines(client.clone()), &options.namespace),
        name: shard::lease_name(options.watch_label_selector.id()),
        identity: identity.clone(),
        options: options.election,
        health: Default::default(),
    };
    info!(version = env!("CARGO_PKG_VERSION"), identity, "starting");
    let manager = Manager::new(client, options, identity, Environment::default())?;

    // There is nothing to drain: runs continue in their pods, and every step is safe to interrupt.
    tokio::select! {
        biased;
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        failed = serve::probes(&manager, &election) => failed?,
        failed = serve::metrics(&manager) => failed?,
        () = lead_whenever_elected(&election, &manager) => {}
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
            biased;
            () = election.hold(since) => warn!("lost the leader's Lease; stopped acting"),
            Err(error) = manager.lead() => {
                error!(error = format!("{error:#}"), "cannot start");
                tokio::time::sleep(RESTART_DELAY).await;
            }
        }
    }
}

fn start_logging(options: &Options) {
    // Libraries are silent at every level, because some log request bodies. kube's span is kept, as it names the object.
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
