//! Pods that have the finalizer of a run while the record has no run.
//!
//! An old leader, or a create that arrives late, can leave one for a run that has ended. Any other shows that the
//! record was lost or has gone back in time. Each removal follows a write of the record, which fails if another
//! controller has begun a run since.

use std::time::Duration;

use belay_api::Reason;

use super::{report, restore};
use crate::Effect;
use crate::model::{ConditionError, Wait};
use crate::object::idle::uncertainty;
use crate::protocol::{BusyPod, BusyPods, Decision, Flow, Observed, Query};

/// How long a restore may take to bring a missing record back.
const RESTORE_TIMEOUT: Duration = Duration::from_hours(1);

/// `None` if the object has no such pod.
pub fn next(observed: &Observed) -> Flow<Option<Decision>> {
    let Observed { record, desired, .. } = observed;
    let BusyPods { pods, record_missing_for } = observed.read(Query::BusyPods)?;
    // A restore skips a record that exists, so none may be written meanwhile.
    if record_missing_for.is_some_and(|time| time < RESTORE_TIMEOUT)
        && !desired.deleting
        && let Some(pod) = pods.iter().find(|pod| !pod.is_deleted)
    {
        return Ok(Some(report::wait(observed, Wait::Blocked(record_is_missing(observed, pod)))));
    }
    let Some(pod) = pods.first() else { return Ok(None) };
    let mut next = record.clone();
    if record.warm.as_ref().is_some_and(|warm| warm.pod == pod.name) {
        // If it has had a run that the record lacks, the next run finds that out.
        return Ok(Some(Decision::write(next, vec![Effect::SetPodBusy(false)])));
    }
    let mut effects = vec![Effect::DeleteIdlePod(pod.name.clone())];
    if pod.has_started && !record.has_had_pod(&pod.name) {
        let finding = format!("Belay's record lacked the run in pod {}", pod.name);
        restore::note_lost_changes(&mut next, &pod.name, &finding);
        effects.push(Effect::publish(uncertainty(&next)));
    }
    Ok(Some(Decision::write(next, effects)))
}

fn record_is_missing(observed: &Observed, pod: &BusyPod) -> ConditionError {
    let message = format!(
        "The pod {} has a run, and the namespace {} has no record of this object. Restore that namespace, and the run \
         continues. Belay waits an hour for that, or until you delete the pod, and then lists the run's changes as \
         uncertain.",
        pod.name, observed.settings.namespace
    );
    ConditionError::new(Reason::RecordMissing, message)
}
