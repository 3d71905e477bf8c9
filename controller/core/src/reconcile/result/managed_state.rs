//! Stores a state that the runner hands over: a managed state, or one that the user's own backend refused.

use belay_api::Reason;
use belay_api::names::SKIP_RECOVERY_ANNOTATION;
use belay_proto::Blob;
use belay_proto::limits::MIB;

use crate::Effect;
use crate::model::{
    BlobRef, Cause, ConditionError, Error, KnownState, Location, Outcome, Record, Run, RunResult,
    StateSummary,
};
use crate::object::destroy;
use crate::protocol::{Flow, Freshness, Observed, WriteResult, catch};
use crate::reconcile::{backup, state};

/// A state that cannot be stored fails the run, and leaves it to a recovery.
pub fn store(
    observed: &Observed,
    run: &Run,
    report: &belay_proto::RunResult,
    outcome: &mut Outcome,
    next: &mut Record,
) -> Flow<()> {
    let stored = match &run.inputs.location {
        Some(location) => write_managed(observed, run, location, outcome, next),
        None => keep_errored_state(observed, outcome),
    };
    let failure = match catch(stored)? {
        Err(Error::Retry(Cause::TooLarge(_))) => Some(reject_large_state(observed, run, &report.state_file)?),
        failure => failure?,
    };
    if let Some(error) = failure {
        outcome.result = RunResult::Failed(error);
        outcome.needs_recovery = true;
    }
    Ok(())
}

fn keep_errored_state(observed: &Observed, outcome: &mut Outcome) -> Flow<Option<ConditionError>> {
    let blob: &BlobRef = observed.request(Effect::StoreRunnerBlob { blob: Blob::State, compress: true })?;
    outcome.errored_state = Some(blob.clone());
    outcome.needs_recovery = true;
    Ok(None)
}

/// Returns why the state is not in its Secret, if it is not.
fn write_managed(
    observed: &Observed,
    run: &Run,
    location: &Location,
    outcome: &Outcome,
    next: &mut Record,
) -> Flow<Option<ConditionError>> {
    let mut new =
        match observed.request::<Result<StateSummary, String>>(Effect::DownloadState(Blob::State))? {
            Ok(state) => state.clone(),
            Err(cause) => {
                let message = format!("The state that run {} left is unusable: {cause}.", run.name);
                return Ok(Some(ConditionError::new(Reason::TFExecApplyFailed, message)));
            }
        };
    // Encryption hides that a state is empty.
    new.is_empty |= destroy::has_emptied_state(run, outcome, &observed.desired);
    let write = Effect::WriteState {
        location: location.clone(),
        state: new.clone(),
        base: run.base_state.clone(),
        lock_id: run.lock_id.clone(),
    };
    match observed.request(write)? {
        WriteResult::Done(None) => {}
        WriteResult::Done(resource_version) => {
            backup::note_state_secret(next, location, resource_version.clone(), Some(&new))
        }
        // The history is all that is left of any state in a terminating namespace.
        WriteResult::NoSecret if state::namespace_is_terminating(observed, Freshness::Live)? => {}
        WriteResult::Conflict | WriteResult::NoSecret => {
            let message = format!(
                "The Secret {} was changed or removed while run {} held its lock. The run's state, {}, is kept in the controller's namespace.",
                location.secret_name(),
                run.name,
                new.version
            );
            return Ok(Some(ConditionError::new(Reason::StateMismatch, message)));
        }
    }
    next.note_state(KnownState::managed(location, &new));
    next.large_state = backup::large_state(observed, location, Some(&new))?;
    Ok(None)
}

/// The pod has the only copy of a state that is too large. So the run does not end, and its lock stays held, until a
/// person says that the state is safe elsewhere. The same annotation then skips the recovery.
fn reject_large_state(observed: &Observed, run: &Run, file: &str) -> Flow<ConditionError> {
    let Observed { desired, record, .. } = observed;
    let crashed_run_name = &record.crashed_run().unwrap_or(run).name;
    if desired.skip_recovery.as_ref() == Some(crashed_run_name) || desired.abandoned {
        return Ok(ConditionError::new(Reason::TFExecApplyFailed, Blob::State.too_large()));
    }
    let message = format!(
        "The new state is larger than the limit of {} MiB, so only the runner's pod has it, and nothing else runs. Copy it \
         out with `kubectl exec -n {} {} -- cat {file}`, push it to a backend of your own, and point spec.backendConfig \
         there. Then annotate this object with {SKIP_RECOVERY_ANNOTATION}={crashed_run_name}",
        Blob::State.limit() / MIB,
        run.pod_namespace(&record.namespace),
        run.pod()
    );
    Err(ConditionError::new(Reason::StateTooLarge, message).into())
}
