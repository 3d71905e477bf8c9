//! Reports which state a run uses, and stops a run that `init` has led to another than the expected one.

use belay_proto::failure::Kind;
use belay_proto::{Failure, OwnBackend, StateIdentity};
use tokio::sync::watch;

use super::{Claim, Keeper, Run};
use crate::engine::{BackendRecord, Engine, environment, identity};
use crate::failure;
use crate::state::lineage_of;

impl Run {
    /// After `init`, and before any command that locks or writes.
    pub(super) fn check_identity(
        &self,
        engine: &Engine,
        backend: &OwnBackend,
        record: &BackendRecord,
    ) -> Result<(), Failure> {
        let commands = &engine.commands;
        let mut found = identity::identify(
            record,
            &commands.workspace_in_use(),
            &commands.module_dir,
            &environment::of_this_process,
        );
        found.description = self.host.log.redact(&found.description);
        self.status.send_modify(|status| status.state_identity = Some(found.clone()));
        match backend.expected_identity.as_ref().filter(|expected| expected.id != found.id) {
            Some(expected) => Err(mismatch(expected, &found)),
            None => Ok(()),
        }
    }

    /// Before a recovery frees a lock or writes. See [`super::Inputs::lineage_to_confirm`].
    pub(super) async fn confirm_state(&self, engine: &Engine, claim: Option<&Claim>) -> Result<(), Failure> {
        let Some(lineage) = &self.lineage_to_confirm else { return Ok(()) };
        engine.probe_lock().await?;
        let has_its_lock =
            self.lock_status().other_holder().zip(claim).is_some_and(|(holder, claim)| claim.covers(holder));
        if !has_its_lock {
            let state = engine.pull(&engine.commands.workspace).await?;
            let found = lineage_of(state.as_bytes());
            if found.is_empty() || found != *lineage {
                return Err(unconfirmed(&self.status().state_identity.unwrap_or_default()));
            }
        }
        self.await_stored_identity(engine).await
    }

    /// With no controller, only the journal folder can tell a recovery which state this run used.
    pub(super) async fn await_stored_identity(&self, engine: &Engine) -> Result<(), Failure> {
        if self.host.keeper != Keeper::Folder {
            return Ok(());
        }
        self.identity_to_store.send_replace(self.status().state_identity);
        let mut waiting = self.identity_to_store.subscribe();
        tokio::select! {
            _ = waiting.wait_for(Option::is_none) => Ok(()),
            () = self.host.supervisor.stop.thrown() => Err(engine.stopped()),
        }
    }

    pub fn watch_identity_to_store(&self) -> watch::Receiver<Option<StateIdentity>> {
        self.identity_to_store.subscribe()
    }

    pub fn acknowledge_identity(&self) {
        self.identity_to_store.send_replace(None);
    }
}

fn mismatch(expected: &StateIdentity, found: &StateIdentity) -> Failure {
    let [expected, found] = identity::tell_apart([expected, found]);
    failure(
        Kind::StateMismatch,
        format!(
            "The run is for the state in {expected}, but its settings lead to {found}. Nothing was changed."
        ),
    )
}

fn unconfirmed(found: &StateIdentity) -> Failure {
    let message = format!(
        "The dead run was an older release's, which did not record which state it used, and {} has neither its lock nor \
         its lineage. Nothing was changed. If that is its state, recover it with `once plan` of that release.",
        found.description
    );
    failure(Kind::StateMismatch, message)
}
