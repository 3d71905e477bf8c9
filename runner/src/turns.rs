//! Which run a runner is at. Most have one. A warm runner has one after another, which share only the stop switch
//! and what `run::warm` keeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belay_proto::Blob;
use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use crate::log::Log;
use crate::run::{Host, Run};

pub struct Turn {
    number: u32,
    pub host: Host,
    pub uploads: HashMap<Blob, Bytes>,
    pub run: Option<Arc<Run>>,
    /// The id of the run before.
    previous: Option<String>,
    idle_until: Option<Instant>,
}

pub struct Turns {
    current: watch::Sender<Turn>,
    /// That of the current turn.
    log: watch::Sender<Log>,
}

impl Turn {
    /// Whether a run may be set up under this number.
    pub fn check_open(&self, number: u32) -> Result<(), Status> {
        let refusal = match &self.run {
            Some(run) => format!("this runner already has run {:?}", run.id),
            None if number != self.number => format!("this runner is at turn {}, not {number}", self.number),
            None => return Ok(()),
        };
        Err(Status::failed_precondition(refusal))
    }
}

impl Turns {
    pub fn new(host: Host) -> Self {
        let log = watch::Sender::new(host.log.clone());
        let first =
            Turn { number: 0, host, uploads: HashMap::new(), run: None, previous: None, idle_until: None };
        Self { current: watch::Sender::new(first), log }
    }

    pub fn host(&self) -> Host {
        self.current.borrow().host.clone()
    }

    pub fn run(&self) -> Option<Arc<Run>> {
        self.current.borrow().run.clone()
    }

    pub fn logs(&self) -> watch::Receiver<Log> {
        self.log.subscribe()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Turn) -> Result<T, Status>) -> Result<T, Status> {
        let mut outcome = Err(Status::internal("the turn was not looked at"));
        self.current.send_modify(|turn| outcome = change(turn));
        outcome
    }

    pub fn has_stayed_after(&self, run_id: &str) -> bool {
        self.current.borrow().previous.as_deref() == Some(run_id)
    }

    /// Begins the next turn, unless another call has.
    pub fn stay_after(&self, run_id: &str, time: Duration) {
        self.current.send_modify(|turn| {
            if turn.run.as_ref().is_none_or(|run| run.id != run_id) {
                return;
            }
            let log = Log::default();
            let supervisor = Arc::new(turn.host.supervisor.successor(log.clone()));
            turn.host.log.notice("The controller has stored the result; staying for the next run");
            // Whoever reads the old log to its end then finds the new one.
            self.log.send_replace(log.clone()).close();
            *turn = Turn {
                number: turn.number.wrapping_add(1),
                host: Host { supervisor, log, ..turn.host.clone() },
                uploads: HashMap::new(),
                run: None,
                previous: Some(run_id.to_owned()),
                idle_until: Instant::now().checked_add(time),
            };
        });
    }

    /// Resolves as soon as there is no run.
    pub async fn idle(&self) {
        let _ = self.current.subscribe().wait_for(|turn| turn.run.is_none()).await;
    }

    /// Resolves when a stay has passed without a run.
    pub async fn idled_out(&self) {
        let mut turns = self.current.subscribe();
        loop {
            let until = Some(turns.borrow_and_update())
                .filter(|turn| turn.run.is_none())
                .and_then(|it| it.idle_until);
            tokio::select! {
                biased;
                _ = turns.changed() => {}
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return,
            }
        }
    }
}
