//! Runs OpenTofu or Terraform, one supervised command at a time.
//!
//! `command` builds the commands, this file runs them, and `steps` has the ones that an ordinary run needs.

mod checkout;
pub mod cloud;
pub mod command;
mod encryption;
mod lock;
mod lock_hold;
mod memory_file;
pub mod output;
mod plan_module;
mod plan_stream;
mod provider_keys;
mod steps;
mod ui;
pub mod user_backend;
mod version;
pub mod workspace;

use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;

use belay_plan::Warning;
use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure, LockInfo, LockStatus};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use self::checkout::Checkout;
pub use self::cloud::Cloud;
use self::command::Commands;
pub use self::encryption::{Keys, NO_METHOD_FOR_PLANS};
pub use self::lock_hold::turns_lock_off;
use self::output::CommandOutput;
pub use self::plan_module::PlanModule;
pub use self::user_backend::{BackendRecord, DECRYPTING_OVERRIDE, identity};
use self::user_backend::{LockIdProbe, LockIdSink};
use crate::log::Log;
use crate::process::{Ended, Exit, GracePolicy, NotRun, Pipe, Supervisor};
use crate::step::ApplyEvent;
use crate::tap::Tap;
use crate::{data_dir, failure};

const PLAN_HAS_CHANGES: Exit = Exit::Code(2);
const SUCCESS: Exit = Exit::Code(0);

pub struct Engine {
    pub commands: Commands,
    /// Attached to every command while it is set.
    pub tap: Option<Tap>,
    /// Absent for managed state.
    pub lock_id_sink: Option<LockIdSink>,
    supervisor: Arc<Supervisor>,
    log: Log,
    /// Receives the status of the user's backend's lock. Absent for managed state, which the controller locks.
    backend_lock: Option<watch::Sender<LockStatus>>,
    flags: Mutex<EngineFlags>,
    /// Not yet redacted.
    warnings: Mutex<Vec<Warning>>,
}

/// What the commands so far have shown.
#[derive(Clone, Copy, Default)]
pub struct EngineFlags {
    /// True if any command ended without saving its state and releasing its lock.
    pub exited_uncleanly: bool,
    /// True if the backend refused a state, which the engine then leaves in `errored.tfstate`.
    pub failed_to_save: bool,
    pub last_exit: Option<Exit>,
    /// Directly after a plan: a checksum of its actions and their addresses.
    pub last_changes_checksum: u64,
    overrides_providers: bool,
}

