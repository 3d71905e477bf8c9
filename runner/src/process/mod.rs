//! Supervises one command at a time: starts it in its own session, reads its output, stops it in stages, and leaves
//! no process behind once the run has ended. Nothing here knows what the command does.

pub mod guard;
mod lease;
pub mod memory;
mod output;
mod pause;
mod reaper;
mod shutdown;
mod shutdown_progress;
mod signals;
mod stop;

use std::io;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::stream::{self, Stream, StreamExt};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::lease::Lease;
use self::lease::LeaseState;
pub use self::output::Pipe;
pub use self::reaper::Exit;
use self::reaper::{Child, Reaper};
pub use self::shutdown::{GracePolicy, ShutdownStage};
use self::shutdown_progress::{Position, ShutdownProgress};
pub use self::signals::watch_signals;
use self::stop::Stop;
pub use self::stop::StopSignal;
use crate::log::Log;

/// Waiting on a timer makes the runtime read the pipes first.
const READ_OUTPUT: Duration = Duration::from_millis(1);
/// How long a command's output may stay open after it has exited, before the processes that it left are ended.
const OUTPUT_CLOSES_WITHIN: Duration = Duration::from_millis(500);

pub struct Ended {
    pub exit: Exit,
    /// True if the shutdown went past the first interrupt. The engine then skips its own clean-up.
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
    pub stop: StopSignal,
    pub lease: Lease,
    pub shutdown: ShutdownProgress,
    guarded: bool,
    guards: Mutex<Vec<Pid>>,
    keeps_descendants: AtomicBool,
    running: Mutex<Option<Pid>>,
    is_paused: watch::Sender<bool>,
    output_is_needed: watch::Sender<()>,
    log: Log,
}

impl Supervisor {
    pub fn start(stop: StopSignal, log: Log) -> io::Result<Self> {
        Ok(Self {
            reaper: Reaper::start()?,
            stop,
            lease: Lease::default(),
            shutdown: ShutdownProgress::default(),
            guarded: false,
            guards: Mutex::default(),
            keeps_descendants: AtomicBool::new(false),
            running: Mutex::default(),
            is_paused: watch::Sender::default(),
            output_is_needed: watch::Sender::default(),
            log,
        })
    }

    /// A supervisor for the next run of the same process. It shares the stop signal.
    pub fn successor(&self, log: Log) -> Self {
        Self {
            reaper: Arc::clone(&self.reaper),
            stop: self.stop.clone(),
            lease: Lease::default(),
            shutdown: ShutdownProgress::default(),
            guarded: self.guarded,
            guards: Mutex::default(),
            keeps_descendants: AtomicBool::new(false),
            running: Mutex::default(),
            is_paused: watch::Sender::default(),
            output_is_needed: watch::Sender::default(),
            log,
        }
    }

    /// For a runner that is not a container's first process. See [`guard`].
    pub fn guarded(self) -> Self {
        Self { guarded: true, ..self }
    }

    /// Runs `work`, during which a command that changes nothing and succeeds may leave processes for the later ones,
    /// such as a tunnel that a data source has opened. Returns only when they are gone.
    pub async fn keeping_descendants<T>(&self, work: impl Future<Output = T>) -> T {
        self.keeps_descendants.store(true, Ordering::Relaxed);
        let output = work.await;
        self.keeps_descendants.store(false, Ordering::Relaxed);
        self.end_descendants().await;
        output
    }

    /// Runs `command` and passes each line of its output, with the newline, to `on_line`. Returns only when the
    /// command is gone, and so are all descendants that are not kept. The future must not be dropped before then.
    pub async fn run(
        &self,
        command: Command,
        policy: GracePolicy,
        mut on_line: impl FnMut(Pipe, &str),
    ) -> Result<Ended, NotRun> {
        tokio::select! {
            biased;
            () = self.stop.triggered() => return Err(NotRun::Stopping),
            state = self.lease.changed_from(LeaseState::Expired) => if state == LeaseState::Revoked {
                return Err(NotRun::Stopping);
            },
        }
        let (mut child, stdout, stderr) = self.reaper.spawn(command)?;
        *self.running.lock() = Some(child.pid);
        let guard = self.guarded.then(|| self.start_guard(&child)).flatten();
        let drain = self.output(stdout, stderr).for_each(|(pipe, line)| {
            on_line(pipe, &line);
            std::future::ready(())
        });
        let mut drain = pin!(drain.fuse());
        let mut is_drained = false;
        let ended = {
            let mut waiting = pin!(self.wait_or_stop(&mut child, policy));
            loop {
                tokio::select! {
                    ended = &mut waiting => break ended,
                    () = &mut drain => is_drained = true,
                }
            }
        };
        *self.running.lock() = None;
        // A command may have exited just before its pause, which has then stopped the processes that it left.
        if self.is_paused.send_replace(false) {
            let _ = killpg(child.pid, Signal::SIGCONT);
        }
        let may_keep = self.keeps_descendants.load(Ordering::Relaxed)
            && matches!((policy, ended.exit), (GracePolicy::Short, Exit::Code(0 | 2)))
            && self.stop.current().is_none();
        if may_keep && !is_drained {
            is_drained = timeout(OUTPUT_CLOSES_WITHIN, &mut drain).await.is_ok();
        }
        if !(may_keep && is_drained) {
            // Leftover processes hold the pipes open, so reading ends only after this.
            self.end_descendants().await;
        } else if let Some(guard) = guard.filter(|_| killpg(child.pid, None).is_err()) {
            self.reaper.signal(&guard, Signal::SIGKILL);
        }
        if !is_drained {
            drain.await;
        }
        Ok(ended)
    }

