//! Learns the id of the lock that a plan or an apply holds, where a host name would not identify that lock.
//!
//! The engine never prints the id. But while it holds the lock, the backend refuses a probe and describes the holder.
//! The engine is paused for the probe, so that it cannot release the lock: the answer is then about its lock, and the
//! probe takes none.

use std::convert::Infallible;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belay_proto::{LockInfo, RunStatus};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{BackendRecord, ProbeTarget, in_target, probe, write_backend_only_module};
use crate::engine::Engine;
use crate::engine::lock_hold::{LockHold, Operation};

/// A plan that ends sooner costs no probe.
const LONG_PLAN: Duration = Duration::from_secs(2);
/// Time for the pause to take effect.
const SETTLE: Duration = Duration::from_millis(10);
const PROBE_LIMIT: Duration = Duration::from_secs(10);
const STORE_LIMIT: Duration = Duration::from_secs(10);
/// Their locks either end with the holder, or are never freed by Belay.
const NEED_NO_ID: [&str; 6] = ["cloud", "consul", "inmem", "local", "pg", "remote"];

const NO_ID: &str =
    "The backend has not shown which lock is this run's. After a kill, it may need a force-unlock";

/// Where the id goes.
pub struct LockIdSink {
    pub status: watch::Sender<RunStatus>,
    /// Whether other engines may run under this host's name.
    pub has_shared_hostname: bool,
}

/// Runs beside one command.
pub struct LockIdProbe<'a> {
    engine: &'a Engine,
    sink: &'a LockIdSink,
    backend: BackendRecord,
    operation: Operation,
    holds_lock: watch::Sender<bool>,
    pauses_at_next_step: AtomicBool,
}

impl LockIdSink {
    /// Hands the id over, and waits a limited time until it is stored.
    pub async fn store(&self, engine: &Engine, id: &str) {
        self.offer(engine, id);
        let mut statuses = self.status.subscribe();
        tokio::select! {
            _ = timeout(STORE_LIMIT, statuses.wait_for(|status| status.lock_id_to_store.is_empty())) => {}
            () = engine.supervisor.stop.triggered() => {}
        }
    }

    fn offer(&self, engine: &Engine, id: &str) {
        self.status.send_modify(|status| id.clone_into(&mut status.lock_id_to_store));
        engine.log.alert_controller(format!("The state lock has the id {id}"));
    }
}

impl<'a> LockIdProbe<'a> {
    /// Absent if the command takes no lock, or one whose id is not needed.
    pub fn for_command(engine: &'a Engine, command: &Command) -> Option<Self> {
        let sink = engine.lock_id_sink.as_ref()?;
        let operation = Operation::under_lock(command)?;
        let backend = BackendRecord::read(&engine.commands.module_dir)?;
        let is_needed = match backend.kind.as_str() {
            // The server decides what to tell about the holder, and Terraform before 1.15 passes on only the id.
            "http" => {
                backend.text("lock_address").is_some() || std::env::var_os("TF_HTTP_LOCK_ADDRESS").is_some()
            }
            kind => sink.has_shared_hostname && !NEED_NO_ID.contains(&kind),
        };
        let pauses_at_next_step = (operation == Operation::Apply).into();
        is_needed.then(|| Self {
            engine,
            sink,
            backend,
            operation,
            holds_lock: watch::Sender::default(),
            pauses_at_next_step,
        })
    }

    /// Call this for each line before the tap learns of it, so that an apply is paused before its first call.
    pub fn observe(&self, hold: LockHold) {
        let is_certain = hold.is_certain(self.operation);
        if is_certain && self.pauses_at_next_step.swap(false, Ordering::Relaxed) {
            self.engine.supervisor.pause();
        }
        self.holds_lock.send_if_modified(|holds| std::mem::replace(holds, is_certain) != is_certain);
    }

    pub async fn run(&self) -> Infallible {
        let supervisor = &self.engine.supervisor;
        if self.operation == Operation::Plan {
            self.until_lock_is_held().await;
            sleep(LONG_PLAN).await;
        }
        loop {
            self.until_lock_is_held().await;
            let is_paused = supervisor.pause();
            sleep(SETTLE).await;
            supervisor.read_output().await;
            if is_paused && *self.holds_lock.borrow() {
                break;
            }
            supervisor.resume();
            self.pauses_at_next_step.store(self.operation == Operation::Apply, Ordering::Relaxed);
        }
        self.pauses_at_next_step.store(false, Ordering::Relaxed);
        let holder = self.probe().await.filter(|_| *self.holds_lock.borrow());
        let hostname = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        match holder.filter(|holder| may_be_own(holder, &self.backend.kind, &hostname)) {
            Some(holder) if holder.host().is_some() && !self.sink.has_shared_hostname => {}
            Some(holder) if self.operation == Operation::Plan => self.sink.offer(self.engine, &holder.id),
            Some(holder) => self.sink.store(self.engine, &holder.id).await,
            None => self.engine.log.notice(NO_ID),
        }
        supervisor.resume();
        std::future::pending().await
    }

    /// Also returns for a step that has paused the engine and has ended since, so that the engine is resumed.
    async fn until_lock_is_held(&self) {
        let mut changes = self.holds_lock.subscribe();
        while !*changes.borrow_and_update() && !self.engine.supervisor.is_paused() {
            let _ = changes.changed().await;
        }
    }

    /// A module with only the backend loads fastest, but a setting may name a file in the module's directory.
    async fn probe(&self) -> Option<LockInfo> {
        let Self { engine, backend, .. } = self;
        let alone = write_backend_only_module(engine, backend.clone()).ok();
        for target in alone.into_iter().chain([ProbeTarget::module(engine)]) {
            let mut command = in_target(engine, &target, engine.commands.probe_lock());
            // With a `-lock-timeout` of the user's, the probe would wait for the paused engine.
            command.env_remove("TF_CLI_ARGS_state_rm");
            crate::data_dir::pin(&mut command);
            let (exit, errors) = engine.supervisor.run_beside(command, PROBE_LIMIT).await?;
            let probed = probe::read(&backend.kind, exit, &errors);
            if probed.reached_lock {
                return probed.lock.other_holder().cloned();
            }
        }
        None
    }
}

/// Someone may have broken the engine's lock and taken their own. An `http` server may also give every lock one id,
/// where the engine's are random.
fn may_be_own(holder: &LockInfo, backend: &str, hostname: &str) -> bool {
    let has_id =
        if backend == "http" { uuid::Uuid::try_parse(&holder.id).is_ok() } else { !holder.id.is_empty() };
    has_id && holder.host().is_none_or(|host| host == hostname)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_another_hosts_lock_nor_an_id_that_the_server_chose_is_taken_for_the_engines() {
        const ID: &str = "95f42c0d-c4de-d31c-9d38-3d5256998a57";
        let is_own = |backend, id: &str, who: &str| {
            may_be_own(&LockInfo { id: id.into(), who: who.into(), ..LockInfo::default() }, backend, "ci")
        };
        assert!(is_own("http", ID, "jane") && is_own("http", ID, "") && is_own("gcs", "17", "me@ci"));
        assert!(
            !is_own("http", ID, "me@laptop") && !is_own("http", "network", "") && !is_own("azurerm", "", "")
        );
    }
}
