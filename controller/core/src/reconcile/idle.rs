//! Gathers what `object::idle` needs to choose a step between runs, and keeps the record's backups current.

use std::collections::BTreeMap;

use belay_api::names::DEFAULT_SERVICE_ACCOUNT;

use super::{backup, checks, first_destroy, inputs, outputs, ownership, state, succession};
use crate::model::naming::service_account_reference;
use crate::model::{
    BlobRef, ConditionError, Error, InputsSource, Location, LockInfo, PodSnapshot, Record, Run, RunKind,
    RunRequest, RunResult, Step,
};
use crate::object::idle::{IdleObservation, InputsSummary, choose};
use crate::object::preflight::{self, StateObservation};
use crate::object::upgrade::{self, ChartPod};
use crate::object::{deletion, destroy, required_approval};
use crate::protocol::{Flow, Freshness, Observed, Query, catch, catch_condition};
use crate::run::pod_source::PodReferences;
use crate::run::warm;
use crate::{Effect, SafetyRule};

pub fn next_step(observed: &Observed) -> Flow<Step> {
    let Observed { desired, record, .. } = observed;
    let graph = if destroy::is_pending(desired, record) {
        inputs::graph_with_resources(observed)?
    } else {
        inputs::graph(observed, desired.deleting)?
    };
    // The backups must not wait for inputs that are slow to come.
    let live = catch(inputs::summary(observed, Freshness::Cached))?;
    let mut location = managed_location(record, live.as_ref().ok());
    if desired.deleting && live.is_err() && record.last_applied_inputs.is_none() {
        location = state::selected_location(observed)?.unwrap_or_default();
    }
    let mut pod_references = observed.read::<PodReferences>(Query::PodReferences)?.clone();
    remove_unwanted_warm_runner(observed, &pod_references)?;
    if let Ok(live) = &live {
        backup::find_earlier_state(observed, live)?;
    }
    if let Some(location) = &location {
        backup::back_up_state(observed, location)?;
        release_stale_own_lock(observed, location)?;
    }
    pod_references.namespace_is_terminating = backup::back_up_network_policies(observed)?;
    if pod_references.namespace_is_terminating {
        pod_references.external_volumes = external_volumes(observed)?;
    }
    // Trouble with the outputs Secret must hold up neither a run nor a recovery.
    let mut outputs_error = None;
    if !pod_references.namespace_is_terminating {
        outputs_error = catch(outputs::sync(observed))?.err();
    }
    if outputs_error == Some(Error::Conflict) {
        return Err(Error::Conflict.into());
    }
    checks::sync_health_checks(observed)?;
    if desired.break_glass.is_none() {
        // The same request may then be made again.
        observed.save(|record| record.break_glass_token = None)?;
    }
    observed.save(|record| required_approval::note_request(desired, record))?;
    if live.is_ok() {
        adopt_pending_plan(observed, &pod_references)?;
    }
    let live = match live {
        Ok(live) => Ok(live),
        Err(error) => Err(error.into_condition()?),
    };
    let is_deleting = desired.deleting || pod_references.namespace_is_terminating;
    if let Some(wait) = succession::sync(observed, location.as_ref())? {
        return Ok(Step::Wait(wait));
    }
    ownership::sync(observed, location.as_ref(), is_deleting)?;

    let is_destroy_due = desired.deleting && deletion::destroy_is_due(desired, record);
    let state_is_empty = is_destroy_due && state::is_empty(observed, location.as_ref())?;
    let mut state_users = Vec::new();
    let unused_state = first_destroy::observe(observed)?;
    if (is_destroy_due && !state_is_empty) || (unused_state.is_some() && desired.destroy_is_confirmed) {
        state_users = ownership::state_users(observed, location.as_ref())?;
    }
    let mut observation = IdleObservation {
        desired,
        record,
        live,
        pod_references,
        graph,
        state_is_empty,
        unused_state,
        state_users,
        may_break_glass: observed.settings.allow_break_glass,
        now: observed.now,
    };
    let mut step = choose(&observation);
    if let Step::Begin(RunRequest { kind: RunKind::Destroy, inputs: InputsSource::Live, .. }) = step
        && let Err(refusal) = check_new_code(observed)?
    {
        observation.live = Err(refusal);
        step = choose(&observation);
    }
    match step {
        Step::Wait(_) | Step::RemoveFinalizer
            if let Some(error) = outputs_error.clone().filter(|_| !desired.abandoned) =>
        {
            Err(error.into())
        }
        Step::Begin(request) => run_preflight(observed, request),
        step => Ok(step),
    }
}

