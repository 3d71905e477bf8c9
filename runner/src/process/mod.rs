//! Supervision of one command at a time: start it apart from us, drain it, stop it by the ladder, and leave
//! nothing behind. Nothing here knows what the command does.

mod descent;
pub mod guard;
mod ladder;
mod lease;
pub mod memory;
mod reaper;
mod stop;

use std::io;
use std::process::Command;
use std::sync::Arc;

use futures::stream::{self, Stream, StreamExt};
use nix::sys::signal::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep_until};

use self::descent::{Descent, Position};
pub use self::ladder::{Patience, Rung};
pub use self::lease::Lease;
use self::lease::Standing;
pub use self::reaper::Exit;
use self::reaper::{Child, Reaper};
use self::stop::Stop;
pub use self::stop::StopSwitch;
use crate::log::Log;

/// A longer line is passed on in pieces, so that a command cannot make us buffer without bound.
const MAX_LINE_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipe {
    Stdout,
    Stderr,
}

pub struct Ended {
    pub exit: Exit,
    /// Whether we went past the first interrupt. The engine then skips its own clean-up.
    pub forced: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NotRun {
    #[error("the runner is stopping")]
    Stopping,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Supervisor {
    reaper: Arc<Reaper>,
    pub stop: StopSwitch,
    pub lease: Lease,
    pub descent: Descent,
    guarded: bool,
    log: Log,
}

impl Supervisor {
    pub fn start(stop: StopSwitch, log: Log) -> io::Result<Self> {
        Ok(Self {
            reaper: Reaper::start()?,
            stop,
            lease: Lease::default(),
            descent: Descent::default(),
            guarded: false,
            log,
        })
    }

    /// For the next run of the same process, which a stop still concerns.
    pub fn successor(&self, log: Log) -> Self {
        Self {
            reaper: Arc::clone(&self.reaper),
            stop: self.stop.clone(),
            lease: Lease::default(),
            descent: Descent::default(),
            guarded: self.guarded,
            log,
        }
    }

    /// For a runner that is not a container's first process. See [`guard`].
    pub fn guarded(self) -> Self {
        Self { guarded: true, ..self }
    }

    /// Runs `command` and hands over each line of its output, line end included. Returns only when the
    /// command and all that it started are gone. The future must not be dropped before then.
    pub async fn run(
        &self,
        command: Command,
        patience: Patience,
        mut on_line: impl FnMut(Pipe, &str),
    ) -> Result<Ended, NotRun> {
        tokio::select! {
            biased;
            () = self.stop.thrown() => return Err(NotRun::Stopping),
            standing = self.lease.leaves(Standing::Lapsed) => if standing == Standing::Revoked {
                return Err(NotRun::Stopping);
            },
        }
        let (mut child, stdout, stderr) = self.reaper.spawn(command)?;
        let guarded = self.guarded && self.post_guard(&child);
        let drain = stream::select(lines(Pipe::Stdout, stdout), lines(Pipe::Stderr, stderr)).for_each(
            |(pipe, line)| {
                on_line(pipe, &line);
                std::future::ready(())
            },
        );
        let watch_over = async {
            let ended = self.wait_or_stop(&mut child, patience).await;
            // Leftovers hold the pipes open, so draining ends only after this.
            let leftovers = self.reaper.end_all_children().await.saturating_sub(guarded.into());
            (ended, leftovers)
        };
        let ((), (ended, leftovers)) = tokio::join!(drain, watch_over);
        if leftovers > 0 {
            self.log.warn(format!("Ended {leftovers} process(es) that outlived the engine"));
        }
        Ok(ended)
    }

    async fn wait_or_stop(&self, child: &mut Child, patience: Patience) -> Ended {
        let (mut stops, mut positions) = (self.stop.subscribe(), self.descent.subscribe());
        let mut standing = Standing::Valid;
        let mut waiting_for = None;
        loop {
            let position = positions.borrow_and_update().clone();
            let next =
                stops.borrow_and_update().as_ref().and_then(|stop| next_rung(stop, &position, patience));
            if next.is_some_and(|(rung, _)| rung == Rung::Interrupt) && waiting_for != position.deferred_for {
                waiting_for = position.deferred_for;
                waiting_for.iter().for_each(|address| {
                    self.log.notice(format!("The interrupt waits for the provisioners of {address}"));
                });
            }
            let (rung, due) = next.unwrap_or((Rung::Kill, Instant::now()));
            tokio::select! {
                biased;
                exit = child.wait() => return Ended { exit, forced: self.descent.has_reached(Rung::InterruptAgain) },
                new = self.lease.leaves(standing) => {
                    standing = new;
                    self.obey_lease(child, standing);
                }
                _ = stops.changed() => {}
                _ = positions.changed() => {}
                () = sleep_until(due), if next.is_some() => self.step_down(child, rung),
            }
        }
    }

    fn post_guard(&self, child: &Child) -> bool {
        let posted = guard::command(child.pid).and_then(|guard| self.reaper.spawn(guard));
        let warn =
            |error| self.log.warn(format!("If the runner is killed, the engine may outlive it: {error}"));
        posted.map_err(warn).is_ok()
    }

    fn obey_lease(&self, child: &Child, standing: Standing) {
        let (signal, what) = match standing {
            Standing::Lapsed => {
                (Signal::SIGSTOP, "The controller has not renewed this run's lease: froze the engine")
            }
            Standing::Valid if self.lease.may_thaw() => {
                (Signal::SIGCONT, "The lease is renewed: thawed the engine")
            }
            Standing::Valid => {
                (Signal::SIGKILL, "The backend's lock may have expired during the freeze: killed the engine")
            }
            Standing::Revoked => (Signal::SIGKILL, "Another run has taken over: killed the engine"),
        };
        self.reaper.signal_group(child, signal);
        self.log.warn(what);
    }

    fn step_down(&self, child: &Child, rung: Rung) {
        self.descent.reach(rung);
        match rung {
            Rung::Interrupt => {
                self.log.notice("Sent one SIGINT to the engine; waiting for it to save its state and exit");
                self.reaper.signal(child, Signal::SIGINT);
            }
            Rung::CancelCalls => {}
            Rung::InterruptAgain => {
                self.log.warn("Time is running out: sent a second SIGINT, which abandons work in flight");
                self.reaper.signal(child, Signal::SIGINT);
            }
            Rung::Kill => {
                self.log.warn("The engine is still running: sent SIGKILL to its process group");
                self.reaper.signal_group(child, Signal::SIGKILL);
            }
        }
    }
}

/// An interrupt that waits for a provisioner does so only until calls are cancelled too.
fn next_rung(stop: &Stop, position: &Position, patience: Patience) -> Option<(Rung, Instant)> {
    let rung = Rung::ALL.into_iter().find(|rung| Some(*rung) > position.reached)?;
    let timed_as = if position.deferred_for.is_some() { rung.max(Rung::CancelCalls) } else { rung };
    Some((rung, stop.since + timed_as.due_after(stop.grace, patience)))
}

fn lines(pipe: Pipe, source: pipe::Receiver) -> impl Stream<Item = (Pipe, String)> {
    stream::unfold(BufReader::new(source), move |mut reader| async move {
        let mut line = Vec::new();
        match (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => None,
            Ok(_) => Some(((pipe, String::from_utf8_lossy(&line).into_owned()), reader)),
        }
    })
}
