//! Probing and freeing the lock of the user's own backend, once the run itself is over.

use std::sync::Arc;

use belay_proto::lock_status::State;
use belay_proto::{Failure, LockStatus};

use super::{Refused, Run};
use crate::engine::Engine;

impl Run {
    pub async fn probe_lock(self: Arc<Self>) -> Result<LockStatus, Refused> {
        self.errand(None).await
    }

    pub async fn unlock(self: Arc<Self>, id: String) -> Result<LockStatus, Refused> {
        if id.is_empty() {
            return Err(Refused("a lock id is required".to_owned()));
        }
        self.errand(Some(id)).await
    }

    /// Runs in a task of its own, so that a caller who hangs up does not leave the engine unsupervised.
    async fn errand(self: Arc<Self>, unlock_id: Option<String>) -> Result<LockStatus, Refused> {
        let errand = tokio::spawn(async move {
            let engine = self.engine.lock().await;
            let Some(engine) = engine.as_ref().filter(|engine| engine.own_lock.is_some()) else {
                return Err(Refused(
                    "only the own backend of a finished run can be asked about its lock".to_owned(),
                ));
            };
            engine.probe_lock().await.map_err(|failure| self.refusal(&failure))?;
            if let Some(id) = unlock_id {
                self.unlock_if_held_as(engine, &id).await?;
            }
            Ok(self.lock_status())
        });
        errand.await.map_err(|error| Refused(error.to_string()))?
    }

    /// The id is checked here because the http and consul backends free a lock whatever id they are given.
    async fn unlock_if_held_as(&self, engine: &Engine, id: &str) -> Result<(), Refused> {
        let lock = self.lock_status();
        match &lock.state {
            Some(State::Free(_)) => return Ok(()),
            Some(State::HeldByAnother(holder)) if holder.id == id => {}
            _ => return Err(Refused(format!("refusing to free lock {id}: the state lock is {lock}"))),
        }
        self.host.log.notice(format!("On request, freeing the state lock {lock}"));
        engine.force_unlock(id).await.map_err(|failure| self.refusal(&failure))?;
        // Some backends report success and free nothing.
        engine.probe_lock().await.map_err(|failure| self.refusal(&failure))
    }

    fn refusal(&self, failure: &Failure) -> Refused {
        Refused(self.host.log.redact(&failure.message))
    }
}
