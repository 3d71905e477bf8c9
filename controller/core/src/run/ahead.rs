//! A runner that has done more than its record says, as after a restore of etcd.
//!
//! What happened between the snapshot and the restore is lost, so every change of the object is then uncertain. An old
//! leader's copy of the record is behind as well, but its write of that finding fails.

use belay_proto::{Phase, RunStatus};

use super::active::{PodState, RunObservation, RunnerConnection, lost, progressing};
use crate::model::{Run, RunKind, RunResult, Stage, Step};

/// `None` if the run goes on by the usual rules.
pub fn decide(observation: &RunObservation<'_>) -> Option<Step> {
    let RunObservation { run, pod, connection, .. } = observation;
    let status = match connection {
        RunnerConnection::Connected { status, .. } => Some(&**status),
        RunnerConnection::Unreachable { .. } => None,
    };
    if !run.is_behind_runner {
        let sign = status.map_or_else(|| sign_in_pod(observation), |status| sign_in_status(run, status));
        return sign.map(Step::NoteRunnerAhead);
    }
    let status = status?;
    if has_other_run(run, status) {
        // Its engine may hold a lock, which a recovery can free only once the container has ended.
        let wait = Step::Wait(progressing(observation, Phase::Unspecified));
        return Some(if pod.is_deleted { wait } else { Step::KillPod });
    }
    if status.phase() == Phase::Idle {
        return Some(lost(observation, "its runner knows nothing of the run"));
    }
    if run.stage != Stage::Started {
        return None;
    }
    if has_begun_to_apply(run, status) {
        return Some(Step::AdoptApply(Box::new(status.clone())));
    }
    // The record lacks what such a result rests on, such as the state that the run started from.
    let has_succeeded = status.result.as_ref().is_some_and(|it| it.failure.is_none() && !it.needs_recovery);
    run.stop_reason.clone().filter(|_| has_succeeded).map(|error| Step::End(RunResult::Failed(error)))
}

pub fn has_other_run(run: &Run, status: &RunStatus) -> bool {
    !status.run_id.is_empty() && status.run_id != run.id
}

/// Completes "the runner in pod NAME ...".
fn sign_in_status(run: &Run, status: &RunStatus) -> Option<&'static str> {
    if has_other_run(run, status) || status.turn.is_some_and(|turn| turn > run.run_sequence()) {
        return Some("has had a later run");
    }
    match run.stage {
        Stage::Launching if status.phase() != Phase::Idle => Some("had been started"),
        Stage::Started if has_begun_to_apply(run, status) => Some("had been permitted to apply"),
        Stage::Applying if status.phase() == Phase::Idle => Some("no longer has the run"),
        _ => None,
    }
}

fn sign_in_pod(RunObservation { run, pod, .. }: &RunObservation<'_>) -> Option<&'static str> {
    // An idle runner exits by itself in the end.
    let may_have_been_idle = run.warm.is_some() && run.stage == Stage::Launching;
    let has_ended = matches!(pod.state, PodState::Ended(_) | PodState::PendingFatal(_));
    (has_ended && pod.looks_released && !may_have_been_idle).then_some("seems to have finished its run")
}

fn has_begun_to_apply(run: &Run, status: &RunStatus) -> bool {
    let has_applied = status.result.as_ref().is_some_and(|it| it.applied || it.journal_length > 0);
    matches!(run.kind, RunKind::Apply | RunKind::Destroy)
        && status.plan.is_some_and(|plan| plan.has_changes)
        && (status.phase() == Phase::Applying || has_applied)
}
