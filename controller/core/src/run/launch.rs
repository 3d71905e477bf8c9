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
        (PodState::NodeLost(cause), _) => {
            return Step::ReplacePod(not_started(&format!("{cause}. The run begins again in another pod.")));
        }
        // During a deletion the missing reference will not return, and the next attempt uses a copy of it.
        (PodState::MissingReference(cause), _) if desired.deleting || age >= MISSING_REFERENCE_TIMEOUT => {
            return Step::End(RunResult::Failed(not_started(cause)));
        }
        // Either step can fail repeatedly, and the run must not keep its slot forever.
        (PodState::Absent, _) if !is_late => return Step::CreatePod,
        (_, RunnerConnection::Connected { .. }) if !is_late => return Step::Start,
        // An autoscaler may be adding a node, and a new node may not have its network or its volumes yet.
        (PodState::PendingTransient(cause), _) if !is_late => {
            return starting(format!("The pod {} is waiting: {cause}", run.pod()));
        }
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
            starting(format!("The pod {} is starting. {activity}", run.pod()))
        }
        (None, _) => Step::Wait(progressing(observation, Phase::Idle)),
    }
}

fn starting(message: String) -> Step {
    Step::Wait(Wait::WaitingFor(ConditionError::new(Reason::RunnerStarting, message)))
}

/// A warm runner that was lost while it was idle does not fail this run.
fn is_reusable(RunObservation { run, pod, connection, .. }: &RunObservation<'_>) -> bool {
    let is_unreachable =
        matches!(connection, RunnerConnection::Unreachable { lasting, .. } if *lasting >= UNREACHABLE_GRACE);
    // A new process in a pod of the same name would refuse the run.
    let has_restarted = matches!(connection, RunnerConnection::Connected { status, .. }
        if status.turn.is_some_and(|turn| turn < run.run_sequence()));
    pod.state == PodState::Running && !pod.is_deleted && !is_unreachable && !has_restarted
}
