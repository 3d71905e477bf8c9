//! OpenTofu or Terraform, as the steps of a run. Each step is one supervised command.

mod checkout;
mod cloud;
pub mod command;
pub mod data_dir;
pub mod environment;
mod inspect;
mod lock;
mod own_backend;
mod transcript;
mod ui;
mod version;
mod workspace;

use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Blob, Failure, LockInfo, LockStatus, PlanSummary};
use tokio::sync::{Notify, watch};

pub use self::checkout::Checkout;
pub use self::cloud::Cloud;
use self::command::{Commands, Providers};
pub use self::own_backend::{DECRYPTING_OVERRIDE, Record as BackendRecord, identity};
use self::transcript::Transcript;
pub use self::ui::Happening;
use crate::failure;
use crate::log::Log;
use crate::process::{Ended, Exit, NotRun, Patience, Pipe, Supervisor};

pub const DEFAULT_WORKSPACE: &str = "default";
const PLAN_HAS_CHANGES: Exit = Exit::Code(2);
const SUCCESS: Exit = Exit::Code(0);

pub struct Engine {
    pub commands: Commands,
    pub supervisor: Arc<Supervisor>,
    pub log: Log,
    /// Where to report the lock of the user's own backend. Managed state is locked by the controller.
    pub own_lock: Option<watch::Sender<LockStatus>>,
    pub seen: watch::Sender<Seen>,
}

/// What the commands so far have shown.
#[derive(Default)]
pub struct Seen {
    cut_short: bool,
    overrides_providers: bool,
    last_exit: Option<Exit>,
    last_outline: u64,
    failed_to_save: bool,
}

