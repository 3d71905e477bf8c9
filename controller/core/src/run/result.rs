//! The result of a run, from what its runner reports or from the loss of its runner.

use belay_api::{Reason, Trigger};
use belay_proto::Failure;
use belay_proto::failure::Kind;
use jiff::Timestamp;

use super::active::is_outdated;
use crate::model::{ConditionError, LockInfo, Outcome, Run, RunResult, Stage};
use crate::spec::DesiredSpec;

/// The outcome of a run that reported no result. If its runner may have started, the run needs a recovery.
pub fn outcome_without_result(run: &Run, result: RunResult, now: Timestamp) -> Outcome {
    let was_lost = matches!(&result, RunResult::Failed(error) if error.reason == Reason::RunnerLost);
    Outcome {
        at: now,
        needs_recovery: was_lost && run.stage != Stage::Launching,
        result: run.stop_reason.clone().filter(|_| was_lost).map_or(result, RunResult::Failed),
        applied: false,
        errored_state: None,
        left_changes: false,
    }
}

pub fn result_of(
    run: &Run,
    desired: &DesiredSpec,
    report: &belay_proto::RunResult,
    lock: Option<LockInfo>,
    eviction: Option<&str>,
) -> RunResult {
    let Some(failure) = &report.failure else { return RunResult::Succeeded };
    match (failure.kind(), lock) {
        (Kind::Locked, Some(lock)) if is_own_lock(run, &lock) => {
            let message =
                "The backend granted the lock, but its answer was lost, so the run met its own lock.";
            RunResult::Failed(ConditionError::new(Reason::RunInterrupted, message))
        }
        (Kind::Locked, Some(lock)) => RunResult::Locked(lock),
        (Kind::Superseded, _) => RunResult::Superseded,
        (Kind::Stopped, _) if !run.began_to_apply() && is_outdated(run, desired) => RunResult::Superseded,
        (Kind::Stopped, _) => RunResult::Failed(run.stop_reason.clone().unwrap_or_else(|| {
            let evicted = eviction.map(|why| format!(" Its pod was Evicted ({why}).")).unwrap_or_default();
            ConditionError::new(Reason::RunInterrupted, format!("{}{evicted}", failure.message))
        })),
        _ => RunResult::Failed(ConditionError::new(reason_for(run, failure), &failure.message)),
    }
}

/// The engine repeats a request that timed out, and then finds the lock that its first attempt took.
pub fn is_own_lock(run: &Run, lock: &LockInfo) -> bool {
    lock.host().as_deref() == Some(run.pod())
}

fn reason_for(run: &Run, failure: &Failure) -> Reason {
    match failure.kind() {
        Kind::Source => Reason::ArtifactFailed,
        Kind::Template => Reason::TemplateGenerationFailed,
        Kind::Setup => Reason::TFExecNewFailed,
        Kind::OwnBackend => Reason::InvalidSpec,
        Kind::Init => Reason::TFExecInitFailed,
        Kind::Workspace => Reason::SelectWorkspaceFailed,
        Kind::Plan if run.trigger == Trigger::DriftCheck => Reason::DriftDetectionFailed,
        Kind::Plan => Reason::TFExecPlanFailed,
        Kind::Apply => Reason::TFExecApplyFailed,
        Kind::Output => Reason::TFExecOutputFailed,
        Kind::Locked => Reason::LockHeld,
        Kind::Stopped => Reason::RunInterrupted,
        Kind::Recovery => Reason::RecoveryFailed,
        Kind::StateMoved | Kind::StateMismatch => Reason::StateMismatch,
        Kind::Refused => Reason::PostPlanningWebhookFailed,
        Kind::Held => Reason::GlassBroken,
        Kind::Superseded => Reason::ApprovalRefused,
        Kind::Unspecified => Reason::ReconciliationFailed,
    }
}
