//! Finds out what `object::first_destroy` needs to know of the state of a deleted object that has never run.

use belay_proto::RunStatus;

use super::{ownership, state};
use crate::model::{Backend, ConditionError, EarlierState, Location, Run, RunKind};
use crate::object::continuity::describe;
use crate::object::first_destroy::{self, UnusedState};
use crate::object::ownership::managed_key;
use crate::protocol::{Flow, Freshness, Observed, Query, catch_condition};

/// Absent for any other object.
pub fn observe(observed: &Observed) -> Flow<Option<UnusedState>> {
    let Observed { desired, record, .. } = observed;
    if !first_destroy::applies(desired, record) {
        return Ok(None);
    }
    let owner = record.other_owner.as_ref().or_else(|| record.used_state.as_ref()?.owner.as_ref());
    Ok(Some(match (owner, state::selected_location(observed)?) {
        (Some(owner), _) => UnusedState::OwnedBy(owner.clone()),
        (None, Ok(Some(location))) => observe_managed(observed, &location)?,
        (None, Ok(None)) => first_destroy::from_record(desired, record),
        (None, Err(_)) => UnusedState::Unread,
    }))
}

fn observe_managed(observed: &Observed, location: &Location) -> Flow<UnusedState> {
    match catch_condition(state::read(observed, location, Freshness::Live))? {
        Ok(Some(state)) if state.is_empty => return Ok(UnusedState::Empty),
        Ok(Some(_)) | Err(_) => {}
        Ok(None) => {
            let earlier: &Option<EarlierState> = observed.read(Query::EarlierState(location.clone()))?;
            let dismissed = observed.record.dismissed_lineage.as_ref();
            match earlier.as_ref().filter(|earlier| dismissed != Some(&earlier.version.lineage)) {
                None => return Ok(UnusedState::Empty),
                Some(earlier) if earlier.consent.is_some() => return Ok(UnusedState::OfEarlierNamespace),
                Some(_) => {}
            }
        }
    }
    Ok(match ownership::find_other_owner(observed, &[managed_key(location)], Freshness::Live)? {
        Some(owner) => UnusedState::OwnedBy(owner),
        None => UnusedState::HasResources(describe(&location.identity(), None)),
    })
}

/// Why `run` may not apply its plan, if it was started only to read the state.
pub fn refusal(observed: &Observed, run: &Run, status: &RunStatus) -> Option<ConditionError> {
    let Observed { desired, record, .. } = observed;
    let is_unconfirmed = first_destroy::applies(desired, record) && !desired.destroy_is_confirmed;
    (run.kind == RunKind::Destroy && is_unconfirmed && !status.state_is_empty).then(|| {
        first_destroy::not_confirmed(&describe(
            &run.inputs.state_identity,
            Backend::reported(status).as_ref(),
        ))
    })
}
