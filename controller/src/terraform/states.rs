//! Reads and writes managed states, and holds their content for the core, which knows a state only by its checksum.

use belay_api::{DataKind, Reason};
use belay_core::model::{ConditionError, Error, Location, PendingStateWrite, Result, State, StateSummary};
use belay_core::protocol::{Query, StateOrigin, StateRef, StoredState, WriteResult};
use belay_proto::Blob;
use belay_store::gzip;
use bytes::Bytes;

use super::payload;
use super::reconciler::Scope;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::state::{StateSecret, StateStore};

/// At most two states are held, as each can be large.
#[derive(Default)]
pub struct HeldStates {
    /// The latest read of a state's Secret.
    secret: Option<StateSecret>,
    /// The latest state from a runner, from the history or from a user.
    other: Option<State>,
}

impl HeldStates {
    pub async fn read(&mut self, scope: Scope<'_>, location: &Location) -> Result<StoredState> {
        self.secret = None;
        watch_secret(scope, location);
        let stored = self.secret.insert(scope.context.states.find(location).await?).summary();
        remember_secret(scope, location, &stored);
        Ok(stored)
    }

    pub fn hold(&mut self, state: State) -> StateSummary {
        self.other.insert(state).summary()
    }

    pub async fn load(&mut self, scope: Scope<'_>, origin: &StateOrigin) -> Result<StateSummary> {
        let state = match origin {
            StateOrigin::History(location, id) => scope.context.states.read_version(location, id).await?,
            StateOrigin::Payload(id, parts) => {
                unpack(payload::receive(scope.client(), id, parts).await?).await?
            }
            StateOrigin::Blob(blob) => unpack(scope.context.blobs.get(blob).await?).await?,
        };
        Ok(self.hold(state))
    }

    /// Fails with a conflict if the state is no longer held, and its Secret has another by now.
    pub async fn get(&self, states: &StateStore, wanted: &StateRef) -> Result<State> {
        let is_wanted = |state: &&State| state.sha256 == wanted.sha256;
        let in_secret = self.secret.as_ref().and_then(StateSecret::readable);
        if let Some(state) = in_secret.into_iter().chain(&self.other).find(is_wanted) {
            return Ok(state.clone());
        }
        let secret = states.find(wanted.location.as_ref().ok_or(Error::Conflict)?).await?;
        secret.readable().filter(is_wanted).cloned().ok_or(Error::Conflict)
    }

    pub async fn compressed(&self, states: &StateStore, wanted: &StateRef) -> Result<Bytes> {
        Ok(gzip::compress(self.get(states, wanted).await?.content).await?)
    }

    pub async fn back_up(&self, states: &StateStore, state: &StateRef) -> Result<()> {
        let location = state.location.as_ref().ok_or_else(|| Error::other("the state has no location"))?;
        states.add_observed(location, &self.get(states, state).await?).await
    }

    /// `is_first` is true if the location was found to have no Secret and no history.
    pub async fn write(
        &self,
        scope: Scope<'_>,
        location: &Location,
        summary: &StateSummary,
        base: Option<&str>,
        lock_id: &str,
        is_first: bool,
    ) -> Result<WriteResult> {
        let states = &scope.context.states;
        let downloaded =
            self.get(states, &StateRef { location: None, sha256: summary.sha256.clone() }).await?;
        let as_read = downloaded.summary();
        let new = State { is_empty: summary.is_empty, ..downloaded };
        watch_secret(scope, location);
        let result = if is_first {
            states.write_first(location, &new, lock_id).await?
        } else {
            states.write(location, &new, base, lock_id).await?
        };
        if let WriteResult::Done(resource_version @ Some(_)) = &result {
            remember_secret(
                scope,
                location,
                &StoredState { resource_version: resource_version.clone(), state: Ok(Some(as_read)) },
            );
        }
        Ok(result)
    }

    /// Returns where the old state is kept, or nothing if the namespace takes no Secret.
    pub async fn replace(
        &mut self,
        scope: Scope<'_>,
        write: &PendingStateWrite,
        resource_version: Option<&str>,
    ) -> Result<Option<String>> {
        let states = &scope.context.states;
        let new = self.get(states, &StateRef { location: None, sha256: write.sha256.clone() }).await?;
        let is_as_read = |secret: &StateSecret| secret.basis() == resource_version.unwrap_or_default();
        let secret = self.secret.take().filter(is_as_read).ok_or(Error::Conflict)?;
        watch_secret(scope, &write.location);
        let (result, whereabouts) = states.replace(write, secret, &new).await?;
        Ok(matches!(result, WriteResult::Done(_)).then_some(whereabouts))
    }
}

/// Reads only the metadata.
pub async fn resource_version(scope: Scope<'_>, location: &Location) -> Result<Option<String>> {
    watch_secret(scope, location);
    let version = scope.context.states.resource_version(location).await?;
    match &version {
        Some(_) => drop(scope.remember(
            &Query::StateResourceVersion(location.clone()),
            version.clone(),
            version.clone(),
        )),
        None => remember_secret(scope, location, &StoredState { resource_version: None, state: Ok(None) }),
    }
    Ok(version)
}

fn watch_secret(scope: Scope<'_>, location: &Location) {
    let key = WatchKey::new(Kind::Data(DataKind::Secret), &location.namespace, &location.secret_name());
    scope.watch(&Query::StateResourceVersion(location.clone()), [key.clone()]);
    scope.watch(&Query::State(location.clone()), [key]);
}

fn remember_secret(scope: Scope<'_>, location: &Location, stored: &StoredState) {
    let version = &stored.resource_version;
    scope.remember(&Query::StateResourceVersion(location.clone()), version.clone(), version.clone());
    // A state in several Secrets can become readable without a change to the first.
    if stored.state.is_ok() {
        scope.remember(&Query::State(location.clone()), stored.clone(), version.clone());
    }
}

async fn unpack(compressed: Bytes) -> Result<State> {
    let state = match gzip::decompress(compressed, Blob::State.limit()).await {
        Err(error) if error.is_out_of_memory() => return Err(error),
        content => content.map_err(|error| error.to_string()).and_then(State::parse),
    };
    state.map_err(|cause| {
        ConditionError::new(Reason::ReconciliationFailed, format!("The new state cannot be used: {cause}."))
            .into()
    })
}
