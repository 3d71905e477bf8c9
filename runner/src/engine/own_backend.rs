//! Mends what a dead run left in the user's own backend.

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::{Engine, Output};
use crate::failure;
use crate::process::Patience;

impl Engine {
    /// Frees the lock if one of `dead_hostnames` holds it, and returns its id.
    pub async fn free_lock_of(&self, dead_hostnames: &[String]) -> Result<Option<String>, Failure> {
        self.probe_lock().await?;
        let lock = self.own_lock.as_ref().map(|lock| lock.borrow().clone()).unwrap_or_default();
        let Some(holder) = lock.other_holder() else { return Ok(None) };
        let host = holder.who.rsplit_once('@').map(|(_, host)| host);
        if !dead_hostnames.iter().any(|dead| Some(dead.as_str()) == host) {
            return Err(super::locked(&lock));
        }
        self.log.notice(format!("Freeing the dead run's state lock, {holder}"));
        self.force_unlock(&holder.id).await?;
        Ok(Some(holder.id.clone()))
    }

    /// Writes `state` to the backend, under its lock.
    pub async fn push_state(&self, state: &[u8]) -> Result<(), Failure> {
        let file = self.commands.plan_file.with_file_name("push.tfstate");
        std::fs::write(&file, state)
            .map_err(|error| failure(Kind::Setup, format!("Cannot write {}: {error}", file.display())))?;
        let mut command = self.commands.command(&["state", "push"]);
        command.arg(file);
        let finished = self.run(command, Patience::Brief, Output::Logged).await?;
        self.expect_success(&finished, Kind::Recovery)
    }
}
