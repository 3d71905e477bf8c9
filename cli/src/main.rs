//! `belay`, the CLI for Terraform objects. It acts with the user's own permissions, through the Kubernetes API.

mod args;
mod cluster;
mod commands;
mod connection;
mod exit;
mod follow;
mod log;
mod manifest;
mod object;
mod output;
mod request;

use std::future::pending;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Args;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::output::{Style, err};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let exit = run(args).await.unwrap_or_else(|error| {
        let exit = Exit::of(&error);
        if exit != Exit::ClosedPipe {
            err!(Style::Bad.on("error: "), format!("{error:#}"));
        }
        exit
    });
    output::bar::hide();
    // Returning from main would wait for the thread of an unanswered prompt.
    std::process::exit(exit as i32);
}

async fn run(args: Args) -> Result<Exit> {
    if let Some(done) = commands::offline(&args) {
        return done;
    }
    let cluster = Cluster::connect(args.connection).await?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let deadline = async {
        match args.timeout.filter(|timeout| !timeout.is_zero()) {
            Some(timeout) => tokio::time::sleep(timeout).await,
            None => pending().await,
        }
    };
    let outcome = tokio::select! {
        outcome = commands::run(&cluster, args.command) => outcome,
        () = deadline => Err(Exit::TimedOut.because("--timeout has passed. Work that has started in the cluster continues.")),
        _ = interrupt.recv() => Ok(Exit::Interrupted),
        _ = terminate.recv() => Ok(Exit::Interrupted),
        _ = hang_up.recv() => Ok(Exit::Interrupted),
    };
    tokio::select! {
        () = cluster.clean_up() => {}
        _ = interrupt.recv() => {}
    }
    outcome
}
