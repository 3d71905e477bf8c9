//! Pauses the running command, so that a short one can look at something which the first must not change meanwhile.

use std::process::Command;
use std::time::Duration;

use futures::StreamExt;
use nix::sys::signal::Signal;

use super::lease::LeaseState;
use super::{Exit, Pipe, Supervisor};

const MAX_ERROR_BYTES: usize = 64 << 10;

impl Supervisor {
    /// Stops the process group of the running command until [`Self::resume`]. Returns false, and does nothing, if the
    /// run is stopping or has no lease.
    pub fn pause(&self) -> bool {
        let may_act = self.stop.current().is_none() && self.lease.state() == LeaseState::Valid;
        let Some(group) = self.running.lock().filter(|_| may_act) else { return false };
        self.is_paused.send_replace(true);
        self.reaper.signal_group_of(group, Signal::SIGSTOP);
        true
    }

    pub fn is_paused(&self) -> bool {
        *self.is_paused.borrow()
    }

    /// A command whose lease has expired meanwhile stays frozen.
    pub fn resume(&self) {
        self.is_paused.send_if_modified(std::mem::take);
    }

    /// Runs `command` beside the paused one, and returns how it ended and its stderr. A stop or the time limit kills it.
    pub async fn run_beside(&self, command: Command, limit: Duration) -> Option<(Exit, String)> {
        let (mut child, stdout, stderr) = self.reaper.spawn(command).ok()?;
        let finish = async {
            let mut errors = String::new();
            let mut output = std::pin::pin!(self.output(stdout, stderr));
            while let Some((pipe, line)) = output.next().await {
                if pipe == Pipe::Stderr && errors.len() < MAX_ERROR_BYTES {
                    errors += &line;
                }
            }
            (child.wait().await, errors)
        };
        tokio::select! {
            finished = finish => return Some(finished),
            () = self.stop.triggered() => {}
            () = tokio::time::sleep(limit) => {}
        }
        self.reaper.signal_group(&child, Signal::SIGKILL);
        child.wait().await;
        None
    }
}
