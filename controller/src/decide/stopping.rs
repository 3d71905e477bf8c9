//! When a runner that has started is told to stop, and what is done while it stops.

use std::time::Duration;

use belay_api::Reason;
use belay_api::names::{ABANDON_ANNOTATION, CANCEL_ANNOTATION};
use belay_proto::RunStatus;

use super::during_run::{Facts, PodState, is_outdated};
use super::{Step, Wait, Wishes};
use crate::problem::Problem;
use crate::store::record::{Purpose, Run, Stage};

/// The runner and we count a deadline from different moments.
const DEADLINE_SLACK: Duration = Duration::from_secs(2);

/// The user's word that this run should stop.
pub fn request(run: &Run, wishes: &Wishes) -> Option<Problem> {
    let annotation = match run.purpose {
        _ if wishes.cancelled_run.as_ref() == Some(&run.name) => CANCEL_ANNOTATION,
        Purpose::Destroy if wishes.abandoned => ABANDON_ANNOTATION,
        _ => return None,
    };
    let message = format!(
        "Run {} was stopped, as the annotation {annotation} asks. A change or a request starts the next at once.",
        run.name
    );
    Some(Problem::new(Reason::Cancelled, message))
}

/// For a runner that has not finished. Absent if it may go on.
pub fn decide(facts: &Facts<'_>, status: &RunStatus) -> Option<Step> {
    let Facts { run, wishes, pod, .. } = facts;
    let runner_expects = status.stop.as_ref().map(|stop| Duration::from_millis(stop.remaining_millis));
    // SIGTERM does not say how long it is until SIGKILL.
    if let Some(left) = pod.shortened_grace
        && runner_expects.is_none_or(|expected| expected > left + DEADLINE_SLACK)
    {
        return Some(Step::Cancel { reason: "the pod is being deleted", within: Some(left) });
    }
    if run.halt.is_none() {
        let late = || wishes.timeouts().exceeded(status).filter(|_| status.stop.is_none());
        if let Some(problem) = request(run, wishes).or_else(late) {
            return Some(Step::Halt(problem));
        }
    }
    match &status.stop {
        None => cause(facts).map(|reason| Step::Cancel { reason, within: None }),
        // The last rung of its ladder is past, so the runner itself is stuck.
        Some(stop) if stop.remaining_millis == 0 && pod.state == PodState::Running && !pod.is_deleted => {
            Some(Step::KillPod)
        }
        Some(stop) => {
            let message = format!(
                "Run {} is stopping, as {}. Calls in flight may use the rest of spec.runnerTerminationGracePeriodSeconds; \
                 deleting the pod with a shorter grace period hurries them.",
                run.name, stop.cause
            );
            Some(Step::Wait(Wait::Awaiting(Problem::new(Reason::Stopping, message))))
        }
    }
}

fn cause(Facts { run, wishes, recovery_is_given_up, .. }: &Facts<'_>) -> Option<&'static str> {
    Some(match (run.halt.as_ref().map(|halt| halt.reason), run.purpose, &run.stage) {
        (Some(Reason::TimedOut), _, _) => "it has timed out",
        (Some(_), _, _) => "it is cancelled",
        (_, Purpose::Recover, _) if *recovery_is_given_up => "the recovery is given up",
        (_, Purpose::Recover, _) => return None,
        (_, Purpose::Apply | Purpose::Plan | Purpose::Report, _) if wishes.deleting => {
            "the object is being deleted"
        }
        (_, _, Stage::Started) if is_outdated(run, wishes) => "the object has changed",
        _ => return None,
    })
}