/// Where a command's output goes.
enum OutputMode<'a> {
    Logged,
    /// Logged, and its events are also given to this function.
    Observed(&'a (dyn Fn(ApplyEvent) + Sync)),
    Silent,
    /// Stdout goes here and not to the log, because it holds sensitive values.
    Captured(&'a mut String),
    /// The same, and nothing is logged.
    CapturedSilently(&'a mut String),
    /// Each line goes to this function, and nowhere else.
    Diverted(&'a mut (dyn FnMut(&str) + Send)),
}

struct Finished {
    ended: Ended,
    output: CommandOutput,
}

impl Engine {
    pub fn new(
        commands: Commands,
        supervisor: Arc<Supervisor>,
        log: Log,
        backend_lock: Option<watch::Sender<LockStatus>>,
    ) -> Self {
        Self {
            commands,
            tap: None,
            lock_id_sink: None,
            supervisor,
            log,
            backend_lock,
            flags: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    pub fn has_user_backend(&self) -> bool {
        self.backend_lock.is_some()
    }

    pub fn flags(&self) -> EngineFlags {
        *self.flags.lock()
    }

    /// The warnings of the plans and applies since the last call.
    pub fn take_warnings(&self) -> Vec<Warning> {
        std::mem::take(&mut self.warnings.lock())
    }

    pub fn add_warnings(&self, warnings: impl IntoIterator<Item = Warning>) {
        self.warnings.lock().extend(warnings);
    }

    /// After `init`: true if some provider comes from outside the working directory, and so bypasses the tap.
    pub fn overrides_providers(&self) -> bool {
        self.flags().overrides_providers
            || std::env::var_os("TF_REATTACH_PROVIDERS").is_some_and(|list| !list.is_empty())
    }

    pub fn stopped(&self) -> Failure {
        let cause = self.supervisor.stop.current().map(|stop| stop.cause).unwrap_or_default();
        failure(Kind::Stopped, format!("The run was stopped: {cause}."))
    }

    /// Runs a command that changes no infrastructure.
    async fn run(&self, command: Command, mode: OutputMode<'_>) -> Result<Finished, Failure> {
        self.run_with_policy(command, GracePolicy::Short, mode).await
    }

    async fn run_with_policy(
        &self,
        mut command: Command,
        policy: GracePolicy,
        mut mode: OutputMode<'_>,
    ) -> Result<Finished, Failure> {
        // The caller may have changed the command's directory.
        data_dir::pin(&mut command);
        if let Some(tap) = &self.tap {
            tap.attach(&mut command);
        }
        let mut output = CommandOutput::default();
        let progress = Notify::new();
        let probe = LockIdProbe::for_command(self, &command);
        let on_line =
            |pipe, line: &str| self.read_line(pipe, line, &mut mode, &mut output, &progress, probe.as_ref());
        let probing = async {
            match &probe {
                Some(probe) => Box::pin(probe.run()).await,
                None => std::future::pending().await,
            }
        };
        let ended = tokio::select! {
            // The probe relies on the command's output having been read first.
            biased;
            ended = self.supervisor.run(command, policy, on_line) => ended,
            never = self.share_checkout(&progress) => match never {},
            never = probing => match never {},
        };
        let ended = ended.map_err(|error| match error {
            NotRun::Stopping => self.stopped(),
            NotRun::Io(error) => {
                failure(Kind::Setup, format!("Cannot start {}: {error}", self.commands.program.display()))
            }
        })?;
        self.add_warnings(output.plan.warnings.drain(..).chain(output.remote.warnings()));
        let finished = Finished { ended, output };
        self.update_flags(&finished);
        if let Some(lock) = self.lock_refusal(&finished).or_else(|| finished.lock_afterwards()) {
            self.report_lock(lock);
        }
        self.lock_checkout().await?;
        Ok(finished)
    }

    /// Notifies `progress` once the engine shows that it has taken the state lock.
    fn read_line(
        &self,
        pipe: Pipe,
        text: &str,
        mode: &mut OutputMode<'_>,
        output: &mut CommandOutput,
        progress: &Notify,
        probe: Option<&LockIdProbe<'_>>,
    ) {
        if let OutputMode::Diverted(read) = mode {
            return read(text);
        }
        if let (OutputMode::Captured(captured) | OutputMode::CapturedSilently(captured), Pipe::Stdout) =
            (&mut *mode, pipe)
        {
            if captured.len() <= Blob::State.limit() {
                captured.push_str(text);
            }
            return;
        }
        let had_lock = output.took_lock;
        let text = if output.remote.began() { cloud::without_colors(text) } else { text.into() };
        let line = output.read(pipe, &text);
        if pipe == Pipe::Stdout {
            output.remote.push(&line.text);
        }
        if let Some(version) = output.version {
            self.commands.version.get_or_init(|| version);
        }
        if let Some(probe) = probe {
            probe.observe(output.lock_hold);
        }
        if output.took_lock && !had_lock {
            self.report_lock(LockStatus::held_by_this_run(LockInfo::default()));
            progress.notify_one();
        }
        if let (OutputMode::Observed(observer), Some(event)) = (&*mode, line.apply_event) {
            observer(event);
        }
        if !matches!(mode, OutputMode::Silent | OutputMode::CapturedSilently(_))
            && !cloud::refuses_to_save(&line.text)
        {
            self.log.push(line.level, &line.text, line.detail);
        }
    }

    fn update_flags(&self, finished: &Finished) {
        let mut flags = self.flags.lock();
        flags.exited_uncleanly |= !finished.cleaned_up();
        flags.overrides_providers |= finished.output.overrides_providers;
        flags.failed_to_save |= finished.output.failed_to_save;
        flags.last_exit = Some(finished.ended.exit);
        flags.last_changes_checksum = finished.output.changes_checksum;
    }

    /// Runs beside a command. After the first `progress` the engine has read the lock file, so other jobs may change it.
    async fn share_checkout(&self, progress: &Notify) -> Infallible {
        progress.notified().await;
        if let Some(checkout) = &self.commands.checkout
            && let Err(error) = checkout.unlock_on_demand().await
        {
            self.log.warn(format!("Other jobs in this folder must wait for this one: {error}"));
        }
        std::future::pending().await
    }

    async fn lock_checkout(&self) -> Result<(), Failure> {
        let Some(checkout) = &self.commands.checkout else { return Ok(()) };
        match checkout.lock().await {
            // A stop is no error here: no command starts after it, and the last command's result must not be lost.
            Err(error) if error.kind() != std::io::ErrorKind::Interrupted => Err(failure(
                Kind::Setup,
                format!("Cannot use {}: {error}", self.commands.module_dir.display()),
            )),
            _ => Ok(()),
        }
    }

    fn lock_refusal(&self, finished: &Finished) -> Option<LockStatus> {
        let detail = finished.output.lock_refusal()?;
        Some(lock::status_on(&BackendRecord::in_use(&self.commands.module_dir).kind, detail))
    }

    fn report_lock(&self, lock: LockStatus) {
        if let Some(backend_lock) = &self.backend_lock {
            backend_lock.send_replace(lock);
        }
    }

    fn expect_success(&self, finished: &Finished, kind: Kind) -> Result<(), Failure> {
        let exit = finished.ended.exit;
        if exit == SUCCESS {
            return Ok(());
        }
        // An interrupted engine exits with 1 as after any other failure, and may even report a lock error.
        if self.supervisor.stop.current().is_some() {
            return Err(self.stopped());
        }
        if let Some(lock) = self.lock_refusal(finished).filter(|lock| lock.other_holder().is_some()) {
            return Err(locked(&lock));
        }
        let message = match (exit, finished.output.errors()) {
            (Exit::Signal(_), _) | (_, "") => format!("The engine {exit}."),
            (Exit::Code(_), errors) => errors.to_owned(),
        };
        Err(user_backend::with_remedy(self, failure(kind, message)))
    }
}

pub fn locked(lock: &LockStatus) -> Failure {
    failure(Kind::Locked, format!("The state lock is {lock}."))
}

impl Finished {
    fn cleaned_up(&self) -> bool {
        let exit = self.ended.exit;
        // The engine takes no lock for a run on the server.
        let is_no_crash = self.output.has_summary || self.output.remote.began();
        (matches!(exit, Exit::Code(0 | 1)) || (exit == PLAN_HAS_CHANGES && is_no_crash))
            && !self.ended.forced
            && !self.output.failed_to_release_lock
    }

    /// The status of the backend's lock after a command that was not refused the lock, if the command showed it.
    fn lock_afterwards(&self) -> Option<LockStatus> {
        if !self.cleaned_up() {
            return Some(LockStatus::unknown(
                "the engine ended without confirming that it released the lock",
            ));
        }
        self.output.took_lock.then(LockStatus::free)
    }
}
