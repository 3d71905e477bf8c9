//! Removes the digest that a dead run left stale, while that run's lock still keeps every writer out.
//!
//! The row is deleted and not rewritten. The engine accepts a state that has no digest and writes the next one
//! itself, so even a request that arrives late cannot put a wrong digest over a right one.

use belay_proto::{Failure, LockInfo};

use super::record::Record;
use super::{Place, digest, dynamodb, probe};
use crate::engine::{Engine, Output};
use crate::process::Patience;

impl Engine {
    /// True if there was a stale digest and the engine no longer sees one. A digest that cannot be mended is
    /// no failure here, since the lock must be freed all the same.
    pub async fn mend_digest(
        &self,
        dead_hostnames: &[String],
        is_claimed: impl Fn(&LockInfo) -> bool,
    ) -> Result<bool, Failure> {
        let dir = &self.commands.module_dir;
        let Some(backend) = Record::read(dir) else { return Ok(false) };
        let Some(row) = digest::row(&backend, &self.commands.workspace) else { return Ok(false) };
        let (place, lock) = self.find_lock().await?;
        let is_dead = |holder| probe::is_of_dead_host(holder, dead_hostnames) || is_claimed(holder);
        if !lock.other_holder().is_some_and(is_dead) {
            return Ok(false);
        }
        let errors = self.errors_of_reading(&place).await?;
        let Some(remedy) = digest::remedy(&errors, &backend, &self.commands.workspace) else {
            return Ok(false);
        };
        let reason = match dynamodb::delete(&row, &backend, dir).await {
            Err(error) => error.to_string(),
            Ok(()) if digest::is_mismatch(&self.errors_of_reading(&place).await?) => {
                "the engine still reports it".to_owned()
            }
            Ok(()) => {
                self.log.notice(format!("Removed the dead run's stale digest, {}, from DynamoDB", row.id));
                return Ok(true);
            }
        };
        self.log.warn(format!("Cannot mend the dead run's stale digest: {reason}. {remedy}"));
        Ok(false)
    }

    /// `state pull` checks the digest and takes no lock.
    async fn errors_of_reading(&self, place: &Place) -> Result<String, Failure> {
        let pull = self.at(place, self.commands.pull());
        let pulled = self.run(pull, Patience::Brief, Output::Captured(&mut String::new())).await?;
        Ok(pulled.transcript.errors().to_owned())
    }
}
