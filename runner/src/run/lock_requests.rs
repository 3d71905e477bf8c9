//! Probing and freeing the lock of the user's own backend, once the run itself is over.

use belay_proto::lock_status::State;
use belay_proto::{Failure, LockStatus};

use super::{Refused, Run};
use crate::engine::{Engine, user_backend};

impl Run {
    pub async fn probe_lock(self) -> Result<LockStatus, Refused> {
        self.probe_and_unlock(None).await
    }

    pub async fn unlock(self, id: String) -> Result<LockStatus, Refused> {
        if id.is_empty() {
            return Err(Refused("a lock id is required".to_owned()));
        }
        self.probe_and_unlock(Some(id)).await
    }

    /// Runs in its own task, so that a caller who disconnects does not leave the engine unsupervised.
    async fn probe_and_unlock(self, unlock_id: Option<String>) -> Result<LockStatus, Refused> {
        let task = tokio::spawn(async move {
            let engine = self.shared.engine.lock().await;
            let Some(engine) = engine.as_ref().filter(|engine| engine.has_user_backend()) else {
                return Err(Refused(
                    "only the own backend of a finished run can be asked about its lock".to_owned(),
                ));
            };
            user_backend::probe_lock(engine).await.map_err(|failure| self.refusal(&failure))?;
            if let Some(id) = unlock_id {
                self.unlock_if_held_as(engine, &id).await?;
            }
            Ok(self.lock_status())
        });
        task.await.map_err(|error| Refused(error.to_string()))?
    }

    /// The id is checked here because an http server may free a lock whatever id it is given.
    async fn unlock_if_held_as(&self, engine: &Engine, id: &str) -> Result<(), Refused> {
        let lock = self.lock_status();
        match &lock.state {
            Some(State::Free(_)) => return Ok(()),
            Some(State::HeldByAnother(holder)) if holder.id == id => {}
            _ => return Err(Refused(format!("refusing to free lock {id}: the state lock is {lock}"))),
        }
        user_backend::force_unlock(engine, id).await.map_err(|failure| self.refusal(&failure))?;
        // Some backends report success and free nothing.
        user_backend::probe_lock(engine).await.map_err(|failure| self.refusal(&failure))
    }

    fn refusal(&self, failure: &Failure) -> Refused {
        Refused(self.shared.environment.log.redact(&failure.message))
    }
}