/// What becomes of a command's output.
enum Output<'a> {
    Logged,
    /// Logged, and the journal hears of it.
    Observed(&'a (dyn Fn(Happening) + Sync)),
    Silent,
    /// Stdout goes here and not to the log, as it holds sensitive values.
    Captured(&'a mut String),
}

struct Finished {
    ended: Ended,
    transcript: Transcript,
}

impl Engine {
    pub async fn init(
        &self,
        upgrade: bool,
        settings: &[BackendSetting],
        providers: Providers<'_>,
    ) -> Result<(), Failure> {
        self.run_init(self.commands.init(upgrade, settings, providers), Output::Logged).await
    }

    async fn run_init(&self, mut init: Command, output: Output<'_>) -> Result<(), Failure> {
        let _access = self
            .commands
            .give_git_access(&mut init)
            .map_err(|error| failure(Kind::Setup, format!("Cannot write the settings for git: {error}")))?;
        let finished = self.run(init, Patience::Brief, output).await?;
        self.expect_success(&finished, Kind::Init).map_err(|failure| self.with_workspace_remedy(failure))
    }

    /// `select -or-create` would be one call, but Terraform before 1.4 lacks it.
    pub async fn select_workspace(&self, name: &str) -> Result<(), Failure> {
        let selected =
            self.run(self.commands.workspace("select", name), Patience::Brief, Output::Silent).await?;
        if selected.ended.exit == SUCCESS {
            self.log.notice(format!("Using workspace {name}"));
            return Ok(());
        }
        let created = self.run(self.commands.workspace("new", name), Patience::Brief, Output::Logged).await?;
        self.expect_success(&created, Kind::Workspace)
    }

    /// `command` is [`Commands::plan`].
    pub async fn plan(&self, command: Command) -> Result<PlanSummary, Failure> {
        let finished = self.run(command, Patience::Brief, Output::Logged).await?;
        if self.commands.cloud.as_ref().is_some_and(|cloud| !cloud.needs_plan_file) {
            self.leave_unsaved(&finished)?;
        }
        if finished.transcript.remote.began() {
            return self.sum_up_remote_plan(&finished).await;
        }
        if cloud::refuses_to_save(finished.transcript.errors()) {
            return self.plan_unsaved().await;
        }
        // A Go runtime crash exits with 2 as well, but never gets as far as a summary.
        let has_changes = finished.ended.exit == PLAN_HAS_CHANGES && finished.transcript.summed_up;
        if !has_changes {
            self.expect_success(&finished, Kind::Plan)?;
        }
        let counts = finished.transcript.counts;
        Ok(PlanSummary {
            has_changes,
            add: counts.add,
            change: counts.change,
            destroy: counts.remove,
            forget: counts.forget.max(finished.transcript.planned_forgets),
        })
    }

    /// `command` is [`Commands::apply`], with the tap attached.
    pub async fn apply(
        &self,
        mut command: Command,
        observer: &(dyn Fn(Happening) + Sync),
    ) -> Result<(), Failure> {
        self.commands.complete_apply(&mut command);
        let finished = self.run(command, Patience::WholeGracePeriod, Output::Observed(observer)).await?;
        if finished.transcript.remote.began() {
            return self.expect_remote_apply(&finished);
        }
        self.expect_success(&finished, Kind::Apply)
    }

    pub async fn outputs(&self) -> Result<String, Failure> {
        let mut outputs = String::new();
        let finished =
            self.run(self.commands.outputs(), Patience::Brief, Output::Captured(&mut outputs)).await?;
        if finished.ended.exit != SUCCESS && self.lacks_cloud_state().await {
            self.log.notice("The workspace has no state yet, so there are no outputs");
            return Ok("{}".to_owned());
        }
        self.expect_success(&finished, Kind::Output)?;
        Ok(outputs)
    }

    async fn run(
        &self,
        mut command: Command,
        patience: Patience,
        mut output: Output<'_>,
    ) -> Result<Finished, Failure> {
        // The caller may have given it another folder.
        data_dir::pin(&mut command);
        let mut transcript = Transcript::default();
        let progress = Notify::new();
        let on_line = |pipe: Pipe, line: &str| {
            if let (Output::Captured(text), Pipe::Stdout) = (&mut output, pipe) {
                if text.len() <= Blob::State.limit() {
                    text.push_str(line);
                }
                return;
            }
            let had_lock = transcript.took_lock;
            let line = if transcript.remote.began() { cloud::without_colors(line) } else { line.into() };
            let shown = transcript.read(pipe, &line);
            if pipe == Pipe::Stdout {
                transcript.remote.push(&shown.text);
            }
            if transcript.took_lock && !had_lock {
                self.report_lock(LockStatus::held_by_this_run(LockInfo::default()));
                progress.notify_one();
            }
            if let (Output::Observed(observer), Some(happening)) = (&output, shown.happening) {
                observer(happening);
            }
            if !matches!(output, Output::Silent) && !cloud::refuses_to_save(&shown.text) {
                self.log.push(shown.level, &shown.text, shown.detail);
            }
        };
        let ended = tokio::select! {
            ended = self.supervisor.run(command, patience, on_line) => ended,
            never = self.share_checkout(&progress) => match never {},
        };
        let ended = ended.map_err(|error| match error {
            NotRun::Stopping => self.stopped(),
            NotRun::Io(error) => {
                failure(Kind::Setup, format!("Cannot start {}: {error}", self.commands.program.display()))
            }
        })?;
        let finished = Finished { ended, transcript };
        self.seen.send_modify(|seen| {
            seen.cut_short |= !finished.cleaned_up();
            seen.overrides_providers |= finished.transcript.overrides_providers;
            seen.failed_to_save |= finished.transcript.failed_to_save;
            seen.last_exit = Some(finished.ended.exit);
            seen.last_outline = finished.transcript.outline;
        });
        if let Some(version) = finished.transcript.version {
            self.commands.version.get_or_init(|| version);
        }
        if let Some(lock) = finished.lock_afterwards() {
            self.report_lock(lock);
        }
        self.lock_checkout().await?;
        Ok(finished)
    }

    /// Runs beside a command. After its first `progress`, the engine has read the lock file.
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
            // No command starts after a stop, and the outcome of the last one must not be lost.
            Err(error) if error.kind() != std::io::ErrorKind::Interrupted => Err(failure(
                Kind::Setup,
                format!("Cannot use {}: {error}", self.commands.module_dir.display()),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the backend refused a state, which the engine then leaves in `errored.tfstate`.
    pub fn failed_to_save(&self) -> bool {
        self.seen.borrow().failed_to_save
    }

    /// Whether any command ended without saving its state and releasing its lock.
    pub fn left_work_behind(&self) -> bool {
        self.seen.borrow().cut_short
    }

    /// After `init`: whether some provider comes from elsewhere than the working folder.
    pub fn overrides_providers(&self) -> bool {
        self.seen.borrow().overrides_providers
            || std::env::var_os("TF_REATTACH_PROVIDERS").is_some_and(|list| !list.is_empty())
    }

    pub fn last_exit(&self) -> Option<Exit> {
        self.seen.borrow().last_exit
    }

    /// Straight after a plan: a checksum of what it does to which resources.
    pub fn last_outline(&self) -> u64 {
        self.seen.borrow().last_outline
    }

    fn report_lock(&self, lock: LockStatus) {
        if let Some(own_lock) = &self.own_lock {
            own_lock.send_replace(lock);
        }
    }

    fn expect_success(&self, finished: &Finished, kind: Kind) -> Result<(), Failure> {
        let exit = finished.ended.exit;
        if exit == SUCCESS {
            return Ok(());
        }
        // An interrupted engine exits with 1 like any other failure, and may even blame the lock.
        if self.supervisor.stop.current().is_some() {
            return Err(self.stopped());
        }
        if let Some(lock) = finished.transcript.lock_refusal().filter(|lock| lock.other_holder().is_some()) {
            return Err(locked(&lock));
        }
        Err(self.with_remedy(failure(
            kind,
            match (exit, finished.transcript.errors()) {
                (Exit::Signal(_), _) | (_, "") => format!("The engine {exit}."),
                (Exit::Code(_), errors) => errors.to_owned(),
            },
        )))
    }

    pub fn stopped(&self) -> Failure {
        let cause = self.supervisor.stop.current().map(|stop| stop.cause).unwrap_or_default();
        failure(Kind::Stopped, format!("The run was stopped: {cause}."))
    }
}

pub fn locked(lock: &LockStatus) -> Failure {
    failure(Kind::Locked, format!("The state lock is {lock}."))
}

impl Finished {
    fn cleaned_up(&self) -> bool {
        let exit = self.ended.exit;
        // The engine takes no lock for a run on the server.
        let is_no_crash = self.transcript.summed_up || self.transcript.remote.began();
        (matches!(exit, Exit::Code(0 | 1)) || (exit == PLAN_HAS_CHANGES && is_no_crash))
            && !self.ended.forced
            && !self.transcript.failed_to_release_lock
    }

    /// What the command showed of the backend's lock, if anything.
    fn lock_afterwards(&self) -> Option<LockStatus> {
        if let Some(refusal) = self.transcript.lock_refusal() {
            return Some(refusal);
        }
        if !self.cleaned_up() {
            return Some(LockStatus::unknown(
                "the engine ended without confirming that it released the lock",
            ));
        }
        self.transcript.took_lock.then(LockStatus::free)
    }
}
