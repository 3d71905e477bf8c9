//! The state that a run's handle and its task both see.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use belay_proto::event::Detail;
use belay_proto::lock_status::State;
use belay_proto::{Blob, Level, LockStatus, Phase, RunStatus, StateIdentity, Stop, millis};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::RunEnvironment;
use super::kept_providers::InstalledProviders;
use super::warm::WorkdirResidue;
use crate::engine::Engine;
use crate::journal::Journal;

pub struct Shared {
    pub environment: RunEnvironment,
    pub journal: Journal,

    // The task writes these, and the handle reads them.
    pub status: watch::Sender<RunStatus>,
    phase_began: Mutex<Instant>,
    pub lock: watch::Sender<LockStatus>,
    pub blobs: Mutex<HashMap<Blob, Bytes>>,
    /// Set after `init`, unless the providers have a cache that outlasts the run.
    pub providers: Mutex<Option<Arc<InstalledProviders>>>,

    // The task waits for the handle to write these.
    /// Whether the plan may be applied. The first answer is final.
    pub permission: watch::Sender<Option<bool>>,
    /// Why the review refused the plan, or empty if the plan passed. The first answer is final.
    pub review_refusal: watch::Sender<Option<String>>,
    /// The task sets it, and waits until the handle has cleared it.
    pub identity_to_store: watch::Sender<Option<StateIdentity>>,

    // The task gives these to the handle when it ends.
    /// For requests about the lock. The mutex runs them one at a time.
    pub engine: tokio::sync::Mutex<Option<Engine>>,
    pub residue: tokio::sync::Mutex<Option<WorkdirResidue>>,
}

impl Shared {
    pub fn new(environment: RunEnvironment, run_id: String, lock: LockStatus) -> Self {
        Self {
            environment,
            journal: Journal::default(),
            status: watch::Sender::new(RunStatus {
                run_id,
                level: belay_proto::LEVEL,
                ..RunStatus::default()
            }),
            phase_began: Mutex::new(Instant::now()),
            lock: watch::Sender::new(lock),
            blobs: Mutex::default(),
            providers: Mutex::default(),
            permission: watch::Sender::default(),
            review_refusal: watch::Sender::default(),
            identity_to_store: watch::Sender::default(),
            engine: tokio::sync::Mutex::default(),
            residue: tokio::sync::Mutex::default(),
        }
    }

    pub fn status(&self) -> RunStatus {
        let stop = self.environment.supervisor.stop.current();
        let stop = stop.map(|stop| Stop { remaining_millis: millis(stop.remaining()), cause: stop.cause });
        // The phase is read first. In the other order, a new phase could get the age of the one before.
        let status = self.status.borrow().clone();
        RunStatus { stop, phase_millis: millis(self.phase_began.lock().elapsed()), ..status }
    }

    pub fn lock_status(&self) -> LockStatus {
        let mut lock = self.lock.borrow().clone();
        if let Some(State::Unknown(unknown)) = &mut lock.state {
            unknown.error = self.environment.log.redact(&unknown.error);
        }
        lock
    }

    pub fn enter(&self, phase: Phase, heading: &str) {
        self.status.send_modify(|status| {
            self.set_phase(status, phase);
            // Logged inside the update, so that whoever sees the phase finds its event in the log.
            self.log_phase(phase, heading);
        });
    }

    pub fn set_phase(&self, status: &mut RunStatus, phase: Phase) {
        *self.phase_began.lock() = Instant::now();
        status.set_phase(phase);
    }

    pub fn log_phase(&self, phase: Phase, heading: &str) {
        self.environment.log.push(Level::Info, heading, Some(Detail::Phase(phase.into())));
    }
}
