//! The task of a run: prepare, carry out the steps of the run's kind, and publish the result.

use std::sync::Arc;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure, Phase, RunResult, shorten};
use bytes::Bytes;

use super::request::{RunKind, RunRequest};
use super::shared::Shared;
use super::state_checks::{self, ObservedState};
use super::warm::WorkdirResidue;
use super::workdir::Workdir;
use super::{
    JournalSink, RunEnvironment, break_glass, engine_version, plan_and_apply, prepare, read_requests, recover,
};
use crate::engine::Engine;
use crate::failure;
use crate::log::Log;
use crate::process::memory;
use crate::run_key::RunKey;
use crate::source::watch::SourceWatch;

const OUT_OF_MEMORY: &str = "A process in the container was OOMKilled. Give the container more memory.";
const MAX_FAILURE_BYTES: usize = 32 << 10;

/// What the steps of a run work on.
pub struct RunTask {
    pub shared: Arc<Shared>,
    pub request: Arc<RunRequest>,
    /// It owns the tap.
    pub engine: Engine,
    pub workdir: Workdir,
    pub source_watch: SourceWatch,
    pub state: ObservedState,
    pub result: RunResult,
    /// Set if the plan and the journal are encrypted.
    pub key: Option<RunKey>,
}

impl RunTask {
    pub fn environment(&self) -> &RunEnvironment {
        &self.shared.environment
    }

    pub fn log(&self) -> &Log {
        &self.environment().log
    }

    /// Makes a blob available for download.
    pub fn offer(&mut self, blob: Blob, content: Bytes) {
        self.result.push_blobs(blob);
        self.shared.blobs.lock().insert(blob, content);
    }

    /// Fails if the run is stopped before `future` is ready. A stop wins over a future that is ready.
    pub async fn unless_stopped<T>(&self, future: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.environment().supervisor.stop.triggered() => Err(self.engine.stopped()),
            output = future => Ok(output),
        }
    }

    /// Runs `work` on another thread. A network volume can hang, and must delay neither the lease nor a stop.
    pub async fn on_volume<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let done = self.unless_stopped(tokio::task::spawn_blocking(work)).await?;
        done.map_err(|error| failure(Kind::Init, error.to_string()))
    }
}

pub async fn execute(shared: Arc<Shared>, request: Arc<RunRequest>) {
    let oom_kills = memory::oom_kills();
    let is_recovery = request.kind.is_recovery();
    let steps = async {
        match prepare::prepare(&shared, &request).await {
            Ok((mut task, approved)) => {
                let outcome = match &request.kind {
                    RunKind::Plan(options) => plan_and_apply::run(&mut task, *options, approved).await,
                    RunKind::Recovery(recovery) => recover::run(&mut task, recovery).await,
                    RunKind::BreakGlass { file } => Err(break_glass::run(&task, file).await),
                    RunKind::PullState => read_requests::pull_state(&mut task).await,
                    RunKind::PushState => state_checks::push_state(&mut task).await,
                };
                conclude(task, outcome).await
            }
            // The crashed run had the same faulty source, so it never took a lock.
            Err(failure)
                if failure.kind() == Kind::Source && is_recovery && request.inputs.plan.is_none() =>
            {
                RunResult::default()
            }
            Err(failure) => RunResult { failure: Some(failure), ..RunResult::default() },
        }
    };
    let mut result = shared.environment.supervisor.keeping_descendants(Box::pin(steps)).await;
    if let Some(failure) = &mut result.failure {
        result.needs_recovery |= is_recovery;
        if memory::oom_kills() > oom_kills {
            failure.message = format!("{OUT_OF_MEMORY}\n{}", failure.message);
        }
        failure.message = shorten(shared.environment.log.redact(&failure.message), MAX_FAILURE_BYTES);
    }
    publish(&shared, &request.kind, result);
}

/// Decides whether a recovery is needed, offers a state that no backend holds, and gives the engine to the handle.
async fn conclude(mut task: RunTask, outcome: Result<(), Failure>) -> RunResult {
    engine_version::report(&task).await;
    let flags = task.engine.flags();
    // In the user's own directory, an errored.tfstate may be another job's.
    let owns_directory = task.environment().checkout.is_none();
    let has_unsaved_state =
        if owns_directory { task.workdir.has_errored_state() } else { flags.failed_to_save };
    // The controller locks managed state, so with managed state only an apply can need a recovery.
    task.result.needs_recovery |=
        task.engine.has_user_backend() && (flags.exited_uncleanly || has_unsaved_state);
    let rereads_state = should_reread_state(&task, &outcome);
    if rereads_state {
        state_checks::observe_state(&mut task).await;
    }
    if !outcome.as_ref().is_err_and(|failure| failure.kind() == Kind::Stopped) {
        state_checks::offer_known_outputs(&mut task, rereads_state).await;
    }
    let offered = if owns_directory { offer_unsaved_state(&mut task) } else { Ok(()) };

    let RunTask { shared, request, mut engine, workdir, mut result, .. } = task;
    engine.tap = None;
    let residue = WorkdirResidue::of(&shared.environment.work_dir, &request.spec, &workdir, &engine);
    *shared.residue.lock().await = Some(residue);
    *shared.engine.lock().await = Some(engine);
    result.failure = offered.and(outcome).err();
    result
}

/// The error of an apply may quote a value that has only now become a sensitive output, and a recovery changes the state.
fn should_reread_state(task: &RunTask, outcome: &Result<(), Failure>) -> bool {
    let has_failed_apply = outcome.as_ref().is_err_and(|failure| failure.kind() == Kind::Apply);
    if !task.engine.has_user_backend() {
        return has_failed_apply;
    }
    if has_failed_apply {
        // A run that needs a recovery must not wait for a backend that may be down.
        return !task.result.needs_recovery;
    }
    task.request.kind.is_recovery() && outcome.is_ok()
}

fn offer_unsaved_state(task: &mut RunTask) -> Result<(), Failure> {
    let state = task.workdir.unsaved_state().map_err(|cause| {
        let message =
            format!("The engine's state file is unusable ({cause}), so a recovery must rebuild it.");
        failure(Kind::Apply, message)
    })?;
    if let Some(state) = state {
        task.result.state_file = task.workdir.state_file().display().to_string();
        task.offer(Blob::State, state);
    }
    Ok(())
}

fn publish(shared: &Shared, kind: &RunKind, mut result: RunResult) {
    result.journal_length = shared.journal.length();
    let has_changes = shared.status().plan.is_some_and(|plan| plan.has_changes);
    let heading = final_heading(kind, &result, has_changes);
    let has_state = result.blobs().any(|blob| blob == Blob::State);
    shared.status.send_modify(|status| status.result = Some(result));
    shared.enter(Phase::Finished, &heading);
    if has_state && shared.environment.journal_sink == JournalSink::Controller {
        shared.environment.log.notice("Holding the new state until the controller has stored it");
    }
}

fn final_heading(kind: &RunKind, result: &RunResult, has_changes: bool) -> String {
    if let Some(failure) = &result.failure {
        if failure.kind() == Kind::Stopped {
            return failure.message.clone();
        }
        // The log already has the engine's errors in full.
        return format!("Failed: {}", failure.message.lines().next().unwrap_or_default());
    }
    let outcome = match kind {
        RunKind::PullState => "read the state",
        RunKind::PushState => "wrote the state",
        RunKind::Recovery(_) => "recovered",
        _ if result.applied => "applied",
        _ if has_changes => "planned",
        _ => "no changes",
    };
    format!("Finished: {outcome}")
}
