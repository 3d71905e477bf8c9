//! The first half of a recovery: initialize, repair a stale digest, and free the crashed run's lock.
//!
//! A recovery has the crashed run's code, so any fault in that code is still there. The crashed run's own lock can
//! also make `init` or `workspace` fail. Neither may leave the lock held, or keep the object from its next run.

use belay_proto::failure::Kind;
use belay_proto::{Failure, LockInfo, OwnBackend, Phase};

use super::task::RunTask;
use super::{LockEvidence, identity, init};
use crate::engine::{BackendRecord, user_backend};

/// What identifies a lock as a crashed run's.
pub struct StaleLockOwner<'a> {
    pub hostnames: &'a [String],
    pub evidence: Option<&'a LockEvidence>,
}

pub struct Reclaimed {
    pub freed_lock_id: Option<String>,
    /// Set if the lock is free, but the module could not be initialized.
    pub init_failure: Option<Failure>,
}

impl StaleLockOwner<'_> {
    fn has_evidence_for(&self, holder: &LockInfo) -> bool {
        self.evidence.is_some_and(|evidence| evidence.covers(holder))
    }
}

pub async fn reclaim(
    task: &RunTask,
    owner: &StaleLockOwner<'_>,
    upgrade: bool,
) -> Result<Reclaimed, Failure> {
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
    // The lock proves that the digest is the crashed run's, so the lock is freed last.
    let has_evidence = |holder: &LockInfo| owner.has_evidence_for(holder);
    let has_repaired = user_backend::repair_digest(&task.engine, owner.hostnames, has_evidence).await?;
    let freed_lock_id = free_lock(task, owner).await?;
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

async fn free_lock(task: &RunTask, owner: &StaleLockOwner<'_>) -> Result<Option<String>, Failure> {
    let mut freed = None;
    if owner.evidence.is_some() {
        user_backend::probe_lock(&task.engine).await?;
        if let Some(holder) = task.shared.lock_status().other_holder().filter(|it| owner.has_evidence_for(it))
        {
            task.log().notice(format!("Freeing the crashed run's state lock, {holder}"));
            user_backend::force_unlock(&task.engine, &holder.id).await?;
            freed = Some(holder.id.clone());
        }
    }
    Ok(user_backend::free_lock_of(&task.engine, owner.hostnames).await?.or(freed))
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