    /// Returns when the lines that the running command has printed so far have been passed on.
    pub async fn read_output(&self) {
        self.output_is_needed.send_replace(());
        sleep(READ_OUTPUT).await;
    }

    fn output(&self, stdout: Receiver, stderr: Receiver) -> impl Stream<Item = (Pipe, String)> {
        let lines = |pipe, source| output::lines(pipe, source, self.output_is_needed.subscribe());
        stream::select(lines(Pipe::Stdout, stdout), lines(Pipe::Stderr, stderr))
    }

    async fn end_descendants(&self) {
        let ended = self.reaper.end_all_children().await;
        let guards = std::mem::take(&mut *self.guards.lock());
        let leftovers = ended.iter().filter(|pid| !guards.contains(pid)).count();
        if leftovers > 0 {
            self.log.warn(format!("Ended {leftovers} process(es) that outlived the engine"));
        }
    }

    async fn wait_or_stop(&self, child: &mut Child, policy: GracePolicy) -> Ended {
        let mut stops = self.stop.subscribe();
        let mut positions = self.shutdown.subscribe();
        let mut pauses = self.is_paused.subscribe();
        let mut state = LeaseState::Valid;
        let mut waiting_for = None;
        loop {
            let position = positions.borrow_and_update().clone();
            let next =
                stops.borrow_and_update().as_ref().and_then(|stop| next_stage(stop, &position, policy));
            if next.is_some_and(|(stage, _)| stage == ShutdownStage::Interrupt)
                && waiting_for != position.deferred_for
            {
                waiting_for = position.deferred_for;
                if let Some(address) = &waiting_for {
                    self.log.notice(format!("The interrupt waits for the provisioners of {address}"));
                }
            }
            let (stage, due) = next.unwrap_or((ShutdownStage::Kill, Instant::now()));
            tokio::select! {
                biased;
                exit = child.wait() => return Ended { exit, forced: self.shutdown.has_reached(ShutdownStage::InterruptAgain) },
                new = self.lease.changed_from(state) => {
                    state = new;
                    self.enforce_lease(child, state);
                }
                _ = pauses.changed() => if state == LeaseState::Valid && !self.is_paused() {
                    self.reaper.signal_group(child, Signal::SIGCONT);
                },
                _ = stops.changed() => {}
                _ = positions.changed() => {}
                () = sleep_until(due), if next.is_some() => self.escalate(child, stage),
            }
        }
    }

    fn start_guard(&self, child: &Child) -> Option<Child> {
        let started = guard::command(child.pid).and_then(|guard| self.reaper.spawn(guard));
        let warn =
            |error| self.log.warn(format!("If the runner is killed, the engine may outlive it: {error}"));
        let (guard, ..) = started.map_err(warn).ok()?;
        self.guards.lock().push(guard.pid);
        Some(guard)
    }

    fn enforce_lease(&self, child: &Child, state: LeaseState) {
        let (signal, what) = match state {
            LeaseState::Expired => {
                (Signal::SIGSTOP, "The controller has not renewed this run's lease: froze the engine")
            }
            LeaseState::Valid if self.is_paused() => return self.log.warn("The lease is renewed"),
            LeaseState::Valid if self.lease.may_thaw() => {
                (Signal::SIGCONT, "The lease is renewed: thawed the engine")
            }
            LeaseState::Valid => {
                (Signal::SIGKILL, "The backend's lock may have expired during the freeze: killed the engine")
            }
            LeaseState::Revoked => (Signal::SIGKILL, "Another run has taken over: killed the engine"),
        };
        self.reaper.signal_group(child, signal);
        self.log.warn(what);
    }

    fn escalate(&self, child: &Child, stage: ShutdownStage) {
        self.shutdown.reach(stage);
        match stage {
            ShutdownStage::Interrupt => {
                self.log.notice("Sent one SIGINT to the engine; waiting for it to save its state and exit");
                self.reaper.signal(child, Signal::SIGINT);
            }
            ShutdownStage::CancelCalls => {}
            ShutdownStage::InterruptAgain => {
                self.log.warn("Time is running out: sent a second SIGINT, which abandons work in flight");
                self.reaper.signal(child, Signal::SIGINT);
            }
            ShutdownStage::Kill => {
                self.log.warn("The engine is still running: sent SIGKILL to its process group");
                self.reaper.signal_group(child, Signal::SIGKILL);
            }
        }
    }
}

/// An interrupt that waits for a provisioner is due, at the latest, when calls are cancelled.
fn next_stage(stop: &Stop, position: &Position, policy: GracePolicy) -> Option<(ShutdownStage, Instant)> {
    let stage = ShutdownStage::ALL.into_iter().find(|stage| Some(*stage) > position.reached)?;
    let timed_as =
        if position.deferred_for.is_some() { stage.max(ShutdownStage::CancelCalls) } else { stage };
    Some((stage, stop.since + timed_as.due_after(stop.grace, policy)))
}
