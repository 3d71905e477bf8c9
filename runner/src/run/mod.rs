//! One run. It lives in a task of its own, and calls only look at it or leave word for it.

mod apply;
mod backend;
mod claim;
mod continuity;
mod files;
mod hold;
mod identity;
mod init;
mod lease;
mod planning;
mod prepare;
mod push;
mod reading;
mod reclaim;
mod recover;
mod review;
mod steps;
mod unlock;
mod warm;
mod workdir;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use belay_proto::event::Detail;
use belay_proto::lock_status::State;
use belay_proto::run_spec::Backend;
use belay_proto::{
    Blob, Inventory, Level, LockStatus, Phase, RunSpec, RunStatus, StateIdentity, Stop, millis,
};
use bytes::Bytes;
use tokio::sync::{Mutex, watch};

pub use self::backend::local_state_file;
pub use self::claim::Claim;
pub use self::workdir::ERRORED_STATE_FILE;
use crate::engine::{Checkout, DEFAULT_WORKSPACE, Engine};
use crate::journal::Journal;
use crate::log::{Log, Redactor};
use crate::process::{Exit, Supervisor};

/// What the runner process provides to a run.
#[derive(Clone)]
pub struct Host {
    pub work_dir: PathBuf,
    pub supervisor: Arc<Supervisor>,
    pub log: Log,
    pub keeper: Keeper,
    /// A folder that other runners may use at the same time.
    pub provider_cache: Option<PathBuf>,
    /// Whether to log where a plan's time goes in its providers.
    pub profile: bool,
    /// Set where the module is in the user's own folder.
    pub checkout: Option<Arc<Checkout>>,
}

/// Who stores the plan and the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeper {
    Controller,
    Folder,
}

impl Keeper {
    fn awaiting_apply(self) -> &'static str {
        match self {
            Keeper::Controller => "Waiting for the controller to permit the apply",
            Keeper::Folder => "Storing the plan",
        }
    }
}

#[derive(Clone)]
pub enum Source {
    Archive(Bytes),
    /// A root module that is used where it is.
    Folder(PathBuf),
}

#[derive(Clone)]
pub struct Inputs {
    pub source: Source,
    pub variables: Option<Bytes>,
    pub state: Option<Bytes>,
    pub errored_state: Option<Bytes>,
    pub plan: Option<Bytes>,
    pub journal: Option<Bytes>,
    /// For a recovery: marks a lock as the dead run's, whatever the dead hostnames are.
    pub dead_claim: Option<Claim>,
    /// For the recovery of a run whose state is not known for sure: the backend must have that run's lock, or a state
    /// of this lineage. Empty if the run began without a state.
    pub lineage_to_confirm: Option<String>,
}

/// A request that does not fit the run as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

pub struct Run {
    pub id: String,
    pub journal: Journal,
    host: Host,
    status: watch::Sender<RunStatus>,
    phase_began: watch::Sender<Instant>,
    lock: watch::Sender<LockStatus>,
    results: watch::Sender<HashMap<Blob, Bytes>>,
    /// Whether the plan is to be applied, once that is said. The first word stands.
    permission: watch::Sender<Option<bool>>,
    /// The word of the plan's review, once that is said. Empty if it has passed.
    refusal: watch::Sender<Option<String>>,
    inventory: watch::Sender<Option<Inventory>>,
    /// Of the state as the run last saw it, if that could be read.
    outputs: watch::Sender<Option<String>>,
    /// The text of that state, until a plan's bundle takes its checksums.
    state_text: watch::Sender<Bytes>,
    /// The run waits for as long as this is set.
    identity_to_store: watch::Sender<Option<StateIdentity>>,
    lineage_to_confirm: Option<String>,
    leavings: Mutex<Option<warm::Leavings>>,
    /// Handed over by the finished run, for calls about the lock. The mutex keeps them one at a time.
    engine: Mutex<Option<Engine>>,
}

impl Run {
    pub fn start(host: Host, id: String, mut spec: RunSpec, inputs: Inputs) -> Result<Arc<Self>, Refused> {
        if spec.workspace.is_empty() {
            spec.workspace = DEFAULT_WORKSPACE.to_owned();
        }
        let lock = check(&spec, &inputs)?;
        host.log.redact_with(Redactor::new(&spec.secrets).map_err(|error| Refused(error.to_string()))?);
        host.supervisor.lease.require(Duration::from_millis(spec.lease_millis));
        let run = Arc::new(Self {
            status: watch::Sender::new(RunStatus {
                run_id: id.clone(),
                level: belay_proto::LEVEL,
                ..RunStatus::default()
            }),
            phase_began: watch::Sender::new(Instant::now()),
            id,
            journal: Journal::default(),
            host,
            lock: watch::Sender::new(lock),
            results: watch::Sender::default(),
            permission: watch::Sender::default(),
            refusal: watch::Sender::default(),
            inventory: watch::Sender::default(),
            outputs: watch::Sender::default(),
            state_text: watch::Sender::default(),
            identity_to_store: watch::Sender::default(),
            lineage_to_confirm: inputs.lineage_to_confirm.clone(),
            leavings: Mutex::default(),
            engine: Mutex::default(),
        });
        run.enter(Phase::Preparing, &format!("Starting run {}", run.id));
        let running = Arc::clone(&run);
        tokio::spawn(async move { running.execute(spec, inputs).await });
        Ok(run)
    }

