//! The first half of a recovery: initialize, repair a stale digest, and free the crashed run's lock.
//!
//! A recovery has the crashed run's code, so any fault in that code is still there. The crashed run's own lock can
//! also make `init` or `workspace` fail. Neither may leave the lock held, or keep the object from its next run.

use belay_proto::failure::Kind;
use belay_proto::{Failure, OwnBackend, Phase, Recovery};

use super::task::RunTask;
use super::{JournalSink, identity, init};
use crate::engine::user_backend::{self, CrashedRun};
use crate::engine::{BackendRecord, turns_lock_off};

pub struct Reclaimed {
    pub freed_lock_id: Option<String>,
    /// Set if the lock is free, but the module could not be initialized.
    pub init_failure: Option<Failure>,
}

pub async fn reclaim(task: &RunTask, recovery: &Recovery, upgrade: bool) -> Result<Reclaimed, Failure> {
    let mut init_failure = initialize(task, upgrade).await;
    let may_be_locked = match (task.request.user_backend(), &init_failure) {
        (_, Some(failure)) if matches!(failure.kind(), Kind::Stopped | Kind::StateMismatch) => {
            return Err(failure.clone());
        }
        (Some(backend), Some(failure)) => can_reach_backend(task, backend, failure).await?,
        // The kernel frees the lock on a local file.
        (Some(_), None) => !BackendRecord::in_use(&task.workdir.module_dir).is_local(),
        (None, _) => false,
    };
    identity::confirm_lineage(task).await?;
    if !may_be_locked {
        return Ok(Reclaimed { freed_lock_id: None, init_failure });
    }
    let id_from_evidence = id_from_evidence(task).await?;
    let lock_id = id_from_evidence.as_ref().unwrap_or(&recovery.crashed_lock_id);
    let crashed = CrashedRun { hostnames: &recovery.crashed_hostnames, lock_id };
    // The lock proves that the digest is the crashed run's, so the lock is freed last.
    let has_repaired = user_backend::repair_digest(&task.engine, crashed).await?;
    let freed_lock_id = free_lock(task, crashed, took_no_lock(task, recovery)).await?;
    if has_repaired && init_failure.is_some() {
        init_failure = initialize(task, upgrade).await;
    }
    Ok(Reclaimed { freed_lock_id, init_failure })
}

async fn initialize(task: &RunTask, upgrade: bool) -> Option<Failure> {
    let failure = init::initialize_with(task, upgrade).await.err();
    task.shared.enter(Phase::Recovering, "Recovering");
    failure
}

/// The id of the lock that the backend has now, if the evidence covers that lock. It is stored before the lock is freed.
async fn id_from_evidence(task: &RunTask) -> Result<Option<String>, Failure> {
    let (Some(evidence), Some(sink)) = (&task.request.inputs.lock_evidence, &task.engine.lock_id_sink) else {
        return Ok(None);
    };
    user_backend::probe_lock(&task.engine).await?;
    let lock = task.shared.lock_status();
    let Some(holder) = lock.other_holder().filter(|holder| evidence.covers(holder)) else { return Ok(None) };
    sink.store(&task.engine, &holder.id).await;
    Ok(Some(holder.id.clone()))
}

/// A run that took no lock may have had credentials that cannot take one. Its `init` may still have left a lock.
async fn free_lock(
    task: &RunTask,
    crashed: CrashedRun<'_>,
    took_no_lock: bool,
) -> Result<Option<String>, Failure> {
    let freed = user_backend::free_lock_of(&task.engine, crashed).await;
    let is_still_held = task.shared.lock_status().other_holder().is_some_and(|holder| crashed.holds(holder));
    match freed {
        Err(failure)
            if took_no_lock && !is_still_held && matches!(failure.kind(), Kind::Locked | Kind::Recovery) =>
        {
            task.log().notice("The state lock cannot be taken, but the crashed run planned without it");
            Ok(None)
        }
        freed => freed,
    }
}

fn took_no_lock(task: &RunTask, recovery: &Recovery) -> bool {
    let inputs = &task.request.inputs;
    // A recovery's pod has the crashed run's environment, which the controller does not read.
    let is_off_in_pod = task.environment().journal_sink == JournalSink::Controller
        && turns_lock_off(&task.engine.commands.arguments.plan.join(" "));
    let has_written = inputs.plan.is_some() || inputs.errored_state.is_some();
    (recovery.planned_without_lock || is_off_in_pod) && !has_written
}

/// Returns false if the crashed run, whose `init` failed in the same way, cannot have taken a lock.
async fn can_reach_backend(
    task: &RunTask,
    backend: &OwnBackend,
    init_failure: &Failure,
) -> Result<bool, Failure> {
    if init_failure.kind() == Kind::OwnBackend {
        return Ok(false);
    }
    let is_discovered = user_backend::discover_backend(&task.engine, &backend.settings).await?;
    if let Some(record) = BackendRecord::read(&task.workdir.module_dir) {
        identity::check(task, backend, &record)?;
    }
    if !is_discovered && !user_backend::is_invalid_module(init_failure) {
        return Err(init_failure.clone());
    }
    Ok(is_discovered)
}
