//! A run has finished and needs a recovery, but the rest of its journal cannot be stored.

use std::time::Duration;

use belay_proto::{Phase, RunStatus, UncertainChange};

use super::active::{RunObservation, progressing};
use super::stopping;
use crate::model::{LockInfo, Step};

/// After this long, the recovery uses only the entries that are stored.
const TIMEOUT: Duration = Duration::from_mins(5);
/// The timeout if the user has asked for the run to end. Even then, one failed write should not lose the journal.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(15);

pub fn decide(observation: &RunObservation<'_>, status: &RunStatus, lock: Option<&LockInfo>) -> Step {
    let RunObservation { run, desired, .. } = observation;
    let is_asked_to_end = desired.deleting
        || stopping::request(run, desired).is_some()
        || desired.skip_recovery.as_ref() == Some(&run.name);
    let timeout = if is_asked_to_end { SHORT_TIMEOUT } else { TIMEOUT };
    if Duration::from_millis(status.phase_millis) < timeout {
        return Step::Wait(progressing(observation, Phase::Finished));
    }
    // The loss marker may not be stored either, and the recovery would then treat the journal as complete.
    let mut status = status.clone();
    if let Some(result) = &mut status.result {
        result.uncertain.push(every_change());
    }
    Step::StoreResult(Box::new(status), lock.cloned())
}

pub fn every_change() -> UncertainChange {
    UncertainChange {
        address: "*".to_owned(),
        action: "unknown".to_owned(),
        detail: "Part of the run's journal could not be stored, so any change of this run may be missing from the state."
            .to_owned(),
    }
}
