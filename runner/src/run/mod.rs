//! One run: a handle and a task.
//!
//! The handle, [`Run`], answers the controller's calls. The `task` owns the engine, the working directory and the tap,
//! and carries out the steps that the run's `request` asks for. The two communicate only through `shared`, so a call
//! that is dropped or repeated cannot disturb a step.

mod apply;
mod break_glass;
mod encryption;
mod engine_version;
mod file_use;
mod files;
mod handle;
mod identity;
mod init;
mod installed_providers;
pub mod kept_providers;
mod lease;
mod lock_evidence;
mod lock_requests;
mod output_sources;
mod plan_and_apply;
mod plan_model;
mod plan_report;
mod planning;
mod prepare;
mod provider_cache;
mod provider_versions;
mod read_requests;
mod recover;
mod request;
mod shared;
mod stale_lock;
mod state_checks;
mod tap_setup;
mod targets;
mod task;
mod warm;
mod workdir;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::encryption::CANNOT_DECRYPT_RUN;
pub use self::handle::Run;
pub use self::lock_evidence::LockEvidence;
pub use self::request::{Inputs, Source};
pub use self::workdir::{ERRORED_STATE_FILE, plan_file};
use crate::engine::Checkout;
use crate::log::Log;
use crate::process::Supervisor;

/// What the runner process provides to a run.
#[derive(Clone)]
pub struct RunEnvironment {
    pub work_dir: PathBuf,
    pub supervisor: Arc<Supervisor>,
    pub log: Log,
    pub journal_sink: JournalSink,
    /// A directory that other runners may use at the same time.
    pub provider_cache: Option<PathBuf>,
    /// Whether to log the time that a plan spends in its providers.
    pub profile: bool,
    /// Set if the module is in the user's own directory.
    pub checkout: Option<Arc<Checkout>>,
    /// Whether other engines may run under this host's name.
    pub has_shared_hostname: bool,
}

/// Who stores the plan and the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JournalSink {
    Controller,
    /// The journal directory of `once`.
    Folder,
}

/// A request that is invalid, or does not fit the run's current phase.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);
