//! Mends what a dead run left in the user's own backend.
//!
//! All but `dynamodb` goes through the engine, which knows the backend's protocol and credentials. `probe`,
//! `succession` and `digest` decide; the other files act.

mod digest;
mod discover;
mod dynamodb;
pub mod identity;
mod import;
mod mend;
mod probe;
mod push;
mod record;
mod succession;

use std::path::{Path, PathBuf};
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::{Failure, LockStatus};

use self::probe::{Reading, Verdict};
pub use self::push::DECRYPTING_OVERRIDE;
pub use self::record::Record;
use super::{Engine, Output, SUCCESS, lock};
use crate::failure;
use crate::process::Patience;

/// A folder and workspace from which the engine reaches the run's lock.
struct Place {
    dir: PathBuf,
    workspace: String,
}

impl Engine {
    /// Frees the lock if one of `dead_hostnames` holds it, and returns its id. On success the lock was seen
    /// free. After a failed `init`, `discover_backend` comes first.
    pub async fn free_lock_of(&self, dead_hostnames: &[String]) -> Result<Option<String>, Failure> {
        let mut freed: Option<(String, String)> = None;
        loop {
            let (place, lock) = self.find_lock().await?;
            let holder = match probe::judge(&lock, dead_hostnames) {
                Verdict::Free => return Ok(freed.map(|(id, _)| id)),
                Verdict::Foreign => return Err(super::locked(&lock)),
                Verdict::Unknown => return Err(failure(Kind::Recovery, format!("The state lock is {lock}"))),
                Verdict::Dead(holder) => holder,
            };
            if let Some((_, errors)) = freed {
                return Err(failure(Kind::Recovery, probe::still_held(holder, &errors)));
            }
            self.log.notice(format!("Freeing the dead run's state lock, {holder}"));
            // The next probe decides, for the exit code proves nothing: a backend can report success and free
            // nothing, and S3 with both kinds of lock reports an error when it found only one.
            freed = Some((
                holder.id.clone(),
                self.unlock_at(&place, &holder.id).await?.err().unwrap_or_default(),
            ));
        }
    }

    /// Asks the backend, and reports the answer through `own_lock`.
    pub async fn probe_lock(&self) -> Result<(), Failure> {
        self.find_lock().await.map(drop)
    }

    /// Frees the lock if it has this id, whoever holds it.
    pub async fn force_unlock(&self, id: &str) -> Result<(), Failure> {
        let (place, lock) = self.find_lock().await?;
        if lock.other_holder().is_none_or(|holder| holder.id != id) {
            return Ok(());
        }
        self.unlock_at(&place, id).await?.map_err(|errors| failure(Kind::Locked, errors))
    }

    /// Whether `init` failed because the root module does not load.
    pub fn is_invalid_module(init: &Failure) -> bool {
        lock::unwrapped(&init.message).contains("configuration must be valid before initialization")
    }

    /// Puts the command that mends a stale DynamoDB digest before the engine's words, if that is the cause.
    pub(super) fn with_remedy(&self, cause: Failure) -> Failure {
        let record = Record::read(&self.commands.module_dir);
        match record.and_then(|record| digest::remedy(&cause.message, &record, &self.commands.workspace)) {
            Some(remedy) => failure(cause.kind(), format!("{remedy}\n\n{}", cause.message)),
            None => cause,
        }
    }

    /// Asks from the module's folder, which has the keys of an encrypted state, and else from a stand-in.
    async fn find_lock(&self) -> Result<(Place, LockStatus), Failure> {
        let mut place =
            Place { dir: self.commands.module_dir.clone(), workspace: self.commands.workspace.clone() };
        let Some(record) = Record::read(&place.dir) else {
            // With no record the engine may fall back to a local file, whose lock is always free.
            let lock = LockStatus::unknown("the backend could not be initialized");
            self.report_lock(lock.clone());
            return Ok((place, lock));
        };
        let mut reading = self.probe_at(&place).await?;
        if !reading.reached_lock {
            place = self.stand_in(record).await?;
            reading = self.probe_at(&place).await?;
        }
        self.report_lock(reading.lock.clone());
        Ok((place, reading.lock))
    }

    /// A module that has the backend and nothing else, so that nothing else can be wrong with it.
    async fn stand_in(&self, record: Record) -> Result<Place, Failure> {
        // A cloud block cannot be written back from its record, but it takes no settings either.
        if self.commands.cloud.as_ref().is_some_and(|cloud| !cloud.is_backend()) {
            let dir = self.initialize_backend_alone(&[]).await?;
            // With no record the engine may fall back to a local file, whose lock is always free.
            let dir = if Record::read(&dir).is_some() { dir } else { self.commands.module_dir.clone() };
            return Ok(Place { dir, workspace: self.commands.workspace.clone() });
        }
        let dir = self.commands.plan_file.with_file_name("backend");
        let (record, workspace) = record.without_workspace(&self.commands.workspace);
        self.learn_version().await?;
        let evaluates_templates = self.commands.evaluates_backend();
        record.write_module(&dir, evaluates_templates).map_err(|error| cannot_write(&dir, &error))?;
        Ok(Place { dir, workspace })
    }

    async fn probe_at(&self, place: &Place) -> Result<Reading, Failure> {
        let finished =
            self.run(self.at(place, self.commands.probe_lock()), Patience::Brief, Output::Silent).await?;
        let errors = finished.transcript.errors();
        self.note_unreleased_lock(errors);
        Ok(probe::read(finished.ended.exit, errors))
    }

    /// The inner error is what the engine said.
    async fn unlock_at(&self, place: &Place, id: &str) -> Result<Result<(), String>, Failure> {
        let command = self.at(place, self.commands.force_unlock(id));
        let finished = self.run(command, Patience::Brief, Output::Logged).await?;
        Ok(if finished.ended.exit == SUCCESS { Ok(()) } else { Err(finished.transcript.errors().to_owned()) })
    }

    /// The `state` commands exit with 0 even when they could not release the lock.
    fn note_unreleased_lock(&self, errors: &str) {
        self.seen.send_modify(|seen| seen.cut_short |= errors.contains(lock::NOT_RELEASED));
    }

    fn at(&self, place: &Place, mut command: Command) -> Command {
        self.commands.put_in_folder(&mut command, &place.dir);
        self.commands.put_in_workspace(&mut command, &place.workspace);
        // The answer is read from stderr, where a debug log would bury it.
        command.env_remove("TF_LOG").env_remove("TF_LOG_CORE");
        command
    }
}

fn cannot_write(path: &Path, error: &std::io::Error) -> Failure {
    failure(Kind::Setup, format!("Cannot write {}: {error}", path.display()))
}
