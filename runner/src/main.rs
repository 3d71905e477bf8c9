//! Supervises OpenTofu or Terraform as PID 1 of a pod. It knows nothing of Kubernetes.
//!
//! `serve` -> `service` (gRPC) -> `run` (the steps) -> `engine` (commands, their output) -> `process` (signals)
//!
//! `once` drives a `run` in place of `serve` and a controller. During an apply the `tap` writes a `journal`, from
//! which, with the saved `plan`, a later run can `rebuild` the state.

mod engine;
mod escape;
mod journal;
mod log;
mod module;
mod once;
mod plan;
mod process;
mod providers;
mod rebuild;
mod run;
mod sensitive;
mod serve;
mod service;
mod source;
mod state;
mod tap;
mod turns;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use belay_proto::Failure;
use belay_proto::failure::Kind;
use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Cli {
    /// Wait for the controller, and carry out its runs, one at a time
    Serve(serve::Options),
    /// Plan, apply or destroy a folder with no cluster, after recovering a run that was killed
    Once(once::Options),
    #[command(hide = true)]
    Guard(process::guard::Options),
    /// Copy this program, to bring it into a pod whose image lacks it
    Install { destination: PathBuf },
}

fn main() -> Result<ExitCode> {
    if let Some(provider) = tap::shim::provider() {
        return tap::shim::run(&provider);
    }
    match Cli::parse() {
        Cli::Serve(options) => {
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            block_on(serve::serve(options))
        }
        Cli::Once(options) => block_on(once::once(options)),
        Cli::Guard(options) => process::guard::stand(&options).map(|()| ExitCode::SUCCESS),
        Cli::Install { destination } => {
            std::fs::copy(std::env::current_exe()?, &destination)
                .with_context(|| format!("cannot write {}", destination.display()))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn block_on(main: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    // The work is waiting, so one thread will do, however many cores the node has.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(main);
    // A write to a log that nobody reads must not keep us alive.
    runtime.shutdown_background();
    code
}

fn failure(kind: Kind, message: impl Into<String>) -> Failure {
    Failure { kind: kind.into(), message: message.into() }
}
