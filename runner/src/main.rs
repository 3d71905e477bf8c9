//! Supervises OpenTofu or Terraform as PID 1 of a pod. It knows nothing of Kubernetes.
//!
//! `serve` -> `service` (gRPC) -> `run` (the steps) -> `engine` (commands, their output) -> `process` (signals)

mod engine;
mod journal;
mod log;
mod process;
mod run;
mod serve;
mod service;
mod source;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use belay_proto::Failure;
use belay_proto::failure::Kind;
use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Cli {
    /// Wait for the controller, and carry out one run for it
    Serve(serve::Options),
    /// Copy this program, to bring it into a pod whose image lacks it
    Install { destination: PathBuf },
}

fn main() -> Result<ExitCode> {
    match Cli::parse() {
        Cli::Serve(options) => {
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            // The work is waiting, so one thread will do, however many cores the node has.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let code = runtime.block_on(serve::serve(options));
            // A write to a log that nobody reads must not keep us alive.
            runtime.shutdown_background();
            code
        }
        Cli::Install { destination } => {
            std::fs::copy(std::env::current_exe()?, &destination)
                .with_context(|| format!("cannot write {}", destination.display()))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn failure(kind: Kind, message: impl Into<String>) -> Failure {
    Failure { kind: kind.into(), message: message.into() }
}