fn adopt_pending_plan(observed: &Observed, references: &PodReferences) -> Flow<()> {
    let Some(planned) = upgrade::unadopted_inputs(&observed.record) else { return Ok(()) };
    let live = inputs::as_released(observed, planned)?;
    let spec = &observed.object.spec;
    let account = spec
        .service_account_name
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or(DEFAULT_SERVICE_ACCOUNT);
    let chart_pod = inputs::own_image(spec).is_none().then(|| ChartPod {
        service_account: Some(account)
            .filter(|name| references.found.contains_key(&service_account_reference(name))),
        credentials: &references.credentials,
    });
    observed.save(|record| upgrade::adopt_pending_plan(record, &live.observed_with(references), chart_pod))
}

/// Of the state that was applied. Before Belay's first apply, another controller may have left one.
pub fn managed_location(record: &Record, live: Option<&InputsSummary>) -> Option<Location> {
    match &record.last_applied_inputs {
        Some(applied) => applied.location.clone(),
        None => live?.location.clone(),
    }
}

fn run_preflight(observed: &Observed, request: RunRequest) -> Flow<Step> {
    let Observed { desired, record, .. } = observed;
    let Some(location) = request.location.clone() else { return Ok(Step::Begin(request)) };
    // A watch misses a Lease that lacks the backend's labels, so a run may have met a lock that it does not show.
    let met_lock = matches!(record.latest_attempt().and_then(Run::result), Some(RunResult::Locked(_)));
    let freshness = if met_lock { Freshness::Live } else { Freshness::Cached };
    let mut lock = observed.read_with::<Option<LockInfo>>(Query::Lock(location.clone()), freshness)?.clone();
    let keeps_others = observed.settings.enforces(SafetyRule::OtherLocksAreKept);
    let may_break_any = !keeps_others && record.pending_recovery.is_none();
    if let Some(stale) = lock.take_if(|lock| record.is_stale_own_lock(&lock.id) || may_break_any) {
        observed.perform(Effect::ReleaseLock(location.clone(), stale.id))?;
    }
    let stored = match catch_condition(state::read(observed, &location, Freshness::Cached))? {
        Err(_) if request.is_best_effort => return Ok(Step::SkipRecovery),
        stored => stored?,
    };
    let stored = StateObservation { lock, ..state::observation(observed, &location, stored)? };
    Ok(preflight::admit(request, location, &stored, desired, record))
}

/// An old leader can take the lock again for a run that has ended, and the next run may be an interval away.
fn release_stale_own_lock(observed: &Observed, location: &Location) -> Flow<()> {
    let record = &observed.record;
    if record.released_lock_ids.is_empty() {
        return Ok(());
    }
    match observed.read::<Option<LockInfo>>(Query::Lock(location.clone()))? {
        Some(lock) if record.is_stale_own_lock(&lock.id) => {
            observed.perform(Effect::ReleaseLock(location.clone(), lock.id.clone()))
        }
        _ => Ok(()),
    }
}

fn remove_unwanted_warm_runner(observed: &Observed, references: &PodReferences) -> Flow<()> {
    let Some(runner) = &observed.record.warm else { return Ok(()) };
    let hash: &String = observed.read(Query::PodSpecHash(references.found.clone()))?;
    let timeout = observed.settings.warm_runner_idle_timeout;
    if warm::is_wanted(runner, &observed.desired, hash, timeout, observed.now) {
        return Ok(());
    }
    remove_warm_runner(observed)
}

/// The runner goes off the record first, so that no run can begin in it. If the deletion of its pod is cut short, the
/// runner exits by itself, and the end of the next run deletes the pod.
pub fn remove_warm_runner(observed: &Observed) -> Flow<()> {
    let Some(runner) = &observed.record.warm else { return Ok(()) };
    let record = observed.record_with(|record| record.warm = None);
    observed.save_and_perform(record, vec![Effect::DeleteIdlePod(runner.pod.clone())])
}

/// As in [`PodReferences::external_volumes`].
fn external_volumes(observed: &Observed) -> Flow<BTreeMap<String, Vec<String>>> {
    let record = &observed.record;
    let inputs = record.last_applied_inputs.iter().chain(record.crashed_run().map(|run| &run.inputs));
    let mut volumes = BTreeMap::new();
    for PodSnapshot { blob, .. } in inputs.filter_map(|inputs| inputs.pod.as_ref()) {
        let names: &Vec<String> = observed.read(Query::ExternalVolumes(blob.clone()))?;
        volumes.insert(blob.sha256.clone(), names.clone());
    }
    Ok(volumes)
}

/// An artifact is checked only when it is downloaded, and a destroy has to know beforehand if it must use the code
/// that was applied.
fn check_new_code(observed: &Observed) -> Flow<Result<(), ConditionError>> {
    let Some(applied) = &observed.record.last_applied_inputs else { return Ok(Ok(())) };
    if inputs::summary(observed, Freshness::Live)?.code_digest == applied.code_digest {
        return Ok(Ok(()));
    }
    catch_condition(observed.request::<BlobRef>(Effect::StoreCode).map(drop))
}
