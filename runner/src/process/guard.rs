//! Ends the engine's process group if the runner is killed.
//!
//! In a pod the kernel does that, because the runner is PID 1. Elsewhere the engine, its providers and its
//! provisioners would continue to make changes that nobody records.

use std::io;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpid, getppid};

#[derive(clap::Args)]
pub struct Options {
    runner: i32,
    #[arg(value_parser = clap::value_parser!(i32).range(2..))]
    group: i32,
}

pub fn command(group: Pid) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("guard").args([getpid(), group].map(|pid| pid.to_string()));
    Ok(command)
}

/// Waits for the runner to die. If the command ends first, the runner kills the guard with the other leftover
/// processes.
pub fn run(options: &Options) -> Result<()> {
    let death = SigSet::from(Signal::SIGUSR1);
    death.thread_block()?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGUSR1)?;
    while getppid().as_raw() == options.runner {
        death.wait()?;
    }
    Ok(killpg(Pid::from_raw(options.group), Signal::SIGKILL)?)
}
