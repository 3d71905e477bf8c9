//! The status of a `TerraformRun`.

use belay_api::{Reason, RunPhase, TerraformRunStatus, Trigger, brief_duration};

use super::{success, time};
use crate::model::{Run, RunKind, RunResult, Stage};

/// The phases and the progress come from the runner's events, and are left for the shell to add.
pub fn derive(run: &Run) -> TerraformRunStatus {
    let (phase, summary) = match &run.stage {
        Stage::Launching => (RunPhase::Pending, None),
        Stage::Started if run.kind == RunKind::Recover => (RunPhase::Recovering, None),
        Stage::Started => (RunPhase::Planning, None),
        Stage::Applying => (RunPhase::Applying, None),
        Stage::Ended(outcome) => match &outcome.result {
            RunResult::Succeeded if run.trigger == Trigger::Command => (RunPhase::Succeeded, None),
            RunResult::Succeeded => (RunPhase::Succeeded, Some(success(run, false))),
            RunResult::Failed(error) if error.reason == Reason::Cancelled => {
                (RunPhase::Cancelled, Some((error.reason, error.message.clone())))
            }
            RunResult::Failed(error) if error.reason == Reason::GlassBroken => {
                (RunPhase::Succeeded, Some((error.reason, error.message.clone())))
            }
            RunResult::Failed(error) => (RunPhase::Failed, Some((error.reason, error.message.clone()))),
            RunResult::Locked(lock) => {
                (RunPhase::Failed, Some((Reason::LockHeld, format!("The state lock is {}.", lock))))
            }
            RunResult::Superseded => (RunPhase::Cancelled, None),
        },
    };
    let (reason, message) = summary.unzip();
    TerraformRunStatus {
        phase: Some(phase),
        pod: Some(run.pod().to_owned()),
        image: run.image.as_ref().map(ToString::to_string),
        engine: run.engine.clone(),
        cause: run.cause.clone(),
        changes: run.changes,
        summary: run.changes.map(|changes| changes.to_string()),
        fingerprint: run.report.as_ref().and_then(|report| report.fingerprint.clone()),
        warnings: run.warnings().to_vec(),
        apply_started: Some(run.began_to_apply()),
        reason: reason.map(|reason| reason.to_string()),
        message,
        started_at: Some(time(run.created_at)),
        finished_at: run.outcome().map(|outcome| time(outcome.at)),
        duration: run
            .outcome()
            .map(|outcome| brief_duration(outcome.at.duration_since(run.created_at).as_secs())),
        phases: Vec::new(),
        progress: None,
    }
}
