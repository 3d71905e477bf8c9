//! Keeps the outputs Secret in step with the applied state and the spec. The record has a copy of the outputs, which
//! comes from each run, and from a managed state whenever that changes.

use belay_proto::{Blob, RunStatus};

use crate::model::{
    Error, Outcome, Outputs, OutputsProblem, OutputsProblemKind, Record, Run, RunKind, RunResult, Version,
};
use crate::object::destroy;
use crate::protocol::{
    Flow, Freshness, Observed, OutputsOrigin, OutputsSecret, Query, SecretBasis, StateRef, StoredOutputs,
    StoredState, catch, catch_condition,
};
use crate::{Effect, SafetyRule};

/// A longer list would crowd the record.
const MAX_LISTED_OUTPUTS: usize = 1000;
/// Runners below this level do not say whether a state is encrypted when they offer its outputs.
const LEVEL_WITH_ENCRYPTION: u32 = 3;

/// Takes the outputs from a finished runner. `next` has the state that the run left.
pub fn store(
    observed: &Observed,
    run: &Run,
    status: &RunStatus,
    outcome: &mut Outcome,
    next: &mut Record,
) -> Flow<()> {
    if destroy::has_emptied_state(run, outcome, &observed.desired) && is_own_state(next, run, status, outcome)
    {
        observed.perform(Effect::DeleteOutputs)?;
        next.outputs = Outputs { state_seen: next.state_seen.clone(), ..Outputs::default() };
        next.status_history.outputs.clear();
        next.status_history.outputs_written = false;
        return Ok(());
    }
    let is_offered = status.result.iter().flat_map(|report| report.blobs()).any(|blob| blob == Blob::Outputs);
    if !is_offered || !is_own_state(next, run, status, outcome) {
        let may_have_written = run.began_to_apply() || next.crashed_run().is_some_and(Run::began_to_apply);
        next.outputs.is_outdated |=
            may_have_written && run.inputs.location.is_none() && next.outputs.values.is_some();
        return Ok(());
    }
    let only_selected = status.has_encryption || status.level < LEVEL_WITH_ENCRYPTION;
    let store = Effect::StoreOutputs(OutputsOrigin::Runner { only_selected });
    match catch_condition(observed.request::<Option<StoredOutputs>>(store))? {
        Ok(stored) => note_values(next, stored.as_ref()),
        Err(error) if outcome.result == RunResult::Succeeded => outcome.result = RunResult::Failed(error),
        Err(_) => {}
    }
    if observed.desired.run_kind == RunKind::Apply && next.outputs.values.is_some() {
        let basis =
            if next.status_history.outputs_written { SecretBasis::Any } else { SecretBasis::Unwritten };
        let write = Effect::WriteOutputs { values: next.outputs.values.clone(), basis };
        // The run must end whatever becomes of the Secret. The next step tries again.
        if let Ok(secret) = catch(observed.request::<OutputsSecret>(write))? {
            note_secret(next, secret);
        }
    }
    Ok(())
}

/// True if the run has seen the state that the object has applied, or that it now adopts.
fn is_own_state(record: &Record, run: &Run, status: &RunStatus, outcome: &Outcome) -> bool {
    let has_succeeded = outcome.result == RunResult::Succeeded;
    if !matches!(run.kind, RunKind::Apply | RunKind::Destroy | RunKind::Recover)
        || (outcome.needs_recovery && !has_succeeded)
    {
        return false;
    }
    if run.began_to_apply() || (has_succeeded && !outcome.left_changes && run.kind != RunKind::Recover) {
        return true;
    }
    let identity = &run.inputs.state_identity;
    let is_applied =
        record.last_applied_inputs.as_ref().map_or(has_succeeded, |it| it.state_identity == *identity);
    let Some(known) = record.known_version(identity).filter(|_| is_applied) else { return false };
    match run.inputs.location {
        Some(_) => run.base_state.is_some(),
        None => status.state_version.clone().and_then(Version::found).as_ref() == Some(known),
    }
}

/// Between runs.
pub fn sync(observed: &Observed) -> Flow<()> {
    let Observed { desired, record, .. } = observed;
    if record.is_handed_over || !observed.settings.enforces(SafetyRule::OutputsBetweenRuns) {
        return Ok(());
    }
    // An object that only plans writes no values. Its Secret still has to be kept or deleted as the spec says.
    let writes_values = desired.run_kind == RunKind::Apply;
    if writes_values {
        follow_managed_state(observed)?;
    }
    let values = record.outputs.values.clone().filter(|_| writes_values);
    let was_written = record.status_history.outputs_written;
    if values.is_none() && !was_written {
        return observed.save(|record| record.outputs.problem = None);
    }
    let mut secret: &OutputsSecret = observed.read(Query::OutputsSecret(values.clone()))?;
    if let Some(basis) = &secret.needs_write {
        confirm_values(observed)?;
        secret = observed.request(Effect::WriteOutputs { values: values.clone(), basis: basis.clone() })?;
    }
    let mut secret = secret.clone();
    if values.is_none() && !secret.has_values && writes_values && desired.outputs_secret.is_some() {
        let message =
            "The outputs Secret is missing, and Belay has no copy of the outputs. The next run writes it.";
        secret.problem =
            Some(OutputsProblem { kind: OutputsProblemKind::NeedsRun, message: message.to_owned() });
        secret.has_values = was_written;
    }
    observed.save(|record| note_secret(record, &secret))
}

/// A person may have restored or pushed the state, or applied with a plain engine.
fn follow_managed_state(observed: &Observed) -> Flow<()> {
    let record = &observed.record;
    let Some(location) = record.last_applied_inputs.as_ref().and_then(|inputs| inputs.location.as_ref())
    else {
        return Ok(());
    };
    if record.state_seen == record.outputs.state_seen {
        return Ok(());
    }
    let stored: &StoredState = observed.read(Query::State(location.clone()))?;
    let known = record.known_version(&location.identity());
    let Some(state) =
        stored.readable().filter(|it| known.is_none_or(|known| it.version.descends_from(known)))
    else {
        return Ok(());
    };
    let origin = OutputsOrigin::State(StateRef::new(Some(location), state));
    let outputs: &Option<StoredOutputs> = observed.request(Effect::StoreOutputs(origin))?;
    observed.save(|record| note_values(record, outputs.as_ref()))
}

/// A controller that has lost its leadership must not put back older values. The Secret has been read before this, and
/// its write is a compare-and-swap.
fn confirm_values(observed: &Observed) -> Flow<()> {
    let record = &observed.record;
    observed.read_with::<()>(Query::ObjectIsAsNewAsRecord, Freshness::Live)?;
    let live: &Record = observed.read_with(Query::Record(record.uid.clone()), Freshness::Live)?;
    let is_same =
        live.uid == record.uid && live.current.is_none() && live.outputs.values == record.outputs.values;
    if is_same { Ok(()) } else { Err(Error::Conflict.into()) }
}

/// `stored` is absent if only a run can read the state's outputs.
fn note_values(record: &mut Record, stored: Option<&StoredOutputs>) {
    record.outputs.state_seen.clone_from(&record.state_seen);
    record.outputs.is_outdated = stored.is_none() && record.outputs.values.is_some();
    if let Some(stored) = stored {
        record.outputs.values = Some(stored.values.clone());
        record.status_history.outputs = stored.names.iter().take(MAX_LISTED_OUTPUTS).cloned().collect();
    }
}

fn note_secret(record: &mut Record, secret: &OutputsSecret) {
    record.status_history.outputs_written = secret.has_values;
    record.outputs.secret.clone_from(&secret.written);
    record.outputs.problem.clone_from(&secret.problem);
}
