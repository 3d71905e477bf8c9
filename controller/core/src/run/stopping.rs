//! When a runner that has started is told to stop, and what is done while it stops.

use std::time::Duration;

use belay_api::Reason;
use belay_api::names::{ABANDON_ANNOTATION, CANCEL_ANNOTATION};
use belay_proto::RunStatus;

use super::active::{PodState, RunObservation, is_outdated};
use crate::model::{ConditionError, Run, RunKind, Stage, Step, Wait};
use crate::spec::DesiredSpec;

/// The runner and the controller count a deadline from different moments.
const DEADLINE_SLACK: Duration = Duration::from_secs(2);

/// The user's request to stop this run, if there is one.
pub fn request(run: &Run, desired: &DesiredSpec) -> Option<ConditionError> {
    let annotation = match run.kind {
        _ if desired.cancelled_run.as_ref() == Some(&run.name) => CANCEL_ANNOTATION,
        RunKind::Destroy if desired.abandoned => ABANDON_ANNOTATION,
        _ => return None,
    };
    let message = format!(
        "Run {} was stopped, as the annotation {annotation} asks. A change or a request starts the next at once.",
        run.name
    );
    Some(ConditionError::new(Reason::Cancelled, message))
}

/// The next step for a runner that has not finished. `None` if it may continue.
pub fn decide(observation: &RunObservation<'_>, status: &RunStatus) -> Option<Step> {
    let RunObservation { run, desired, pod, .. } = observation;
    let runner_expects = status.stop.as_ref().map(|stop| Duration::from_millis(stop.remaining_millis));
    // SIGTERM does not say how long it is until SIGKILL.
    if let Some(left) = pod.shortened_grace
        && runner_expects.is_none_or(|expected| expected > left + DEADLINE_SLACK)
    {
        return Some(Step::Cancel { reason: "the pod is being deleted", within: Some(left) });
    }
    if run.stop_reason.is_none() {
        let late = || desired.timeouts().exceeded(status).filter(|_| status.stop.is_none());
        if let Some(error) = request(run, desired).or_else(late) {
            return Some(Step::RecordStopReason(error));
        }
    }
    match &status.stop {
        None => cause(observation).map(|reason| Step::Cancel { reason, within: None }),
        // The runner's last shutdown stage has passed, so the runner itself is stuck.
        Some(stop) if stop.remaining_millis == 0 && pod.state == PodState::Running && !pod.is_deleted => {
            Some(Step::KillPod)
        }
        Some(stop) => {
            let message = format!(
                "Run {} is stopping, as {}. Calls in flight may use the rest of spec.runnerTerminationGracePeriodSeconds; \
                 deleting the pod with a shorter grace period shortens the wait.",
                run.name, stop.cause
            );
            Some(Step::Wait(Wait::WaitingFor(ConditionError::new(Reason::Stopping, message))))
        }
    }
}

fn cause(
    RunObservation { run, desired, recovery_is_skipped, .. }: &RunObservation<'_>,
) -> Option<&'static str> {
    Some(match (run.stop_reason.as_ref().map(|stop_reason| stop_reason.reason), run.kind, &run.stage) {
        (Some(Reason::TimedOut), _, _) => "it has timed out",
        (Some(_), _, _) if run.is_behind_runner => "its record has been restored from a backup",
        (Some(_), _, _) => "it is cancelled",
        (_, RunKind::Recover, _) if *recovery_is_skipped => "the recovery is skipped",
        (_, RunKind::Recover, _) => return None,
        (_, RunKind::Apply | RunKind::Plan | RunKind::DriftOnly, _) if desired.deleting => {
            "the object is being deleted"
        }
        (_, _, Stage::Started) if is_outdated(run, desired) => "the object has changed",
        _ => return None,
    })
}
