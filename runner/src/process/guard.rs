//! Ends the engine's process group if the runner is killed.
//!
//! In a pod the kernel does that, because the runner is PID 1. Elsewhere the engine, its providers and its
//! provisioners would continue to make changes that nobody records.

use std::io;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, getpid, getppid};

const GROUP_POLL: Duration = Duration::from_secs(1);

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

/// Waits for the runner to die. If the group ends first, so does the guard, because the group's id may be reused.
pub fn run(options: &Options) -> Result<()> {
    let death = SigSet::from(Signal::SIGUSR1);
    death.thread_block()?;
    let group = Pid::from_raw(options.group);
    std::thread::spawn(move || {
        while killpg(group, None).is_ok() {
            std::thread::sleep(GROUP_POLL);
        }
        let _ = kill(getpid(), Signal::SIGKILL);
    });
    nix::sys::prctl::set_pdeathsig(Signal::SIGUSR1)?;
    while getppid().as_raw() == options.runner {
        death.wait()?;
    }
    Ok(killpg(group, Signal::SIGKILL)?)
}
