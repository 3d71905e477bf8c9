//! The runner's command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use belay_runner::{guard, once, serve, shim};
use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Cli {
    /// Wait for the controller, and carry out its runs, one at a time
    Serve(serve::Options),
    /// Plan, apply or destroy a directory with no cluster, after recovering a run that was killed
    Once(once::Options),
    #[command(hide = true)]
    Guard(guard::Options),
    /// Copy this program, to bring it into a pod whose image lacks it
    Install { destination: PathBuf },
}

fn main() -> Result<ExitCode> {
    if let Some(provider) = shim::provider() {
        return shim::run(&provider);
    }
    match Cli::parse() {
        Cli::Serve(options) => {
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            block_on(serve::serve(options))
        }
        Cli::Once(options) => block_on(once::once(options)),
        Cli::Guard(options) => guard::run(&options).map(|()| ExitCode::SUCCESS),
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
    // A write to a log that nobody reads must not keep the runner alive.
    runtime.shutdown_background();
    code
}
