//! The steps from a recorded run to a started runner. Until the runner starts, the run can end without a result.

use std::time::Duration;

use belay_api::Reason;
use belay_proto::Phase;

use super::active::{
    PodState, RunObservation, RunnerConnection, UNREACHABLE_GRACE, is_outdated, progressing, unreachable,
};
use super::stopping;
use crate::model::{ConditionError, RunResult, Stage, Step, Wait};

/// Allows for a Secret that a CSI driver creates as it mounts the pod. A longer wait would keep the slot from other
/// objects.
const MISSING_REFERENCE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn decide(observation: &RunObservation<'_>) -> Step {
    let RunObservation { run, pod, desired, .. } = observation;
    let not_started = |cause: &str| {
        ConditionError::new(
            Reason::RunnerNotStarted,
            format!("The pod {} has not started: {cause}", run.pod()),
        )
    };
    if observation.recovery_is_skipped || is_outdated(run, desired) {
        return Step::End(RunResult::Superseded);
    }
    if let Some(error) = stopping::request(run, desired) {
        return Step::End(RunResult::Failed(error));
    }
    if run.warm.is_some() && run.stage == Stage::Launching && !is_reusable(observation) {
        return Step::DiscardWarmRunner;
    }
    if pod.is_deleted {
        let message = format!("The pod {} was {} before the run began.", run.pod(), pod.removal());
        return Step::End(RunResult::Failed(ConditionError::new(Reason::RunInterrupted, message)));
    }
    let timeout = desired.timeouts().start.unwrap_or(observation.creation_timeout);
    let age = observation.now.duration_since(run.created_at).unsigned_abs();
    let is_late = age >= timeout;
    let obstacle = match (&pod.state, &observation.connection) {
        (PodState::PendingFatal(cause) | PodState::Ended(cause), _) => {
            return Step::End(RunResult::Failed(not_started(cause)));
        }
        // During a deletion the missing reference will not return, and the next attempt uses a copy of it.
        (PodState::MissingReference(cause), _) if desired.deleting || age >= MISSING_REFERENCE_TIMEOUT => {
            return Step::End(RunResult::Failed(not_started(cause)));
        }
        // Either step can fail repeatedly, and the run must not keep its slot forever.
        (PodState::Absent, _) if !is_late => return Step::CreatePod,
        (_, RunnerConnection::Connected { .. }) if !is_late => return Step::Start,
        (PodState::PendingTransient(cause) | PodState::MissingReference(cause), _) => {
            Some(not_started(cause))
        }
        (PodState::Running, RunnerConnection::Unreachable { lasting, error })
            if *lasting >= UNREACHABLE_GRACE =>
        {
            Some(unreachable(run, error))
        }
        _ => None,
    };
    match (obstacle, &pod.state) {
        (Some(error), _) if is_late => Step::End(RunResult::Failed(error)),
        (Some(error), _) => Step::Wait(Wait::Degraded(error)),
        (None, state) if is_late => {
            let activity =
                if let PodState::StartingSlowly(activity) = state { activity } else { "Its Events say why." };
            let cause =
                format!("it was not ready within spec.timeouts.start, {} s. {activity}", timeout.as_secs());
            Step::End(RunResult::Failed(not_started(&cause)))
        }
        (None, PodState::StartingSlowly(activity)) => {
            let message = format!("The pod {} is starting. {activity}", run.pod());
            Step::Wait(Wait::WaitingFor(ConditionError::new(Reason::RunnerStarting, message)))
        }
        (None, _) => Step::Wait(progressing(observation, Phase::Idle)),
    }
}

/// A warm runner that was lost while it was idle does not fail this run.
fn is_reusable(RunObservation { pod, connection, .. }: &RunObservation<'_>) -> bool {
    let is_unreachable =
        matches!(connection, RunnerConnection::Unreachable { lasting, .. } if *lasting >= UNREACHABLE_GRACE);
    pod.state == PodState::Running && !pod.is_deleted && !is_unreachable
}
