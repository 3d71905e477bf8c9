//! Keeps current what a deletion will need, and may no longer find in the object's namespace.

use belay_proto::limits::MIB;
use bytes::Bytes;

use super::state;
use crate::model::naming::sha256_hex;
use crate::model::{BlobRef, EarlierState, Location, Record, RunKind, StateSummary};
use crate::object::continuity;
use crate::object::idle::InputsSummary;
use crate::protocol::{Flow, Freshness, Observed, Query, StateRef, StoredState};
use crate::{Effect, SafetyRule};

/// Returns whether the namespace is terminating.
pub fn back_up_network_policies(observed: &Observed) -> Flow<bool> {
    let copy: &Option<Bytes> = observed.read(Query::NetworkPolicies)?;
    let stored = observed.record.network_policies.as_ref().map(|blob| blob.sha256.clone());
    let has_changed = copy.as_ref().map(sha256_hex) != stored;
    // The deletion of the namespace may be what has removed policies, so this is asked after they were read.
    let freshness = if has_changed && stored.is_some() { Freshness::Live } else { Freshness::Cached };
    if state::namespace_is_terminating(observed, freshness)? {
        return Ok(true);
    }
    if has_changed {
        let store = |copy: &Bytes| observed.request::<BlobRef>(Effect::StoreBlob(copy.clone())).cloned();
        let blob = copy.as_ref().map(store).transpose()?;
        observed.save(|record| record.network_policies = blob)?;
    }
    Ok(false)
}

/// A namespace takes its states with it, and an object that is created again knows nothing of them.
pub fn find_earlier_state(observed: &Observed, live: &InputsSummary) -> Flow<()> {
    let record = &observed.record;
    let mut earlier = None;
    if let Some(location) = &live.location
        && record.known(&location.identity()).is_none()
        && record.pending_recovery.is_none()
        && observed.settings.enforces(SafetyRule::StateContinuity)
    {
        earlier = observed.read::<Option<EarlierState>>(Query::EarlierState(location.clone()))?.clone();
    }
    earlier.take_if(|earlier| record.dismissed_lineage.as_ref() == Some(&earlier.version.lineage));
    observed.save(|record| record.earlier_state = earlier)
}

/// Copies a state that someone else wrote into the history, so that it outlives the namespace.
pub fn back_up_state(observed: &Observed, location: &Location) -> Flow<()> {
    let record = &observed.record;
    let resource_version: &Option<String> = observed.read(Query::StateResourceVersion(location.clone()))?;
    if resource_version.is_none() || *resource_version == record.state_seen {
        return Ok(());
    }
    let stored: &StoredState = observed.read_with(Query::State(location.clone()), Freshness::Live)?;
    // Terraform may be between two parts of a large state. If not, the next run says what is wrong with it.
    let Ok(state) = &stored.state else { return Ok(()) };
    let expected = continuity::expected(record, &location.identity(), RunKind::Plan);
    if let Some(state) = state
        && expected.is_none_or(|expected| state.version.descends_from(expected.version()))
    {
        observed.perform(Effect::BackUpState(StateRef::new(Some(location), state)))?;
    }
    let large_state = large_state(observed, location, state.as_ref())?;
    observed.save(|record| {
        note_state_secret(record, location, stored.resource_version.clone(), state.as_ref());
        record.large_state = large_state;
    })
}

/// As in [`Record::large_state`], for the state that is stored at `location`. A small state costs no request.
pub fn large_state(
    observed: &Observed,
    location: &Location,
    state: Option<&StateSummary>,
) -> Flow<Option<String>> {
    let is_outside = state.is_some_and(|state| state.bytes >= MIB)
        && *observed.read::<bool>(Query::StateIsOutsideSecret(location.clone()))?;
    Ok(is_outside.then(|| location.identity()))
}

/// Notes which version of the Secret is in the history, and drops a pending plan that was made from another state.
pub fn note_state_secret(
    record: &mut Record,
    location: &Location,
    resource_version: Option<String>,
    state: Option<&StateSummary>,
) {
    record.state_seen = resource_version;
    let sha256 = state.map(|state| &state.sha256);
    record.pending.take_if(|pending| {
        pending.run.inputs.location.as_ref() == Some(location) && pending.run.base_state.as_ref() != sha256
    });
}
