//! The first half of a recovery: initialize, mend a stale digest, and free the dead run's lock.
//!
//! A recovery has the dead run's code, so whatever was wrong with that code stays wrong, and the dead run's own
//! lock can make `init` or `workspace` fail. Neither may keep the lock held, or the object from its next run.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, LockInfo, OwnBackend, Phase, RunSpec};

use super::backend::LOCAL_BACKEND;
use super::workdir::Workdir;
use super::{Claim, Run};
use crate::engine::{BackendRecord, Engine};

/// What marks a lock as a dead run's.
pub(super) struct Dead<'a> {
    pub hostnames: &'a [String],
    pub claim: Option<&'a Claim>,
}

impl Run {
    /// Returns the id of the lock that it freed, or an empty one. With `has_changes` to write, it succeeds only
    /// if the module is initialized too.
    pub(super) async fn reclaim(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        dead: &Dead<'_>,
        has_changes: bool,
    ) -> Result<String, Failure> {
        let mut init_failure = self.initialize(engine, workdir, spec).await.err();
        self.enter(Phase::Recovering, "Recovering");
        let may_be_locked = match (&spec.backend, &init_failure) {
            (_, Some(failure)) if matches!(failure.kind(), Kind::Stopped | Kind::StateMismatch) => {
                return Err(failure.clone());
            }
            (Some(Backend::Own(backend)), Some(failure)) => {
                self.can_be_asked(engine, backend, failure).await?
            }
            // The kernel frees the lock on a local file.
            (Some(Backend::Own(_)), None) => workdir.backend_type() != LOCAL_BACKEND,
            _ => false,
        };
        self.confirm_state(engine, dead.claim).await?;
        // The lock is the proof that the digest is the dead run's, so it goes last.
        let is_claimed = |holder: &LockInfo| dead.claim.is_some_and(|claim| claim.covers(holder));
        let mended = may_be_locked && engine.mend_digest(dead.hostnames, is_claimed).await?;
        let freed = if may_be_locked { self.free_lock(engine, dead).await? } else { None };
        if mended && init_failure.is_some() {
            init_failure = self.initialize(engine, workdir, spec).await.err();
            self.enter(Phase::Recovering, "Recovering");
        }
        match init_failure {
            Some(failure) if has_changes => return Err(failure),
            Some(_) => {
                self.host.log.notice("Initializing failed, but the dead run left nothing more to mend")
            }
            None => {}
        }
        Ok(freed.unwrap_or_default())
    }

    async fn free_lock(&self, engine: &Engine, dead: &Dead<'_>) -> Result<Option<String>, Failure> {
        let mut freed = None;
        if let Some(claim) = dead.claim {
            engine.probe_lock().await?;
            if let Some(holder) = self.lock_status().other_holder().filter(|holder| claim.covers(holder)) {
                self.host.log.notice(format!("Freeing the dead run's state lock, {holder}"));
                engine.force_unlock(&holder.id).await?;
                freed = Some(holder.id.clone());
            }
        }
        Ok(engine.free_lock_of(dead.hostnames).await?.or(freed))
    }

    /// False where the dead run, which failed in the same way, cannot have taken a lock.
    async fn can_be_asked(
        &self,
        engine: &Engine,
        backend: &OwnBackend,
        init_failure: &Failure,
    ) -> Result<bool, Failure> {
        if init_failure.kind() == Kind::OwnBackend {
            return Ok(false);
        }
        let discovered = engine.discover_backend(&backend.settings).await?;
        if let Some(record) = BackendRecord::read(&engine.commands.module_dir) {
            self.check_identity(engine, backend, &record)?;
        }
        if discovered || Engine::is_invalid_module(init_failure) {
            Ok(discovered)
        } else {
            Err(init_failure.clone())
        }
    }
}
