//! Reads the state before and after a run's commands, for its secrets, its outputs and its inventory. With the user's
//! backend it also makes sure that the state is not missing, older than expected, or of another lineage.

use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure, StateVersion};
use belay_tfstate::StateFile;
use bytes::Bytes;

use super::task::RunTask;
use super::{JournalSink, init};
use crate::engine::{BackendRecord, user_backend};
use crate::{failure, sensitive, state};

/// The state as the run last read it.
#[derive(Default)]
pub struct ObservedState {
    /// In the form of `output -json`. Absent if the state could not be read.
    pub outputs: Option<String>,
    /// Kept until a plan's bundle takes its checksums.
    pub text: Bytes,
}

/// If no particular state is expected, a backend that cannot be read is left for the plan to report.
pub async fn check_before_plan(task: &mut RunTask) -> Result<(), Failure> {
    if task.request.user_backend().is_some_and(|backend| backend.expected_state.is_some()) {
        return read_expected_state(task).await;
    }
    match task.environment().journal_sink {
        JournalSink::Controller => observe_state(task).await,
        JournalSink::Folder => read_text(task).await,
    }
    Ok(())
}

/// For `once`, which needs only the state's secrets and checksums. A local file is read without the engine, unless it
/// is encrypted.
async fn read_text(task: &mut RunTask) {
    let dir = &task.workdir.module_dir;
    let file = BackendRecord::in_use(dir).local_file(dir, &task.request.spec.workspace);
    let text = match file.filter(|_| !task.workdir.encrypts_state) {
        Some(file) => std::fs::read(file).unwrap_or_default(),
        None => task.engine.pull().await.unwrap_or_default().into(),
    };
    task.log().learn(&sensitive::of_state(&StateFile::parse_pulled(&text).unwrap_or_default()));
    task.state.text = text.into();
}

/// Reads the state of the user's backend, and fails unless it descends from the expected one, if there is one.
pub async fn read_expected_state(task: &mut RunTask) -> Result<(), Failure> {
    let found = read_user_state(task).await?;
    match task.request.user_backend().and_then(|backend| backend.expected_state.as_ref()) {
        Some(expected) => check_descends_from(expected, &found),
        None => Ok(()),
    }
}

/// Reads the state if it can be read.
pub async fn observe_state(task: &mut RunTask) {
    if task.environment().journal_sink != JournalSink::Controller {
        return;
    }
    task.state.outputs = None;
    if task.engine.has_user_backend() {
        let _ = read_user_state(task).await;
        return;
    }
    let file = std::fs::read(task.workdir.state_file()).unwrap_or_default();
    let Ok(state) = StateFile::parse(&file) else { return };
    if !state.is_encrypted() {
        learn_from(task, Some(&state));
        task.state.text = file.into();
    } else if let Ok(text) = task.engine.pull().await {
        learn_from(task, StateFile::parse(text.as_bytes()).ok().as_ref());
        task.state.text = text.into();
    }
}

/// Lets the outputs Secret follow the state whatever became of the run. `is_just_read` is true if the state was read
/// after the run's last command.
pub async fn offer_known_outputs(task: &mut RunTask, is_just_read: bool) {
    let is_offered = |task: &RunTask| task.result.blobs().any(|blob| blob == Blob::Outputs);
    let mut outputs = task.state.outputs.take().filter(|_| !is_offered(task));
    // A server may have outputs that are not yet in the state that it serves.
    if outputs.is_some() && task.engine.commands.cloud.is_some() {
        outputs = if is_just_read { task.engine.outputs().await.ok() } else { None };
    }
    let outputs = outputs.map(|outputs| sensitive::mark_non_sensitive(outputs, task.log()));
    if let Some(outputs) = outputs.filter(|outputs| outputs.len() <= Blob::Outputs.limit()) {
        task.offer(Blob::Outputs, outputs.into());
    }
    if is_offered(task) {
        task.shared.status.send_modify(|status| status.has_encryption = task.workdir.encrypts_state);
    }
}

/// Moves the uploaded state into the user's backend, and checks that the backend then has it.
pub async fn push_state(task: &mut RunTask) -> Result<(), Failure> {
    let state = task.request.inputs.state.clone().unwrap_or_default();
    task.log().learn(&sensitive::of_state(&StateFile::parse(&state).unwrap_or_default()));
    init::initialize(task).await?;
    let pushed = user_backend::import_state(&task.engine, &state).await;
    let pushed = pushed.map_err(|cause| outside_recovery(cause, Kind::Apply));
    // A run that needs a recovery must not wait for a backend that may be down.
    if task.engine.flags().exited_uncleanly {
        return pushed.map(drop);
    }
    let stored = read_user_state(task).await;
    check_descends_from(&pushed?, &stored?)
}

/// Also puts the state's version in the run's status.
async fn read_user_state(task: &mut RunTask) -> Result<StateVersion, Failure> {
    let text = task.engine.pull().await.map_err(|cause| outside_recovery(cause, Kind::Plan))?;
    let state = state::parse_pulled(&text).map_err(|cause| failure(Kind::Plan, cause))?;
    learn_from(task, Some(&state).filter(|_| !text.trim().is_empty()));
    let version = state::version(&state);
    task.shared.status.send_modify(|status| {
        status.state_version = Some(version.clone());
        status.state_is_blank = state.is_blank();
        status.state_is_empty = state.is_empty();
    });
    task.state.text = text.into();
    Ok(version)
}

fn learn_from(task: &mut RunTask, state: Option<&StateFile<'_>>) {
    task.state.outputs = state.and_then(StateFile::outputs_json);
    let missing = StateFile::default();
    let state = state.unwrap_or(&missing);
    task.log().learn(&sensitive::of_state(state));
    if task.request.spec.inventory {
        task.result.inventory = Some(state::inventory(state, |id| task.log().redact(id)));
    }
}

fn check_descends_from(expected: &StateVersion, found: &StateVersion) -> Result<(), Failure> {
    if found.descends_from(expected) {
        return Ok(());
    }
    let message =
        format!("The backend's state does not descend from {}/{}.", expected.lineage, expected.serial);
    Err(failure(Kind::StateMismatch, message))
}

/// The engine's commands on a state fail with `Kind::Recovery`. In any other kind of run, that becomes `kind`.
fn outside_recovery(cause: Failure, kind: Kind) -> Failure {
    if cause.kind() == Kind::Recovery { failure(kind, cause.message) } else { cause }
}