    pub fn status(&self) -> RunStatus {
        let stop = self
            .host
            .supervisor
            .stop
            .current()
            .map(|stop| Stop { remaining_millis: millis(stop.remaining()), cause: stop.cause });
        // The phase first: read the other way round, a new phase could get the age of the one before.
        let status = self.status.borrow().clone();
        RunStatus { stop, phase_millis: millis(self.phase_began.borrow().elapsed()), ..status }
    }

    pub fn lock_status(&self) -> LockStatus {
        let mut lock = self.lock.borrow().clone();
        if let Some(State::Unknown(unknown)) = &mut lock.state {
            unknown.error = self.host.log.redact(&unknown.error);
        }
        lock
    }

    pub fn watch_status(&self) -> watch::Receiver<RunStatus> {
        self.status.subscribe()
    }

    pub fn watch_lock(&self) -> watch::Receiver<LockStatus> {
        self.lock.subscribe()
    }

    /// How the last command of a finished run ended.
    pub async fn engine_exit(&self) -> Option<Exit> {
        self.engine.lock().await.as_ref()?.last_exit()
    }

    pub fn result(&self, blob: Blob) -> Option<Bytes> {
        self.results.borrow().get(&blob).cloned()
    }

    pub fn permit_apply(&self) -> Result<(), Refused> {
        self.answer(true, Phase::Applying, "Applying")
    }

    pub fn decline(&self) -> Result<(), Refused> {
        self.answer(false, Phase::Planning, "The plan waits for approval")
    }

    fn answer(&self, is_permitted: bool, next: Phase, heading: &str) -> Result<(), Refused> {
        let mut phase = Phase::Unspecified;
        // Moving on here, and not in the run's task, lets the caller see the effect in its reply.
        self.status.send_if_modified(|status| {
            phase = status.phase();
            if phase == Phase::AwaitingApply {
                self.set_phase(status, next);
                self.announce(next, heading);
                self.permission.send_replace(Some(is_permitted));
            }
            phase == Phase::AwaitingApply
        });
        match (*self.permission.borrow(), phase) {
            (Some(earlier), _) if earlier != is_permitted => {
                Err(Refused("the plan has had the opposite answer".to_owned()))
            }
            (None, Phase::AwaitingReview) => Err(Refused("the plan awaits its review".to_owned())),
            (None, Phase::Preparing | Phase::Initializing | Phase::Planning | Phase::Held) => {
                Err(Refused("there is no plan yet".to_owned()))
            }
            _ => Ok(()),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.status.borrow().phase() == Phase::Finished
    }

    /// Resolves once no process of this run is left.
    pub async fn quiet(&self) {
        let _ = self.status.subscribe().wait_for(|status| status.phase() == Phase::Finished).await;
        drop(self.engine.lock().await);
    }

    fn enter(&self, phase: Phase, heading: &str) {
        self.status.send_modify(|status| {
            self.set_phase(status, phase);
            // Inside the update, so that whoever sees the phase finds its event already in the log.
            self.announce(phase, heading);
        });
    }

    fn set_phase(&self, status: &mut RunStatus, phase: Phase) {
        self.phase_began.send_replace(Instant::now());
        status.set_phase(phase);
    }

    fn announce(&self, phase: Phase, heading: &str) {
        self.host.log.push(Level::Info, heading, Some(Detail::Phase(phase.into())));
    }
}

/// Returns the lock status that the run begins with.
fn check(spec: &RunSpec, inputs: &Inputs) -> Result<LockStatus, Refused> {
    for (field, name) in [("source_folder", &spec.source_folder), ("workspace", &spec.workspace)] {
        if name.is_empty() || name.starts_with(['.', '-']) || name.contains(['/', '\0']) {
            return Err(Refused(format!("{field} {name:?} is not a plain name")));
        }
    }
    let is_own = matches!(spec.backend, Some(Backend::Own(_)));
    if spec.push_state && spec.recovery.is_none() && !(is_own && inputs.state.is_some()) {
        return Err(Refused("push_state needs the user's own backend and an uploaded state".to_owned()));
    }
    match &spec.backend {
        Some(Backend::Managed(managed)) if managed.has_state != inputs.state.is_some() => {
            Err(Refused("has_state does not match what was uploaded".to_owned()))
        }
        Some(Backend::Managed(managed)) => Ok(managed.lock.clone().unwrap_or_default()),
        Some(Backend::Own(_)) => Ok(LockStatus::unknown("the backend has not been asked yet")),
        None => Err(Refused("the run names no backend".to_owned())),
    }
}
