//! The single owner of `waitpid`.
//!
//! As PID 1, or as a subreaper elsewhere, the runner inherits every orphan, so it must wait for any child. That would
//! steal exit statuses from `tokio::process`, which the runner therefore never uses.
//!
//! Spawning, signalling and reaping all hold one mutex. A pid cannot be reused until it is reaped, so a signal never
//! reaches an unrelated process.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid, setsid};
use parking_lot::Mutex;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// The kernel does not announce an adopted orphan, so ending all children has to poll.
const SWEEP_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(Signal),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "exited with code {code}"),
            Exit::Signal(signal) => write!(f, "was killed by {signal}"),
        }
    }
}

pub struct Child {
    pub pid: Pid,
    exit: oneshot::Receiver<Exit>,
}

impl Child {
    pub async fn wait(&mut self) -> Exit {
        // The sender is dropped unused only if the child ended in a way that `nix` cannot name.
        (&mut self.exit).await.unwrap_or(Exit::Signal(Signal::SIGKILL))
    }
}

type Waiters = HashMap<Pid, oneshot::Sender<Exit>>;

pub struct Reaper {
    waiters: Mutex<Waiters>,
}

impl Reaper {
    pub fn start() -> io::Result<Arc<Self>> {
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut child_exits = signal(SignalKind::child())?;
        let reaper = Arc::new(Self { waiters: Mutex::default() });
        let shared = Arc::clone(&reaper);
        tokio::spawn(async move {
            while child_exits.recv().await.is_some() {
                reap(&mut shared.waiters.lock());
            }
        });
        Ok(reaper)
    }

    /// Starts `command` with no terminal and no input, so that any prompt fails at once.
    pub fn spawn(&self, mut command: Command) -> io::Result<(Child, pipe::Receiver, pipe::Receiver)> {
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        let stdout = pipe::Receiver::from_owned_fd(OwnedFd::from(stdout))?;
        let stderr = pipe::Receiver::from_owned_fd(OwnedFd::from(stderr))?;
        command.stdin(Stdio::null()).stdout(stdout_writer).stderr(stderr_writer);
        detach(&mut command);

        let mut waiters = self.waiters.lock();
        let pid = Pid::from_raw(command.spawn()?.id().cast_signed());
        let (sender, exit) = oneshot::channel();
        waiters.insert(pid, sender);
        Ok((Child { pid, exit }, stdout, stderr))
    }

    pub fn signal(&self, child: &Child, signal: Signal) {
        self.unless_reaped(child.pid, |pid| kill(pid, signal));
    }

    pub fn signal_group(&self, child: &Child, signal: Signal) {
        self.signal_group_of(child.pid, signal);
    }

    pub fn signal_group_of(&self, child: Pid, signal: Signal) {
        self.unless_reaped(child, |pid| killpg(pid, signal));
    }

    fn unless_reaped(&self, child: Pid, send: impl FnOnce(Pid) -> nix::Result<()>) {
        let waiters = self.waiters.lock();
        if waiters.contains_key(&child) {
            // This fails only for a process that has just ended, which is harmless.
            let _ = send(child);
        }
    }

    /// Kills and reaps children until none is left, and returns them. The runner adopts their orphans
    /// in turn, so this ends every descendant, even one that left the process group.
    pub async fn end_all_children(&self) -> HashSet<Pid> {
        let mut ended = HashSet::new();
        loop {
            {
                let mut waiters = self.waiters.lock();
                if !reap(&mut waiters) {
                    return ended;
                }
                for pid in children() {
                    let _ = kill(pid, Signal::SIGKILL);
                    ended.insert(pid);
                }
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
}

/// Gives the command its own session and process group, and makes it ignore SIGHUP, which would end it with its lock
/// held.
#[allow(unsafe_code, reason = "std has no stable way to call setsid between fork and exec")]
fn detach(command: &mut Command) {
    // SAFETY: setsid and signal are async-signal-safe, and SIG_IGN installs no handler.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            nix::sys::signal::signal(Signal::SIGHUP, SigHandler::SigIgn)?;
            Ok(())
        });
    }
}

/// Reaps every child that has ended. Returns whether any child is left.
fn reap(waiters: &mut Waiters) -> bool {
    loop {
        let (pid, exit) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) => (pid, Exit::Code(code)),
            Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, Exit::Signal(signal)),
            Ok(WaitStatus::StillAlive) => return true,
            Err(Errno::ECHILD) => {
                waiters.clear();
                return false;
            }
            // A death by a real-time signal: the child is reaped, but its pid is lost with the error.
            Err(Errno::EINVAL) => {
                waiters.retain(|pid, _| kill(*pid, None).is_ok());
                continue;
            }
            Ok(_) | Err(_) => continue,
        };
        if let Some(waiter) = waiters.remove(&pid) {
            let _ = waiter.send(exit);
        }
    }
}

fn children() -> Vec<Pid> {
    let us = getpid();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            let stat = fs::read(entry.path().join("stat")).ok()?;
            (parent_in(&String::from_utf8_lossy(&stat))? == us).then_some(pid)
        })
        .collect()
}

/// Reads `pid (name) state ppid ...`, where the name may hold spaces and parentheses.
fn parent_in(stat: &str) -> Option<Pid> {
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_pose_as_a_parent() {
        assert_eq!(parent_in("12 (a) S 1 (b) R 7 12 12 0"), Some(Pid::from_raw(7)));
    }
}
