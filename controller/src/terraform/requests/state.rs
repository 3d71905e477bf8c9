//! Hands out a state, and writes one on request.

use anyhow::Result;
use belay_api::Reason;
use belay_api::request::{Answer, StateSource};
use belay_core::model::{KnownState, Location, LockInfo, PendingStateWrite, State};
use belay_core::object::requests::check_succession;
use belay_proto::Blob;
use belay_store::{gzip, memory};
use bytes::Bytes;

use super::parcels::PayloadKind;
use super::{RequestResult, done, explain, refusal, refuse};
use crate::state::WriteResult;
use crate::terraform::report::Severity;
use crate::terraform::{Next, Reconciler};

const NO_STATE: &str = "There is no state yet.";

impl Reconciler<'_> {
    pub(super) async fn send_state(
        &self,
        id: &str,
        location: &Location,
        version: Option<String>,
    ) -> Result<Answer> {
        let state = match &version {
            Some(version) => self.context.states.read_version(location, version).await?,
            None => self.read_state(location).await?.ok_or_else(|| {
                refuse(format!(
                    "Secret {} has no state. `belay state history` lists earlier ones.",
                    location.secret_name()
                ))
            })?,
        };
        let record = &self.record.value;
        let unstored = record
            .pending_recovery
            .iter()
            .map(|recovery| &recovery.crashed_run)
            .chain(&record.current)
            .find(|run| run.began_to_apply());
        let warning = unstored
            .filter(|_| version.is_none())
            .map(|run| format!("This lacks the changes of run {}.", run.name));
        self.send_as_secrets(id, state.content, warning.unwrap_or_default()).await
    }

    pub(super) async fn send_pulled_state(&self, id: &str) -> Result<Answer> {
        let content = self.runner()?.download(Blob::PulledState).await?;
        // For a missing state, the engines print nothing, or a new one with serial 0.
        match State::parse(content) {
            Ok(state) if state.version.serial > 0 => {
                self.send_as_secrets(id, state.content, String::new()).await
            }
            _ => Ok(refusal(NO_STATE)),
        }
    }

    async fn send_as_secrets(&self, id: &str, content: Bytes, warning: String) -> Result<Answer> {
        let parcel = self.send(id, PayloadKind::Secrets, &gzip::compress(content).await?).await?;
        Ok(Answer { parcel: Some(parcel), ..done(warning) })
    }

    pub(super) async fn write_state(
        &mut self,
        id: &str,
        location: Location,
        source: StateSource,
        basis: &str,
        force: bool,
    ) -> Result<RequestResult> {
        let new = match &source {
            StateSource::Version(version) => self.context.states.read_version(&location, version).await?,
            StateSource::Pushed(parcel) => unpack(self.receive(id, parcel).await?).await?,
        };
        let is_restore = matches!(source, StateSource::Version(_));
        self.replace_state(id, location, new, basis, is_restore, force).await
    }

    pub(super) async fn replace_state(
        &mut self,
        id: &str,
        location: Location,
        new: State,
        basis: &str,
        is_restore: bool,
        force: bool,
    ) -> Result<RequestResult> {
        let pending_write = PendingStateWrite {
            id: id.to_owned(),
            location,
            sha256: new.sha256.clone(),
            version: new.version.clone(),
            is_empty: new.is_empty,
        };
        self.save(|record| record.request_log.pending_write = Some(pending_write.clone())).await?;
        let report = self.write_under_lock(&pending_write, &new, basis, is_restore, force).await;
        self.settle(&pending_write, Some(report.map_err(|error| explain(&error)))).await?;
        Ok(RequestResult::Moved(Next::Observe))
    }

    /// Returns what became of the state that was there.
    async fn write_under_lock(
        &self,
        pending_write: &PendingStateWrite,
        new: &State,
        basis: &str,
        is_restore: bool,
        force: bool,
    ) -> Result<String> {
        let (location, states) = (&pending_write.location, &self.context.states);
        let us = LockInfo {
            id: pending_write.lock_id(),
            operation: "state push".to_owned(),
            info: format!("Belay, for request {} of {}", pending_write.id, self.key.name),
            who: format!("belay@{}", self.context.identity),
            created: self.context.clock.now().to_string(),
        };
        let holder = self.context.locks.acquire(location, &us).await?;
        if holder.id != us.id {
            return Err(refuse(format!("The state lock is {}. See `belay force-unlock`.", holder)));
        }
        let found = states.find(location).await?;
        let stored = found.readable();
        if stored.is_some_and(|stored| stored.sha256 == new.sha256) {
            return Ok("It was there already.".to_owned());
        }
        if found.basis() != basis {
            return Err(refuse("The state has been written since you looked at it. Look again."));
        }
        let known = self.record.value.known_version(&location.identity());
        // Putting back what was last seen is no step backwards, whatever has taken its place.
        if known != Some(&new.version)
            || stored.is_some_and(|stored| stored.version.descends_from(&new.version))
        {
            let old = stored.map(|stored| &stored.version).or(known);
            check_succession(old, &new.version, is_restore, force).map_err(refuse)?;
        }
        match states.replace(pending_write, found, new).await? {
            (WriteResult::Done, whereabouts) => Ok(whereabouts),
            _ => Err(refuse("The namespace is being deleted, and takes no new Secret.")),
        }
    }

    /// Frees the lock and answers by what the Secret now holds, as a write can fail for us and yet take effect.
    /// There is no report after a restart.
    pub(super) async fn settle(
        &mut self,
        pending_write: &PendingStateWrite,
        report: Option<Result<String, String>>,
    ) -> Result<()> {
        let PendingStateWrite { id, location, sha256, version, is_empty } = pending_write;
        let states = &self.context.states;
        let is_there = matches!(report, Some(Ok(_)))
            || match states.find(location).await?.readable() {
                Some(stored) if stored.sha256 == *sha256 => true,
                // The new one may be the latest in the history, which stands in for a Secret that goes with its namespace.
                Some(stored) => states.remember(location, stored).await.map(|()| false)?,
                None => false,
            };
        self.context.locks.release(location, &pending_write.lock_id()).await?;
        if !is_there {
            let why = report
                .and_then(Result::err)
                .unwrap_or("The controller was interrupted. Try again.".to_owned());
            let answer = refusal(format!("Nothing was written. {why}"));
            return self.answer(id, answer, |record| record.request_log.pending_write = None).await;
        }
        let message = format!(
            "Secret {} now has serial {} of lineage {}. {}",
            location.secret_name(),
            version.serial,
            version.lineage,
            report.and_then(Result::ok).unwrap_or("`belay state history` has what it replaced.".to_owned())
        );
        let known = KnownState {
            identity: location.identity(),
            version: version.clone(),
            is_empty: *is_empty,
            backend: None,
        };
        self.answer(id, done(&message), |record| {
            record.request_log.pending_write = None;
            record.note_state(known);
            record.pending.take_if(|pending| pending.run.base_state.as_ref() != Some(sha256));
        })
        .await?;
        self.emit(Severity::Warning, Reason::StateReplaced, &format!("On request: {message}")).await;
        Ok(())
    }
}

pub(super) async fn unpack(packed: Bytes) -> Result<State> {
    match gzip::decompress(packed, Blob::State.limit()).await {
        Err(error) if memory::is_exhausted(&error) => Err(error),
        content => (content.map_err(|error| error.to_string()).and_then(State::parse))
            .map_err(|cause| refuse(format!("The new state cannot be used: {cause}."))),
    }
}
