//! The first half of a recovery: initialize, and free the dead run's lock.
//!
//! A recovery has the dead run's code, so whatever was wrong with that code stays wrong, and the dead run's own
//! lock can make `init` or `workspace` fail. Neither may keep the lock held, or the object from its next run.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Failure, OwnBackend, Phase, Recovery, RunSpec};

use super::Run;
use super::workdir::Workdir;
use crate::engine::Engine;

impl Run {
    /// Returns the id of the lock that it freed, or an empty one. With `has_changes` to write, it succeeds only
    /// if the module is initialized too.
    pub(super) async fn reclaim(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        recovery: &Recovery,
        has_changes: bool,
    ) -> Result<String, Failure> {
        let init_failure = self.initialize(engine, workdir, spec).await.err();
        self.enter(Phase::Recovering, "Recovering");
        let may_be_locked = match (&spec.backend, &init_failure) {
            (_, Some(failure)) if failure.kind() == Kind::Stopped => return Err(failure.clone()),
            (Some(Backend::Own(backend)), Some(failure)) => can_be_asked(engine, backend, failure).await?,
            (Some(Backend::Own(_)), None) => true,
            _ => false,
        };
        let freed = if may_be_locked { engine.free_lock_of(&recovery.dead_hostnames).await? } else { None };
        match init_failure {
            Some(failure) if has_changes => return Err(failure),
            Some(_) => {
                self.host.log.notice("Initializing failed, but the dead run left nothing more to mend")
            }
            None => {}
        }
        Ok(freed.unwrap_or_default())
    }
}

/// False where the dead run, which failed in the same way, cannot have taken a lock.
async fn can_be_asked(
    engine: &Engine,
    backend: &OwnBackend,
    init_failure: &Failure,
) -> Result<bool, Failure> {
    if init_failure.kind() == Kind::OwnBackend {
        return Ok(false);
    }
    let discovered = engine.discover_backend(&backend.settings).await?;
    if discovered || Engine::is_invalid_module(init_failure) {
        Ok(discovered)
    } else {
        Err(init_failure.clone())
    }
}
