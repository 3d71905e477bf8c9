//! The `serve` command: listens for the controller, and exits only when no result would be lost.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_proto::runner_server::RunnerServer;
use belay_proto::{limits, tls_files};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use crate::log::{Log, console};
use crate::process::{StopSignal, Supervisor, watch_signals};
use crate::run::{JournalSink, RunEnvironment};
use crate::service::Service;

/// How long the last replies and log lines may take before the runner exits without them.
const FLUSH: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on [default: port 30000 on all IPv6 and IPv4 addresses]
    #[arg(long)]
    listen: Option<SocketAddr>,
    /// The folder with tls.crt, tls.key, and the ca.crt that signed the controller's certificate
    #[arg(long)]
    tls_dir: PathBuf,
    /// The scratch folder for sources, plans and state
    #[arg(long, default_value = "/tmp")]
    work_dir: PathBuf,
    /// The time between SIGTERM and the SIGKILL that follows it
    #[arg(long, default_value_t = 600)]
    grace_seconds: u32,
    /// The form of the log on standard output
    #[arg(long, env = "BELAY_LOG_FORMAT", value_enum, ignore_case = true, default_value = "text")]
    log_format: console::Format,
    /// A folder of providers, which any number of runners may share
    #[arg(long, env = "BELAY_PROVIDER_CACHE")]
    provider_cache: Option<PathBuf>,
    /// Log where the time of each plan goes in its providers
    #[arg(long, env = "BELAY_PROFILE", value_parser = clap::builder::FalseyValueParser::new())]
    profile: bool,
}

pub async fn serve(options: Options) -> Result<ExitCode> {
    let log = Log::default();
    let grace = Duration::from_secs(options.grace_seconds.into());
    let stop = StopSignal::new(grace);
    let work_dir = options
        .work_dir
        .canonicalize()
        .with_context(|| format!("cannot use {}", options.work_dir.display()))?;
    let supervisor = Arc::new(Supervisor::start(stop.clone(), log.clone())?);
    let service = Arc::new(Service::new(RunEnvironment {
        work_dir,
        supervisor,
        log,
        journal_sink: JournalSink::Controller,
        checkout: None,
        has_shared_hostname: false,
        provider_cache: options.provider_cache.map(std::path::absolute).transpose()?,
        profile: options.profile,
    }));
    let signalled = watch_signals(stop, service.slot.logs())?;
    let console = tokio::spawn(print_each(service.slot.logs(), options.log_format));

    let listener = bind(options.listen).await.context("cannot listen")?;
    let address = listener.local_addr()?;
    let (shut_down, shutdown) = oneshot::channel::<()>();
    let (_health, health_service) = tonic_health::server::health_reporter();
    let server = Server::builder()
        .tls_config(tls_config(&options.tls_dir)?)?
        .add_service(health_service)
        .add_service(RunnerServer::from_arc(Arc::clone(&service)).max_decoding_message_size(limits::MESSAGE))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), async {
            let _ = shutdown.await;
        });
    let server = tokio::spawn(server);
    // The first random bytes take tens of milliseconds to gather, so this is done before the controller calls.
    let _ = aws_lc_rs::rand::fill(&mut [0]);
    service
        .slot
        .environment()
        .log
        .notice(format!("Runner {} listening on {address}", env!("CARGO_PKG_VERSION")));

    let code = wait_until_done(&service, signalled, grace).await;
    service.slot.environment().log.close();
    drop(shut_down);
    let _ = timeout(FLUSH, async { tokio::join!(server, console) }).await;
    Ok(code)
}

async fn print_each(mut logs: watch::Receiver<Log>, format: console::Format) -> std::io::Result<()> {
    loop {
        let log = logs.borrow_and_update().clone();
        console::print(log, format).await?;
        if !logs.has_changed().unwrap_or_default() {
            return Ok(());
        }
    }
}

async fn wait_until_done(
    service: &Service,
    mut signalled: watch::Receiver<bool>,
    grace: Duration,
) -> ExitCode {
    let must_exit = async {
        let _ = signalled.wait_for(|signalled| *signalled).await;
        // The stop signal is triggered by now, so no run can start after this check.
        let _ = timeout(grace, service.slot.idle()).await;
    };
    let released = tokio::select! {
        () = service.released.notified() => true,
        () = must_exit => false,
        () = service.slot.idle_timeout() => false,
    };
    let RunEnvironment { log, supervisor, .. } = service.slot.environment();
    let Some(run) = service.slot.run() else {
        supervisor.stop.trigger("the runner is exiting", None);
        log.notice("No run was started; exiting");
        return ExitCode::SUCCESS;
    };
    run.wait_finished().await;
    if !released {
        log.warn("The grace period is over and the controller has not collected the result; exiting");
        return ExitCode::FAILURE;
    }
    log.notice("The controller has stored the result; exiting");
    let failed = run.status().result.is_some_and(|result| result.failure.is_some());
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn bind(address: Option<SocketAddr>) -> std::io::Result<TcpListener> {
    // The IPv6 wildcard takes IPv4 too. The second address is for kernels without IPv6.
    let wildcards = [
        (Ipv6Addr::UNSPECIFIED, belay_proto::PORT).into(),
        (Ipv4Addr::UNSPECIFIED, belay_proto::PORT).into(),
    ];
    TcpListener::bind(if address.is_some() { address.as_slice() } else { &wildcards }).await
}

fn tls_config(dir: &Path) -> Result<ServerTlsConfig> {
    let read = |name: &str| {
        std::fs::read(dir.join(name)).with_context(|| format!("cannot read {}", dir.join(name).display()))
    };
    Ok(ServerTlsConfig::new()
        .identity(Identity::from_pem(read(tls_files::CERTIFICATE)?, read(tls_files::KEY)?))
        .client_ca_root(Certificate::from_pem(read(tls_files::AUTHORITY)?)))
}
