//! Holds the runner's current run. Most runners have only one. A warm runner has one after another, and those share
//! only the stop signal and what `run::warm` keeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belay_proto::Blob;
use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use crate::log::Log;
use crate::run::kept_providers::UploadedProvider;
use crate::run::{Run, RunEnvironment};

pub struct SlotState {
    run_sequence: u32,
    pub environment: RunEnvironment,
    pub uploads: HashMap<Blob, Bytes>,
    pub providers: Vec<UploadedProvider>,
    pub run: Option<Run>,
    /// The id of the previous run.
    previous: Option<String>,
    idle_until: Option<Instant>,
}

pub struct RunSlot {
    current: watch::Sender<SlotState>,
    /// The log of the current run.
    log: watch::Sender<Log>,
}

impl SlotState {
    /// Fails unless a run may be set up under this sequence number.
    pub fn check_open(&self, run_sequence: u32) -> Result<(), Status> {
        let refusal = match &self.run {
            Some(run) => format!("this runner already has run {:?}", run.id),
            None if run_sequence != self.run_sequence => {
                format!("this runner is at run sequence {}, not {run_sequence}", self.run_sequence)
            }
            None => return Ok(()),
        };
        Err(Status::failed_precondition(refusal))
    }
}

impl RunSlot {
    pub fn new(environment: RunEnvironment) -> Self {
        let log = watch::Sender::new(environment.log.clone());
        let first = SlotState {
            run_sequence: 0,
            environment,
            uploads: HashMap::new(),
            providers: Vec::new(),
            run: None,
            previous: None,
            idle_until: None,
        };
        Self { current: watch::Sender::new(first), log }
    }

    pub fn environment(&self) -> RunEnvironment {
        self.current.borrow().environment.clone()
    }

    pub fn run(&self) -> Option<Run> {
        self.current.borrow().run.clone()
    }

    /// The sequence number of the current run, or of the next if there is none.
    pub fn run_sequence(&self) -> u32 {
        self.current.borrow().run_sequence
    }

    pub fn logs(&self) -> watch::Receiver<Log> {
        self.log.subscribe()
    }

    pub fn update<T>(&self, update: impl FnOnce(&mut SlotState) -> Result<T, Status>) -> Result<T, Status> {
        let mut outcome = Err(Status::internal("the run slot was not updated"));
        self.current.send_modify(|state| outcome = update(state));
        outcome
    }

    pub fn is_reused_after(&self, run_id: &str) -> bool {
        self.current.borrow().previous.as_deref() == Some(run_id)
    }

    /// Empties the slot for the next run, unless another call has already done so.
    pub fn reuse_after(&self, run_id: &str, time: Duration) {
        self.current.send_modify(|state| {
            if state.run.as_ref().is_none_or(|run| run.id != run_id) {
                return;
            }
            let log = Log::default();
            let supervisor = Arc::new(state.environment.supervisor.successor(log.clone()));
            state.environment.log.notice("The controller has stored the result; staying for the next run");
            // Whoever reads the old log to its end then finds the new one.
            self.log.send_replace(log.clone()).close();
            *state = SlotState {
                run_sequence: state.run_sequence.wrapping_add(1),
                environment: RunEnvironment { supervisor, log, ..state.environment.clone() },
                uploads: HashMap::new(),
                providers: Vec::new(),
                run: None,
                previous: Some(run_id.to_owned()),
                idle_until: Instant::now().checked_add(time),
            };
        });
    }

    /// Returns as soon as there is no run.
    pub async fn idle(&self) {
        let _ = self.current.subscribe().wait_for(|state| state.run.is_none()).await;
    }

    /// Returns when a warm runner has waited its full time without getting a run.
    pub async fn idle_timeout(&self) {
        let mut states = self.current.subscribe();
        loop {
            let until = match &*states.borrow_and_update() {
                SlotState { run: None, idle_until, .. } => *idle_until,
                _ => None,
            };
            tokio::select! {
                biased;
                _ = states.changed() => {}
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return,
            }
        }
    }
}
