//! The signals that the runner itself receives.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::StopSignal;
use crate::log::Log;

/// Triggers `stop` on SIGTERM and SIGINT. The returned receiver becomes true at the first of them.
pub fn watch_signals(stop: StopSignal, logs: watch::Receiver<Log>) -> io::Result<watch::Receiver<bool>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (signalled, receiver) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            let name = tokio::select! {
                _ = terminate.recv() => "SIGTERM",
                _ = interrupt.recv() => "SIGINT",
                _ = hangup.recv() => {
                    logs.borrow().notice("Received SIGHUP; ignoring it");
                    continue;
                }
            };
            let log = logs.borrow().clone();
            // Logged first, so that this line precedes the supervisor's reaction.
            match stop.current() {
                None => log.warn(format!("Received {name}; stopping")),
                Some(_) => log
                    .notice(format!("Received {name} while already stopping; the deadline does not change")),
            }
            stop.trigger(&format!("the runner received {name}"), None);
            signalled.send_replace(true);
        }
    });
    Ok(receiver)
}
