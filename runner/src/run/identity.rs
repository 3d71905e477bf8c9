//! Reports which state a run uses, and stops a run if `init` has led to a different state than expected.

use belay_proto::failure::Kind;
use belay_proto::{Failure, OwnBackend, StateIdentity};

use super::JournalSink;
use super::task::RunTask;
use crate::engine::{BackendRecord, identity, user_backend};
use crate::state::lineage_of;
use crate::{environment, failure};

/// Call this after `init`, and before any command that locks or writes.
pub fn check(task: &RunTask, backend: &OwnBackend, record: &BackendRecord) -> Result<(), Failure> {
    let commands = &task.engine.commands;
    let workspace = commands.workspace_in_use();
    let mut found =
        identity::identify(record, &workspace, &commands.module_dir, &environment::of_this_process);
    found.description = task.log().redact(&found.description);
    let secret =
        identity::secret_checksum(record, &workspace, &commands.module_dir, &environment::of_this_process);
    task.shared.status.send_modify(|status| {
        status.state_identity = Some(found.clone());
        status.state_secret_checksum = secret;
    });
    match backend.expected_identity.as_ref().filter(|expected| expected.id != found.id) {
        Some(expected) => Err(mismatch(expected, &found)),
        None => Ok(()),
    }
}

/// Call this before a recovery frees a lock or writes. See [`super::Inputs::lineage_to_confirm`].
pub async fn confirm_lineage(task: &RunTask) -> Result<(), Failure> {
    let inputs = &task.request.inputs;
    let Some(lineage) = &inputs.lineage_to_confirm else { return Ok(()) };
    user_backend::probe_lock(&task.engine).await?;
    let has_crashed_runs_lock = match (task.shared.lock_status().other_holder(), &inputs.lock_evidence) {
        (Some(holder), Some(evidence)) => evidence.covers(holder),
        _ => false,
    };
    if !has_crashed_runs_lock {
        let found = lineage_of(task.engine.pull().await?.as_bytes());
        if found.is_empty() || found != *lineage {
            return Err(unconfirmed(&task.shared.status().state_identity.unwrap_or_default()));
        }
    }
    wait_until_stored(task).await
}

/// Without a controller, only the journal directory can tell a recovery which state this run used.
pub async fn wait_until_stored(task: &RunTask) -> Result<(), Failure> {
    if task.environment().journal_sink != JournalSink::Folder {
        return Ok(());
    }
    task.shared.identity_to_store.send_replace(task.shared.status().state_identity);
    let mut pending = task.shared.identity_to_store.subscribe();
    task.unless_stopped(pending.wait_for(Option::is_none)).await.map(drop)
}

fn mismatch(expected: &StateIdentity, found: &StateIdentity) -> Failure {
    let [expected, found] = identity::describe_both([expected, found]);
    failure(
        Kind::StateMismatch,
        format!(
            "The run is for the state in {expected}, but its settings lead to {found}. Nothing was changed."
        ),
    )
}

fn unconfirmed(found: &StateIdentity) -> Failure {
    let message = format!(
        "The crashed run was an older release's, which did not record which state it used, and {} has neither its lock nor \
         its lineage. Nothing was changed. If that is its state, recover it with `once plan` of that release.",
        found.description
    );
    failure(Kind::StateMismatch, message)
}
