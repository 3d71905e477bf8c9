//! The controller's sessions with runners. Each active run has one, whose background task is in [`task`].
//!
//! A session holds nothing that must survive a restart of the controller.

pub mod client;
pub mod providers;
pub mod run_log;
mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belay_core::model::NamespacedName;
use belay_store::journal::JournalChunkNames;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::run_log::RunLog;
use self::task::SessionTask;

pub use self::client::{Channel, Dial};
pub use self::task::{ConnectionState, SessionConfig};

struct RunnerSession {
    run_id: String,
    pod: String,
    connection: watch::Receiver<ConnectionState>,
    started: Arc<Notify>,
    log: watch::Sender<RunLog>,
    journal_error: watch::Receiver<Option<String>>,
    chunk_names: JournalChunkNames,
    _task: AbortOnDropHandle<()>,
}

/// The open sessions, by Terraform object.
#[derive(Default)]
pub struct RunnerSessions(Mutex<HashMap<NamespacedName, RunnerSession>>);

impl RunnerSessions {
    /// Starts a session, and closes the object's previous one.
    pub fn open(&self, config: SessionConfig) {
        let key = config.key.clone();
        let task = SessionTask {
            connection: watch::Sender::new(ConnectionState::Down {
                since: Instant::now(),
                error: format!("dialling {}", config.address),
            }),
            started: Arc::default(),
            log: watch::Sender::default(),
            journal_error: watch::Sender::default(),
            config,
        };
        let session = RunnerSession {
            run_id: task.config.run_id.clone(),
            pod: task.config.pod.clone(),
            connection: task.connection.subscribe(),
            started: Arc::clone(&task.started),
            log: task.log.clone(),
            journal_error: task.journal_error.subscribe(),
            chunk_names: task.config.chunk_names.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(task.run().in_current_span())),
        };
        self.0.lock().insert(key, session);
    }

    pub fn close(&self, key: &NamespacedName) {
        self.0.lock().remove(key);
    }

    /// Closes a session with any other pod. A run moves to a new pod if its warm runner is unusable.
    pub fn close_unless_at(&self, key: &NamespacedName, pod: &str) {
        let mut sessions = self.0.lock();
        if sessions.get(key).is_some_and(|session| session.pod != pod) {
            sessions.remove(key);
        }
    }

    pub fn connection(&self, key: &NamespacedName, run_id: &str) -> Option<ConnectionState> {
        self.with_session(key, run_id, |session| session.connection.borrow().clone())
    }

    /// Why the run's journal is not being stored, if it is not.
    pub fn journal_error(&self, key: &NamespacedName, run_id: &str) -> Option<String> {
        self.with_session(key, run_id, |session| session.journal_error.borrow().clone())?
    }

    pub fn chunk_names(&self, key: &NamespacedName, run_id: &str) -> JournalChunkNames {
        self.with_session(key, run_id, |session| session.chunk_names.clone()).unwrap_or_default()
    }

    /// Tells the session that the run has just started, and so that its journal is empty.
    pub fn notify_started(&self, key: &NamespacedName) {
        if let Some(session) = self.0.lock().get(key) {
            session.chunk_names.begin();
            session.started.notify_one();
        }
    }

    /// Calls `access` with the run's log. `None` if the run has no session.
    pub fn log<R>(
        &self,
        key: &NamespacedName,
        run_id: &str,
        access: impl FnOnce(&mut RunLog) -> R,
    ) -> Option<R> {
        let mut result = None;
        self.log_of(key, run_id)?.send_modify(|log| result = Some(access(log)));
        result
    }

    /// Waits until the log has the run's last event, for at most `max_wait`.
    pub async fn catch_up(&self, key: &NamespacedName, run_id: &str, max_wait: Duration) {
        if let Some(log) = self.log_of(key, run_id) {
            let _ = timeout(max_wait, log.subscribe().wait_for(RunLog::is_complete)).await;
        }
    }

    fn log_of(&self, key: &NamespacedName, run_id: &str) -> Option<watch::Sender<RunLog>> {
        self.with_session(key, run_id, |session| session.log.clone())
    }

    fn with_session<R>(
        &self,
        key: &NamespacedName,
        run_id: &str,
        read: impl FnOnce(&RunnerSession) -> R,
    ) -> Option<R> {
        self.0.lock().get(key).filter(|session| session.run_id == run_id).map(read)
    }
}
