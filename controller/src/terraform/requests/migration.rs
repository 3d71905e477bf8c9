//! Copies the state that was applied to where the spec now leads. The old copy is left as it is.

use anyhow::{Context, Result};
use belay_api::Trigger;
use belay_core::model::{BlobRef, InputsSource, Location, Migration, Run, RunRequest, State, Step};
use belay_core::object::{continuity, handover, state_migration};
use belay_proto::Blob;
use belay_store::gzip;
use bytes::Bytes;

use super::state::unpack;
use super::{RequestResult, done, refuse};
use crate::source;
use crate::terraform::{Next, Reconciler};

const COPIED: &str = "The state is in its new place.";

impl Reconciler<'_> {
    /// The state that `run` is to write to the user's own backend.
    pub(in crate::terraform) fn state_to_migrate(&self, run: &Run) -> Option<&BlobRef> {
        self.record
            .value
            .request_log
            .migration
            .as_ref()?
            .state
            .as_ref()
            .filter(|_| run.trigger == Trigger::Command)
    }

    pub(super) async fn read_applied_state(
        &mut self,
        id: &str,
        step: Option<&Step>,
    ) -> Result<RequestResult> {
        let identity = &self.desired_for_request(step)?.state_identity;
        continuity::check_migration(&self.record.value, identity).map_err(refuse)?;
        handover::check_migration(&self.state_users().await?).map_err(refuse)?;
        let kept = self.record.value.last_applied_inputs.clone().context("nothing has been applied")?;
        let mut migration = Migration { id: id.to_owned(), state: None, read_by: None };
        if let Some(location) = &kept.location {
            migration.state = Some(self.store_for_migration(self.read_unlocked(location).await?).await?);
            self.save(|record| record.request_log.migration = Some(migration)).await?;
            return Ok(RequestResult::Moved(Next::Observe));
        }
        // The kept pod has the environment and the credentials of the old backend.
        let pod_references = self.pod_references().await?;
        let pod_source = pod_references.place_copy(&kept, true)?;
        if self.record.value.request_log.migration.is_none() {
            self.save(|record| record.request_log.migration = Some(migration)).await?;
        }
        let run_request = RunRequest {
            inputs: InputsSource::Stored(Box::new(kept)),
            pod_source,
            ..super::command_run(pod_references)
        };
        Ok(RequestResult::Moved(self.begin(run_request).await?))
    }

    async fn read_unlocked(&self, location: &Location) -> Result<Bytes> {
        if let Some(holder) = self.context.locks.holder(location).await? {
            return Err(refuse(format!(
                "The lock of the old state is {}. Try again once it is free.",
                holder
            )));
        }
        Ok(self.read_state(location).await?.map(|state| state.content).unwrap_or_default())
    }

    pub(super) async fn keep_pulled_state(&mut self, was_encrypted: bool) -> Result<RequestResult> {
        state_migration::check_target(was_encrypted, &source::target(&self.object)).map_err(refuse)?;
        let state = self.store_for_migration(self.runner()?.download(Blob::PulledState).await?).await?;
        let run = self.current()?;
        self.save(|record| {
            if let Some(migration) = &mut record.request_log.migration {
                migration.state = Some(state);
                migration.read_by = Some(run.id);
            }
        })
        .await?;
        Ok(RequestResult::Moved(Next::Observe))
    }

    async fn store_for_migration(&self, content: Bytes) -> Result<BlobRef> {
        let applied = &self.record.value.applied_state().context("no state is on record")?.version;
        let Some(state) = State::parse(content).ok().filter(|state| state.version.descends_from(applied))
        else {
            return Err(refuse(format!(
                "The old place no longer has the state that was applied, {applied}. Restore that first."
            )));
        };
        self.context.blobs.put(&gzip::compress(state.content).await?).await
    }

    pub(super) async fn write_migrated_state(
        &mut self,
        id: &str,
        state: &BlobRef,
        step: Option<&Step>,
    ) -> Result<RequestResult> {
        let Some(location) = self.desired_for_request(step)?.location.clone() else {
            return self.begin_errand(step).await;
        };
        let new = unpack(self.context.blobs.get(state).await?).await?;
        let found = self.context.states.find(&location).await?;
        if !continuity::needs_copy(found.state.clone()?.as_ref(), &new.version).map_err(refuse)? {
            return self.confirm_migration(id).await;
        }
        self.save(|record| record.retry_now = true).await?;
        self.replace_state(id, location, new, &found.basis(), true, true).await
    }

    pub(super) async fn confirm_migration(&mut self, id: &str) -> Result<RequestResult> {
        self.answer(id, done(COPIED), |record| record.retry_now = true).await?;
        Ok(RequestResult::Moved(Next::Observe))
    }
}
